//! Certificates between a Gateway and its clients, and between it and its backends.

use evenkeel_e2e::certificates::Pair;
use evenkeel_e2e::manifests::{config_map, gateway, gateway_api, http_route, listener, rule, secret, secure_listener};

use super::*;

fn in_config_map(name: &str) -> Value {
    json!([{"group": "", "kind": "ConfigMap", "name": name}])
}

/// The status that curl gets, or 0.
async fn status(run: &Run, name: &str, host: &str, pair: Option<&Pair>) -> u16 {
    let (file, port) = (tempfile::NamedTempFile::new().unwrap(), run.https.port());
    let mut line = format!(
        "-sk -o /dev/null -w %{{http_code}} --resolve {name}:{port}:127.0.0.1 -H host:{host} https://{name}:{port}/"
    );
    if let Some(pair) = pair {
        std::fs::write(&file, format!("{}{}", pair.certificate, pair.key)).unwrap();
        line += &format!(" --cert {}", file.path().display());
    }
    evenkeel_e2e::command("curl", &Vec::from_iter(line.split(' ')), "")
        .await
        .map_or(0, |code| code.trim().parse().unwrap())
}

#[tokio::test]
async fn a_gateway_that_asks_for_client_certificates_serves_nobody_without_one() {
    let (authority, origin) = (Authority::default(), Origin::start("a").await);
    let pairs = [None, Some(Authority::default().issue_to_client("ann")), Some(authority.issue_to_client("ann"))];
    for (mode, bundle, expected) in [
        ("AllowValidOnly", "ca", [false, false, true]),
        ("AllowInsecureFallback", "ca", [true; 3]),
        ("AllowValidOnly", "missing", [false; 3]),
    ] {
        let validation = json!({"caCertificateRefs": in_config_map(bundle), "mode": mode});
        let edge = gateway(
            "a/edge",
            &[secure_listener("https", 443, "tls"), listener("http", 80)]
                .map(|it| it.with("hostname", json!("a.test"))),
        );
        let mut objects = vec![
            edge.with("spec/tls/frontend/default/validation", validation),
            config_map("a/ca", &[("ca.crt", &authority.pem())]),
        ];
        objects.extend([
            secret("a/tls", &authority.issue("a.test")),
            http_route("a/web", "a/edge", &[], &[rule("/", "web")]),
        ]);
        let run = start(&[objects, site("b", origin.address), site("a", origin.address)].concat()).await;
        for (pair, is_served) in pairs.iter().zip(expected) {
            assert_eq!(status(&run, "a.test", "a.test", pair.as_ref()).await == 200, is_served, "{mode} {bundle}");
        }
        // The handshake is for a name that asks for nothing.
        assert_eq!(status(&run, "b.test", "a.test", None).await, 421, "{mode} {bundle}");
        let forged = raw::exchange(
            run.http,
            "GET / HTTP/1.1\r\nHost: a.test\r\nSsl_Client_Verify: SUCCESS\r\nConnection: close\r\n\r\n",
        )
        .await;
        assert!(statuses(&forged) == ["200"] && !forged.contains("SUCCESS"), "{forged}");
    }
}

#[tokio::test]
async fn a_request_for_another_listeners_name_is_misdirected() {
    let (authority, origin) = (Authority::default(), Origin::start("a").await);
    let listeners = [("one", "one.a.test"), ("rest", "*.a.test")]
        .map(|(name, host)| secure_listener(name, 443, "tls").with("hostname", json!(host)));
    let objects = vec![
        gateway("a/edge", &listeners),
        secret("a/tls", &authority.issue("*.a.test")),
        http_route("a/web", "a/edge", &[], &[rule("/", "web")]),
    ];
    let run = start(&[objects, pods("a", &origin)].concat()).await;
    for (name, host, expected) in
        [("x.a.test", "y.a.test", 200), ("x.a.test", "one.a.test", 421), ("one.a.test", "x.a.test", 421)]
    {
        assert_eq!(status(&run, name, host, None).await, expected, "{name} {host}");
    }
}

#[tokio::test]
async fn a_backend_tls_policy_verifies_the_backend_and_never_falls_back_to_plain_text() {
    let authority = Authority::default();
    let strict =
        Origin::start_on("a", "127.0.0.1:0", Some(authority.issue("pod.internal").acceptor_for_clients_of(&authority)))
            .await;
    let plain = Origin::start("plain").await;
    let names = |name: &str| json!([{"type": "Hostname", "hostname": name}]);
    let valid = json!({"hostname": "pod.internal", "caCertificateRefs": in_config_map("ca")});
    let misnamed = valid.clone().with("hostname", json!("other.internal"));
    let run = start(&site("b", plain.address)).await;
    for (validation, identity, origin, is_served) in [
        (valid.clone(), "client", &strict, true),
        (valid.clone(), "missing", &strict, false),
        (misnamed.clone(), "client", &strict, false),
        (misnamed.with("subjectAltNames", names("pod.internal")), "client", &strict, true),
        (valid.clone().with("subjectAltNames", names("other.internal")), "client", &strict, false),
        (valid.clone().with("caCertificateRefs", in_config_map("missing")), "client", &plain, false),
        (valid.with("wellKnownCACertificates", json!("System")), "client", &plain, false),
    ] {
        let targets = json!([{"group": "", "kind": "Service", "name": "web"}]);
        let objects = vec![
            gateway("a/edge", &[listener("http", 80)])
                .with("spec/tls/backend/clientCertificateRef/name", json!(identity)),
            http_route("a/web", "a/edge", &["a.test"], &[rule("/", "web")]),
            gateway_api("BackendTLSPolicy", "a/tls", json!({"targetRefs": targets, "validation": validation})),
            config_map("a/ca", &[("ca.crt", &authority.pem())]),
            secret("a/client", &authority.issue_to_client("gateway")),
        ];
        run.reload(&[objects, pods("a", origin)].concat()).await;
        let status = run.get("a.test", "/").await.status();
        assert!(if is_served { status == 200 } else { status >= 500 }, "{status} {validation} {identity}");
    }
    assert_eq!(plain.accepted(), 0);
}

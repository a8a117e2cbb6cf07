//! Client certificates, and TLS to backends.

use evenkeel_e2e::certificates::Pair;
use evenkeel_e2e::command;

use super::*;

struct Site {
    run: Run,
    authority: Authority,
    _origin: Origin,
}

/// `a.test` asks for certificates as the annotations say, and `open.test` does not.
async fn asking(annotations: Pairs<'_>) -> Site {
    let authority = Authority::default();
    let objects = [
        with_tls(at("a/web", "/", &[&[("auth-tls-secret", "a/ca")], annotations].concat()), "tls"),
        at("a/sibling", "/sibling", &[]),
        with_tls(adopted("a/open", "open.test", &[("/", "web")], &[]), "tls"),
        manifests::secret("a/tls", &authority.issue("*.test")),
        opaque("a/ca", json!({"ca.crt": authority.pem()})),
    ];
    let (run, _origin) = serving(&objects).await;
    Site { run, authority, _origin }
}

/// The status, and then the body or the redirect. `options` are curl's.
async fn curl(run: &Run, url: &str, pair: Option<&Pair>, options: &[&str]) -> (u16, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, pair.map_or_else(String::new, |it| format!("{}{}", it.certificate, it.key))).unwrap();
    let (to, path) = (format!("::{}", run.https), file.path().to_str().unwrap());
    let identity = if pair.is_some() { &["--cert", path][..] } else { &[] };
    let usual = ["-sSk", "--noproxy", "*", "--connect-to", &to, "-w", "%{redirect_url}%{http_code}", url];
    let output =
        command("curl", &[&usual[..], identity, options].concat(), "").await.unwrap_or_else(|_| "000".to_owned());
    let (text, status) = output.split_at(output.len() - 3);
    (status.parse().unwrap(), text.to_owned())
}

fn headers_in(body: &str) -> Value {
    serde_json::from_str::<Value>(body).unwrap()["headers"].take()
}

#[tokio::test]
async fn a_client_certificate_is_needed_on_all_of_its_host_and_the_backend_is_told_of_it() {
    let Site { run, authority, _origin } = asking(&[("auth-tls-pass-certificate-to-upstream", "true")]).await;
    let (ann, stranger) = (authority.issue_to_client("ann"), Authority::default().issue_to_client("ann"));
    for url in ["https://a.test/", "https://a.test/sibling"] {
        assert_eq!([curl(&run, url, None, &[]).await.0, curl(&run, url, Some(&stranger), &[]).await.0], [400, 400]);
        let headers = headers_in(&curl(&run, url, Some(&ann), &["-H", "ssl-client-subject-dn: CN=root"]).await.1);
        assert_eq!([&headers["ssl-client-verify"], &headers["ssl-client-subject-dn"]], ["SUCCESS", "CN=ann"]);
        assert!(headers["ssl-client-cert"].as_str().unwrap().starts_with("-----BEGIN%20CERTIFICATE"), "{headers}");
    }
    assert_eq!(curl(&run, "https://open.test/", None, &[]).await.0, 200);
    // The handshake is for a host that asks for nothing.
    assert_eq!(curl(&run, "https://open.test/", None, &["-H", "host: a.test"]).await.0, 421);
    assert_eq!(run.get("a.test", "/").await.status(), 308);
}

/// The status, and whether the session in the file was resumed. A file that is missing gets the new session.
async fn with_session(run: &Run, version: &str, session: &Path, pair: Option<&Pair>) -> (String, bool) {
    let mut line = format!("s_client -connect {} -servername a.test -ign_eof -tls{version}", run.https);
    line += &format!(" -sess_{} {}", if session.exists() { "in" } else { "out" }, session.display());
    if let Some(pair) = pair {
        let file = session.with_extension("pem");
        std::fs::write(&file, format!("{}{}", pair.certificate, pair.key)).unwrap();
        line += &format!(" -cert {}", file.display());
    }
    let request = "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n";
    let output = command("openssl", &line.split(' ').collect::<Vec<_>>(), request).await.unwrap();
    (statuses(&output)[0].to_owned(), output.contains("Reused, TLS"))
}

#[tokio::test]
async fn a_resumed_session_never_skips_the_check_of_its_certificate() {
    let (authority, origin) = (Authority::default(), Origin::start("web").await);
    let (server, ann) = (manifests::secret("a/tls", &authority.issue("a.test")), authority.issue_to_client("ann"));
    let objects = |annotations: Pairs<'_>, trusted: &Authority| {
        let route = with_tls(at("a/web", "/", annotations), "tls");
        around(origin.address, &[route, server.clone(), opaque("a/ca", json!({"ca.crt": trusted.pem()}))])
    };
    let asks = &[("auth-tls-secret", "a/ca")];
    for version in ["1_2", "1_3"] {
        let (run, directory) = (start_with(&objects(&[], &authority), ADOPTING).await, tempfile::tempdir().unwrap());
        let ask = async |session: &str, pair, (status, is_resumed): (&str, bool)| {
            let outcome = with_session(&run, version, &directory.path().join(session), pair).await;
            assert_eq!(outcome, (status.to_owned(), is_resumed), "{session}, {version}");
        };
        ask("never-asked", None, ("200", false)).await;
        ask("never-asked", None, ("200", true)).await;

        run.reload(&objects(asks, &authority)).await;
        ask("never-asked", None, ("400", false)).await;
        ask("gave-none", None, ("400", false)).await;
        ask("gave-none", None, ("400", true)).await;
        ask("ann", Some(&ann), ("200", false)).await;
        ask("ann", None, ("200", true)).await;

        run.reload(&objects(asks, &Authority::default())).await;
        ask("ann", None, ("400", true)).await;
    }
}

#[tokio::test]
async fn how_much_is_asked_of_a_client_can_be_set() {
    for (mode, expected) in
        [("optional", [200, 400, 200]), ("optional_no_ca", [200, 200, 200]), ("off", [200, 200, 200])]
    {
        let Site { run, authority, _origin } = asking(&[("auth-tls-verify-client", mode)]).await;
        let pairs = [None, Some(Authority::default().issue_to_client("ann")), Some(authority.issue_to_client("ann"))];
        for (pair, expected) in pairs.iter().zip(expected) {
            assert_eq!(curl(&run, "https://a.test/", pair.as_ref(), &[]).await.0, expected, "{mode}");
        }
    }
}

#[tokio::test]
async fn a_name_a_depth_and_an_error_page_can_be_asked_for() {
    for (depth, by_intermediate) in [("0", 302), ("1", 200)] {
        let annotations = [
            ("auth-tls-match-cn", "CN=(ann|bob)$"),
            ("auth-tls-verify-depth", depth),
            ("auth-tls-error-page", "https://help.test/"),
        ];
        let Site { run, authority, _origin } = asking(&annotations).await;
        let intermediate = authority.intermediate();
        let mut bob = intermediate.issue_to_client("bob");
        bob.certificate += &intermediate.pem();
        for (pair, expected) in
            [(authority.issue_to_client("ann"), 200), (authority.issue_to_client("eve"), 403), (bob, by_intermediate)]
        {
            assert_eq!(curl(&run, "https://a.test/", Some(&pair), &[]).await.0, expected, "{depth}");
        }
        assert_eq!(curl(&run, "https://a.test/", None, &[]).await, (302, "https://help.test/".to_owned()));
    }
}

#[tokio::test]
async fn the_versions_of_tls_follow_the_config_map() {
    let pair = manifests::secret("a/tls", &Authority::default().issue("a.test"));
    let (run, _origin) =
        serving(&[with_tls(at("a/web", "/", &[]), "tls"), pair, config(&[("ssl-protocols", "TLSv1.3")])]).await;
    assert_eq!(curl(&run, "https://a.test/", None, &["--tls-max", "1.2"]).await.0, 0);
    let (status, head) = curl(&run, "https://a.test/", None, &["--head"]).await;
    assert!(
        status == 200 && head.contains("strict-transport-security: max-age=31536000; includeSubDomains\r\n"),
        "{head}"
    );
}

#[tokio::test]
async fn a_backend_is_verified_just_when_that_is_asked_for() {
    let authority = Authority::default();
    let only_1_3 = authority.issue("inside.test").acceptor_for(&[&rustls::version::TLS13]);
    let origin = Origin::start_on("web", "127.0.0.1:0", Some(only_1_3)).await;
    let secrets = [
        opaque("a/ca", json!({"ca.crt": authority.pem()})),
        opaque("a/other", json!({"ca.crt": Authority::default().pem()})),
    ];
    let verified =
        |secret, name| vec![("proxy-ssl-secret", secret), ("proxy-ssl-verify", "on"), ("proxy-ssl-name", name)];
    for (annotations, expected) in [
        (vec![], 200),
        (verified("a/ca", "inside.test"), 200),
        (verified("a/ca", "wrong.test"), 502),
        (verified("a/other", "inside.test"), 502),
        (verified("a/absent", "inside.test"), 503),
        (vec![("proxy-ssl-secret", "a/other"), ("proxy-ssl-verify", "off")], 200),
        (vec![("proxy-ssl-secret", "a/ca"), ("proxy-ssl-protocols", "TLSv1.2")], 502),
    ] {
        let ingress = at("a/web", "/", &[&annotations[..], &[("backend-protocol", "HTTPS")]].concat());
        let run = serving_from(origin.address, &[&[ingress], &secrets[..]].concat()).await;
        assert_eq!(run.get("a.test", "/").await.status(), expected, "{annotations:?}");
    }
}

#[tokio::test]
async fn a_backends_chain_may_be_only_so_long() {
    let authority = Authority::default();
    let intermediate = authority.intermediate();
    let mut pair = intermediate.issue("web.a.svc");
    pair.certificate += &intermediate.pem();
    let origin = Origin::start_on("web", "127.0.0.1:0", Some(pair.acceptor())).await;
    for (depth, expected) in [("0", 502), ("1", 200)] {
        let annotations = [
            ("backend-protocol", "HTTPS"),
            ("proxy-ssl-secret", "ca"),
            ("proxy-ssl-verify", "on"),
            ("proxy-ssl-verify-depth", depth),
        ];
        let run = serving_from(
            origin.address,
            &[at("a/web", "/", &annotations), opaque("a/ca", json!({"ca.crt": authority.pem()}))],
        )
        .await;
        assert_eq!(run.get("a.test", "/").await.status(), expected, "{depth}");
    }
}

#[tokio::test]
async fn a_backend_gets_the_secrets_certificate_and_the_name_if_that_is_on() {
    let (authority, backend) = (Authority::default(), Scripted::start().await);
    let own = authority.issue_to_client("proxy");
    let acceptor = authority.issue("inside.test").acceptor_for_clients_of(&authority);
    for (switch, expected) in [("on", Some("inside.test")), ("off", None)] {
        let annotations = [
            ("backend-protocol", "HTTPS"),
            ("proxy-ssl-secret", "own"),
            ("proxy-ssl-name", "inside.test"),
            ("proxy-ssl-server-name", switch),
        ];
        let run =
            serving_from(backend.address(), &[at("a/web", "/", &annotations), manifests::secret("a/own", &own)]).await;
        let _request = sent(run.http, HANGING).await;
        let stream = acceptor.accept(patiently(backend.0.accept()).await.unwrap().0).await.unwrap();
        assert_eq!(
            (stream.get_ref().1.server_name(), stream.get_ref().1.peer_certificates().map(<[_]>::len)),
            (expected, Some(1))
        );
    }
}

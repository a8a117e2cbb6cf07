use evenkeel_e2e::certificates::{Authority, Pair, handshake, resumes, trusting};
use evenkeel_e2e::client::Client;
use evenkeel_e2e::command;
use evenkeel_e2e::manifests::{ingress, secret, with_tls};

use super::*;

fn secure_site(namespace: &str, address: SocketAddr, pair: Option<&Pair>) -> Vec<Value> {
    let mut objects = site(namespace, address);
    objects[0] = with_tls(objects[0].clone(), "tls");
    objects.extend(pair.map(|pair| secret(&format!("{namespace}/tls"), pair)));
    objects
}

async fn presents(run: &Run, authority: &Authority, name: &str, pair: &Pair) -> bool {
    authority.connect(run.https, name, Protocol::Http1).await.is_ok_and(|stream| pair.is_presented_on(&stream))
}

async fn openssl(line: &str, input: &str) -> Result<String, String> {
    command("openssl", &line.split(' ').collect::<Vec<_>>(), input).await
}

#[tokio::test]
async fn rsa_and_ecdsa_keys_are_served_in_each_format_and_tls_version() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let run = start(&site("a", origin.address)).await;
    for (algorithm, label) in [("RSA", "RSA PRIVATE KEY"), ("EC -pkeyopt ec_paramgen_curve:P-256", "EC PRIVATE KEY")] {
        let pkcs8 = openssl(&format!("genpkey -algorithm {algorithm}"), "").await.unwrap();
        let traditional = openssl("pkey -traditional", &pkcs8).await.unwrap();
        assert!(traditional.contains(label));
        for key in [pkcs8.clone(), traditional] {
            let pair = Pair { key, ..authority.issue_for_key("a.test", &pkcs8) };
            run.reload(&secure_site("a", origin.address, Some(&pair))).await;
            assert!(presents(&run, &authority, "a.test", &pair).await, "{label}");
        }
        for version in ["1_2", "1_3"] {
            let line = format!("s_client -connect {} -servername a.test -alpn h2 -tls{version}", run.https);
            let session = openssl(&line, "").await.unwrap();
            assert!(session.contains(&format!("New, TLSv{}", version.replace('_', "."))), "{session}");
            assert!(session.contains("ALPN protocol: h2"), "{session}");
        }
    }
}

#[tokio::test]
async fn the_certificate_is_chosen_by_name_then_wildcard_then_default() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let [exact, wildcard, default] = ["a.test", "*.a.test", "other.test"].map(|name| authority.issue(name));
    let more = vec![
        with_tls(ingress("a/wild", "*.a.test", &[("/", "web")]), "wild"),
        secret("a/wild", &wildcard),
        secret("system/default", &default),
    ];
    let objects = [secure_site("a", origin.address, Some(&exact)), more].concat();
    let run = start_with(&objects, &["--default-certificate", "system/default"]).await;
    for (name, pair) in [("a.test", &exact), ("A.TEST", &exact), ("x.a.test", &wildcard), ("other.test", &default)] {
        assert!(presents(&run, &authority, name, pair).await, "{name}");
    }
}

#[tokio::test]
async fn a_session_resumes_on_any_worker() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let objects = secure_site("a", origin.address, Some(&authority.issue("a.test")));
    let run = start_with(&objects, &["--workers", "4"]).await;
    let config = trusting(&authority.pem(), Protocol::Http1);
    for round in 0..20 {
        assert_eq!(resumes(&config, run.https, "a.test").await, round > 0);
    }
}

#[tokio::test]
async fn a_client_below_the_minimum_version_is_refused_on_every_name() {
    let origin = Origin::start("a").await;
    let objects = secure_site("a", origin.address, Some(&Authority::default().issue("a.test")));
    let run = start_with(&objects, &["--min-tls-version=1.3"]).await;
    for name in ["a.test", "other.test"] {
        let connect = async |version| {
            openssl(&format!("s_client -connect {} -servername {name} -tls{version}", run.https), "").await
        };
        assert!(connect("1_2").await.unwrap_err().contains("alert protocol version"));
        assert!(connect("1_3").await.unwrap().contains("New, TLSv1.3"));
    }
}

#[tokio::test]
async fn a_pair_rotates_live_outlasts_a_broken_edit_and_goes_with_its_secret() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let [first, second, neighbour] = ["a.test", "a.test", "b.test"].map(|name| authority.issue(name));
    let objects =
        |pair| [secure_site("a", origin.address, pair), secure_site("b", origin.address, Some(&neighbour))].concat();
    let run = start(&objects(Some(&first))).await;
    let stream = authority.connect(run.https, "a.test", Protocol::Http2).await.unwrap();
    let mut open = Client::over(stream, "a.test", Protocol::Http2).await;

    let mismatched = Pair { key: first.key.clone(), ..second.clone() };
    let swapped = Pair { certificate: first.key.clone(), key: first.certificate.clone() };
    for pair in [&second, &mismatched, &swapped] {
        run.reload(&objects(Some(pair))).await;
        assert!(presents(&run, &authority, "a.test", &second).await);
        assert!(presents(&run, &authority, "b.test", &neighbour).await);
    }
    assert!(run.log().contains("the key does not belong to the first certificate"));
    assert!(!run.log().contains(first.key.lines().nth(1).unwrap()));

    run.reload(&objects(None)).await;
    authority.connect(run.https, "a.test", Protocol::Http1).await.unwrap_err();
    open.get("/").await.seen();
}

#[tokio::test]
async fn http_is_redirected_once_there_is_a_certificate_but_never_for_a_challenge() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let run = start(&secure_site("a", origin.address, None)).await;
    run.get("a.test", "/").await.seen();

    // As cert-manager writes its solver's Ingress.
    let solver = ingress("a/solver", "a.test", &[("/.well-known/acme-challenge/token", "web")])
        .with("spec/rules/0/http/paths/0/pathType", json!("Exact"))
        .annotated("nginx.ingress.kubernetes.io/whitelist-source-range", "0.0.0.0/0,::/0");
    let exempt = ingress("a/plain", "a.test", &[("/plain", "web")]).annotated("evenkeel.io/ssl-redirect", "false");
    let secured = secure_site("a", origin.address, Some(&authority.issue("a.test")));
    run.reload(&[secured, vec![solver, exempt]].concat()).await;
    let reply = run.get("a.test:80", "/cart?item=%2F").await;
    let location = format!("https://a.test:{}/cart?item=%2F", run.https.port());
    assert_eq!((reply.status(), reply.header("location")), (308, &*location));
    for path in ["/.well-known/acme-challenge/token", "/plain"] {
        run.get("a.test", path).await.seen();
    }
    assert_eq!(run.get("a.test", "/.well-known/acme-challenge/../../cart").await.status(), 308);
}

#[tokio::test]
async fn a_proxy_protocol_header_may_come_before_the_handshake() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let objects = secure_site("a", origin.address, Some(&authority.issue("a.test")));
    let run = start_with(&objects, &["--proxy-protocol", "--trusted-cidr", "127.0.0.0/8"]).await;
    let socket = sent(run.https, "PROXY TCP6 2001:db8::7 2001:db8::1 5000 443\r\n").await;
    let stream = handshake(trusting(&authority.pem(), Protocol::Http1), socket, "a.test").await.unwrap();
    let seen = Client::over(stream, "a.test", Protocol::Http1).await.get("/").await.seen();
    assert_eq!(seen["headers"]["x-real-ip"], "2001:db8::7");
}

#[tokio::test]
async fn a_burst_of_rsa_handshakes_is_signed_beside_the_worker_and_charged_to_its_tenant() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let pair = authority.issue_for_key("a.test", &openssl("genpkey -algorithm RSA", "").await.unwrap());
    let run = start(&secure_site("a", origin.address, Some(&pair))).await;
    let caller = secure_caller(&run, &authority, "a.test", Protocol::Http1);
    let signer_seconds = || evenkeel_e2e::threads::cpu_seconds(run.pid(), "offload-0");
    until("the signer has done some of the work", async || {
        let statuses = futures_util::future::join_all(
            [(); 50].map(async |()| caller.connect().await.unwrap().get("/").await.status()),
        );
        assert_eq!(statuses.await, [200; 50]);
        signer_seconds() > 0.2
    })
    .await;
    assert!(run.metric("evenkeel_tenant_cpu_seconds_total", &["namespace/a"]).await > 0.9 * signer_seconds());
}

#[tokio::test]
async fn of_several_certificates_the_one_that_covers_the_name_is_served_and_an_exact_one_first() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let [wild, a, b, default] = ["*.x.test", "a.x.test", "b.test", "c.test"].map(|name| authority.issue(name));
    let mut common = site("a", origin.address).split_off(1);
    common.extend([secret("a/wild", &wild), secret("a/a", &a), secret("a/b", &b), secret("system/default", &default)]);
    let hosts = ["a.x.test", "other.x.test", "b.test", "c.test"];

    let references = json!([{"name": "wild"}, {"name": "a"}, {"name": "b"}]);
    let listener = manifests::secure_listener("https", 443, "wild").with("tls/certificateRefs", references);
    let route = manifests::http_route("a/web", "a/edge", &[], &[manifests::rule("/", "web")]);
    let by_gateway = vec![manifests::gateway("a/edge", &[listener]), route];
    let tls = json!(["wild", "a", "b"].map(|name| json!({"hosts": hosts, "secretName": name})));
    let by_ingress =
        hosts.map(|host| ingress(&format!("a/{host}"), host, &[("/", "web")]).with("spec/tls", tls.clone()));

    for objects in [by_gateway, by_ingress.to_vec()] {
        let run = start_with(&[common.clone(), objects].concat(), &["--default-certificate", "system/default"]).await;
        for (name, pair) in hosts.into_iter().zip([&a, &wild, &b, &default]) {
            assert!(presents(&run, &authority, name, pair).await, "{name}");
        }
    }
}

#[tokio::test]
async fn an_opaque_secret_gives_a_certificate_and_so_a_redirect() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let pair = authority.issue("a.test");
    let opaque = secret("a/tls", &pair).with("type", json!("Opaque"));
    let run = start(&[secure_site("a", origin.address, None), vec![opaque]].concat()).await;
    assert!(presents(&run, &authority, "a.test", &pair).await);
    assert_eq!(run.get("a.test", "/").await.status(), 308);
}

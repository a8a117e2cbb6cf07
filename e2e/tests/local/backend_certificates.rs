//! Certificates that the web's rules refuse, and that curl accepts.

use evenkeel_e2e::certificates::Pair;
use evenkeel_e2e::command;
use evenkeel_e2e::manifests::{object, secret, service, with_tls};
use rustls::version::{TLS12, TLS13};

use super::*;

fn path(name: &str) -> String {
    format!("{}/../e2e/tests/local/fixtures/certificates/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn read(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

fn pair(name: &str) -> Pair {
    Pair { certificate: read(&format!("{name}.crt")), key: read("leaf.key") }
}

async fn curl(authority: &str, name: &str, address: SocketAddr) -> Result<String, String> {
    let (authority, route) = (path(&format!("{authority}.crt")), format!("::{address}"));
    let url = format!("https://{name}/");
    command("curl", &["-sSf", "--noproxy", "*", "--cacert", &authority, "--connect-to", &route, &url], "").await
}

fn trusting_site(authority: Option<&str>, address: SocketAddr) -> Vec<Value> {
    let Some(authority) = authority else { return site_speaking("https", address) };
    let secret =
        object("v1", "Secret", "a/ca").with("stringData", json!({"ca.crt": read(&format!("{authority}.crt"))}));
    let service = service("a/web", "https").annotated("evenkeel.io/backend-ca-secret", "ca");
    [site("a", address), vec![service, secret]].concat()
}

#[tokio::test]
async fn a_version_1_certificate_is_served_if_its_key_matches() {
    let origin = Origin::start("a").await;
    let mut objects = site("a", origin.address);
    objects[0] = with_tls(objects[0].clone(), "tls");
    let with = |pair: &Pair| [&objects[..], &[secret("a/tls", pair)]].concat();
    let run = start(&with(&Pair { key: Authority::default().issue("a.test").key, ..pair("v1-site") })).await;
    run.until_logged("does not belong").await;
    run.reload(&with(&pair("v1-site"))).await;
    assert!(curl("authority", "a.test", run.https).await.unwrap().contains("\"origin\""));
}

#[tokio::test]
async fn a_backends_certificate_is_judged_as_curl_judges_it() {
    let run = start(&[]).await;
    for (certificate, authority, is_good) in [
        ("v1", "authority", true),
        ("common-name", "authority", true),
        ("self-signed", "self-signed", true),
        ("self-signed-common-name", "self-signed-common-name", true),
        ("v1", "namesake", false),
        ("v1-site", "authority", false),
        ("v1-expired", "authority", false),
        ("v1-expired", "v1-expired", false),
        ("v1-limited", "limited", false),
        ("other-name", "authority", false),
        ("self-signed", "authority", false),
    ] {
        let origin = Origin::start_on("a", "127.0.0.1:0", Some(pair(certificate).acceptor())).await;
        let by_curl = curl(authority, "web.a.svc", origin.address).await;
        assert_eq!(by_curl.is_ok(), is_good, "{certificate} by {authority}: {by_curl:?}");
        run.reload(&trusting_site(Some(authority), origin.address)).await;
        let status = run.get("a.test", "/").await.status();
        assert_eq!(status, if is_good { 200 } else { 502 }, "{certificate} by {authority}");
    }
    assert_eq!(run.metric("evenkeel_tenant_backend_errors_total", &["\"certificate\""]).await, 7.0);
    run.until_logged("UnknownIssuer").await;
}

#[tokio::test]
async fn a_version_1_backend_must_hold_its_key_in_each_tls_version() {
    let run = start(&[]).await;
    let impostor = Pair { key: Authority::default().issue("a.test").key, ..pair("v1") };
    for version in [&TLS12, &TLS13] {
        for (pair, authority, status) in [(&pair("v1"), None, 200), (&impostor, Some("authority"), 502)] {
            let origin = Origin::start_on("a", "127.0.0.1:0", Some(pair.acceptor_for(&[version]))).await;
            run.reload(&trusting_site(authority, origin.address)).await;
            assert_eq!(run.get("a.test", "/").await.status(), status, "{version:?}");
        }
    }
}

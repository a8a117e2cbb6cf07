//! Signing in with the real oauth2-proxy, by the two Ingresses that ingress-nginx's users write for it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use evenkeel_e2e::command;

use super::*;

#[tokio::test]
async fn a_stranger_signs_in_and_comes_back_to_the_page_that_was_asked_for() {
    let provider = Command::new("mock-oidc").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut provider = Program(provider.expect("mock-oidc is installed"));
    let line = BufReader::new(provider.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let settings: Value = serde_json::from_str(&line).unwrap();
    let setting = |name: &str| settings[name].as_str().unwrap();

    // Go sets SO_REUSEADDR too, so it can listen on the address that this keeps from other tests.
    let reserved = tokio::net::TcpSocket::new_v4().unwrap();
    reserved.set_reuseaddr(true).and_then(|()| reserved.bind("127.0.0.1:0".parse().unwrap())).unwrap();
    let address = reserved.local_addr().unwrap();
    let flags = format!(
        "--provider=oidc --oidc-issuer-url={} --client-id={} --client-secret={} --http-address={address} \
         --cookie-secret=0123456789abcdef --email-domain=* --reverse-proxy --set-xauthrequest --skip-provider-button \
         --upstream=static://202",
        setting("issuer"),
        setting("id"),
        setting("secret"),
    );
    let oauth2_proxy =
        Command::new("oauth2-proxy").args(flags.split(' ')).env("NO_PROXY", "*").stdout(Stdio::null()).spawn();
    let _oauth2_proxy = Program(oauth2_proxy.expect("oauth2-proxy is installed"));
    until("oauth2-proxy listens", async || TcpStream::connect(address).await.is_ok()).await;

    let annotations = [
        ("auth-url", "https://$host/oauth2/auth"),
        ("auth-signin", "https://$host/oauth2/start?rd=$escaped_request_uri"),
        ("auth-response-headers", "X-Auth-Request-Email"),
    ];
    let objects = [
        with_tls(at("a/web", "/", &annotations), "tls"),
        with_tls(adopted("a/oauth2", "a.test", &[("/oauth2", "oauth2")], &[]), "tls"),
        manifests::secret("a/tls", &Authority::default().issue("a.test")),
    ];
    let (run, origin) = serving(&[&objects[..], &pods("a/oauth2", &[address])].concat()).await;

    let (jar, to) = (tempfile::NamedTempFile::new().unwrap(), format!("a.test:443:{}", run.https));
    let jar = jar.path().to_str().unwrap();
    let browse = async |options: &[&str]| {
        let usual =
            ["-sSk", "--noproxy", "*", "--connect-to", &to, "-b", jar, "-c", jar, "-H", "x-auth-request-email: forged"];
        command("curl", &[&usual[..], options].concat(), "").await.unwrap()
    };
    let (page, status) = ("https://a.test/reports?year=2026&page=2", ["-o", "/dev/null", "-w", "%{http_code}"]);
    assert_eq!((&*browse(&[&status[..], &[page]].concat()).await, origin.requests()), ("302", 0));
    let seen: Value = serde_json::from_str(&browse(&["--location", page]).await).unwrap();
    assert_eq!(
        [&seen["target"], &seen["headers"]["x-auth-request-email"]],
        ["/reports?year=2026&page=2", setting("email")]
    );
    assert_eq!(browse(&[&status[..], &[page]].concat()).await, "200");
    browse(&["https://a.test/oauth2/sign_out"]).await;
    assert_eq!(browse(&[&status[..], &[page]].concat()).await, "302");
}

use evenkeel_e2e::client::Client;
use evenkeel_e2e::manifests::{adopted, ingress, secret, with_nginx};

use super::*;

fn passthrough() -> Value {
    listener_speaking("TLS", "tls", 443).with("tls/mode", json!("Passthrough"))
}

fn tls_route(name: &str, hostname: &str) -> Value {
    layer_4_route("TLSRoute", name, "edge/edge", "web").with("spec/hostnames", json!([hostname]))
}

async fn with_own_tls(authority: &Authority, name: &str) -> Origin {
    Origin::start_on("own", "127.0.0.1:0", Some(authority.issue(name).acceptor())).await
}

async fn connect(run: &Run, authority: &Authority, name: &str) -> Client {
    secure_caller(run, authority, name, Protocol::Http2).connect().await.unwrap()
}

#[tokio::test]
async fn passthrough_shares_the_https_port_and_takes_no_other_tenants_name() {
    let (ours, theirs) = (Authority::default(), Authority::default());
    let (plain, own) = (Origin::start("a").await, with_own_tls(&theirs, "b.test").await);
    let mut objects = secured(site("a", plain.address), &ours);
    let run = start(&objects).await;
    objects.extend([gateway("edge/edge", &[passthrough()]), tls_route("b/own", "b.test")]);
    objects.extend([tls_route("b/thief", "a.test"), tls_route("b/wide", "*.test")].into_iter().chain(pods("b", &own)));
    run.reload(&objects).await;
    assert_eq!(connect(&run, &theirs, "b.test").await.get("/").await.seen()["origin"], "own");
    assert_eq!(connect(&run, &ours, "a.test").await.get("/").await.seen()["origin"], "a");
    assert_eq!(run.metric("evenkeel_tenant_relays_total", &["namespace/b", "TLS"]).await, 1.0);
    let manifest = run.manifest().display().to_string();
    let explained =
        evenkeel_e2e::command(EVENKEEL, &["explain", "https://b.test/", "-f", &manifest], "").await.unwrap();
    assert!(explained.contains("relayed") && explained.contains("b/own"), "{explained}");
}

#[tokio::test]
async fn a_listener_that_terminates_relays_what_is_inside() {
    let (authority, origin) = (Authority::default(), Origin::start("b").await);
    let listener = listener_speaking("TLS", "tls", 443)
        .with("tls", json!({"mode": "Terminate", "certificateRefs": [{"name": "tls"}]}));
    let objects = [
        gateway("edge/edge", &[listener]),
        secret("edge/tls", &authority.issue("b.test")),
        tls_route("b/own", "b.test"),
    ];
    let run = start(&[&objects[..], &pods("b", &origin)].concat()).await;
    let mut client = secure_caller(&run, &authority, "b.test", Protocol::Http1).connect().await.unwrap();
    assert_eq!(client.get("/").await.seen()["headers"], json!({"host": "b.test"}));
}

#[tokio::test]
async fn ssl_passthrough_keeps_an_address_list_and_on_an_adopted_class_needs_its_flag() {
    let (authority, on) = (Authority::default(), ("ssl-passthrough", "true"));
    let origin = with_own_tls(&authority, "a.test").await;
    let own = |annotations: &[(&str, &str)]| with_nginx(ingress("a/web", "a.test", &[("/", "web")]), annotations);
    let of_nginx = adopted("a/web", "a.test", &[("/", "web")], &[on]);
    for (ingress, flags, passes) in [
        (own(&[on]), &[][..], true),
        (own(&[on, ("allowlist-source-range", "127.0.0.0/8")]), &[], true),
        (own(&[on, ("allowlist-source-range", "10.0.0.0/8")]), &[], false),
        (own(&[on, ("auth-url", "http://web.a.svc/")]), &[], false),
        (of_nginx.clone(), &["--nginx-class=nginx"], false),
        (of_nginx, &["--nginx-class=nginx", "--nginx-ssl-passthrough"], true),
    ] {
        let run = start_with(&[pods("a", &origin), vec![ingress.clone()]].concat(), flags).await;
        assert_eq!(
            authority.connect(run.https, "a.test", Protocol::Http1).await.is_ok(),
            passes,
            "{ingress} {flags:?}"
        );
    }
}

#[tokio::test]
async fn a_passthrough_connection_moves_to_a_successor() {
    let (authority, directory) = (Authority::default(), tempfile::tempdir().unwrap());
    let origin = with_own_tls(&authority, "b.test").await;
    let objects =
        [vec![gateway("edge/edge", &[passthrough()]), tls_route("b/own", "b.test")], pods("b", &origin)].concat();
    let handover = format!("--handover-dir={}", directory.path().display());
    let mut old = start_with(&objects, &[&handover]).await;
    let mut client = connect(&old, &authority, "b.test").await;
    let mut events = client.download("/?drip=9999&every=50").await;
    let _new = start_with(&objects, &[&handover, "--https", &old.https.to_string()]).await;
    old.terminate();
    assert!(old.exit_status().await.success());
    evenkeel_e2e::client::assert_alive(&mut events).await;
    assert_eq!((client.get("/").await.status(), origin.accepted()), (200, 1));
}

#[tokio::test]
async fn passthrough_gets_past_no_guard_of_an_ingress_and_takes_no_client_that_names_no_host() {
    let (ours, theirs) = (Authority::default(), Authority::default());
    let (plain, own) = (Origin::start("a").await, with_own_tls(&theirs, "b.test").await);
    let mut objects = [secured(site("a", plain.address), &ours), pods("b", &own)].concat();
    objects.extend([
        gateway("edge/edge", &[passthrough()]),
        layer_4_route("TLSRoute", "b/all", "edge/edge", "web"),
        with_nginx(ingress("b/web", "b.test", &[("/", "web")]), &[("ssl-passthrough", "true")]),
    ]);
    let run = start(&objects).await;
    let url = format!("https://{}/", run.https);
    let answer = evenkeel_e2e::command("curl", &["-sk", "-H", "host: a.test", &url], "").await.unwrap();
    assert!(answer.contains(r#""origin": "a""#), "{answer}");
    assert!(theirs.connect(run.https, "b.test", Protocol::Http1).await.is_ok());
    objects.push(with_nginx(
        ingress("b/admin", "b.test", &[("/admin", "web")]),
        &[("allowlist-source-range", "10.0.0.0/8")],
    ));
    run.reload(&objects).await;
    assert!(theirs.connect(run.https, "b.test", Protocol::Http1).await.is_err());
}

//! Gateways that share the proxy with each other and with Ingresses.

use evenkeel_e2e::client::{Client, get};
use evenkeel_e2e::load::Load;
use evenkeel_e2e::manifests::{gateway, http_route, listener, policy, rule, secret, secure_listener};

use super::*;

fn on_port(address: SocketAddr, origin: &Origin) -> Vec<Value> {
    let route = http_route("b/web", "b/edge", &[], &[rule("/", "web")]);
    [pods("b", origin), vec![gateway("b/edge", &[listener("extra", address.port())]), route]].concat()
}

#[tokio::test]
async fn a_gateways_certificate_serves_the_tenants_that_share_its_listener_and_each_pays_for_its_own() {
    let (authority, origins) = (Authority::default(), [Origin::start("a").await, Origin::start("b").await]);
    let listeners = ["www.test", "*.apps.test"]
        .map(|name| secure_listener(&name[2..], 443, &name[2..]).with("hostname", json!(name)));
    let mut objects = vec![gateway("edge/edge", &listeners), policy("a", json!({"namespaces": ["a"]}))];
    objects.extend([
        secret("edge/w.test", &authority.issue("www.test")),
        secret("edge/apps.test", &authority.issue("*.apps.test")),
    ]);
    for (name, origin) in ["a", "b"].into_iter().zip(&origins) {
        let hosts = ["www.test", &format!("{name}.apps.test")];
        objects.push(http_route(&format!("{name}/web"), "edge/edge", &hosts, &[rule(&format!("/{name}"), "web")]));
        objects.extend(pods(name, origin));
    }
    let run = start(&objects).await;
    for protocol in BOTH {
        let connect = async |host| secure_caller(&run, &authority, host, protocol).connect().await.unwrap();
        let mut shared = connect("www.test").await;
        for name in ["a", "b", "a"] {
            assert_eq!(shared.get(&format!("/{name}")).await.seen()["origin"], name);
        }
        assert_eq!(connect("b.apps.test").await.get("/b").await.seen()["origin"], "b");
        assert_eq!(connect("b.apps.test").await.get("/a").await.status(), 404);
        assert_eq!(connect("nobody.apps.test").await.get("/a").await.status(), 404);
    }
    for tenant in ["policy/a", "namespace/b"] {
        assert_eq!(run.metric("evenkeel_tenant_requests_total", &[tenant, "2xx"]).await, 4.0, "{tenant}");
    }
    assert_eq!(run.get("www.test", "/a").await.status(), 404);
}

#[tokio::test]
async fn another_tenants_gateway_takes_neither_the_requests_nor_the_certificate_of_a_name() {
    let (authority, origins) = (Authority::default(), [Origin::start("a").await, Origin::start("b").await]);
    let mut objects = secured(site("a", origins[0].address), &authority);
    let run = start(&objects).await;
    let listeners = [secure_listener("https", 443, "tls").with("hostname", json!("a.test")), listener("http", 80)];
    objects.extend([gateway("b/edge", &listeners), secret("b/tls", &Authority::default().issue("a.test"))]);
    objects.extend(
        [http_route("b/all", "b/edge", &[], &[rule("/login", "web")])].into_iter().chain(pods("b", &origins[1])),
    );
    run.reload(&objects).await;
    let mut secure = secure_caller(&run, &authority, "a.test", Protocol::Http1).connect().await.unwrap();
    assert_eq!(secure.get("/login").await.seen()["origin"], "a");
    assert_eq!(run.get("a.test", "/login").await.seen()["origin"], "a");
    assert_eq!(run.get("other.test", "/login").await.seen()["origin"], "b");
}

#[tokio::test]
async fn a_site_moves_from_its_ingress_to_a_route_with_no_failed_request() {
    let (old, new) = (Origin::start("old").await, Origin::start("new").await);
    let (mut objects, mut load) = (site("a", old.address), Load::default());
    let run = start(&objects).await;
    load.add(Caller::plain(run.http, "a.test", Reuse::Always)).await;
    objects.extend([manifests::service("a/new", "http"), manifests::slice("a/new", new.address)]);
    objects.extend([
        gateway("a/edge", &[listener("http", 80)]),
        http_route("a/web", "a/edge", &["a.test"], &[rule("/", "new")]),
    ]);
    for objects in [&objects[..], &objects[1..]] {
        run.reload(objects).await;
        assert_eq!(run.get("a.test", "/").await.seen()["origin"], "new");
    }
    load.finish().await;
}

#[tokio::test]
async fn a_port_opens_when_it_is_free_and_closes_with_its_listener_once_its_requests_have_ended() {
    let (origin, (taken, address)) = (Origin::start("b").await, spare_port());
    let others = site("a", origin.address);
    let run = start_with(&others, &["--gateway-port", &address.port().to_string()]).await;
    run.reload(&[&others[..], &on_port(address, &origin)].concat()).await;
    run.until_logged("cannot listen for port/").await;
    drop(taken);
    run.until_logged("serving port/").await;
    assert_eq!(get(address, "a.test", "/").await.seen()["headers"]["x-forwarded-port"], address.port().to_string());
    assert_eq!(run.get("other.test", "/").await.status(), 404);

    let mut events =
        Client::over(tcp(address).await, "b.test", Protocol::Http1).await.download("/?drip=9999&every=50").await;
    let mut kept = Client::over(tcp(address).await, "b.test", Protocol::Http1).await;
    kept.get("/").await.seen();
    run.reload(&others).await;
    until("the port is closed", async || TcpStream::connect(address).await.is_err()).await;
    evenkeel_e2e::client::assert_alive(&mut events).await;
    let reply = kept.get("/").await;
    assert_eq!((reply.status(), reply.header("connection")), (404, "close"));
}

#[tokio::test]
async fn a_gateways_ports_pass_to_a_successor_even_one_that_opens_while_both_run() {
    let (origin, directory) = (Origin::start("b").await, tempfile::tempdir().unwrap());
    let [early, late] = [spare_port(), spare_port()].map(|(_, address)| address);
    let line = format!(
        "--handover-dir {} --gateway-port {} --gateway-port {}",
        directory.path().display(),
        early.port(),
        late.port()
    );
    let options: Vec<_> = line.split(' ').collect();
    let mut objects = on_port(early, &origin);
    let (mut old, mut load) = (start_with(&objects, &options).await, Load::default());
    for reuse in [Reuse::Always, Reuse::Never] {
        load.add(Caller::plain(early, "b.test", reuse)).await;
    }
    let new = start_with(&objects, &options).await;

    objects[2]["spec"]["listeners"].as_array_mut().unwrap().push(listener("late", late.port()));
    tokio::join!(old.reload(&objects), new.reload(&objects));
    // The kernel spreads these over both proxies' sockets.
    for _ in 0..32 {
        load.add(Caller::plain(late, "b.test", Reuse::Always)).await;
    }
    old.terminate();
    assert!(old.exit_status().await.success());
    assert_eq!(get(late, "b.test", "/").await.status(), 200);
    load.finish().await;
}

#[tokio::test]
async fn another_tenants_listener_set_takes_no_name_from_a_gateways_routes() {
    let origin = Origin::start("a").await;
    let listeners =
        [("one", "a.test"), ("all", "*.test")].map(|(name, host)| listener(name, 80).with("hostname", json!(host)));
    let objects = vec![
        gateway("a/edge", &[listener("http", 80)]).with("spec/allowedListeners/namespaces/from", json!("All")),
        http_route("a/web", "a/edge", &["a.test"], &[rule("/", "web")]),
        manifests::gateway_api(
            "ListenerSet",
            "b/more",
            json!({"parentRef": {"namespace": "a", "name": "edge"}, "listeners": listeners}),
        ),
    ];
    assert_eq!(start(&[objects, pods("a", &origin)].concat()).await.get("a.test", "/").await.seen()["origin"], "a");
}

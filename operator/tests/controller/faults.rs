//! An API server that forbids, hangs, or expires a watch.

use evenkeel_e2e::client::sum_of;

use super::proxy::{host, sources};
use super::*;

const OPTIONAL: [&str; 5] = ["gatewayclasses", "gateways", "grpcroutes", "httproutes", "referencegrants"];

/// `web.test` and `rpc.test` each need an object of four of the optional kinds.
async fn with_gateway_routes() -> Installation {
    let mut system = Installation::start().await;
    system.add_namespaces(&["infra", "blog"]).await;
    let backends = json!([{"name": "web", "namespace": "shop", "port": 80}]);
    let web = http_route("blog/web", "infra/edge", &["web.test"], &[json!({"backendRefs": backends})]);
    let rpc = web.clone().with("kind", json!("GRPCRoute")).with("spec/hostnames", json!(["rpc.test"]));
    let from = ["HTTPRoute", "GRPCRoute"]
        .map(|kind| json!({"group": "gateway.networking.k8s.io", "kind": kind, "namespace": "blog"}));
    let grant =
        gateway_api("ReferenceGrant", "shop/blog", json!({"from": from, "to": [{"group": "", "kind": "Service"}]}));
    system.apply(&[gateway("infra/edge", &[listener("http", 80)]), grant, web, rpc]).await;
    system.proxy().until("both routes have their backends", |config| config.backends.len() == 3).await;
    for text in ["GatewayClass", "ReferenceGrant", "\"edge\",\"namespace\":\"infra\",\"uid", "web.test", "rpc.test"] {
        system.until_stored(text, true).await;
    }
    system.proxy().clear_history();
    system
}

fn assert_routes_never_left(system: &Installation) {
    for config in system.proxy().history() {
        assert_eq!(
            [sources(&config, "web.test"), sources(&config, "rpc.test")],
            [["blog/httproute/web"], ["blog/grpcroute/web"]]
        );
        assert_eq!((config.backends.len(), config.listeners.len()), (3, 1));
    }
}

/// A new leader is the worst case, since it has nothing in memory.
#[tokio::test]
async fn with_any_one_right_on_an_optional_kind_gone_endpoints_flow_and_the_status_names_it() {
    let mut system = with_gateway_routes().await;
    let statuses: Vec<_> = OPTIONAL[..4].iter().map(|plural| format!("{plural}/status")).collect();
    let reads = OPTIONAL.into_iter().flat_map(|plural| [("list", plural), ("watch", plural)]);
    let writes = statuses.iter().map(|status| ("patch", status.as_str()));
    for (verb, resource) in reads.chain(writes).chain([("create", "gatewayclasses"), ("patch", "gatewayclasses")]) {
        system.forbid(&[(verb, resource)]).await;
        system.restart().await;
        system.roll_backend().await;
        let status = system.until_status("Authorized", "False", &format!("may not {verb} {resource}")).await;
        assert!(status["status"]["problem"].as_str().unwrap().contains(resource), "{status}");
    }
    assert_routes_never_left(&system);
}

#[tokio::test]
async fn the_status_is_written_without_the_right_to_get_it() {
    let mut system = Installation::start().await;
    system.until_status("Authorized", "True", "").await;
    system.forbid(&[("get", "operatorstatuses")]).await;
    system.restart().await;
    system.until_status("Authorized", "False", "may not get operatorstatuses").await;
}

#[tokio::test]
async fn a_stale_watch_gives_a_condition_an_event_and_a_metric_until_it_recovers() {
    let mut system = Installation::start().await;
    system.until_status("Synced", "True", "").await;
    let stale = |text: String| sum_of(&text, "evenkeel_operator_watch_stale", &["endpointslices\""]);
    system.forbid(&[("watch", "endpointslices")]).await;
    system
        .until_status("Synced", "False", "cannot watch endpointslices: endpointslices.discovery.k8s.io is forbidden")
        .await;
    until("there is an Event", async || !system.events("default", "WatchStale").await.is_empty()).await;
    assert_eq!(stale(system.metrics().await), 1.0);
    system.roll_backend().await;
    system.restart().await;
    system.roll_backend().await;

    system.forbid(&[]).await;
    for type_ in ["Synced", "Authorized"] {
        system.until_status(type_, "True", "").await;
    }
    let status = system.until_status("Synced", "True", "").await;
    assert_eq!(status["status"]["problem"], Value::Null);
    assert_eq!(stale(system.metrics().await), 0.0);

    let alerts = include_str!("../../../charts/evenkeel/monitoring/alerts.yaml");
    let (words, metrics) = (alerts.split(|it: char| !it.is_alphanumeric() && it != '_'), system.metrics().await);
    for metric in words.filter(|word| word.starts_with("evenkeel_operator_")) {
        assert!(metrics.contains(&format!("\n{metric}")), "an alert reads {metric}");
    }
    assert_eq!(sum_of(&metrics, "evenkeel_operator_serving", &[]), 1.0);
}

#[tokio::test]
async fn with_no_right_to_list_the_operator_reads_everything_through_watches() {
    let mut system = with_gateway_routes().await;
    let kinds = ["endpointslices", "ingresses", "namespaces", "services", "secrets", "tenantpolicies", "httproutes"];
    system.stop_operator();
    system.forbid(&kinds.map(|plural| ("list", plural))).await;
    system.apply(&[http_route("shop/new", "infra/edge", &["new.test"], &[rule("/", "web")])]).await;
    system.restart().await;
    system.roll_backend().await;
    system.proxy().until("the new route is served", |config| host(config, "new.test").is_some()).await;
    assert_routes_never_left(&system);
}

#[tokio::test]
async fn a_new_leader_that_cannot_read_a_kind_goes_on_with_its_last_good_versions() {
    let mut system = with_gateway_routes().await;
    system.apply(&[policy("shop", json!({"namespaces": ["shop"], "budget": {"weight": 7}}))]).await;
    system.until_stored("\"weight\":7", true).await;
    let unread = OPTIONAL.into_iter().chain(["tenantpolicies"]);
    let rights: Vec<_> = unread.filter(|it| *it != "grpcroutes").flat_map(|it| [("list", it), ("watch", it)]).collect();
    system.forbid(&rights).await;
    system.front.set_faults(&[Fault { verb: "list", resource: "grpcroutes", effect: Effect::Hang }]);
    system.restart().await;
    system.roll_backend().await;
    system.apply(&[ingress("shop/new", "new.test", &[("/", "web")])]).await;
    system.proxy().until("a new Ingress is served", |config| host(config, "new.test").is_some()).await;
    assert_eq!(system.proxy().config().tenants["policy/shop"].weight, 7);
    system.until_status("Synced", "False", "cannot watch grpcroutes: the API server did not answer").await;
    assert_routes_never_left(&system);

    // What was deleted meanwhile goes once its kind can be read, and what stayed has its status kept up.
    let web = gateway_api("HTTPRoute", "blog/web", Value::Null);
    system.delete(&gateway_api("GRPCRoute", "blog/web", Value::Null)).await;
    system.plane.send("PATCH", &web, "/status", json!({"status": {"parents": []}})).await.unwrap();
    system.front.set_faults(&[]);
    system.forbid(&[]).await;
    system.proxy().until("the deleted route is gone", |config| host(config, "rpc.test").is_none()).await;
    system.until("the route has a status", &web, |route| route["status"]["parents"][0].is_object()).await;
}

#[tokio::test]
async fn while_routes_are_unread_and_not_stored_their_hosts_go_to_nobody_else() {
    let mut system = with_gateway_routes().await;
    let rival = ingress("shop/rival", "web.test", &[("/", "web")]);
    system.apply(&[rival]).await;
    let claims = object("v1", "ConfigMap", "system/evenkeel-claims");
    system
        .until("the claim is stored", &claims, |map| map["data"]["claims"].to_string().contains("web.test blog"))
        .await;
    system.stop_operator();
    system.delete(&object("v1", "Secret", "system/evenkeel-last-good")).await;
    system.forbid(&[("list", "httproutes"), ("watch", "httproutes")]).await;
    system.restart().await;
    system.roll_backend().await;
    assert_eq!(sources(&system.proxy().config(), "web.test"), [""; 0]);

    system.forbid(&[]).await;
    system.proxy().until("the route is back", |config| sources(config, "web.test") == ["blog/httproute/web"]).await;
    assert!(system.proxy().history().iter().all(|config| !sources(config, "web.test").contains(&"shop/rival".into())));
}

#[tokio::test]
async fn a_new_leader_that_cannot_read_ingresses_leaves_the_proxies_as_they_are_and_says_so() {
    let mut system = Installation::start().await;
    system.stop_operator();
    system.proxy().clear_history();
    system.forbid(&[("list", "ingresses"), ("watch", "ingresses")]).await;
    system.start_operator();
    let status = system.until_status("Synced", "False", "cannot watch ingresses").await;
    assert!(says(condition(&status, "Synced"), "False", "proxies keep the configuration"), "{status}");
    assert_eq!(sum_of(&system.metrics().await, "evenkeel_operator_serving", &[]), 0.0);

    system.forbid(&[]).await;
    system.roll_backend().await;
    assert!(system.proxy().history().iter().all(|config| sources(config, "shop.test") == ["shop/web"]));
}

#[tokio::test]
async fn a_watch_that_falls_silent_is_noticed_and_holds_up_no_other() {
    let mut system = Installation::start().await;
    system.front.set_faults(&[
        Fault { verb: "watch", resource: "ingresses", effect: Effect::Silence },
        Fault { verb: "list", resource: "ingresses", effect: Effect::Hang },
    ]);
    system.apply(&[ingress("shop/new", "new.test", &[("/", "web")])]).await;
    system.until_status("Synced", "False", "cannot watch ingresses: the API server did not answer").await;
    system.roll_backend().await;
    assert!(host(&system.proxy().config(), "new.test").is_none());

    system.front.set_faults(&[]);
    system.proxy().until("what it missed arrives", |config| host(config, "new.test").is_some()).await;
    system.until_status("Synced", "True", "").await;
}

#[tokio::test]
async fn what_is_deleted_while_a_watch_is_expired_goes_and_a_hanging_list_holds_up_no_other() {
    let mut system = Installation::start().await;
    let extra = ingress("shop/extra", "extra.test", &[("/", "web")]);
    system.apply(std::slice::from_ref(&extra)).await;
    system.proxy().until("it is served", |config| host(config, "extra.test").is_some()).await;
    let lists = |system: &Installation| {
        system.front.calls().iter().filter(|call| call.verb == "list" && call.resource == "ingresses").count()
    };
    let before = lists(&system);
    system.front.set_faults(&[
        Fault { verb: "watch", resource: "ingresses", effect: Effect::Expire },
        Fault { verb: "list", resource: "ingresses", effect: Effect::Hang },
    ]);
    until("it lists again", async || lists(&system) > before).await;
    system.delete(&extra).await;
    system.roll_backend().await;

    system.front.set_faults(&[]);
    system.proxy().until("the deleted Ingress is gone", |config| host(config, "extra.test").is_none()).await;
    assert_eq!(sources(&system.proxy().config(), "shop.test"), ["shop/web"]);
}

#[tokio::test]
async fn status_writes_that_hang_for_one_kind_are_reported_and_hold_up_no_other() {
    let mut system = Installation::start().await;
    system.front.set_faults(&[Fault { verb: "write", resource: "timeoutprofiles/status", effect: Effect::Hang }]);
    system.apply(&Vec::from_iter((0..100).map(|number| profile(&format!("p{number}"), json!({}))))).await;
    let new = ingress("shop/new", "new.test", &[("/", "web")]);
    system.apply(std::slice::from_ref(&new)).await;
    system.until("it has an address", &new, |new| new["status"]["loadBalancer"]["ingress"].is_array()).await;
    system.until_status("Writing", "False", "cannot write the status of timeoutprofiles").await;
    system.front.set_faults(&[]);
    system.until_status("Writing", "True", "").await;
}

#[tokio::test]
async fn without_gateway_api_no_right_on_it_is_needed() {
    let mut system = Installation::prepare(json!({"gateway": {"createClasses": false}}), "").await;
    system.forbid(&Vec::from_iter(OPTIONAL.into_iter().flat_map(|it| [("list", it), ("watch", it)]))).await;
    system.launch("").await;
    let reviews = |system: &Installation| {
        system.front.calls().iter().filter(|call| call.resource == "selfsubjectrulesreviews").count()
    };
    until("it has reviewed its rights", async || reviews(&system) > 1).await;
    for type_ in ["Synced", "Writing", "Authorized", "Compatible"] {
        system.until_status(type_, "True", "").await;
    }
}

use evenkeel_config::ListenPort;
use evenkeel_e2e::manifests::{gateway, gateway_api, http_route, listener_speaking, object, rule};

use super::gateways::{named, own_address_rules, own_class};
use super::*;

fn listener_set(name: &str, listeners: &[Value], day: u8) -> Value {
    let spec = json!({"parentRef": {"namespace": "edge", "name": "edge"}, "listeners": listeners});
    created(gateway_api("ListenerSet", name, spec), day)
}

fn edge(namespaces: Value) -> Value {
    created(
        gateway("edge/edge", &[named("own", 80, "own.test")]).with("spec/allowedListeners/namespaces", namespaces),
        9,
    )
}

#[test]
fn a_set_is_admitted_by_its_namespaces_labels_and_its_listeners_are_its_tenants() {
    let edge = edge(json!({"from": "Selector", "selector": {"matchLabels": {"in": "yes"}}}));
    let set = listener_set("a/more", &[named("web", 80, "a.test")], 1);
    let route =
        http_route("a/web", "a/more", &[], &[rule("/", "web")]).with("spec/parentRefs/0/kind", json!("ListenerSet"));
    let mut compiler = compiled(&[edge.clone(), set.clone(), route.clone()]);
    assert_eq!(
        (compiler.reasons(&set), compiler.refusal(&route)),
        (vec![Reason::NotAllowed], Some(Reason::NoMatchingParent))
    );

    compiler.put(&[object("v1", "Namespace", "a").with("metadata/labels", json!({"in": "yes"}))]);
    assert_eq!((compiler.reasons(&set), compiler.refusal(&route)), (vec![], None));
    assert_eq!((compiler.gateway(&edge).attached_sets, compiler.gateway(&set).listeners[0].attached_routes), (1, 1));
    assert_eq!(&*compiler.config.listeners["listenerset/a/more/web"].tenant, "namespace/a");

    compiler.delete(&edge);
    assert!(compiler.config.listeners.is_empty() && compiler.config.hosts.is_empty() && compiler.statuses.len() == 1);
}

#[test]
fn the_gateway_goes_before_its_sets_and_an_older_set_before_a_newer() {
    let older = listener_set("z/old", &[named("own", 80, "own.test"), named("web", 80, "web.test")], 1);
    let newer = listener_set(
        "a/new",
        &[named("web", 80, "web.test"), listener_speaking("TCP", "raw", 80), listener_speaking("UDP", "dns", 80)],
        2,
    );
    let edge = edge(json!({"from": "All"})).with("spec/gatewayClassName", json!("own"));
    let mut compiler = Compiler::new(own_address_rules(20_000..=20_009, 8), Default::default());
    compiler.put(&[own_class(), edge.clone(), older.clone(), newer.clone()]);
    let port = compiler.places(&edge)[0];
    assert_eq!(compiler.places(&older), [Err(Reason::HostnameConflict), port]);
    let places = compiler.places(&newer);
    assert!(
        matches!(
            places[..],
            [Err(Reason::HostnameConflict), Err(Reason::ProtocolConflict), Ok(ListenPort::UdpPort(_))]
        ),
        "{places:?}"
    );
}

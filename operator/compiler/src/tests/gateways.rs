use std::collections::BTreeMap;

use evenkeel_config::ListenPort;
use evenkeel_e2e::manifests::{gateway, gateway_api, http_route, listener, object, policy, rule, service};

use super::super::{GatewayStatus, ObjectStatus, OwnAddress, OwnAddressRules, ParentStatus};
use super::*;

impl Compiler {
    pub(super) fn gateway(&self, object: &Value) -> &GatewayStatus {
        let ObjectStatus::Gateway(gateway) = &self.statuses[&id_of(object)] else { panic!() };
        gateway
    }

    pub(super) fn places(&self, object: &Value) -> Vec<Result<ListenPort, Reason>> {
        self.gateway(object)
            .listeners
            .iter()
            .map(|it| it.listen_port.clone().map_err(|problem| problem.reason))
            .collect()
    }

    pub(super) fn parent(&self, route: &Value) -> &ParentStatus {
        let ObjectStatus::Route { parents, .. } = &self.statuses[&id_of(route)] else { panic!() };
        &parents[0]
    }

    pub(super) fn refusal(&self, route: &Value) -> Option<Reason> {
        self.parent(route).listeners.as_ref().err().map(|problem| problem.reason)
    }
}

pub(super) fn named(name: &str, port: u16, hostname: &str) -> Value {
    listener(name, port).with("hostname", json!(hostname))
}

pub(super) fn own_address_rules(host_ports: std::ops::RangeInclusive<u16>, ports_per_tenant: usize) -> Rules {
    let mut rules = Rules::default();
    let (namespace, prefix) = ("system".into(), "evenkeel".to_owned());
    rules.gateways.own_addresses = Some(OwnAddressRules {
        static_addresses: vec!["192.0.2.0/28".parse().unwrap()],
        addresses_per_gateway: 1,
        allowed_annotations: vec!["example.com/*".to_owned()],
        namespace,
        prefix,
        host_ports,
        ports_per_tenant,
    });
    rules
}

pub(super) fn own_class() -> Value {
    gateway_api("GatewayClass", "own", json!({"controllerName": "evenkeel.io/controller"}))
        .annotated("evenkeel.io/address", "service")
}

fn own_gateway(name: &str, ports: &[u16]) -> Value {
    let listeners: Vec<_> = ports.iter().map(|port| listener(&format!("port-{port}"), *port)).collect();
    gateway(name, &listeners).with("spec/gatewayClassName", json!("own"))
}

/// As the operator would make them.
fn services_for(work: &BTreeMap<evenkeel_config::Name, OwnAddress>) -> Vec<Value> {
    let service = |(name, address): (&evenkeel_config::Name, &OwnAddress)| {
        let OwnAddress::Wanted { gateway, ports, .. } = address else { panic!("{address:?}") };
        let ports: Value =
            ports.iter().map(|(port, target)| json!({"port": port.number, "targetPort": target})).collect();
        object("v1", "Service", &format!("system/{name}"))
            .annotated("evenkeel.io/gateway", &format!("evenkeel {gateway}"))
            .with("spec", json!({"ports": ports, "clusterIPs": ["10.96.0.9"]}))
    };
    work.iter().map(service).collect()
}

#[test]
fn compatible_listeners_on_the_nodes_merge_and_the_rest_say_why_not() {
    let older = created(gateway("z/edge", &[named("one", 80, "a.test"), listener("all", 80)]), 1);
    let listeners =
        [named("same", 80, "a.test"), named("other", 80, "b.test"), listener("plain", 443), listener("odd", 81)];
    let newer = created(gateway("a/edge", &listeners), 2);
    let mut compiler = compiled(&[older.clone(), newer.clone()]);
    assert_eq!(compiler.places(&older), [Ok(ListenPort::Http); 2]);
    let (conflict, mismatch) = (Err(Reason::HostnameConflict), Err(Reason::ProtocolConflict));
    assert_eq!(compiler.places(&newer), [conflict, Ok(ListenPort::Http), mismatch, Err(Reason::PortUnavailable)]);

    compiler.put(&[policy("a", json!({"namespaces": ["a"], "hostnames": [{"name": "a.test"}]}))]);
    assert_eq!([compiler.places(&older)[0], compiler.places(&newer)[0]], [conflict, Ok(ListenPort::Http)]);
}

#[test]
fn a_listeners_own_hostname_is_shared_and_a_narrower_one_is_claimed() {
    let edge = gateway("edge/edge", &[named("shared", 80, "www.test"), named("wild", 80, "*.apps.test")]);
    let route = |name, host: &[&str], day| created(http_route(name, "edge/edge", host, &[rule("/", "web")]), day);
    let (first, second) = (route("a/own", &["x.apps.test"], 1), route("b/own", &["x.apps.test"], 2));
    let guests = [route("a/www", &["www.test"], 1), route("b/www", &["www.test"], 2)];
    let compiler = compiled(&[&[edge.clone(), first.clone(), second.clone()], &guests[..]].concat());
    let www = compiler.host("www.test");
    assert_eq!((www.claimant.as_deref(), www.guests.len(), www.sites.len()), (Some("namespace/edge"), 2, 2));
    assert_eq!([&first, &second].map(|route| compiler.refusal(route)), [None, Some(Reason::HostTaken)]);
    assert_eq!(compiler.gateway(&edge).listeners.iter().map(|it| it.attached_routes).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn an_ingress_keeps_its_name_from_other_tenants_routes_and_hands_it_to_its_own() {
    let (ingress, edge) = (site("a").remove(0), gateway("edge/edge", &[named("http", 80, "a.test")]));
    let route = |name| created(http_route(name, "edge/edge", &[], &[rule("/", "web")]), 1);
    let waiting = created(ingress.clone().with("metadata/namespace", json!("c")), 1);
    let mut compiler = compiled(std::slice::from_ref(&ingress));
    compiler.put(&[edge, route("b/web"), route("a/web"), waiting.clone()]);
    assert_eq!(["a/web", "b/web"].map(|name| compiler.refusal(&route(name))), [None, Some(Reason::HostTaken)]);
    compiler.delete(&ingress);
    assert_eq!(["a/web", "b/web"].map(|name| compiler.refusal(&route(name))), [None, None]);
    assert_eq!(compiler.reasons(&waiting)[0], Reason::HostTaken);
}

#[test]
fn grants_bind_routes_on_every_address() {
    let route = |name| http_route(name, "edge/edge", &["shop.test", "blog.test"], &[rule("/", "web")]);
    let mut compiler = Compiler::new(own_address_rules(20_000..=20_009, 8), Default::default());
    compiler.put(&[own_class(), own_gateway("edge/edge", &[80]), route("a/web")]);
    assert_eq!(compiler.parent(&route("a/web")).shortfall, None);
    compiler.put(&[policy("shop", json!({"namespaces": ["shop"], "hostnames": [{"name": "shop.test"}]}))]);
    assert_eq!(compiler.parent(&route("a/web")).shortfall.as_ref().unwrap().reason, Reason::HostTaken);
    compiler.put(&[policy("default", json!({"otherHostnames": "Deny"}))]);
    assert!(compiler.refusal(&route("a/web")).is_some());
    assert!(compiler.config.hosts.values().all(|host| host.sites.is_empty()));
}

#[test]
fn host_ports_are_bounded_for_each_tenant_and_survive_a_restart_and_a_mistake() {
    let objects = [own_class(), own_gateway("a/edge", &[80, 81, 82]), own_gateway("b/edge", &[80, 81])];
    let start = |objects: &[Value]| {
        let mut compiler = Compiler::new(own_address_rules(20_000..=20_002, 2), Default::default());
        (compiler.put(objects).own_addresses.unwrap(), compiler)
    };
    let (work, first) = start(&objects);
    let have_ports = |gateway| first.places(gateway).iter().map(Result::is_ok).collect::<Vec<_>>();
    assert_eq!((have_ports(&objects[1]), have_ports(&objects[2])), (vec![true, true, false], vec![true, false]));

    let older = created(own_gateway("a/older", &[80]), 1);
    let (again, mut second) = start(&[&objects[..], &services_for(&work), std::slice::from_ref(&older)].concat());
    assert_eq!(
        (&second.config.ports, second.places(&older)),
        (&first.config.ports, vec![Err(Reason::PortUnavailable)])
    );
    assert!(again.values().all(|it| matches!(it, OwnAddress::Wanted { is_in_place: true, .. })), "{again:?}");
    assert_eq!(second.gateway(&objects[1]).own_addresses, Some(vec!["10.96.0.9".to_owned()]));

    let is_unwanted =
        |compiled: Compiled| compiled.own_addresses.unwrap().values().any(|it| *it == OwnAddress::Unwanted);
    assert!(!is_unwanted(second.put(&[own_gateway("b/edge", &[80]).with("spec/listeners/0/protocol", json!("UDP"))])));
    assert!(is_unwanted(second.delete(&objects[2])));
}

#[test]
fn a_service_in_a_tenants_namespace_cannot_pose_as_a_gateways() {
    let mut compiler = Compiler::new(own_address_rules(20_000..=20_009, 8), Default::default());
    let work = compiler.put(&[own_class(), own_gateway("a/edge", &[80])]).own_addresses.unwrap();
    compiler.put(&[services_for(&work).remove(0).with("metadata/namespace", json!("b"))]);
    assert_eq!(compiler.gateway(&own_gateway("a/edge", &[])).own_addresses, Some(Vec::new()));
}

#[test]
fn a_gateway_that_asks_for_what_is_not_supported_keeps_its_last_good_version_or_serves_nothing() {
    let good = gateway("a/edge", &[listener("http", 80)]);
    let guarded = good.clone().with("spec/defaultScope", json!("All"));
    assert!(compiled(std::slice::from_ref(&guarded)).config.listeners.is_empty());
    let mut compiler = compiled(&[good]);
    assert_eq!(compiler.put(std::slice::from_ref(&guarded)).changes, []);
    assert_eq!(
        compiler.problems(&guarded),
        [Reason::Invalid
            .because("not supported: spec.defaultScope")
            .at("spec.defaultScope")
            .for_unknown(vec!["spec.defaultScope".into()])]
    );
}

#[test]
fn each_thing_that_a_rule_cannot_have_is_named() {
    let modify = |name, value| json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": [{"name": name, "value": value}]}}]);
    let rewrite = |path| json!([{"type": "URLRewrite", "urlRewrite": {"path": {"type": "ReplaceFullPath", "replaceFullPath": path}}}]);
    for (field, value, named) in [
        ("filters", json!([{"type": "ExtensionRef", "extensionRef": {"name": "auth"}}]), "ExtensionRef"),
        ("filters", modify("Content-Length", "0"), "content-length"),
        ("filters", modify("x-a", "a\r\nb: c"), "control character"),
        ("filters", rewrite("/a b"), "/a b"),
        ("filters", rewrite("/a/../b"), "dot segment"),
        ("retry", json!({"codes": [99]}), "99"),
        ("matches/0/path", json!({"type": "RegularExpression", "value": "/a("}), "/a("),
    ] {
        let route = http_route("a/web", "a/edge", &[], &[rule("/", "web").with(field, value)]);
        let mut compiler =
            compiled(&[gateway("a/edge", &[listener("http", 80)]), service("a/web", "http"), route.clone()]);
        let [problem] = compiler.problems(&route) else { panic!("{:?}", compiler.problems(&route)) };
        assert!(problem.to_string().starts_with("spec.rules[0]") && problem.message.contains(named), "{problem:?}");
        assert_eq!(compiler.refusal(&route), Some(Reason::UnsupportedValue));

        let rules = [route["spec"]["rules"][0].clone(), rule("/other", "web")];
        compiler.put(&[http_route("a/web", "a/edge", &[], &rules)]);
        assert!(compiler.refusal(&route).is_none() && compiler.parent(&route).shortfall.is_some());
    }
}

#[test]
fn rules_that_would_multiply_past_the_bound_are_not_sent() {
    let set: Value = (0..16).map(|at| json!({"name": format!("x-{at}"), "value": "v".repeat(4096)})).collect();
    let large = rule("/", "web")
        .with("matches", (0..64).map(|at| json!({"path": {"value": format!("/{at}")}})).collect())
        .with("filters", json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": set}}]));
    let route = http_route("a/web", "a/edge", &["a.test", "b.test"], &[large]);
    let compiler = compiled(&[gateway("a/edge", &[listener("http", 80)]), route.clone()]);
    assert_eq!((compiler.refusal(&route), compiler.config.hosts.len()), (Some(Reason::TooManyRoutes), 0));
}

#[test]
fn editing_an_older_gateway_takes_neither_a_hostname_nor_a_ports_protocol_even_across_a_restart() {
    let rules = Rules { gateways: crate::GatewayRules { ports: vec![8443], ..Default::default() }, ..Rules::default() };
    let secure = listener("secure", 8443).with("protocol", json!("HTTPS"));
    let shop = created(gateway("shop/edge", &[named("http", 80, "*.shop.test"), secure]), 2);
    let thief = created(gateway("thief/edge", &[named("http", 80, "*.shop.test"), listener("plain", 8443)]), 1);
    let mut first = Compiler::new(rules.clone(), Default::default());
    first.put(std::slice::from_ref(&shop));
    let second = Compiler::new(rules, first.claims().clone());
    for mut compiler in [first, second] {
        compiler.put(&[shop.clone(), thief.clone()]);
        assert_eq!(compiler.places(&thief), [Err(Reason::HostnameConflict), Err(Reason::ProtocolConflict)]);
        compiler.delete(&shop);
        assert_eq!(compiler.places(&thief), [Ok(ListenPort::Http), Ok(ListenPort::Port(8443))]);
    }
}

#[test]
fn a_guest_cannot_bring_a_name_to_a_listener_of_its_own() {
    let own = gateway("a/own", &[named("https", 443, "*.test").with("protocol", json!("HTTPS"))]);
    let route = |name, parent| http_route(name, parent, &["www.test"], &[rule("/", "web")]);
    let edge = gateway("edge/edge", &[named("http", 80, "www.test")]);
    let routes = [route("a/admitted", "edge/edge"), route("a/smuggled", "a/own")];
    let compiler = compiled(&[&[edge, own], &routes[..]].concat());
    assert_eq!(routes.map(|route| compiler.refusal(&route)), [None, Some(Reason::HostTaken)]);
}

#[test]
fn a_service_that_is_kept_for_a_broken_gateway_counts_against_its_tenant() {
    let (first, second) = (own_gateway("a/first", &[80]), own_gateway("a/second", &[80]));
    for (field, value) in [("spec/listeners/0/protocol", "SCTP"), ("spec/gatewayClassName", "missing")] {
        let mut compiler = Compiler::new(own_address_rules(20_000..=20_009, 1), Default::default());
        let work = compiler.put(&[own_class(), first.clone()]).own_addresses.unwrap();
        compiler.put(&services_for(&work));
        let work = compiler.put(&[first.clone().with(field, json!(value)), second.clone()]).own_addresses.unwrap();
        assert_eq!((work.len(), compiler.places(&second)), (0, vec![Err(Reason::PortUnavailable)]), "{field}");
    }
}

#[test]
fn a_selector_that_means_nothing_admits_nobody() {
    for selector in
        [Value::Null, json!({"matchLabel": {"a": "b"}}), json!({"matchExpressions": [{"key": "a", "operator": "Is"}]})]
    {
        let admits = json!({"from": "Selector", "selector": selector});
        let edge = gateway("a/edge", &[listener("http", 80).with("allowedRoutes/namespaces", admits)]);
        assert_eq!(compiled(std::slice::from_ref(&edge)).places(&edge), [Err(Reason::UnsupportedValue)]);
    }
}

#[test]
fn rules_are_measured_as_they_are_sent() {
    let headers: Value = (0..16).map(|at| json!({"name": format!("x-{at}"), "value": "\u{1}".repeat(4096)})).collect();
    let rules: Vec<_> =
        (0..16).map(|at| rule(&format!("/{at}"), "web").with("matches/0/headers", headers.clone())).collect();
    let route = http_route("a/web", "a/edge", &["a.test"], &rules);
    let compiler = compiled(&[gateway("a/edge", &[listener("http", 80)]), route.clone()]);
    assert!(serde_json::to_vec(compiler.host("a.test")).unwrap().len() <= 4 << 20);
    assert_eq!(compiler.parent(&route).shortfall.as_ref().unwrap().reason, Reason::TooManyRoutes);
}

#[test]
fn a_static_address_must_be_on_offer_and_goes_to_one_gateway() {
    let asking = |name, address: &str, day| {
        created(own_gateway(name, &[80]).with("spec/addresses", json!([{"value": address}])), day)
    };
    let gateways = [asking("z/old", "192.0.2.1", 1), asking("a/new", "192.0.2.1", 2), asking("a/far", "10.0.0.1", 2)];
    let on_nodes = gateway("a/nodes", &[listener("http", 80)]).with("spec/addresses", json!([{"value": "192.0.2.2"}]));
    let mut compiler = Compiler::new(own_address_rules(20_000..=20_009, 8), Default::default());
    let work = compiler.put(&[&gateways[..], &[own_class(), on_nodes.clone()]].concat()).own_addresses.unwrap();
    assert_eq!(gateways.each_ref().map(|it| compiler.gateway(it).unusable_address.is_some()), [false, true, true]);
    let [OwnAddress::Wanted { gateway, extras, .. }] = Vec::from_iter(work.values())[..] else { panic!("{work:?}") };
    assert_eq!((gateway.to_string(), extras.addresses[0].to_string()), ("z/old".into(), "192.0.2.1".into()));
    assert_eq!(compiler.reasons(&on_nodes), [Reason::UnsupportedAddress]);
}

#[test]
fn a_service_gets_only_the_labels_and_annotations_that_are_safe() {
    let labels = json!({"team": "a", "service.kubernetes.io/headless": "", "evenkeel.io/leads-to": "x"});
    let annotations = json!({"example.com/size": "big", "external-dns.alpha.kubernetes.io/hostname": "bank.test"});
    let edge =
        own_gateway("a/edge", &[80]).with("spec/infrastructure", json!({"labels": labels, "annotations": annotations}));
    let mut compiler = Compiler::new(own_address_rules(20_000..=20_009, 8), Default::default());
    let work = compiler.put(&[own_class(), edge.clone()]).own_addresses.unwrap();
    let Some(OwnAddress::Wanted { extras, .. }) = work.values().next() else { panic!("{work:?}") };
    assert_eq!(
        [json!(extras.labels), json!(extras.annotations)],
        [json!({"team": "a"}), json!({"example.com/size": "big"})]
    );
    assert_eq!(compiler.reasons(&edge), [Reason::IgnoredField; 2]);
}

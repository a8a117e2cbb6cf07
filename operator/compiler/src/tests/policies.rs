use evenkeel_config::Config;
use evenkeel_config::features::MissingFeatures;
use evenkeel_e2e::certificates::Authority;
use evenkeel_e2e::manifests::{
    config_map, gateway, gateway_api, http_route, layer_4_route, listener, listener_speaking, object, route_policy,
    rule, secret, secure_listener,
};

use super::*;

fn tls_policy(name: &str, hostname: &str, day: u8) -> Value {
    let validation =
        json!({"hostname": hostname, "caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "ca"}]});
    let spec = json!({"targetRefs": [{"group": "", "kind": "Service", "name": "web"}], "validation": validation});
    created(gateway_api("BackendTLSPolicy", name, spec), day)
}

fn routed() -> Vec<Value> {
    [
        site("a"),
        vec![
            gateway("a/edge", &[listener("http", 80)]),
            http_route("a/web", "a/edge", &["g.test"], &[rule("/", "web")]),
        ],
    ]
    .concat()
}

impl Compiler {
    /// Why each ancestor has not accepted it, and why its references are not resolved there.
    fn verdicts_on(&self, policy: &Value) -> Vec<[Option<Reason>; 2]> {
        let Some(ObjectStatus::Ancestors(ancestors)) = self.statuses.get(&id_of(policy)) else { return Vec::new() };
        ancestors
            .iter()
            .map(|it| [&it.refusal, &it.unresolved].map(|problem| problem.as_ref().map(|it| it.reason)))
            .collect()
    }

    fn server_names(&self) -> Vec<&str> {
        self.config.backends.values().filter_map(|backend| Some(backend.tls.as_ref()?.server_name.as_str())).collect()
    }
}

#[test]
fn the_oldest_tls_policy_has_a_service_and_follows_its_authorities() {
    let (older, newer) = (tls_policy("a/z", "old.test", 1), tls_policy("a/a", "new.test", 2));
    let mut compiler = compiled(&routed());
    let authority = config_map("a/ca", &[("ca.crt", &Authority::default().pem())]);
    assert!(compiler.put(&[older.clone(), newer.clone()]).named.contains(&(id_of(&authority), true)));
    assert_eq!(
        compiler.verdicts_on(&older),
        [[Some(Reason::NoValidCACertificate), Some(Reason::InvalidCACertificateRef)]]
    );

    compiler.put(&[authority]);
    assert_eq!(
        [compiler.verdicts_on(&older), compiler.verdicts_on(&newer)],
        [[[None, None]], [[Some(Reason::Conflicted), None]]]
    );
    assert_eq!(
        (compiler.server_names(), compiler.config.backends.len()),
        (vec!["old.test"], 2),
        "the Ingress has its own"
    );
    compiler.delete(&older);
    assert_eq!((compiler.verdicts_on(&newer), compiler.server_names()), (vec![[None, None]], vec!["new.test"]));
}

#[test]
fn a_route_policy_says_how_it_fares_on_each_target() {
    let targets = json!([{"kind": "Ingress", "name": "web"}, {"kind": "HTTPRoute", "name": "web"}, {"kind": "HTTPRoute", "name": "gone"}]);
    let policy = route_policy("a/guard", ("", ""), json!({"basicAuth": {"secretName": "users"}}))
        .with("spec/targetRefs", targets);
    let mut compiler = compiled(&[routed(), vec![policy.clone()]].concat());
    let (closed, missing) =
        ([Some(Reason::Invalid), Some(Reason::SecretNotFound)], [Some(Reason::TargetNotFound), None]);
    assert_eq!(compiler.verdicts_on(&policy), [closed, closed, missing]);
    assert_eq!(compiler.refusal(&routed()[4]), Some(Reason::GuardNotEnforced));

    compiler.put(&[
        object("v1", "Secret", "a/users").with("stringData/auth", json!("ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="))
    ]);
    assert_eq!(compiler.verdicts_on(&policy), [[None; 2], [None; 2], missing]);
    assert_eq!(compiler.refusal(&routed()[4]), None);
}

#[test]
fn policies_sets_and_relays_give_the_same_result_in_any_order_and_in_a_form_for_older_proxies() {
    let authority = Authority::default();
    let frontend = json!({"default": {"validation": {"caCertificateRefs": [{"kind": "ConfigMap", "name": "ca"}]}}});
    let passthrough =
        listener_speaking("TLS", "tls", 443).with("tls/mode", json!("Passthrough")).with("hostname", json!("p.test"));
    let mut pool = routed();
    pool.extend([
        gateway("a/edge", &[listener("http", 80), secure_listener("https", 443, "tls")])
            .with("spec/allowedListeners/namespaces/from", json!("All"))
            .with("spec/tls", json!({"frontend": frontend, "backend": {"clientCertificateRef": {"name": "client"}}})),
        gateway_api("ListenerSet", "a/more", json!({"parentRef": {"name": "edge"}, "listeners": [passthrough]})),
        layer_4_route("TLSRoute", "a/web", "a/more", "web").with("spec/parentRefs/0/kind", json!("ListenerSet")),
        gateway("a/raw", &[listener_speaking("TCP", "tcp", 53), listener_speaking("UDP", "udp", 53)]),
        layer_4_route("TCPRoute", "a/web", "a/raw", "web"),
        layer_4_route("UDPRoute", "a/web", "a/raw", "web"),
        secret("a/tls", &authority.issue("g.test")),
        secret("a/client", &authority.issue_to_client("gateway")),
        config_map("a/ca", &[("ca.crt", &authority.pem())]),
        tls_policy("a/z", "old.test", 1),
        tls_policy("a/a", "new.test", 2),
        object("v1", "Secret", "a/users").with("stringData/auth", json!("ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=")),
        route_policy("a/guard", ("HTTPRoute", "web"), json!({"basicAuth": {"secretName": "users"}})),
        route_policy("a/guard", ("TLSRoute", "web"), json!({"addresses": {"deny": ["10.0.0.1"]}})),
        route_policy(
            "a/pages",
            ("Ingress", "web"),
            json!({"errorPages": {"service": {"name": "web", "port": 80}, "statuses": [404]}}),
        ),
    ]);
    let compiled = |objects: &[Value]| {
        let gateways = crate::GatewayRules { ports: vec![53], udp_ports: vec![53], ..Default::default() };
        let mut compiler = Compiler::new(Rules { gateways, ..Rules::default() }, Default::default());
        compiler.put(objects);
        compiler
    };
    let (mut random, mut compiler, mut present) =
        (fastrand::Rng::with_seed(1), compiled(&pool[..1]), std::collections::BTreeMap::new());
    present.insert(id_of(&pool[0]), pool[0].clone());
    for step in 0..500 {
        let object = &pool[random.usize(1..pool.len())];
        if random.u8(..4) == 0 {
            present.remove(&id_of(object));
            compiler.delete(object);
        } else {
            present.insert(id_of(object), object.clone());
            compiler.put(std::slice::from_ref(object));
        }
        let fresh = compiled(&Vec::from_iter(present.values().cloned()));
        assert_eq!(
            (&compiler.config, &compiler.statuses, &compiler.verdicts),
            (&fresh.config, &fresh.statuses, &fresh.verdicts),
            "{step}"
        );
        // A proxy of the first release refuses a configuration with a word that it does not know.
        let for_oldest = Config::default()
            .changes_to(&fresh.config)
            .into_iter()
            .map(|change| MissingFeatures::new(&[]).adapt(change));
        let text = serde_json::to_string(&Vec::from_iter(for_oldest)).unwrap();
        for word in [
            "Connection",
            "Tcp",
            "Udp",
            "udp_port",
            "mode",
            "is_relayed",
            "client_certificate",
            "guards",
            "options",
            "regexes",
        ] {
            assert!(!text.contains(&format!("\"{word}")), "{step}: {word} in {text}");
        }
    }
}

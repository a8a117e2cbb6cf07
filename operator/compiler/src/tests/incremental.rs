//! However the objects came to be what they are, the result is that of compiling them afresh with the same claims.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use evenkeel_config::Config;
use evenkeel_e2e::certificates::{Authority, Pair};
use evenkeel_e2e::manifests::{
    backend, gateway, gateway_api, http_route, ingress, listener, object, policy, profile, rule, secret,
    secure_listener, service, slice, with_tls,
};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::*;

/// Few names, so that objects often bear on each other.
const NAMESPACES: &[&str] = &["a", "b", "c"];
const NAMES: &[&str] = &["default", "x", "y"];

static PAIRS: LazyLock<[Pair; 2]> = LazyLock::new(|| ["one", "two"].map(|name| Authority::default().issue(name)));

fn namespaced() -> impl Strategy<Value = String> {
    (select(&NAMESPACES[..2]), select(&NAMES[1..])).prop_map(|(namespace, name)| format!("{namespace}/{name}"))
}

fn maybe(options: &'static [&'static str]) -> impl Strategy<Value = Value> {
    prop::option::of(select(options)).prop_map(|choice| json!(choice))
}

fn quotas() -> impl Strategy<Value = Value> {
    let parts = [("routes", 1), ("routes", 2), ("endpoints", 1), ("certificates", 1), ("bytes", 1000)];
    prop::option::of(select(parts.to_vec())).prop_map(|part| json!(part.map(|(name, bound)| json!({name: bound}))))
}

fn policies() -> impl Strategy<Value = Value> {
    let tuning = (maybe(NAMES), subsequence(&["*", "x", "y"], 0..2), prop::option::of(1..3), quotas());
    let grant = (select(&["a.test", "*.test", "*.b.test"]), prop::option::of(select(&[["/"], ["/api"]])));
    let grants =
        prop::collection::vec(grant.prop_map(|(name, prefixes)| json!({"name": name, "pathPrefixes": prefixes})), 0..2);
    (select(NAMES), subsequence(NAMESPACES, 0..3), maybe(NAMES), 0..2, tuning, grants, maybe(&["Allow", "Deny"]))
        .prop_map(|(name, namespaces, team, priority, (profile, allowed, weight, quota), grants, others)| {
            let selector = team.is_string().then(|| json!({"matchLabels": {"team": team}}));
            policy(name, json!({"namespaces": namespaces, "namespaceSelector": selector, "priority": priority}))
                .with("spec/hostnames", json!(grants))
                .with("spec/otherHostnames", others)
                .with("spec/timeoutProfile", profile)
                .with("spec/allowedTimeoutProfiles", if allowed.is_empty() { Value::Null } else { json!(allowed) })
                .with("spec/budget/weight", json!(weight))
                .with("spec/quota", quota)
                .with("spec/enforcement", if weight == Some(2) { json!("DryRun") } else { Value::Null })
        })
}

/// With some of what ingress-nginx reads.
fn ingresses() -> impl Strategy<Value = Value> {
    const ANNOTATIONS: &[(&str, &str)] = &[
        ("auth-url", "https://sso.test"),
        ("auth-tls-secret", "ca"),
        ("canary", "true"),
        ("server-alias", "x.b.test,*.test"),
        ("use-regex", "true"),
        ("backend-protocol", "GRPC"),
        ("enable-modsecurity", "true"),
        ("from-to-www-redirect", "true"),
        ("server-snippet", "location /api { deny all; }"),
    ];
    (plain_ingresses(), subsequence(ANNOTATIONS, 0..3)).prop_map(|(ingress, annotations)| {
        let annotate = |it: Value, (name, value)| it.annotated(&format!("nginx.ingress.kubernetes.io/{name}"), value);
        annotations.into_iter().fold(ingress, annotate)
    })
}

fn plain_ingresses() -> impl Strategy<Value = Value> {
    let rule = (select(&["a.test", "x.b.test", "*.test", ""]), select(&["/", "/api", "/api/.*"]), select(NAMES));
    let class = select(&[Some("evenkeel"), Some("evenkeel"), Some("nginx"), Some("other"), None]);
    (namespaced(), rule, class, 1..4u8, [maybe(NAMES), maybe(NAMES), maybe(NAMES)]).prop_map(
        |(name, (host, path, service), class, day, [secret, fallback, profile])| {
            let ingress = created(ingress(&name, host, &[(path, service)]), day)
                .with("spec/ingressClassName", json!(class))
                .with("spec/defaultBackend", json!(fallback.as_str().map(backend)));
            let ingress = secret.as_str().into_iter().fold(ingress, with_tls);
            profile.as_str().into_iter().fold(ingress, |it, name| it.annotated("evenkeel.io/timeout-profile", name))
        },
    )
}

fn gateways() -> impl Strategy<Value = Value> {
    let admits = select(vec![
        json!({"from": "All"}),
        json!({"from": "Same"}),
        json!({"from": "Selector", "selector": {"matchLabels": {"team": "x"}}}),
    ]);
    let one = (select(&[80, 443, 81]), maybe(&["a.test", "*.test"]), namespaced(), admits).prop_map(
        |(port, hostname, secret, admits)| {
            let secure =
                secure_listener("", port, "").with("tls/certificateRefs/0", object("", "", &secret)["metadata"].take());
            (if port == 443 { secure } else { listener("", port) })
                .with("hostname", hostname)
                .with("allowedRoutes/namespaces", admits)
        },
    );
    (namespaced(), prop::array::uniform2(one), select(&["evenkeel", "evenkeel", "own", "other"]), 1..3u8).prop_map(
        |(name, [first, second], class, day)| {
            let listeners = [first.with("name", json!("x")), second.with("name", json!("y"))];
            created(gateway(&name, &listeners), day).with("spec/gatewayClassName", json!(class))
        },
    )
}

/// Some are a Gateway's owner's, and some have a guard on a match that is dropped.
fn routes() -> impl Strategy<Value = Value> {
    let challenge = json!([{"path": {"type": "Exact", "value": "/.well-known/acme-challenge/token"}}]);
    let redirect = json!({"type": "RequestRedirect", "requestRedirect": {"scheme": "https"}});
    let by_regex = json!([{"path": {"type": "RegularExpression", "value": "/.*"}}]);
    let rules = select(vec![
        rule("/", "x").with("matches", challenge),
        json!({"filters": [redirect]}),
        json!({"matches": by_regex, "filters": [{"type": "ExternalAuth"}]}),
    ]);
    (plain_routes(), prop::option::of(rules)).prop_map(|(route, rule)| match rule {
        Some(rule) => route.with("spec/rules/0", rule),
        None => route,
    })
}

fn plain_routes() -> impl Strategy<Value = Value> {
    let hosts = subsequence(&["a.test", "x.b.test", "*.test"], 0..2);
    (namespaced(), namespaced(), hosts, select(&["/", "/api"]), namespaced(), maybe(NAMES), 1..4u8).prop_map(
        |(name, parent, hosts, path, service, profile, day)| {
            let backend = object("", "", &service)["metadata"].take().with("port", json!(80));
            let route =
                created(http_route(&name, &parent, &hosts, &[rule(path, "").with("backendRefs/0", backend)]), day);
            profile.as_str().into_iter().fold(route, |it, name| it.annotated("evenkeel.io/timeout-profile", name))
        },
    )
}

fn reference_grants() -> impl Strategy<Value = Value> {
    (namespaced(), select(NAMESPACES), select(&[["Gateway", "Secret"], ["HTTPRoute", "Service"]])).prop_map(
        |(name, namespace, [from, to])| {
            let from = json!({"group": "gateway.networking.k8s.io", "kind": from, "namespace": namespace});
            gateway_api("ReferenceGrant", &name, json!({"from": [from], "to": [{"group": "", "kind": to}]}))
        },
    )
}

fn objects() -> impl Strategy<Value = Value> {
    prop_oneof![
        4 => ingresses(),
        4 => gateways(),
        5 => routes(),
        1 => reference_grants(),
        1 => Just(gateways::own_class()),
        3 => policies(),
        2 => (select(NAMES), maybe(&["1s", "2s"])).prop_map(|(name, total)| profile(name, json!({"total": total}))),
        1 => (select(NAMESPACES), select(NAMES))
            .prop_map(|(name, team)| object("v1", "Namespace", name).with("metadata/labels/team", json!(team))),
        1 => (select(&["evenkeel", "other"]), select(&["evenkeel.io/controller", "other"]), select(&["true", "false"]))
            .prop_map(|(name, controller, is_default)| {
                object("networking.k8s.io/v1", "IngressClass", name)
                    .with("spec/controller", json!(controller))
                    .annotated("ingressclass.kubernetes.io/is-default-class", is_default)
            }),
        2 => (namespaced(), select(&["http", "grpc", "https"]), select(NAMES)).prop_map(|(name, protocol, authority)| {
            service(&name, protocol).annotated("evenkeel.io/backend-ca-secret", authority)
        }),
        2 => (namespaced(), select(NAMES), select(&[POD, "10.0.0.2:80", "127.0.0.1:80"])).prop_map(|(owner, name, pod)| {
            slice(&owner, address(pod)).with("metadata/name", json!(name))
        }),
        1 => (namespaced(), 0..2usize, any::<bool>()).prop_map(|(name, pair, vouches)| {
            let authority = vouches.then_some(&PAIRS[pair].certificate);
            let mut secret = secret(&name, &PAIRS[pair]);
            secret["stringData"]["ca.crt"] = json!(authority);
            secret
        }),
    ]
}

proptest! {
    #[test]
    fn incremental_equals_full(
        batches in prop::collection::vec(prop::collection::vec((objects(), prop::bool::weighted(0.8)), 1..4), 1..30),
        has_selector in prop::bool::weighted(0.2),
    ) {
        let mut present = with_implied(Objects::new());
        // With so wide a range, no Gateway's port depends on which came first.
        let mut rules = gateways::own_address_rules(1024..=u16::MAX, 64);
        rules.route_metrics = true;
        rules.nginx.classes.insert("nginx".into());
        rules.knows_namespaces = true;
        let all_but_one_team = json!({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": [NAMES[0]]}]});
        rules.install.namespaces = serde_json::from_value(all_but_one_team).ok().filter(|_| has_selector);
        let mut compiler = Compiler::new(rules.clone(), Default::default());
        present.iter().for_each(|(id, object)| compiler.set(id, Some(object.clone())));
        // As a proxy and the reporter know them: from the changes alone.
        let (mut config, mut verdicts, mut statuses) = (Config::default(), BTreeMap::new(), BTreeMap::new());
        let mut reports = BTreeMap::new();
for batch in batches {
            for (manifest, exists) in batch {
                let (id, object) = decoded(&[manifest]).pop_first().unwrap();
                prop_assert!(object.is_ok(), "{:?}", object);
                compiler.set(&id, exists.then(|| object.clone()));
                if exists { present.insert(id, object) } else { present.remove(&id) };
            }
            let claims = compiler.claims().clone();
            let compiled = compiler.compile();
            let differs = |key: &&HostKey| claims.get(key) != compiler.claims().get(key);
            let changed_claims = claims.keys().chain(compiler.claims().keys()).filter(differs).cloned().collect();
            prop_assert_eq!(&compiled.changed_claims, &changed_claims);
            for namespace in &compiled.changed_reports {
                super::super::replace(&mut reports, namespace, compiler.report_on(namespace));
            }
            for change in &compiled.changes {
                let received = serde_json::from_slice(&serde_json::to_vec(change).unwrap()).unwrap();
                prop_assert!(config.apply(&received), "{:?} changes nothing", change);
            }
            for (id, object_status) in compiled.statuses {
                super::super::replace(&mut statuses, &id, object_status);
            }
            for (id, verdict) in compiled.verdicts {
                super::super::replace(&mut verdicts, &id, verdict);
            }

            let mut fresh = Compiler::new(rules.clone(), claims);
            present.iter().for_each(|(id, object)| fresh.set(id, Some(object.clone())));
            fresh.compile();
            prop_assert_eq!(&config, &fresh.config);
            prop_assert_eq!(&verdicts, &fresh.verdicts);
            prop_assert_eq!(&statuses, &fresh.statuses);
            prop_assert_eq!(compiler.claims(), fresh.claims());
            for namespace in NAMESPACES {
                let report = fresh.report_on(&(*namespace).into());
                prop_assert_eq!(reports.get(*namespace), report.as_ref());
                let Some(report) = report else { continue };
                let text = json!(report).to_string().replace(&report.tenant, "");
                prop_assert!(!text.contains("namespace/") && !text.contains("policy/"), "{}", text);
            }
            let refused = |compiler: &Compiler| Reason::REFUSALS.map(|reason| *compiler.refused_routes().get(&reason).unwrap_or(&0));
            prop_assert_eq!(refused(&compiler), refused(&fresh));
        }
    }
}

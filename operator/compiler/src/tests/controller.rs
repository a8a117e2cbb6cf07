//! What the compiler tells the controller, and is told by it.

use evenkeel_e2e::manifests::{gateway, ingress, listener, object, policy, secure_listener, service, with_tls};

use super::*;

#[test]
fn while_claims_are_held_a_name_or_a_listener_that_seems_free_goes_to_nobody_else() {
    let route = |name| ingress(name, "a.test", &[("/", "web")]);
    let edge = gateway("a/edge", &[listener("http", 80)]);
    let stored = compiled(&[route("a/web"), edge]).claims().clone();
    let mut compiler = Compiler::new(Rules::default(), stored.clone());
    compiler.hold_claims(true);
    assert!(compiler.put(&[route("b/web")]).changed_claims.is_empty());
    assert_eq!((compiler.claims(), stored.len()), (&stored, 2));
    assert_eq!(compiler.reasons(&route("b/web"))[0], Reason::HostTaken);

    compiler.hold_claims(false);
    assert_eq!(compiler.compile().changed_claims.len(), 2);
    assert_eq!(compiler.claims().values().map(|namespace| &**namespace).collect::<Vec<_>>(), ["b"]);
    assert_eq!(compiler.host("a.test").claimant.as_deref(), Some("namespace/b"));
}

#[test]
fn a_secret_is_wanted_for_as_long_as_any_object_names_it() {
    let news = |compiled: Compiled| -> Vec<_> {
        compiled.named.into_iter().map(|(id, is_named)| format!("{} {is_named}", id.name)).collect()
    };
    let rules = Rules { default_certificate: "system/default".parse().ok(), ..Rules::default() };
    let mut compiler = Compiler::new(rules, Default::default());
    assert_eq!(news(compiler.compile()), ["system/default true"]);

    let namers = [
        with_tls(site("a").remove(0), "tls"),
        gateway("a/edge", &[secure_listener("https", 443, "tls")]),
        service("a/web", "https").annotated("evenkeel.io/backend-ca-secret", "tls"),
    ];
    for namer in &namers {
        assert_eq!(news(compiler.put(std::slice::from_ref(namer))), ["a/tls true"]);
        assert_eq!(news(compiler.delete(namer)), ["a/tls false"]);
    }
    compiler.put(&namers);
    assert_eq!(namers.map(|namer| news(compiler.delete(&namer))), [["a/tls true"], ["a/tls true"], ["a/tls false"]]);

    let foreign = with_tls(site("b").remove(0), "tls").with("spec/ingressClassName", json!("nginx"));
    let reference = json!({"name": "tls", "namespace": "c"});
    let forbidden = gateway("b/edge", &[secure_listener("https", 443, "").with("tls/certificateRefs/0", reference)]);
    assert_eq!(news(compiler.put(&[foreign, forbidden])), [""; 0]);
}

#[test]
fn a_policy_lists_the_namespaces_that_it_has_and_in_a_cluster_warns_of_those_that_do_not_exist() {
    let namespace = |name| object("v1", "Namespace", name);
    let own = policy("own", json!({"namespaces": ["a", "b", "reprots"]}));
    let objects =
        [own.clone(), policy("higher", json!({"namespaces": ["b"], "priority": 1})), namespace("a"), namespace("b")];
    assert_eq!(compiled(&objects).reasons(&own), [Reason::NamespaceTaken]);

    let mut compiler = Compiler::default();
    compiler.rules.knows_namespaces = true;
    compiler.put(&objects);
    let with = |namespaces| ObjectStatus::Policy { namespaces, weight: 100, limits: "none".to_owned() };
    assert_eq!(compiler.statuses[&id_of(&own)], with(vec!["a".into()]));
    assert_eq!(compiler.reasons(&own), [Reason::NamespaceTaken, Reason::NamespaceNotFound]);
    assert!(compiler.problems(&own)[1].message.ends_with(": reprots"));

    let object_status = with(vec!["a".into(), "reprots".into()]);
    assert_eq!(compiler.put(&[namespace("reprots")]).statuses, [(id_of(&own), Some(object_status))]);
    assert_eq!(compiler.reasons(&own), [Reason::NamespaceTaken]);
}

//! An object that turns invalid, and an operator that then restarts.

use evenkeel_config::KeyPair;
use evenkeel_e2e::certificates::Authority;

use super::proxy::sources;
use super::*;

fn limited(priority: i64) -> Value {
    policy("shop", json!({"namespaces": ["shop"], "priority": priority, "limitsPerNode": {"requestsPerSecond": 5}}))
}

#[tokio::test]
async fn the_schema_refuses_what_the_operator_could_not_read() {
    let mut system = Installation::prepare(json!({}), "").await;
    for priority in [i32::MIN, i32::MAX] {
        system.apply(&[limited(priority.into())]).await;
    }
    for (field, value) in [
        ("priority", json!(99_999_999_999_i64)),
        ("priority", json!(-2_147_483_649_i64)),
        ("budget/weight", json!(4_294_967_297_i64)),
        ("limitsPerNode/connections", json!(-1)),
        ("cache/generation", json!(1e30)),
        ("cache/sizePerNode", json!(1e30)),
        ("cache/sizePerNode", json!(1.5)),
        ("namespaces", json!([""])),
    ] {
        let refusal = system.plane.apply(&limited(0).with(&format!("spec/{field}"), value)).await.unwrap_err();
        assert!(refusal.to_string().contains(&format!("spec.{}", field.replace('/', "."))), "{field}: {refusal}");
    }
}

#[tokio::test]
async fn a_policy_that_turns_invalid_keeps_its_limit_through_a_restart_and_its_status_says_so() {
    let mut system = Installation::prepare(json!({}), "").await;
    // As the first release's schema had it.
    let crd = system.rendered("CustomResourceDefinition", "tenantpolicies.evenkeel.io");
    let priority = "spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/priority";
    system.apply(&[crd.with(priority, json!({"type": "integer"})), limited(1)]).await;
    system.launch("").await;
    system.until_stored("requestsPerSecond", true).await;
    system.proxy().clear_history();

    // No operator sees it turn.
    system.stop_operator();
    let invalid = limited(99_999_999_999);
    until("the looser schema holds", async || system.plane.apply(&invalid).await.is_ok()).await;
    for _ in 0..2 {
        system.restart().await;
        system
            .until("the status says so", &invalid, |it| {
                says(condition(it, "Programmed"), "False", "generation 1 stays")
            })
            .await;
    }
    assert!(system.proxy().history().iter().all(|it| it.tenants["policy/shop"].limits.requests_per_second == 5));

    // Another object of the same name has no claim to it.
    system.stop_operator();
    system.delete(&invalid).await;
    system.apply(std::slice::from_ref(&invalid)).await;
    system.restart().await;
    system
        .until("the status says so", &invalid, |it| says(condition(it, "Programmed"), "False", "it has no effect"))
        .await;
    assert!(!system.proxy().config().tenants.contains_key("policy/shop"));
}

#[tokio::test]
async fn a_gateway_that_is_refused_keeps_serving_through_a_restart() {
    let mut system = Installation::start().await;
    let edge = gateway("shop/edge", &[listener("http", 80)]);
    system.apply(&[edge.clone(), http_route("shop/web", "shop/edge", &["web.test"], &[rule("/", "web")])]).await;
    system.proxy().until("the route is served", |config| !sources(config, "web.test").is_empty()).await;
    system.until_stored("listeners", true).await;
    system.proxy().clear_history();

    system.apply(&[edge.clone().with("spec/addresses", json!([{"type": "Hostname", "value": "lb.test"}]))]).await;
    system.until("it is refused", &edge, |it| says(condition(it, "Programmed"), "False", "generation 1 stays")).await;
    system.restart().await;
    system.roll_backend().await;
    assert!(system.proxy().history().iter().all(|config| sources(config, "web.test") == ["shop/httproute/web"]));
}

#[tokio::test]
async fn a_broken_secrets_last_good_pair_is_stored_only_while_it_is_broken() {
    let (mut system, pair) = (Installation::start().await, Authority::default().issue("shop.test"));
    let (good, served) = (secret("shop/tls", &pair), KeyPair::Pem { chain: pair.certificate, key: pair.key });
    let is_served =
        |config: &evenkeel_config::Config| config.key_pairs.get("shop/tls").is_some_and(|it| **it == served);
    system.apply(&[good.clone(), with_tls(site("shop", pod(1)).remove(0), "tls")]).await;
    system.proxy().until("the pair is served", is_served).await;

    system.apply(&[good.clone().with("stringData/tls.key", json!("broken"))]).await;
    system.until_stored("tls.key", true).await;
    system.restart().await;
    assert!(is_served(&system.proxy().config()));
    system.apply(&[good]).await;
    system.until_stored("tls.key", false).await;
}

//! Two releases on one API server.

use evenkeel_config::Config;
use evenkeel_e2e::certificates::Authority;

use super::proxy::sources;
use super::*;

const SECOND: &str = "evenkeel-two";

fn of_second(ingress: Value) -> Value {
    ingress.with("spec/ingressClassName", json!(SECOND))
}

#[tokio::test]
async fn each_serves_its_own_classes_and_namespaces_and_they_share_a_policy_in_peace() {
    let mut system = Installation::start().await;
    let values = json!({"controllerName": "evenkeel.io/two", "namespaceSelector": {"matchLabels": {"edge": "two"}}});
    let (operator, second) = system.add_install(SECOND, values).await;
    let private = of_second(with_tls(ingress("shop/private", "private.test", &[("/", "web")]), "tls"));
    let shared = policy("shop", json!({"namespaces": ["shop"]}));
    let edge =
        gateway("shop/edge", &[secure_listener("https", 443, "tls")]).with("spec/gatewayClassName", json!(SECOND));
    let pair = secret("shop/tls", &Authority::default().issue("private.test"));
    system.apply(&[private.clone(), shared.clone(), edge.clone(), pair]).await;

    until("it is told why", async || system.events("shop", "NamespaceNotSelected").await.len() == 2).await;
    assert!(second.history().iter().all(|config| config.hosts.is_empty() && config.key_pairs.is_empty()));
    assert_eq!(system.fetch(&private).await["status"]["loadBalancer"]["ingress"], Value::Null);
    system.apply(&[object("v1", "Namespace", "shop").with("metadata/labels/edge", json!("two"))]).await;
    let has_it = |config: &Config| sources(config, "private.test") == ["shop/private"] && config.key_pairs.len() == 1;
    second.until("the second serves it", |config| has_it(config) && config.listeners.len() == 1).await;
    assert!(sources(&second.config(), "shop.test").is_empty());
    assert!(system.proxy().history().iter().all(|config| config.hosts.len() == 1 && config.key_pairs.is_empty()));

    let is_everywhere = |it: &Value| says(condition(it, "Programmed"), "True", "2 of 2 ready proxies");
    system.until("it is programmed on both", &shared, is_everywhere).await;
    system.until_writes_stop().await;

    drop(operator);
    system.apply(&[shared.clone().with("spec/budget/weight", json!(5))]).await;
    let waits = |it: &Value| says(condition(it, "Programmed"), "False", "the install evenkeel-two has not reported");
    system.until("it waits for the second", &shared, waits).await;
    system.delete(&object("networking.k8s.io/v1", "IngressClass", SECOND)).await;
    let stored =
        system.until("it is alone again", &shared, |it| says(condition(it, "Programmed"), "True", "1 of 1")).await;
    assert_eq!(json!([stored["status"]["installs"], stored["status"]["weight"]]), json!([null, 5]));
}

#[tokio::test]
async fn one_whose_controller_name_is_in_use_says_so_and_neither_serves_the_others_classes() {
    let mut system = Installation::start().await;
    let route = http_route("shop/web", "shop/edge", &["route.test"], &[rule("/", "web")]);
    let shared = policy("shop", json!({"namespaces": ["shop"]}));
    let private = of_second(ingress("shop/private", "private.test", &[("/", "web")]));
    system.apply(&[gateway("shop/edge", &[listener("http", 80)]), route.clone(), shared.clone(), private]).await;
    let before = system.until("the route has a status", &route, |it| it["status"]["parents"][0].is_object()).await;

    let (_operator, second) = system.add_install(SECOND, json!({})).await;
    let own = object("evenkeel.io/v1alpha1", "OperatorStatus", SECOND);
    system.until("it says so", &own, |it| says(condition(it, "Accepted"), "False", "IngressClass evenkeel has")).await;
    until("its proxy is configured", async || second.epoch() > 0).await;
    system.until_writes_stop().await;
    assert!(second.history().iter().all(|config| config.hosts.is_empty() && config.listeners.is_empty()));
    assert!(system.proxy().history().iter().all(|config| sources(config, "private.test").is_empty()));
    assert_eq!(system.fetch(&route).await["status"], before["status"]);
    assert!(says(condition(&system.fetch(&shared).await, "Programmed"), "True", "1 of 1"));
    assert!(system.fetch(&gateway_api("GatewayClass", SECOND, Value::Null)).await.is_null());
    system.until_status("Accepted", "True", "").await;
}

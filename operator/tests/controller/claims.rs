//! What the operator stores, when Helm empties it or takes it away.

use super::proxy::sources;
use super::*;

fn claims() -> Value {
    object("v1", "ConfigMap", "system/evenkeel-claims")
}

fn copy() -> Value {
    object("evenkeel.io/v1alpha1", "HostnameClaimSet", "evenkeel")
}

/// `blog` holds `blog.test`, which an older Ingress of `shop`'s asks for too.
async fn with_contested_host() -> Installation {
    let mut system = Installation::start().await;
    system.add_namespaces(&["blog"]).await;
    system.apply(&[ingress("shop/a-rival", "old.test", &[("/", "web")])]).await;
    let made = system.fetch(&ingress("shop/a-rival", "", &[])).await["metadata"]["creationTimestamp"].take();
    let holder = ingress("blog/web", "young.test", &[("/", "web")]);
    // Ages are in whole seconds.
    until("the holder is the younger", async || {
        let is_younger = system.plane.apply(&holder).await.unwrap()["metadata"]["creationTimestamp"] != made;
        if !is_younger {
            system.delete(&holder).await;
        }
        is_younger
    })
    .await;
    system.apply(&[ingress("blog/web", "blog.test", &[("/", "web")])]).await;
    // Of two that the operator sees at once, the older would win.
    system.proxy().until("the holder has the name", |config| sources(config, "blog.test") == ["blog/web"]).await;
    system.apply(&[ingress("shop/a-rival", "blog.test", &[("/", "web")])]).await;
    let expected = json!("blog.test blog\nshop.test shop\n");
    system.until("the claims are stored", &claims(), |map| map["data"]["claims"] == expected).await;
    system.until("they are copied", &copy(), |copy| copy["spec"]["claims"] == expected).await;
    system
}

#[tokio::test]
async fn claims_outlast_an_uninstall() {
    let mut system = with_contested_host().await;
    let crd = system.rendered("CustomResourceDefinition", "hostnameclaimsets.evenkeel.io");
    assert_eq!(crd["metadata"]["annotations"]["helm.sh/resource-policy"], "keep");
    let by_route = http_route("blog/web", "blog/edge", &["route.test"], &[rule("/", "web")]);
    system.apply(&[gateway("blog/edge", &[listener("http", 80)]), by_route]).await;
    system.proxy().until("the route is served", |config| !sources(config, "route.test").is_empty()).await;
    system.apply(&[ingress("shop/web", "route.test", &[("/", "web")])]).await;
    system.until("it is stored", &copy(), |copy| copy["spec"]["claims"].to_string().contains("route.test blog")).await;

    // In Helm's order, which takes the classes from under a running operator.
    let class = system.rendered("IngressClass", "evenkeel");
    let uninstalled = std::time::Instant::now();
    system.delete(&class).await;
    system.delete(&gateway_api("GatewayClass", "evenkeel", Value::Null)).await;
    system.proxy().until("nothing is served", |config| config.backends.is_empty() && config.listeners.is_empty()).await;
    assert!(uninstalled.elapsed().as_secs() >= 15, "the proxies get time to stop with their routes in place");
    system.apply(&[profile("later", json!({}))]).await;
    system.until_stored("later", true).await;
    system.stop_operator();
    system.delete(&claims()).await;

    system.apply(&[claims(), class]).await;
    system.proxy().clear_history();
    system.restart().await;
    system.proxy().until("the route is back", |config| sources(config, "route.test") == ["blog/httproute/web"]).await;
    assert_eq!(sources(&system.proxy().config(), "blog.test"), ["blog/web"]);
    assert!(system.proxy().history().iter().all(|config| sources(config, "route.test") != ["shop/web"]));
    system.until("they are back", &claims(), |map| map["data"]["claims"].to_string().contains("blog.test blog")).await;
}

#[tokio::test]
async fn the_operators_own_stores_are_made_again_when_they_are_deleted() {
    let mut system = with_contested_host().await;
    system.until_stored("GatewayClass", true).await;
    for (store, field) in [(copy(), "spec"), (object("v1", "Secret", "system/evenkeel-last-good"), "data")] {
        let before = system.fetch(&store).await[field].take();
        system.delete(&store).await;
        system.until("it is back", &store, |store| store[field] == before).await;
    }
}

#[tokio::test]
async fn claims_that_cannot_be_read_are_waited_for_and_named_as_the_cause() {
    let mut system = with_contested_host().await;
    system.stop_operator();
    system.delete(&claims()).await;
    system.apply(&[claims()]).await;
    system.forbid(&[("get", "hostnameclaimsets")]).await;
    system.start_operator();
    let status = system.until_status("Synced", "False", "proxies keep the configuration").await;
    assert!(status["status"]["problem"].as_str().unwrap().contains("cannot read the claims"), "{status}");
    system.forbid(&[]).await;
    system.roll_backend().await;
    assert_eq!(sources(&system.proxy().config(), "blog.test"), ["blog/web"]);
}

/// The first release writes only the ConfigMap, so after a rollback that is the later of the two.
#[tokio::test]
async fn the_config_map_wins_over_the_copy() {
    let mut system = with_contested_host().await;
    system.stop_operator();
    system.apply(&[claims().with("data/claims", json!("blog.test shop\n"))]).await;
    system.restart().await;
    assert_eq!(sources(&system.proxy().config(), "blog.test"), ["shop/a-rival"]);
}

#[tokio::test]
async fn what_a_forced_upgrade_empties_is_put_back_as_it_was() {
    let mut system = with_contested_host().await;
    for (kind, name) in
        [("Secret", "evenkeel-operator"), ("ConfigMap", "evenkeel-operator"), ("ConfigMap", "evenkeel-claims")]
    {
        let empty = system.rendered(kind, name);
        let before = system.fetch(&empty).await["data"].take();
        assert!(before.is_object());
        let replaced = system.plane.send("PUT", &empty, "", empty.clone()).await.unwrap();
        assert!(replaced["data"].is_null());
        system.until(&format!("{kind} {name} is restored"), &empty, |object| object["data"] == before).await;
    }
    // The proxy trusts only the first certificate.
    system.restart().await;
}

#[tokio::test]
async fn claims_past_the_room_of_the_config_map_outlast_a_restart() {
    let mut system = with_contested_host().await;
    let host = |number: usize| format!("{number:04}.{}.test", ["a".repeat(59).as_str(); 4].join("."));
    let many = |name: &str, hosts: std::ops::Range<usize>| {
        let rules = hosts.map(|number| ingress("", &host(number), &[("/", "web")])["spec"]["rules"][0].take());
        ingress(name, "", &[]).with("spec/rules", rules.collect())
    };
    for first in (0..4000).step_by(1000) {
        system.apply(&[many(&format!("blog/many-{first}"), first..first + 1000)]).await;
    }
    let part = object("evenkeel.io/v1alpha1", "HostnameClaimSet", "evenkeel.1");
    system.until("the rest are stored", &part, |it| it["spec"]["claims"].to_string().contains(&host(3999))).await;
    system.until("they are counted", &claims(), |map| map["data"]["parts"] == "1").await;

    system.stop_operator();
    system.apply(&[many("shop/a-rival", 3999..4000)]).await;
    system.restart().await;
    assert_eq!(sources(&system.proxy().config(), &host(3999)), ["blog/many-3000"]);
}

//! Adopted Ingresses: their ConfigMap, their Secrets and their status.

use evenkeel_config::{Action, Config, RoutePolicy};

use super::proxy::host;
use super::*;

async fn adopting() -> Installation {
    let values = json!({"ingressNginx": {"classes": ["nginx"], "configMap": "default/nginx"}});
    let mut system = Installation::prepare(values, "").await;
    system.launch("").await;
    system
}

fn web(annotations: &[(&str, &str)]) -> Value {
    adopted("shop/moved", "moved.test", &[("/", "web")], annotations)
}

/// `None` while the host is closed, or unknown.
fn policy_of(config: &Config) -> Option<&RoutePolicy> {
    let target = &host(config, "moved.test")?.sites[0].routes[0].target;
    target.policy.as_deref().filter(|_| target.action != Action::Refuse)
}

fn has_max_body(config: &Config, bytes: u64) -> bool {
    policy_of(config).and_then(|policy| policy.options.as_ref()).is_some_and(|options| options.max_body == bytes)
}

#[tokio::test]
async fn the_config_map_is_followed_and_outlasts_its_deletion_and_a_restart() {
    let mut system = adopting().await;
    let config = |size| config_map("default/nginx", &[("proxy-body-size", size), ("made-up", "1")]);
    system.apply(&[web(&[]), config_map("shop/unnamed", &[])]).await;
    until("it says what it lacks", async || system.events("shop", "UnsafeAnnotation").await.len() == 1).await;
    for (size, bytes) in [("2k", 2048), ("3k", 3072)] {
        system.apply(&[config(size)]).await;
        system.proxy().until("the size is in force", |config| has_max_body(config, bytes)).await;
    }
    until("the key is reported", async || system.events("default", "IgnoredSetting").await.len() == 1).await;
    system.until_stored("3k", true).await;

    system.proxy().clear_history();
    system.delete(&config("3k")).await;
    system.roll_backend().await;
    system.restart().await;
    system.roll_backend().await;
    assert!(system.proxy().history().iter().all(|config| has_max_body(config, 3072)));
    assert!(system.front.calls().iter().all(|call| call.name.as_deref() != Some("unnamed")));
}

#[tokio::test]
async fn a_deleted_config_map_of_headers_is_kept_when_another_main_one_names_it() {
    let mut system = adopting().await;
    let main = |name| config_map(name, &[("add-headers", "default/headers"), ("proxy-body-size", "2k")]);
    let headers = config_map("default/headers", &[("X-Kept", "1")]);
    system.apply(&[web(&[]), main("default/nginx"), main("system/copy"), headers.clone()]).await;
    system.until_stored("X-Kept", true).await;
    system.delete(&headers).await;
    system.replace_flag("--nginx-config=default/nginx", "--nginx-config=system/copy");
    system.restart().await;
    system.until_stored("copy", true).await;
    system.roll_backend().await;
    assert!(has_max_body(&system.proxy().config(), 2048));
}

#[tokio::test]
async fn passwords_follow_their_secret_and_nothing_else_of_it_is_sent() {
    let mut system = adopting().await;
    let users = |name: &str| {
        let data = json!({"auth": format!("{name}:{{PLAIN}}sesame"), "note": "not for proxies"});
        object("v1", "Secret", "shop/users").with("stringData", data)
    };
    system.apply(&[config_map("default/nginx", &[]), web(&[("auth-type", "basic"), ("auth-secret", "users")])]).await;
    for name in ["ann", "bob"] {
        system.apply(&[users(name)]).await;
        let first_user = |config: &Config| Some(policy_of(config)?.guards.as_ref()?.basic.as_ref()?.users[0].0.clone());
        system.proxy().until("the user is known", |config| first_user(config).is_some_and(|user| user == name)).await;
    }
    assert!(!format!("{:?}", system.proxy().config()).contains("not for proxies"));
    system.delete(&users("bob")).await;
    system.proxy().until("it is closed", |config| policy_of(config).is_none()).await;
    assert!(system.proxy().history().iter().filter_map(policy_of).all(|policy| policy.guards.is_some()));
}

#[tokio::test]
async fn an_adopted_status_is_left_alone_until_that_is_switched() {
    let mut system = adopting().await;
    let theirs = json!({"loadBalancer": {"ingress": [{"ip": "203.0.113.1"}]}});
    let own = ingress("shop/own", "own.test", &[("/", "web")]);
    system.apply(&[config_map("default/nginx", &[]), web(&[])]).await;
    system.plane.send("PATCH", &web(&[]), "/status", json!({"status": theirs})).await.unwrap();
    system.apply(std::slice::from_ref(&own)).await;
    let ours =
        system.until("its own has addresses", &own, |it| it["status"]["loadBalancer"]["ingress"].is_array()).await;
    assert_eq!(system.fetch(&web(&[])).await["status"], theirs);

    system.add_flags("--nginx-publish-status");
    system.restart().await;
    system.until("it has Evenkeel's", &web(&[]), |it| it["status"] == ours["status"]).await;
}

use super::*;

#[tokio::test]
async fn a_policys_status_lists_its_namespaces_and_warns_of_those_that_do_not_exist() {
    let mut system = Installation::start().await;
    let spec = json!({"namespaces": ["shop", "reprots"], "namespaceSelector": {"matchLabels": {"team": "shop"}}});
    let shop = policy("shop", spec);
    let labelled = object("v1", "Namespace", "staging").with("metadata/labels", json!({"team": "shop"}));
    system.apply(&[labelled, shop.clone()]).await;
    let stored =
        system.until("it has both", &shop, |it| it["status"]["namespaces"] == json!(["shop", "staging"])).await;
    assert!(says(condition(&stored, "ResolvedRefs"), "False", "do not exist: reprots"), "{stored}");
    assert_eq!(stored["status"]["namespaceCount"], 2);
    until("there is an Event", async || system.events("default", "NamespaceNotFound").await.len() == 1).await;

    system.add_namespaces(&["reprots"]).await;
    let stored = system.until("it has all", &shop, |it| it["status"]["namespaceCount"] == 3).await;
    assert_eq!(condition(&stored, "ResolvedRefs")["status"], "True");
}

#[tokio::test]
async fn the_proxies_endpoints_name_their_pods() {
    let mut system = Installation::prepare(json!({"service": {"enabled": true}}), "").await;
    system.launch("").await;
    let slice = object("discovery.k8s.io/v1", "EndpointSlice", "system/evenkeel-proxy-ipv4");
    let written = system.until("it has an endpoint", &slice, |slice| slice["endpoints"][0].is_object()).await;
    let uid = system.fetch(&object("v1", "Pod", "system/proxy-0")).await["metadata"]["uid"].take();
    let expected = json!({"kind": "Pod", "namespace": "system", "name": "proxy-0", "uid": uid});
    assert_eq!(written["endpoints"][0]["targetRef"], expected);

    system.plane.send("PATCH", &slice, "", json!({"endpoints": []})).await.unwrap();
    system.until("an edit is undone", &slice, |slice| slice["endpoints"] == written["endpoints"]).await;
}

#[tokio::test]
async fn gateway_api_is_served_at_whichever_version_the_cluster_has() {
    let mut system = Installation::prepare(json!({}), "").await;
    let only_beta = |mut crd: Value| {
        let versions = crd["spec"]["versions"].as_array_mut().unwrap();
        if versions.iter().any(|version| version["name"] == "v1beta1") {
            versions.retain(|version| version["name"] == "v1beta1");
            versions[0]["storage"] = json!(true);
        }
        crd
    };
    system.install_gateway_api(only_beta).await;
    system.launch("").await;
    system.add_namespaces(&["blog"]).await;
    let backends = json!([{"name": "web", "namespace": "shop", "port": 80}]);
    let from = json!([{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": "blog"}]);
    let objects = [
        http_route("blog/web", "blog/edge", &["web.test"], &[json!({"backendRefs": backends})]),
        gateway("blog/edge", &[listener("http", 80)]),
        gateway_api("ReferenceGrant", "shop/blog", json!({"from": from, "to": [{"group": "", "kind": "Service"}]})),
    ]
    .map(|object| object.with("apiVersion", json!("gateway.networking.k8s.io/v1beta1")));
    system.apply(&objects).await;
    system.proxy().until("the grant is honoured", |config| config.backends.len() == 2).await;
    system.until("the Gateway has a status", &objects[1], |it| condition(it, "Programmed")["status"] == "True").await;
}

#[tokio::test]
async fn a_route_policy_closes_its_target_until_its_secret_comes_and_says_so() {
    let mut system = Installation::start().await;
    let policy = route_policy("shop/guard", ("Ingress", "web"), json!({"basicAuth": {"secretName": "users"}}));
    let accepted = |it: &Value| it["status"]["ancestors"][0]["conditions"][0].clone();
    let is_closed = |config: &evenkeel_config::Config| {
        proxy::host(config, "shop.test")
            .is_some_and(|host| host.targets().all(|it| it.action == evenkeel_config::Action::Refuse))
    };
    system.apply(std::slice::from_ref(&policy)).await;
    let stored =
        system.until("it is refused", &policy, |it| says(&accepted(it), "False", "no Secret shop/users")).await;
    assert_eq!(
        stored["status"]["ancestors"][0]["ancestorRef"],
        json!({"group": "networking.k8s.io", "kind": "Ingress", "name": "web"})
    );
    system.proxy().until("the Ingress is closed", is_closed).await;

    let users =
        object("v1", "Secret", "shop/users").with("stringData/auth", json!("ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="));
    system.apply(&[users]).await;
    let stored = system.until("it is accepted", &policy, |it| accepted(it)["status"] == "True").await;
    system.proxy().until("the Ingress is open", |config| !is_closed(config)).await;
    system.proxy().clear_history();
    system.restart().await;
    system.roll_backend().await;
    let is_guarded = |config: &evenkeel_config::Config| {
        proxy::host(config, "shop.test").unwrap().targets().all(|it| it.is_guarded())
    };
    assert!(system.proxy().history().iter().all(|config| is_guarded(config) && !is_closed(config)));
    assert_eq!(system.fetch(&policy).await["metadata"]["resourceVersion"], stored["metadata"]["resourceVersion"]);
}

//! What a namespace's own users can see.

use evenkeel_e2e::command;

use super::installation::write_kubeconfig;
use super::*;

fn applied(namespace: &str) -> Value {
    object("evenkeel.io/v1alpha1", "AppliedTenantPolicy", &format!("{namespace}/evenkeel"))
}

fn term<'a>(applied: &'a Value, name: &str) -> &'a Value {
    let mut terms =
        ["terms", "timeouts"].iter().flat_map(|list| applied["status"][list].as_array().into_iter().flatten());
    terms.find(|term| term["name"] == name).unwrap_or(&Value::Null)
}

/// `shop` has a policy, and asks for a name that is granted to the tenant `secret-team`.
async fn with_rival() -> Installation {
    let mut system = Installation::start().await;
    let own =
        json!({"namespaces": ["shop"], "limits": {"requestsPerSecond": 50}, "hostnames": [{"name": "*.shop.test"}]});
    system
        .apply(&[
            policy("default", json!({"budget": {"weight": 7}})),
            policy("shop", own),
            policy("secret-team", json!({"hostnames": [{"name": "taken.test"}]})),
            profile("default", json!({"connect": "2s"})),
            ingress("shop/greedy", "taken.test", &[("/", "web")]),
        ])
        .await;
    let is_whole = |it: &Value| it["status"]["problemCount"] == 1 && term(it, "connect")["value"] == "2s";
    system.until("it has all of that", &applied("shop"), is_whole).await;
    system
}

#[tokio::test]
async fn it_gives_the_terms_names_and_problems_and_nothing_of_other_tenants() {
    let mut system = with_rival().await;
    let stored = system.fetch(&applied("shop")).await;
    let status = &stored["status"];
    assert_eq!(json!([status["tenant"], status["weight"], status["limits"]]), json!(["policy/shop", 7, "50 req/s"]));
    let from = |name| term(&stored, name)["from"].as_str().unwrap();
    assert_eq!(
        ["budget.weight", "limits.requestsPerSecond", "limits.connections", "connect"].map(from),
        ["TenantPolicy default", "TenantPolicy shop", "built in", "TimeoutProfile default"]
    );
    assert_eq!(
        status["hostnames"],
        json!([{"name": "*.shop.test", "by": "Granted"}, {"name": "shop.test", "by": "Routed"}])
    );
    assert_eq!(
        status["routes"][0]["problems"][0]["message"],
        "taken.test is not routed here, because it is granted to another tenant"
    );
    assert!(!stored.to_string().contains("secret-team") && system.fetch(&applied("default")).await.is_null());
    assert_eq!(stored["metadata"]["ownerReferences"][0]["kind"], "IngressClass");

    system.plane.send("PATCH", &applied("shop"), "", json!({"status": {"weight": 9000}})).await.unwrap();
    system.until("an edit is undone", &applied("shop"), |it| it["status"] == *status).await;
    system.delete(&applied("shop")).await;
    let stored = system.until("it is made again", &applied("shop"), |it| it["status"] == *status).await;
    system.restart().await;
    system.roll_backend().await;
    system.until_writes_stop().await;
    assert_eq!(system.fetch(&applied("shop")).await["metadata"], stored["metadata"]);

    for name in ["shop/greedy", "shop/web"] {
        system.delete(&ingress(name, "", &[])).await;
    }
    system.until("it goes with the last route", &applied("shop"), Value::is_null).await;
}

#[tokio::test]
async fn being_throttled_gives_one_event_and_few_writes_and_outlasts_a_restart() {
    let mut system = with_rival().await;
    let writes = |system: &Installation| {
        system.front.calls().iter().filter(|it| it.verb == "write" && it.resource == "appliedtenantpolicies").count()
    };
    system.until_writes_stop().await;
    let before = writes(&system);
    for _ in 0..50 {
        system.proxy().report_over("policy/shop", "limits.requestsPerSecond");
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    until("there is an Event", async || !system.events("shop", "Throttled").await.is_empty()).await;
    assert_eq!(writes(&system) - before, 1);
    let refusals = system.fetch(&applied("shop")).await["status"]["refusals"].take();
    assert_eq!(json!([refusals[0]["limit"], refusals[0]["dryRun"]]), json!(["limits.requestsPerSecond", false]));

    system.restart().await;
    system.apply(&[policy("default", json!({"budget": {"weight": 8}}))]).await;
    let stored = system.until("it is written again", &applied("shop"), |it| it["status"]["weight"] == 8).await;
    assert_eq!(stored["status"]["refusals"][0]["limit"], refusals[0]["limit"]);
    let events = system.events("shop", "Throttled").await;
    assert_eq!((events.len(), &events[0]["regarding"]["uid"]), (1, &stored["metadata"]["uid"]));

    let forged = json!([{"limit": "made.up", "effect": "forged", "dryRun": false, "lastTime": "2020-01-01T00:00:00Z"}]);
    system.plane.send("PATCH", &applied("shop"), "", json!({"status": {"refusals": forged}})).await.unwrap();
    system.until("an edit is undone", &applied("shop"), |it| !it.to_string().contains("made.up")).await;

    system.proxy().report_over("policy/shop", "limits.connections");
    system.until("that is shown", &applied("shop"), |it| it["status"]["refusals"][0].is_object()).await;
    system.apply(&[policy("larger", json!({"namespaces": ["shop"], "priority": 5}))]).await;
    let moved = system.until("it moves", &applied("shop"), |it| it["status"]["tenant"] == "policy/larger").await;
    assert_eq!(moved["status"]["refusals"][0], Value::Null);
}

#[tokio::test]
async fn with_rights_in_one_namespace_explain_tells_the_truth_or_what_it_cannot_see() {
    let mut system = with_rival().await;
    let rbac = |kind, rest: Value| {
        let fields = rest.as_object().unwrap().clone().into_iter();
        fields.fold(object("rbac.authorization.k8s.io/v1", kind, "shop/user"), |it, (key, value)| it.with(&key, value))
    };
    let role = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]});
    let subjects = json!([{"kind": "ServiceAccount", "name": "user", "namespace": "shop"}]);
    let binding = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "user"}, "subjects": subjects});
    let by_gateway = http_route("shop/api", "system/edge", &["api.shop.test"], &[rule("/", "web")]);
    let user = [object("v1", "ServiceAccount", "shop/user"), rbac("Role", role), rbac("RoleBinding", binding)];
    system.apply(&[&user[..], &[gateway("system/edge", &[listener("http", 80)]), by_gateway]].concat()).await;
    system.until("the route is listed", &applied("shop"), |it| it["status"]["routeCount"] == 3).await;
    let (token, directory) = (system.plane.token("shop/user", json!({})).await.unwrap(), tempfile::tempdir().unwrap());
    write_kubeconfig(directory.path(), &system.front, &token);
    let kubeconfig = format!("--kubeconfig={}/kubeconfig", directory.path().display());
    let explain = async |url, namespace| {
        command(env!("CARGO_BIN_EXE_evenkeel"), &["explain", url, &kubeconfig, "-n", namespace, "-o", "json"], "").await
    };
    let answer = async |url| serde_json::from_str::<Value>(&explain(url, "shop").await.unwrap()).unwrap();

    let own = answer("shop.test/cart").await;
    assert_eq!(
        json!([own["route"], own["tenant"], own["backends"][0]["endpoints"]]),
        json!(["Ingress shop/web", "policy/shop", [pod(1)]])
    );
    assert_eq!(own["policy"]["budget.weight"], json!({"value": 7, "from": "TenantPolicy default"}));
    assert!(own["unseen"][0].as_str().unwrap().starts_with("the rest of the cluster"), "{own}");
    for (url, unseen) in
        [("taken.test", "whether Ingress shop/greedy"), ("api.shop.test", "the Gateways"), ("other.test", "who else")]
    {
        let answer = answer(url).await;
        assert_eq!(json!([answer["outcome"], answer["status"], answer["route"]]), json!(["unknown", null, null]));
        assert!(
            answer["unseen"].to_string().contains(unseen) && !answer.to_string().contains("secret-team"),
            "{answer}"
        );
    }
    assert!(explain("shop.test", "system").await.unwrap_err().contains("name it with -n"));
}

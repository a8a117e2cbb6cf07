use super::*;

#[tokio::test]
async fn kubectl_apply_refuses_a_bad_value_and_says_what_is_allowed() {
    let (policy, profile) = (|spec| policy("bad", spec), |spec| profile("bad", spec));
    for (object, allowed) in [
        (policy(json!({"budget": {"weight": 0}})), "from 1 to 10000"),
        (policy(json!({"budget": {"pollsPerTurn": 4097}})), "from 1 to 4096"),
        (policy(json!({"namespaceSelector": {}})), "matchLabels or matchExpressions"),
        (policy(json!({"namespaces": ["shop-*"]})), "with no wildcard"),
        (policy(json!({"headers": {"stripRequest": ["a b"]}})), "must be a header name"),
        (policy(json!({"budget": {"maxWorkers": -1}})), "from 0 to 1024"),
        (policy(json!({"hostnames": [{"name": "Shop.test"}]})), "a DNS name in lower case"),
        (
            policy(json!({"hostnames": [{"name": "a.test", "pathPrefixes": []}]})),
            "leave it out to grant the whole name",
        ),
        (policy(json!({"hostnames": [{"name": "a.test", "pathPrefixes": ["orders"]}]})), "should match"),
        (policy(json!({"otherHostnames": "Never"})), r#""Allow", "Deny""#),
        (policy(json!({"limitsPerNode": {"bytesPerSecond": "100MB"}})), "100Mi"),
        (policy(json!({"requestBody": {"max": -1}})), "100Mi"),
        (policy(json!({"wieght": 1})), "unknown field"),
        (profile(json!({"connect": "5 seconds"})), "such as 500ms, 30s or 1m30s"),
        (profile(json!({"connection": {"keepAlive": "1.5s"}})), "such as 500ms, 30s or 1m30s"),
        (profile(json!({"resolution": "0s"})), "from 1ms to 1s"),
        (profile(json!({"resolution": "1001ms"})), "from 1ms to 1s"),
        (profile(json!({"resolution": "fast"})), "from 1ms to 1s"),
    ] {
        let error = try_run("kubectl apply --filename -", &object.to_string()).await.unwrap_err();
        assert!(error.contains(allowed), "{object}: {error}");
    }
}

#[tokio::test]
async fn kubectl_explains_and_lists_both_kinds() {
    let bare = [object("evenkeel.io/v1alpha1", "TenantPolicy", "bare"), profile("bare", json!({"resolution": "1s"}))];
    program(&bare).await;
    assert!(kubectl("explain tenantpolicy.spec.budget.weight").await.contains("share of a worker"));
    let table = kubectl("get tprof bare").await;
    assert_eq!(
        table.split_whitespace().take(9).collect::<Vec<_>>().join(" "),
        "NAME RESOLUTION ACCEPTED PROGRAMMED AGE bare 1s True True"
    );
    assert_eq!(fetch("tpol bare").await["status"]["proxies"], json!({"ready": 2, "programmed": 2}));
    delete(&bare).await;
}

#[tokio::test]
async fn a_policy_with_a_missing_profile_says_so_serves_on_the_default_and_recovers() {
    site("orphan").await;
    let [proxy, _] = proxies().await;
    let orphan = policy("orphan", json!({"namespaces": ["orphan"], "timeoutProfile": "late"}));
    program(std::slice::from_ref(&orphan)).await;
    let stored = fetch("tenantpolicy orphan").await;
    let references = condition(&stored, "ResolvedRefs");
    assert_eq!([&references["status"], &references["reason"]], ["False", "ProfileNotFound"]);
    assert!(event("default", "TenantPolicy", "ProfileNotFound").await.contains("no TimeoutProfile late"));
    assert_eq!(get(proxy.http(), "orphan.test", "/?delay=1000").await.status(), 200);

    let late = profile("late", json!({"responseHeader": "200ms"}));
    program(std::slice::from_ref(&late)).await;
    kubectl("wait tenantpolicy/orphan --for=condition=ResolvedRefs").await;
    assert_eq!(get(proxy.http(), "orphan.test", "/?delay=30000").await.status(), 504);
    delete(&[orphan, late]).await;
    remove("orphan").await;
}

#[tokio::test]
async fn a_policy_that_loses_a_labelled_namespace_is_conflicted() {
    let selector = json!({"namespaceSelector": {"matchLabels": {"team": "contested"}}});
    let rivals = [policy("first", selector.clone()), policy("second", selector)];
    program(&rivals).await;
    apply(&[object("v1", "Namespace", "contested").with("metadata/labels/team", json!("contested"))]).await;
    kubectl("wait tenantpolicy/second --for=condition=Conflicted").await;
    assert_eq!(condition(&fetch("tenantpolicy first").await, "Conflicted")["status"], "False");
    delete(&rivals).await;
    remove("contested").await;
}

#[tokio::test]
async fn an_ingress_gets_the_nodes_addresses_and_events_for_its_faults() {
    let faulty = ingress("faulty/web", "faulty.test", &[("/", "absent")])
        .annotated("nginx.ingress.kubernetes.io/ssl-ciphers", "HIGH");
    let guarded = ingress("faulty/admin", "faulty.test", &[("/admin", "absent")])
        .annotated("nginx.ingress.kubernetes.io/auth-type", "basic");
    apply(&[object("v1", "Namespace", "faulty"), faulty.clone(), guarded]).await;
    assert_eq!(event("faulty", "Ingress", "ServiceNotFound").await, "there is no Service faulty/absent");
    assert!(event("faulty", "Ingress", "IgnoredAnnotation").await.contains("ssl-ciphers"));
    assert!(event("faulty", "Ingress", "UnsafeAnnotation").await.contains("auth-type"));

    let mut addresses = proxies().await.map(|proxy| proxy.address);
    addresses.sort();
    let listed = async || {
        let status = fetch("ingress web --namespace faulty").await["status"]["loadBalancer"]["ingress"].clone();
        let addresses =
            status.as_array().into_iter().flatten().map(|entry| entry["ip"].as_str().unwrap().parse().unwrap());
        addresses.filter(std::net::IpAddr::is_ipv4).collect::<Vec<_>>()
    };
    until("it has the addresses", async || listed().await == addresses).await;
    apply(&[faulty.with("spec/ingressClassName", json!("another"))]).await;
    until("it has lost them with its class", async || listed().await.is_empty()).await;
    remove("faulty").await;
}

use evenkeel_e2e::threads::{status, worker_cores};

use evenkeel_e2e::load::{Caller, Load, Reuse};

use super::*;

fn cores_in(list: &str) -> Vec<usize> {
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().unwrap()..=last.parse().unwrap()
    };
    list.split(',').flat_map(range).collect()
}

#[tokio::test]
async fn a_request_to_a_nodes_port_80_reaches_a_pod_on_the_other_node() {
    let proxies = proxies().await;
    apply(&[object("v1", "Namespace", "across")]).await;
    for (near, far) in [(&proxies[0], &proxies[1]), (&proxies[1], &proxies[0])] {
        assert_eq!(fetch(&format!("pod {} {SYSTEM}", near.pod)).await["spec"]["hostNetwork"], true);
        let (name, host) = (format!("across/{}", far.node), format!("{}.test", far.node));
        backend(&name, Some(&far.node)).await;
        apply(&[ingress(&name, &host, &[("/", &far.node)])]).await;
        until_answered(&host, "/", 200).await;
        assert_eq!(get(near.http(), &host, "/").await.seen()["origin"], *far.node);
    }
    remove("across").await;
}

#[tokio::test]
async fn a_proxy_is_not_root_and_has_no_rights_on_the_api() {
    let [proxy, _] = proxies().await;
    assert!(status(proxy.pid(), "Uid").starts_with("65532"));
    assert_eq!(status(proxy.pid(), "CapEff"), "0000000000000400", "only CAP_NET_BIND_SERVICE");
    let mounts = std::fs::read_to_string(format!("/proc/{}/mounts", proxy.pid())).unwrap();
    assert!(mounts.lines().next().unwrap().contains(" ro,"), "{mounts}");
    let rights = async |account: &str| {
        kubectl(&format!("auth can-i --list {SYSTEM} --as system:serviceaccount:evenkeel-system:{account}")).await
    };
    assert_eq!(rights("evenkeel-proxy").await, rights("default").await);
    assert_ne!(rights("evenkeel-operator").await, rights("default").await);
}

#[tokio::test]
async fn each_worker_has_one_core_of_the_pods_set_and_under_the_static_manager_the_exclusive_one() {
    for proxy in proxies().await {
        let pinned: Vec<usize> = worker_cores(proxy.pid()).iter().map(|core| core.parse().unwrap()).collect();
        assert_eq!(pinned, cores_in(&status(proxy.pid(), "Cpus_allowed_list")));
        assert_eq!(proxy.metric("evenkeel_worker_info", &["exclusive=\"false\""]).await, pinned.len() as f64);
    }

    // On two cores the static worker has just one to allocate, so no room for a surge.
    install("--set proxy.exclusiveCores=true --set proxy.cores=1 --set proxy.updateStrategy=StopThenStart").await;
    let [shared, exclusive] = proxies().await;
    assert_eq!(fetch(&format!("pod {} {SYSTEM}", exclusive.pod)).await["status"]["qosClass"], "Guaranteed");
    // The proxy's parent is containerd's shim, which sees the node's files.
    let state = format!("/proc/{}/root/var/lib/kubelet/cpu_manager_state", status(exclusive.pid(), "PPid"));
    let state: Value = serde_json::from_str(&std::fs::read_to_string(state).unwrap()).unwrap();
    assert_eq!(json!(worker_cores(exclusive.pid())), json!([state["entries"][&exclusive.uid]["proxy"]]));
    assert_eq!(exclusive.metric("evenkeel_worker_info", &["exclusive=\"true\""]).await, 1.0);
    assert_eq!(shared.metric("evenkeel_worker_info", &["exclusive=\"false\""]).await, 1.0);
    install("--set proxy.updateStrategy=StopThenStart").await;
    install("").await;
}

#[tokio::test]
async fn helm_test_passes_only_when_its_route_is_served() {
    let closed = [policy("default", json!({"otherHostnames": "Deny"}))];
    program(&closed).await;
    let refused = try_run(&format!("helm test evenkeel {SYSTEM} --timeout 8s"), "").await;
    delete(&closed).await;
    assert!(refused.is_err(), "{refused:?}");
    run(&format!("helm test evenkeel {SYSTEM} --timeout 90s")).await;
    assert_eq!(fetch(&format!("ingress evenkeel-test {SYSTEM}")).await, Value::Null);
}

#[tokio::test]
async fn the_service_keeps_the_clients_address_and_an_ingress_shows_the_addresses_that_are_chosen() {
    let shows = async |expected: Value| {
        let shown =
            async || fetch("ingress web --namespace balanced").await["status"]["loadBalancer"]["ingress"].take();
        until(&format!("the Ingress shows {expected}"), async || shown().await == expected).await;
    };
    site("balanced").await;
    let service = "--set service.enabled=true,service.nodePorts.http=30080,publish.mode=service";
    install(service).await;
    // kind has no load balancer to write this.
    let status = json!({"status": {"loadBalancer": {"ingress": [{"hostname": "balancer.test"}]}}});
    kubectl(&format!("patch service evenkeel-proxy {SYSTEM} --subresource status --type merge --patch {status}")).await;
    shows(json!([{"hostname": "balancer.test"}])).await;
    for proxy in proxies().await {
        let node_port = (proxy.address, 30080);
        let socket =
            eventually("the node port is open", async || tokio::net::TcpStream::connect(node_port).await.ok()).await;
        let client = socket.local_addr().unwrap().ip().to_string();
        let seen = Client::over(socket, "balanced.test", Protocol::Http1).await.get("/").await.seen();
        assert_eq!(seen["headers"]["x-real-ip"], client);
    }

    // A surge that is stuck has a pod on the node's address that is never ready. The node must go on serving.
    let (nodes, mut load) = (proxies().await, Load::default());
    for proxy in &nodes {
        load.add(Caller::plain((proxy.address, 30080).into(), "balanced.test", Reuse::Never)).await;
    }
    run(&format!("helm upgrade evenkeel {REPOSITORY}/charts/evenkeel {SYSTEM} --reuse-values --set image.tag=missing"))
        .await;
    let with_address = async || items(PROXIES).await.iter().filter(|pod| pod["status"]["podIP"].is_string()).count();
    until("a third pod has an address", async || with_address().await == 3).await;
    let slices = items(&format!("endpointslices {SYSTEM} --selector kubernetes.io/service-name=evenkeel-proxy")).await;
    let endpoints = slices.iter().flat_map(|slice| slice["endpoints"].as_array().unwrap());
    assert_eq!(endpoints.map(|endpoint| &endpoint["conditions"]["ready"]).collect::<Vec<_>>(), [true, true]);
    install(&format!("{service},proxy.drainSeconds=20")).await;
    proxies().await;
    load.finish().await;

    install("--set publish.mode=fixed,publish.addresses={192.0.2.7}").await;
    shows(json!([{"ip": "192.0.2.7"}])).await;
    install("").await;
    remove("balanced").await;
}

/// With no release installed.
async fn install_from_rendered_manifests_and_remove() {
    let values = format!("--values {REPOSITORY}/e2e/values.yaml --set publish.mode=none");
    let manifests =
        run(&format!("helm template evenkeel {REPOSITORY}/charts/evenkeel {SYSTEM} --skip-tests {values}")).await;
    // The chart's own tag is on no node, so only Kustomize's can make the proxies run.
    let overlay = tempfile::tempdir().unwrap();
    let images = json!([{"name": "localhost/evenkeel", "newTag": image_tag()}]);
    std::fs::write(overlay.path().join("chart.yaml"), manifests).unwrap();
    std::fs::write(
        overlay.path().join("kustomization.yaml"),
        json!({"resources": ["chart.yaml"], "images": images}).to_string(),
    )
    .unwrap();
    let manifests = kubectl(&format!("kustomize {}", overlay.path().display())).await;
    try_run("kubectl apply --filename -", &manifests).await.unwrap();
    let route = [ingress("default/rendered", "rendered.test", &[("/", "missing")])];
    apply(&route).await;
    await_rollout().await;
    until_answered("rendered.test", "/", 503).await;

    // A second apply must not wipe the keys that the operator has put in the chart's empty Secret.
    let keys = async || fetch(&format!("secret evenkeel-operator {SYSTEM}")).await["data"].take();
    let before = keys().await;
    try_run("kubectl apply --filename -", &manifests).await.unwrap();
    assert!(before.is_object() && keys().await == before);
    assert_eq!(fetch("ingress rendered --namespace default").await["status"]["loadBalancer"]["ingress"], Value::Null);

    delete(&route).await;
    let kinds = "deployments,pdb,services,configmaps,secrets,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,ingressclasses";
    run(&format!("kubectl delete {kinds} {SYSTEM} --selector app.kubernetes.io/name=evenkeel")).await;
    // The uninstall removed these, so they are now kubectl's, and Helm would refuse to take them over.
    kubectl("delete crd appliedtenantpolicies.evenkeel.io operatorstatuses.evenkeel.io").await;
    until("the proxies are gone", async || items(&format!("daemonsets,pods {SYSTEM}")).await.is_empty()).await;
}

#[tokio::test]
async fn uninstalling_keeps_the_crds_and_policies_and_an_upgrade_upgrades_the_crds() {
    let kept = [policy("kept", json!({"budget": {"weight": 42}}))];
    program(&kept).await;
    run(&format!("helm uninstall evenkeel {SYSTEM}")).await;
    until("the proxies are gone", async || items(&format!("daemonsets,pods {SYSTEM}")).await.is_empty()).await;
    let left = fetch("tenantpolicy kept").await;
    assert_eq!(left["spec"], kept[0]["spec"]);
    assert_eq!(condition(&left, "Programmed")["status"], "False", "{left}");
    // Here, because a second uninstall would be slow.
    install_from_rendered_manifests_and_remove().await;

    // An older chart, whose CRD lacks a field.
    let older = tempfile::tempdir().unwrap();
    run(&format!("cp -r {REPOSITORY}/charts/evenkeel/. {}", older.path().display())).await;
    let file = older.path().join("files/timeoutprofiles.yaml");
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace("backendIdle:", "older:")).unwrap();
    let values = format!("--values {REPOSITORY}/e2e/values.yaml");
    run(&format!("helm install evenkeel {} {SYSTEM} {values}", older.path().display())).await;
    let has_field = async || fetch("crd timeoutprofiles.evenkeel.io").await["spec"].to_string().contains("backendIdle");
    assert!(!has_field().await);
    install("").await;
    assert!(has_field().await);
    program(&[kept[0].clone().with("spec/budget/weight", json!(43))]).await;
    delete(&kept).await;
}

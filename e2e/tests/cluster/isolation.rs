use evenkeel_e2e::client::sum_of;
use evenkeel_e2e::load::{Caller, Load, Reuse};
use tokio::io::AsyncWriteExt;

use super::*;

async fn operator_metric(name: &str, labels: &[&str]) -> f64 {
    let path = format!("/api/v1/namespaces/evenkeel-system/pods/{}:9090/proxy/metrics", leader().await);
    sum_of(&kubectl(&format!("get --raw {path}")).await, name, labels)
}

#[tokio::test]
async fn under_a_memory_cap_a_flood_leaves_the_proxy_alive_and_the_other_tenant_served() {
    evenkeel_e2e::allow_many_sockets();
    install("--set proxy.resources.limits.memory=256Mi").await;
    site("hog").await;
    site("modest").await;
    let before = proxies().await;
    let (proxy, mut load) = (&before[0], Load::default());
    for reuse in [Reuse::Always, Reuse::Never] {
        load.add(Caller::plain(proxy.http(), "modest.test", reuse)).await;
    }

    // How much an unread download holds depends on the kernel's room for sockets, so more come until it is too much.
    let (mut flood, mut wave) = (Vec::new(), 3000);
    let shed = async |tenant| proxy.metric("evenkeel_tenant_shed_total", &[tenant, "memory"]).await;
    until("a thousand are shed", async || {
        for _ in 0..std::mem::replace(&mut wave, 50) {
            // With the usual buffers, the flood would use up the TCP memory of the kernel that all the nodes share.
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.set_recv_buffer_size(4096).unwrap();
            let mut socket = socket.connect(proxy.http()).await.unwrap();
            socket.write_all(b"GET /?bytes=1000000000 HTTP/1.1\r\nHost: hog.test\r\n\r\n").await.unwrap();
            flood.push(socket);
        }
        shed("namespace/hog").await > 1000.0
    })
    .await;
    assert!(proxy.metric("evenkeel_tenant_connections", &["namespace/hog"]).await > 50.0);
    load.finish().await;
    assert_eq!(shed("namespace/modest").await, 0.0);

    drop(flood);
    until_answered("hog.test", "/", 200).await;
    assert_eq!(proxies().await, before);
    remove("hog").await;
    remove("modest").await;
    install("").await;
}

#[tokio::test]
async fn a_name_stays_with_its_tenant_across_an_operator_restart_until_it_is_granted_away() {
    site("early").await;
    site("owner").await;
    let [proxy, _] = proxies().await;
    until("the claim is stored", async || {
        fetch(&format!("configmap evenkeel-claims {SYSTEM}")).await.to_string().contains("owner.test owner")
    })
    .await;

    kubectl(&format!("scale deployment evenkeel-operator {SYSTEM} --replicas 0")).await;
    until("the operator is gone", async || items(OPERATORS).await.is_empty()).await;
    apply(&[ingress("early/web", "owner.test", &[("/", "web")])]).await;
    kubectl(&format!("scale deployment evenkeel-operator {SYSTEM} --replicas 2")).await;
    until_answered("early.test", "/", 404).await;
    let served = async |tenant| proxy.metric("evenkeel_tenant_requests_total", &[tenant, "2xx"]).await;
    let before = served("namespace/owner").await;
    assert_eq!(get(proxy.http(), "owner.test", "/").await.status(), 200);
    assert_eq!(served("namespace/owner").await, before + 1.0);
    assert!(event("early", "Ingress", "HostTaken").await.contains("namespace/owner already serves it"));

    let limits = json!({"requestsPerSecond": 1000, "bytesPerSecond": "1Mi", "connections": 100});
    let grant = [policy(
        "early",
        json!({"namespaces": ["early"], "hostnames": [{"name": "owner.test"}], "limitsPerNode": limits}),
    )];
    program(&grant).await;
    assert_eq!(get(proxy.http(), "owner.test", "/").await.status(), 200);
    assert_eq!(served("policy/early").await, 1.0);
    assert!(event("owner", "Ingress", "HostTaken").await.contains("granted to policy/early"));
    assert_eq!(operator_metric("evenkeel_refused_routes", &["HostTaken"]).await, 1.0);
    for name in ["evenkeel_operator_reconciles_total", "evenkeel_operator_propagation_seconds_count"] {
        assert!(operator_metric(name, &[]).await > 0.0, "{name}");
    }
    delete(&grant).await;
    remove("early").await;
    remove("owner").await;
}

#[tokio::test]
async fn the_access_log_and_route_metrics_come_on_without_a_restart() {
    site("watched").await;
    let before = proxies().await;
    install("--set accessLog=true --set routeMetrics=true").await;
    until("the request is counted and logged", async || {
        get(before[0].http(), "watched.test", "/logged").await;
        before[0].metric("evenkeel_route_requests_total", &["namespace=\"watched\""]).await > 0.0
            && kubectl(&format!("logs {} {SYSTEM} --tail 5", before[0].pod)).await.contains(r#""path":"/logged""#)
    })
    .await;
    assert_eq!(proxies().await, before);
    remove("watched").await;
    install("").await;
}

//! Limits for the whole cluster, what a tenant sees of them, and spans.

use std::time::{Duration, Instant};

use evenkeel_e2e::otlp::Receiver;
use futures_util::future::join_all;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::*;

const LIMIT: f64 = 100.0;

/// Offers each proxy requests at its rate, and never catches up in a burst. Gives when each was answered, and how.
async fn offer(host: &str, rates: [f64; 2], span: Duration) -> Vec<(Duration, u16)> {
    let (proxies, start) = (proxies().await, Instant::now());
    let call = async |(proxy, rate): (&Proxy, f64)| {
        let (mut client, mut answers) = (proxy.connect(host, Protocol::Http1).await, Vec::new());
        let mut ticks = interval(Duration::from_secs_f64(1.0 / rate));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while start.elapsed() < span {
            ticks.tick().await;
            let status = client.get("/?bytes=1").await.status();
            answers.push((start.elapsed(), status));
        }
        answers
    };
    // Several on each, so that one slow answer does not hold up the rest.
    let callers =
        proxies.iter().zip(rates).filter(|(_, rate)| *rate > 0.0).flat_map(|(it, rate)| [(it, rate / 4.0); 4]);
    join_all(callers.map(call)).await.concat()
}

/// From three seconds after the load has shifted to `rates`, as a part of the limit.
async fn served_after_shift(host: &str, rates: [f64; 2]) -> f64 {
    let answers = offer(host, rates, Duration::from_secs(7)).await;
    answers.iter().filter(|(at, status)| (3..7).contains(&at.as_secs()) && *status == 200).count() as f64 / 4.0 / LIMIT
}

/// A machine that stalls can spoil one measurement. Without shares every one would be at twice the limit.
async fn assert_held_to_limit(host: &str, from: [f64; 2], to: [f64; 2]) {
    let mut parts = Vec::new();
    while parts.last().is_none_or(|part| !(0.9..=1.1).contains(part)) {
        assert!(parts.len() < 3, "from {from:?} to {to:?}, these parts of the limit were served: {parts:?}");
        offer(host, from, Duration::from_secs(2)).await;
        parts.push(served_after_shift(host, to).await);
    }
    println!("from {from:?} to {to:?}: {parts:?}");
}

#[tokio::test]
async fn a_limit_holds_for_the_cluster_as_traffic_moves_and_without_the_operator() {
    site("roaming").await;
    let spec = json!({"namespaces": ["roaming"], "limits": {"requestsPerSecond": LIMIT as u32}});
    let limited = [policy("roaming", spec)];
    program(&limited).await;
    for rates in [[80.0, 0.0], [0.0, 80.0], [40.0, 40.0], [80.0, 0.0]] {
        assert!(offer("roaming.test", rates, Duration::from_secs(2)).await.iter().all(|(_, status)| *status == 200));
    }
    assert_held_to_limit("roaming.test", [200.0, 0.0], [30.0, 200.0]).await;
    assert_held_to_limit("roaming.test", [0.0, 200.0], [200.0, 200.0]).await;

    let leave = async {
        sleep(Duration::from_secs(3)).await;
        kubectl(&format!("scale deployment evenkeel-operator {SYSTEM} --replicas 0")).await;
        until("the operator is gone", async || items(OPERATORS).await.is_empty()).await;
    };
    tokio::select! { () = leave => {}, _ = offer("roaming.test", [200.0; 2], evenkeel_e2e::PATIENCE) => {} }
    assert_held_to_limit("roaming.test", [200.0; 2], [200.0; 2]).await;
    kubectl(&format!("scale deployment evenkeel-operator {SYSTEM} --replicas 2")).await;

    program(&[limited[0].clone().with("spec/limits", json!({"connections": 10}))]).await;
    let (proxies, mut clients) = (proxies().await, Vec::new());
    until("ten stay open on the two nodes together, and no more", async || {
        clients.retain(|client: &Client| !client.is_closed());
        let was_full = clients.len() == 10;
        // Too many that have been open for long are never closed, so such a round starts afresh.
        if clients.len() > 10 {
            clients.clear();
        }
        let mut admitted = 0;
        for proxy in proxies.iter().cycle().take(16) {
            let mut client = proxy.connect("roaming.test", Protocol::Http1).await;
            if client.try_get("/").await.is_ok_and(|reply| reply.status() == 200) {
                admitted += 1;
                clients.push(client);
            }
        }
        sleep(Duration::from_secs(3)).await;
        was_full && admitted == 0
    })
    .await;
    delete(&limited).await;
    remove("roaming").await;
}

#[tokio::test]
async fn a_namespaces_admin_sees_its_terms_a_dry_run_and_its_refusals() {
    site("curious").await;
    kubectl("create serviceaccount dev --namespace curious").await;
    kubectl("create rolebinding dev --namespace curious --clusterrole admin --serviceaccount curious:dev").await;
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let config: Value = serde_json::from_str(&kubectl("config view --raw --minify --output json").await).unwrap();
    let user = json!({"token": kubectl("create token dev --namespace curious").await});
    std::fs::write(
        &kubeconfig,
        config.with("users/0/user", user).with("contexts/0/context/namespace", json!("curious")).to_string(),
    )
    .unwrap();
    let own = format!("--kubeconfig {}", kubeconfig.path().display());
    let as_admin = async |line: &str| try_run(&format!("kubectl {own} {line}"), "").await;

    let spec = json!({"namespaces": ["curious"], "budget": {"weight": 30}, "limits": {"requestsPerSecond": 5}});
    let limited = policy("curious", spec);
    program(&[limited.clone().with("spec/enforcement", json!("DryRun"))]).await;
    assert!(offer("curious.test", [40.0; 2], Duration::from_secs(1)).await.iter().all(|(_, status)| *status == 200));
    assert!(event("curious", "AppliedTenantPolicy", "WouldBeThrottled").await.contains("limits.requestsPerSecond"));
    program(std::slice::from_ref(&limited)).await;
    assert!(offer("curious.test", [40.0; 2], Duration::from_secs(2)).await.iter().any(|(_, status)| *status == 429));
    event("curious", "AppliedTenantPolicy", "Throttled").await;
    assert_eq!(
        as_admin("get events --field-selector reason=Throttled --output name").await.unwrap().lines().count(),
        1
    );

    let words = |table: String, count| {
        table.lines().last().unwrap().split_whitespace().take(count).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        words(as_admin("get atpol").await.unwrap(), 8),
        "evenkeel policy/curious 30 5 req/s 1 0 limits.requestsPerSecond"
    );
    assert_eq!(words(kubectl("get tpol curious").await, 5), "curious curious 30 5 req/s");
    for forbidden in ["get tenantpolicies", "get atpol --namespace default", "delete atpol evenkeel"] {
        assert!(as_admin(forbidden).await.unwrap_err().contains("Forbidden"), "{forbidden}");
    }
    assert_eq!(as_admin("auth can-i create routepolicies").await.unwrap(), "yes");

    let explained = run(&format!("{REPOSITORY}/dist/bin/evenkeel explain curious.test {own}")).await;
    for text in ["Ingress curious/web", "TenantPolicy curious", "Cannot see", "last over limits.requestsPerSecond"] {
        assert!(explained.contains(text), "{explained}");
    }
    delete(&[limited]).await;
    remove("curious").await;
}

#[tokio::test]
async fn spans_reach_a_collector_without_a_restart() {
    site("traced").await;
    let before = proxies().await;
    // This end of the way to a node, which the node can reach in turn.
    let receiver = Receiver::start(tcp(before[0].http()).await.local_addr().unwrap().ip()).await;
    install(&format!("--set tracing.endpoint=grpc://{}", receiver.grpc)).await;
    for proxy in &before {
        let is_its = |span: &Value| span["host.name"] == proxy.node && span["evenkeel.tenant"] == "namespace/traced";
        until("the node's span arrives", async || {
            get(proxy.http(), "traced.test", "/").await;
            receiver.spans().iter().any(is_its)
        })
        .await;
    }
    assert_eq!(proxies().await, before);
    remove("traced").await;
    install("").await;
}

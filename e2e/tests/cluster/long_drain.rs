//! Streams that cannot move to a new pod, and what Kubernetes shows while old pods keep them.

use evenkeel_e2e::certificates::{Authority, resumes, trusting};
use evenkeel_e2e::client::sum_of;
use evenkeel_e2e::long_streams::LongStreams;
use evenkeel_e2e::manifests::{secret, with_tls};

use super::*;

const HOST: &str = "streams.test";

async fn serve_streams() -> Authority {
    let authority = Authority::default();
    site("streams").await;
    let route = with_tls(ingress("streams/web", HOST, &[("/", "web"), ("/Echo", "web")]), "tls")
        .with("spec/rules/0/http/paths/1/backend/service/port/number", json!(81));
    apply(&[route, secret("streams/tls", &authority.issue(HOST))]).await;
    for proxy in proxies().await {
        until("the certificate is served", async || {
            authority.connect(proxy.https(), HOST, Protocol::Http1).await.is_ok()
        })
        .await;
    }
    authority
}

async fn stopping_pods() -> Vec<Value> {
    items(PROXIES).await.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string()).collect()
}

#[tokio::test]
async fn tls_streams_and_sessions_outlive_two_upgrades_while_the_daemonset_is_ready_and_its_rollouts_finish() {
    install("--set proxy.drainSeconds=1").await;
    let (authority, nodes, mut streams) = (serve_streams().await, proxies().await, Vec::new());
    let client = trusting(&authority.pem(), Protocol::Http1);
    assert!(!resumes(&client, nodes[0].https(), HOST).await);
    assert!(resumes(&client, nodes[1].https(), HOST).await, "on another node");

    for (round, options) in ["--set proxy.drainSeconds=2", ""].into_iter().enumerate() {
        for node in &nodes {
            streams.push(LongStreams::open(node.https(), HOST, &authority).await);
        }
        install(&format!("{options} --wait")).await;
        let status = fetch(&format!("daemonset evenkeel-proxy {SYSTEM}")).await["status"].take();
        let counts = ["numberReady", "numberAvailable", "updatedNumberScheduled", "numberUnavailable"];
        assert_eq!(json!(counts.map(|count| &status[count])), json!([2, 2, 2, null]), "{status}");
        assert_eq!(stopping_pods().await.len(), 2 + 2 * round);
        assert!(resumes(&client, nodes[round].https(), HOST).await, "after an upgrade");
    }

    // The old pods find a new leader, and take what it sends.
    kubectl(&format!("delete {OPERATORS}")).await;
    let weighed = [policy("streams", json!({"namespaces": ["streams"], "budget": {"weight": 77}}))];
    program(&weighed).await;
    for pod in stopping_pods().await {
        let pod = pod["metadata"]["name"].as_str().unwrap();
        let (logs, metrics) =
            (format!("logs {pod} {SYSTEM}"), format!("exec {pod} {SYSTEM} -- evenkeel-proxy metrics"));
        until("it is past drainSeconds", async || kubectl(&logs).await.contains("keeping only the streams")).await;
        let weight = async || sum_of(&kubectl(&metrics).await, "evenkeel_tenant_weight", &["policy/streams"]);
        until("it follows the new leader", async || weight().await == 77.0).await;
    }
    // To `kubectl drain` they are still a DaemonSet's pods, which it neither refuses nor waits for.
    let drain =
        format!("drain {} --ignore-daemonsets --dry-run=client --pod-selector evenkeel.io/proxy", nodes[0].node);
    assert!(!kubectl(&drain).await.contains("evicting"));

    for streams in streams {
        streams.finish().await;
    }
    until("the old pods have gone", async || stopping_pods().await.is_empty()).await;
    delete(&weighed).await;
    remove("streams").await;
}

use std::collections::BTreeSet;

use evenkeel_e2e::pattern;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use rustix::process::Signal;

use super::*;

/// Does not wait for the rollout.
async fn upgrade(options: &str) {
    run(&format!("helm upgrade evenkeel {REPOSITORY}/charts/evenkeel {SYSTEM} --reuse-values {options}")).await;
}

async fn roll_back() {
    run(&format!("helm rollback evenkeel {SYSTEM}")).await;
    await_rollout().await;
}

async fn newcomer(old: &[Proxy], is_far_enough: impl Fn(&Value) -> bool) -> Value {
    let is_new = |pod: &Value| old.iter().all(|proxy| pod["metadata"]["uid"] != proxy.uid);
    eventually("a new pod has got that far", async || {
        items(PROXIES).await.into_iter().find(|pod| is_new(pod) && is_far_enough(pod))
    })
    .await
}

#[tokio::test]
async fn ten_rollouts_by_upgrade_and_rollback_fail_no_request_end_no_websocket_and_keep_the_cache() {
    let (load, authority) = loaded_site("rolling").await;
    let caching = [policy("rolling", json!({"namespaces": ["rolling"], "cache": {"sizePerNode": "10Mi"}}))];
    program(&caching).await;
    let [first, _] = proxies().await;
    let (cached, stored) = crate::cache::store_on_disk(&first, "rolling.test", "bytes=1000000").await;
    let mut seen = BTreeSet::from(proxies().await.map(|proxy| proxy.uid));
    let tls = authority.connect(first.https(), "rolling.test", Protocol::Http1).await.unwrap();
    let mut client = Client::over(tls, "rolling.test", Protocol::Http1).await;
    let (download, logs) = (client.download("/?bytes=20000000").await, format!("logs {} {SYSTEM}", first.pod));
    let download = async {
        until("its proxy is stopping", async || kubectl(&logs).await.contains("stopping")).await;
        download.collect().await.unwrap().to_bytes()
    };
    let rollouts = async {
        for rollout in 1..=10 {
            match rollout % 4 {
                1 => install("--set proxy.cores=1").await,
                3 => install("--set proxy.healthAddress=[::]:9146").await,
                _ => roll_back().await,
            }
            seen.extend(proxies().await.map(|proxy| proxy.uid));
            assert_eq!(seen.len(), 2 + 2 * rollout, "each replaces every pod");
        }
    };
    let (download, ()) = tokio::join!(download, rollouts);
    load.finish().await;
    assert!(download == pattern::chunks(20_000_000).collect::<Vec<_>>().await.concat());
    let hit = get(first.http(), "rolling.test", &cached).await;
    assert!(hit.header("cache-status").contains("hit") && hit.0.body() == stored.0.body(), "{:?}", hit.0.headers());
    delete(&caching).await;
    remove("rolling").await;
}

#[tokio::test]
async fn a_rollout_that_is_broken_killed_or_short_of_room_fails_no_request() {
    let (load, _) = loaded_site("unlucky").await;
    let old = proxies().await;

    // The operator has the same image, and its old pods stay until new ones are ready.
    upgrade("--set image.tag=missing").await;
    newcomer(&old, |pod| pod["status"].to_string().contains("ErrImageNeverPull")).await;
    roll_back().await;
    assert_eq!(proxies().await, old);

    upgrade("--set proxy.minReadySeconds=600").await;
    let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
    let pod = newcomer(&old, |pod| condition(pod, "Ready")["status"] == "True").await;
    signal(&pod, SERVE, Signal::KILL);
    // Again as soon as it has a process, so in its handover or next to it.
    let uid = pod["metadata"]["uid"].as_str().unwrap();
    let dead = pid_in_pod(uid, SERVE);
    until("it has started again", async || pid_in_pod(uid, SERVE).is_some_and(|pid| Some(pid) != dead)).await;
    signal(&pod, SERVE, Signal::KILL);
    newcomer(&old, |pod| restarts(pod) >= Some(1) && condition(pod, "Ready")["status"] == "False").await;
    roll_back().await;
    assert_eq!(proxies().await, old);

    let status: Value =
        serde_json::from_str(&run(&format!("helm status evenkeel {SYSTEM} --output json")).await).unwrap();
    let revision = &status["version"];
    // The operator is as it was, so only the proxies can fail these.
    for (helm, cores) in [("helm3", 1000), ("helm", 1001)] {
        let options = format!("--reuse-values --set proxy.resources.requests.cpu={cores} --wait --timeout 10s");
        let error = try_run(&format!("{helm} upgrade evenkeel {REPOSITORY}/charts/evenkeel {SYSTEM} {options}"), "")
            .await
            .unwrap_err();
        assert!(error.contains("deadline exceeded") || error.contains("timed out"), "{error}");
    }
    let reason = format!("kubectl logs deployment/evenkeel-rollout --container await-rollout {SYSTEM}");
    until("the rollout pod says why", async || {
        try_run(&reason, "").await.is_ok_and(|log| log.contains("0 of 2 nodes have the new proxy"))
    })
    .await;
    // While the pod that was rolled back was still stopping, an Event may have advised waiting for it.
    let events = format!("events {SYSTEM} --field-selector involvedObject.kind=DaemonSet,reason=SurgeBlocked");
    until("an Event says what to do", async || {
        items(&events).await.iter().any(|event| event["message"].to_string().contains("StopThenStart"))
    })
    .await;
    run(&format!("helm rollback evenkeel {revision} {SYSTEM} --wait")).await;
    assert_eq!(proxies().await, old);
    load.finish().await;
    remove("unlucky").await;
}

#[tokio::test]
async fn on_delete_replaces_only_a_deleted_pod_and_stop_then_start_replaces_all() {
    let old = proxies().await;
    upgrade("--set proxy.updateStrategy=OnDelete --set proxy.drainSeconds=6").await;
    let strategy =
        async || fetch(&format!("daemonset evenkeel-proxy {SYSTEM}")).await["spec"]["updateStrategy"]["type"].clone();
    until("the DaemonSet follows", async || strategy().await == "OnDelete").await;
    kubectl(&format!("delete pod {} {SYSTEM}", old[0].pod)).await;
    let new = proxies().await;
    assert!(new[0].uid != old[0].uid && new[1] == old[1]);

    install("--set proxy.updateStrategy=StopThenStart --set proxy.drainSeconds=7").await;
    assert!(proxies().await.iter().all(|proxy| new.iter().all(|earlier| earlier.uid != proxy.uid)));
    install("").await;
    until_answered("shop.test", "/", 200).await;
}

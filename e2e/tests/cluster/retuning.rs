use std::time::{Duration, Instant};

use evenkeel_e2e::load::{Caller, Load, Reuse};
use futures_util::future::join_all;

use super::*;

const HOST: &str = "tuned.test";
const TIMEOUT: Duration = Duration::from_millis(400);

fn tuning(weight: u32, polls: u32, timeouts: Value) -> [Value; 2] {
    let budget = json!({"weight": weight, "pollsPerTurn": polls});
    let policy = policy("tuned", json!({"namespaces": ["tuned"], "timeoutProfile": "tuned", "budget": budget}));
    [policy, profile("tuned", timeouts)]
}

async fn turns_ended_by_polls_in_100_requests(proxy: &Proxy) -> f64 {
    let count = async || proxy.metric("evenkeel_tenant_turns_total", &["policy/tuned", "polls"]).await;
    let (before, mut client) = (count().await, proxy.connect(HOST, Protocol::Http1).await);
    for _ in 0..100 {
        client.get("/").await.seen();
    }
    count().await - before
}

/// Starts requests that will time out, 150 ms apart, and counts the groups in which their answers come.
async fn groups_of_timeouts(proxy: &Proxy) -> usize {
    let requests = (0..12).map(async |index| {
        let mut client = proxy.connect(HOST, Protocol::Http1).await;
        tokio::time::sleep(index * Duration::from_millis(150)).await;
        let start = Instant::now();
        assert_eq!(client.get("/?delay=600000").await.status(), 504);
        assert!(start.elapsed() >= TIMEOUT, "it fired after {:?}", start.elapsed());
        Instant::now()
    });
    let mut ends = join_all(requests).await;
    ends.sort();
    ends.chunk_by(|earlier, later| *later - *earlier < Duration::from_millis(75)).count()
}

#[tokio::test]
async fn budgets_and_timeouts_change_live_and_close_no_connection() {
    site("tuned").await;
    program(&tuning(100, 128, json!({}))).await;
    let before = proxies().await;
    let (mut load, mut idle, mut downloads) = (Load::default(), Vec::new(), Vec::new());
    for proxy in &before {
        // Another tenant's, since a 400 ms timeout is too short to promise on a busy machine.
        load.add(Caller::plain(proxy.http(), "shop.test", Reuse::Always)).await;
        for protocol in [Protocol::Http1, Protocol::Http2] {
            let mut clients = [proxy.connect(HOST, protocol).await, proxy.connect(HOST, protocol).await];
            clients[0].get("/").await.seen();
            downloads.push(clients[1].download("/?drip=100000&every=100").await);
            idle.push(clients);
        }
    }
    assert_eq!(turns_ended_by_polls_in_100_requests(&before[0]).await, 0.0);

    program(&tuning(700, 1, json!({"responseHeader": "400ms", "resolution": "1s"}))).await;
    for proxy in &before {
        assert_eq!(proxy.metric("evenkeel_tenant_weight", &["policy/tuned"]).await, 700.0);
    }
    assert!(turns_ended_by_polls_in_100_requests(&before[0]).await >= 100.0);
    let coarse = groups_of_timeouts(&before[0]).await;
    program(&tuning(700, 1, json!({"responseHeader": "400ms", "resolution": "1ms"}))).await;
    let fine = groups_of_timeouts(&before[0]).await;
    assert!(coarse <= 4 && fine >= 8, "{coarse} groups at 1s, and {fine} at 1ms");

    program(&tuning(100, 128, json!({}))).await;
    for ([client, _], download) in idle.iter_mut().zip(&mut downloads) {
        client.get("/").await.seen();
        assert_alive(download).await;
    }
    load.finish().await;
    assert_eq!(proxies().await, before);
    delete(&tuning(1, 1, json!({}))).await;
    remove("tuned").await;
}

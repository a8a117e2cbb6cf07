//! `enforcement: DryRun` counts what each limit would refuse, and refuses nothing.

use futures_util::future::join_all;

use super::*;

async fn times_over(run: &Run, limit: &str, enforcement: &str) -> f64 {
    run.metric("evenkeel_tenant_over_limit_total", &["policy/a", &format!("\"{limit}\""), enforcement]).await
}

#[tokio::test]
async fn each_limit_is_counted_in_a_dry_run_and_bites_once_it_is_enforced() {
    let origin = Origin::start("a").await;
    for (limit, value, refusal) in [
        ("limits.connections", 1, 429),
        ("limits.requestsPerSecond", 1, 429),
        ("limitsPerNode.connections", 1, 429),
        ("limitsPerNode.inFlightRequests", 1, 429),
        ("limitsPerNode.requestsPerSecond", 1, 429),
        ("requestBody.max", 3, 413),
    ] {
        let spec = json!({}).with(&limit.replace('.', "/"), json!(value));
        let run = start(&two_tenants(&origin, spec.clone().with("enforcement", json!("DryRun")))).await;
        let held = sent(run.http, HANGING).await;
        until("one is in flight", async || run.metric("evenkeel_tenant_in_flight_requests", &[]).await == 1.0).await;
        let post = async |protocol| {
            let mut client = run.connect("a.test", protocol).await;
            client.send(client.request("/?sink").method("POST"), full("1234")).await.unwrap().status()
        };
        assert_eq!(join_all(BOTH.repeat(3).into_iter().map(post)).await, [200; 6], "{limit}");
        assert!((3.0..=6.0).contains(&times_over(&run, limit, "DryRun").await), "{limit}");
        assert_eq!(run.metric("evenkeel_tenant_failures_total", &[]).await, 0.0);

        run.reload(&two_tenants(&origin, spec)).await;
        until(&format!("{limit} bites"), async || post(Protocol::Http1).await == refusal).await;
        assert!(times_over(&run, limit, "Enforce").await >= 1.0);
        drop(held);
    }
}

#[tokio::test]
async fn a_download_is_counted_as_over_its_bandwidth_and_is_not_slowed() {
    let origin = Origin::start("a").await;
    for group in ["limits", "limitsPerNode"] {
        let run = start(&two_tenants(&origin, json!({group: {"bytesPerSecond": 1000}, "enforcement": "DryRun"}))).await;
        // Paced, it would take an hour.
        assert_eq!(run.get("a.test", "/?bytes=4000000").await.0.body().len(), 4_000_000);
        assert_eq!(times_over(&run, &format!("{group}.bytesPerSecond"), "DryRun").await, 1.0);
    }
}

#[tokio::test]
async fn a_name_that_would_be_denied_is_served_and_shown() {
    let origin = Origin::start("a").await;
    let denying = json!({"otherHostnames": "Deny", "hostnames": [{"name": "granted.test"}]});
    let objects =
        |spec| [two_tenants(&origin, spec), vec![manifests::ingress("a/ok", "granted.test", &[("/", "web")])]];
    let run = start(&objects(denying.clone().with("enforcement", json!("DryRun"))).concat()).await;
    assert_eq!((run.get("a.test", "/").await.status(), run.metric("evenkeel_dry_run_routes", &[]).await), (200, 1.0));
    assert!(run.log().contains("Ingress a/web: HostWouldBeRefused") && !run.log().contains("Ingress a/ok"));
    run.reload(&objects(denying).concat()).await;
    assert_eq!((run.get("a.test", "/").await.status(), run.metric("evenkeel_dry_run_routes", &[]).await), (404, 0.0));
}

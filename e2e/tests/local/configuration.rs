//! A tenant's configuration: who pays for a change to it, and what happens past its limits.

use super::*;

#[tokio::test]
async fn a_change_of_endpoints_is_billed_to_its_own_tenant() {
    let (origin, more) = (Origin::start("a").await, Origin::start("more").await);
    let mut objects = two_tenants(&origin, json!({}));
    let run = start(&objects).await;
    objects.push(manifests::slice("a/web", more.address));
    run.reload(&objects).await;
    assert!(run.metric("evenkeel_tenant_cpu_seconds_total", &["policy/a"]).await > 0.0);
    assert_eq!(run.metric("evenkeel_tenant_cpu_seconds_total", &["namespace/b"]).await, 0.0);
    until("the new endpoint answers", async || run.get("a.test", "/").await.seen()["origin"] == "more").await;
}

#[tokio::test]
async fn past_its_quota_a_tenant_loses_only_its_newest_ingress_until_the_quota_is_raised() {
    let origin = Origin::start("a").await;
    let with_quota = |routes: u32| {
        let mut objects = two_tenants(&origin, json!({"quota": {"routes": routes}}));
        objects[0] = objects[0].take().with("metadata/creationTimestamp", json!("2026-01-01T00:00:00Z"));
        objects.push(manifests::ingress("a/new", "new.test", &[("/", "web")]));
        objects
    };
    let run = start(&with_quota(1)).await;
    run.until_logged("policy/a would be over quota.routes, 1").await;
    for (host, status) in [("a.test", 200), ("b.test", 200), ("new.test", 404)] {
        assert_eq!(run.get(host, "/").await.status(), status, "{host}");
    }
    run.reload(&with_quota(2)).await;
    assert_eq!(run.get("new.test", "/").await.status(), 200);
}

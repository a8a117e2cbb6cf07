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

use super::*;

async fn daemon_set() -> Value {
    fetch(&format!("daemonset evenkeel-proxy {SYSTEM}")).await
}

#[tokio::test]
async fn an_edited_or_deleted_daemonset_is_repaired() {
    let original = daemon_set().await;
    for edit in [
        json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "localhost/other"}]),
        json!([{"op": "add", "path": "/spec/template/spec/nodeSelector/nowhere", "value": "true"}]),
    ] {
        kubectl(&format!("patch daemonset evenkeel-proxy {SYSTEM} --type json --patch {edit}")).await;
        until("it is as it was", async || daemon_set().await["spec"] == original["spec"]).await;
    }

    kubectl(&format!("delete daemonset evenkeel-proxy {SYSTEM} --cascade=foreground --wait=false")).await;
    let restored = eventually("it is back", async || {
        Some(daemon_set().await).filter(|new| !new.is_null() && new["metadata"]["uid"] != original["metadata"]["uid"])
    });
    assert_eq!(restored.await["spec"], original["spec"]);
    kubectl(&format!("rollout status daemonset/evenkeel-proxy {SYSTEM} --timeout=120s")).await;
    until_answered("shop.test", "/", 200).await;
}

//! docs/walkthrough.md, step by step.

use evenkeel_e2e::load::{Caller, Load, Reuse};
use tokio::task::JoinSet;

use super::*;

const TENANTS: [&str; 3] = ["store", "wiki", "reports"];

async fn evenkeel(line: &str) -> String {
    run(&format!("{REPOSITORY}/dist/bin/evenkeel {line}")).await
}

async fn as_json(line: &str) -> Value {
    serde_json::from_str(&evenkeel(&format!("{line} --output json")).await).unwrap()
}

/// From both proxies.
async fn top() -> Value {
    let top = as_json("top --once --interval 1").await;
    assert_eq!((&top["proxies"], &top["unreachable"]), (&json!(2), &json!([])), "{top:#}");
    top
}

fn row<'a>(top: &'a Value, tenant: &str) -> &'a Value {
    let mut rows = top["tenants"].as_array().unwrap().iter();
    rows.find(|row| row["tenant"] == tenant).unwrap_or_else(|| panic!("no {tenant} in {top:#}"))
}

/// Until the result is dropped.
async fn flood(proxy: &Proxy, host: &str) -> JoinSet<()> {
    let mut flood = JoinSet::new();
    for _ in 0..32 {
        let mut client = proxy.connect(host, Protocol::Http1).await;
        flood.spawn(async move { while client.try_get("/").await.is_ok() {} });
    }
    flood
}

#[tokio::test]
async fn a_newcomer_installs_finds_the_noisy_tenant_tames_it_upgrades_and_uninstalls() {
    let (tenants, tame) =
        (format!("{REPOSITORY}/examples/walkthrough/tenants"), format!("{REPOSITORY}/examples/walkthrough/tame.yaml"));
    // As the chart has it by default, so `top` must use exec.
    install("--set proxy.metricsAddress=").await;

    assert!(evenkeel(&format!("check --strict -f {tenants} -f {tame}")).await.ends_with("0 errors, 0 warnings"));
    kubectl(&format!("apply --filename {tenants}")).await;
    for tenant in TENANTS {
        until_answered(&format!("{tenant}.test"), "/", 200).await;
    }

    let ([proxy, _], mut quiet) = (proxies().await, Load::default());
    for host in ["store.test", "wiki.test"] {
        quiet.add(Caller::plain(proxy.http(), host, Reuse::UntilTold)).await;
    }
    let flood = flood(&proxy, "reports.test").await;
    let loud = eventually("top calls a tenant noisy", async || {
        Some(top().await).filter(|top| top["tenants"][0]["noisy"] == true)
    })
    .await;
    assert_eq!(loud["tenants"][0]["tenant"], "namespace/reports", "{loud:#}");
    assert_eq!(row(&loud, "namespace/store")["noisy"], false);
    until("the table names it", async || evenkeel("top --interval 1").await.contains("Noisy: namespace/reports")).await;

    let before = as_json("explain http://reports.test/").await;
    let pod = &items("pods --namespace reports").await[0]["status"]["podIP"];
    assert_eq!((&before["route"], &before["tenant"]), (&json!("Ingress reports/web"), &json!("namespace/reports")));
    assert_eq!(before["backends"][0]["endpoints"], json!([format!("{}:8080", pod.as_str().unwrap())]));
    assert_eq!(before["policy"]["budget.weight"], json!({"value": 100, "from": "built in"}));

    kubectl(&format!("apply --filename {tame}")).await;
    kubectl(&format!("wait --for=condition=Programmed --timeout=90s --filename {tame}")).await;
    let after = as_json("explain http://reports.test/").await;
    assert_eq!(after["policy"]["budget.weight"], json!({"value": 25, "from": "TenantPolicy reports"}));
    let tamed = top().await;
    let number = |field| row(&tamed, "policy/reports")[field].as_f64().unwrap();
    assert_eq!(number("weight"), 25.0);
    assert!(number("refusalsPerSecond") > 0.0, "{tamed:#}");
    // With room for the first burst.
    assert!(number("requestsPerSecond") - number("refusalsPerSecond") < 120.0, "{tamed:#}");
    assert_eq!(row(&tamed, "namespace/store")["refusalsPerSecond"], 0.0);
    drop(flood);

    // The tests' own values open the metrics port, which replaces the pods.
    install("").await;
    assert_ne!(proxies().await[0].uid, proxy.uid);
    assert!(row(&top().await, "namespace/wiki")["requestsPerSecond"].as_f64().unwrap() > 0.0);
    quiet.finish().await;

    run(&format!("helm uninstall evenkeel {SYSTEM}")).await;
    kubectl(&format!("delete --wait=false --filename {tenants}")).await;
    until("the proxies are gone", async || items(&format!("daemonsets,pods {SYSTEM}")).await.is_empty()).await;
    let error = try_run(&format!("{REPOSITORY}/dist/bin/evenkeel top --once"), "").await.unwrap_err();
    assert!(error.contains("there are no pods with the label evenkeel.io/proxy"), "{error}");
    kubectl(&format!("delete --filename {tame}")).await;
    install("").await;
}

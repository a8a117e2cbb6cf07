//! The objects that tell Prometheus and Grafana about a release.

use super::*;

async fn release(monitoring: Value) -> Release {
    Release::of(json!({"proxy": {"metricsAddress": "[::]:9200"}}).with("monitoring", monitoring)).await
}

#[tokio::test]
async fn each_service_monitor_finds_one_service_and_through_it_a_metrics_port() {
    let release = release(json!({"scrape": "ServiceMonitor", "labels": {"release": "stack"}})).await;
    for (name, pod, target) in
        [("-metrics", release.proxy(), json!(9200)), ("-operator", release.operator(), json!("metrics"))]
    {
        let monitor = release.object("ServiceMonitor", name);
        assert_eq!(monitor["metadata"]["labels"]["release"], "stack");
        let is_found = |object: &&Value| {
            object["kind"] == "Service" && selects(&monitor["spec"]["selector"]["matchLabels"], object)
        };
        let service = release.object("Service", name);
        assert_eq!(release.0.iter().filter(is_found).collect::<Vec<_>>(), [service]);
        assert!(selects(&service["spec"]["selector"], &pod));
        let mut ports = service["spec"]["ports"].as_array().unwrap().iter();
        assert_eq!(
            ports.find(|port| port["name"] == monitor["spec"]["endpoints"][0]["port"]).unwrap()["targetPort"],
            target
        );
        assert_eq!(service["metadata"]["annotations"], Value::Null, "it would be scraped twice");
    }
}

#[tokio::test]
async fn scraping_by_annotation_needs_no_crd_and_replaces_no_pod() {
    let (annotated, plain) = (release(json!({"scrape": "annotations"})).await, release(json!({})).await);
    for (name, port) in [("-metrics", "9200"), ("-operator", "9090")] {
        let expected = json!({"prometheus.io/scrape": "true", "prometheus.io/port": port});
        assert_eq!(annotated.object("Service", name)["metadata"]["annotations"], expected);
    }
    assert!(annotated.0.iter().all(|object| object["apiVersion"] != "monitoring.coreos.com/v1"));
    assert_eq!([annotated.proxy(), annotated.operator()], [plain.proxy(), plain.operator()]);
}

#[tokio::test]
async fn the_alerts_pass_their_tests_under_a_releases_own_names() {
    let release = release(json!({"scrape": "ServiceMonitor", "alerts": true})).await;
    let rules = release.object("PrometheusRule", "")["spec"].to_string();
    let tests = std::fs::read_to_string(format!("{CHART}/monitoring/alerts.test.yaml")).unwrap();
    for alert in rules.split("\"alert\":\"").skip(1).filter_map(|rest| rest.split('"').next()) {
        assert!(tests.contains(&format!("- alertname: {alert}\n")), "no test makes {alert} fire");
        assert!(include_str!("../../../docs/alerts.md").contains(&format!("`{alert}`")), "the manual lacks {alert}");
    }
    let directory = tempfile::tempdir().unwrap();
    let [rules_file, tests_file] =
        ["alerts.yaml", "tests.yaml"].map(|name| format!("{}/{name}", directory.path().display()));
    std::fs::write(&rules_file, rules).unwrap();
    std::fs::write(&tests_file, tests.replace("evenkeel-system", "front").replace("evenkeel-", "edge-evenkeel-"))
        .unwrap();
    for arguments in [["check", "rules", &rules_file], ["test", "rules", &tests_file]] {
        command("promtool", &arguments, "").await.unwrap_or_else(|error| panic!("{error}"));
    }
}

#[tokio::test]
async fn the_dashboard_is_delivered_unchanged() {
    let release = release(json!({"dashboard": true})).await;
    let config_map = release.object("ConfigMap", "-dashboard");
    assert_eq!(config_map["metadata"]["labels"]["grafana_dashboard"], "1");
    let file = std::fs::read_to_string(format!("{CHART}/monitoring/dashboard.json")).unwrap();
    assert!(config_map["data"]["evenkeel.json"] == file);
}

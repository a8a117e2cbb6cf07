//! The chart renders the same however it is delivered.

use super::*;

/// Only the switches, so that the rest of each feature comes from its defaults.
fn everything_on() -> Value {
    json!({
        "service": {"enabled": true},
        "publish": {"mode": "service"},
        "gateway": {"ownAddress": {"enabled": true}},
        "monitoring": {"scrape": "ServiceMonitor", "alerts": true, "dashboard": true},
        "proxy": {"metricsAddress": "[::]:9145"},
    })
}

#[tokio::test]
async fn the_archive_renders_as_the_folder_does_each_time_with_helm_3_and_4() {
    let directory = tempfile::tempdir().unwrap();
    command("helm", &["package", CHART, "--destination", directory.path().to_str().unwrap()], "").await.unwrap();
    // The chart's version is the programs'.
    let archive = format!("{}/evenkeel-{}.tgz", directory.path().display(), env!("CARGO_PKG_VERSION"));
    let expected = Release::of(everything_on()).await;
    let image = &expected.operator()["spec"]["containers"][0]["image"];
    assert_eq!(image, concat!("localhost/evenkeel:", env!("CARGO_PKG_VERSION")));
    for helm in ["helm", "helm3"] {
        assert!(Release::render(helm, &archive, &everything_on()).await.unwrap() == expected, "{helm}");
    }
}

#[tokio::test]
async fn the_first_charts_values_get_the_same_defaults_as_a_new_install() {
    let reused = tempfile::tempdir().unwrap();
    let chart = reused.path().to_str().unwrap();
    command("cp", &["-r", &format!("{CHART}/."), chart], "").await.unwrap();
    std::fs::write(reused.path().join("values.yaml"), include_str!("../fixtures/first-values.yaml")).unwrap();
    let no_classes = json!({"gateway": {"createClasses": false}});
    for (values, makes_classes) in [(json!({}), true), (everything_on(), true), (no_classes, false)] {
        let expected = Release::of(values.clone()).await;
        assert_eq!(expected.operator().to_string().contains("--gateway-class="), makes_classes);
        for helm in ["helm", "helm3"] {
            assert!(Release::render(helm, chart, &values).await.unwrap() == expected, "{helm} {values}");
        }
    }
}

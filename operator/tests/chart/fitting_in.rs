//! The values with which a platform team fits the chart to its own conventions.

use super::*;

fn with_every_object() -> Value {
    json!({
        "service": {"enabled": true},
        "monitoring": {"scrape": "ServiceMonitor", "alerts": true, "dashboard": true},
        "proxy": {"metricsAddress": "[::]:9145"},
        "operator": {"networkPolicy": {"enabled": true}},
    })
}

#[tokio::test]
async fn common_labels_and_annotations_reach_every_object_and_no_selector_that_cannot_change() {
    let values =
        with_every_object().with("commonLabels/team", json!("edge")).with("commonAnnotations/cost", json!("7"));
    let (plain, marked) = (Release::of(with_every_object()).await, Release::of(values).await);
    for object in marked.0.iter().chain([&marked.daemon_set(), &marked.proxy(), &marked.operator()]) {
        let Value::Object(metadata) = &object["metadata"] else { panic!("{object}") };
        assert_eq!([&metadata["labels"]["team"], &metadata["annotations"]["cost"]], ["edge", "7"], "{metadata:?}");
    }
    let selectors = |release: &Release| {
        [&release.daemon_set(), release.object("Deployment", "-operator")].map(|it| it["spec"]["selector"].clone())
    };
    assert_eq!(selectors(&plain), selectors(&marked));
}

#[tokio::test]
async fn each_pod_takes_its_own_placement_marks_environment_and_security() {
    let own = |name: &str| {
        json!({
            "affinity": {"podAntiAffinity": {"of": name}},
            "podLabels": {"of": name},
            "podAnnotations": {"of": name},
            "extraEnv": [{"name": "OF", "value": name}],
            "podSecurityContext": {"runAsUser": 1_000_680_000, "runAsNonRoot": false},
            "securityContext": {"capabilities": {"drop": [name]}},
            "serviceAccount": {"annotations": {"of": name}},
        })
    };
    let release = Release::of(json!({"proxy": own("proxy"), "operator": own("operator")})).await;
    for (name, pod) in [("proxy", release.proxy()), ("operator", release.operator())] {
        let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
        let places = [
            &spec["affinity"]["podAntiAffinity"]["of"],
            &pod["metadata"]["labels"]["of"],
            &pod["metadata"]["annotations"]["of"],
            &container["env"].as_array().unwrap().last().unwrap()["value"],
            &release.object("ServiceAccount", &format!("-{name}"))["metadata"]["annotations"]["of"],
        ];
        assert_eq!(places, [name; 5]);
        let (of_pod, of_container) = (&spec["securityContext"], &container["securityContext"]);
        assert_eq!(json!([of_pod["runAsNonRoot"], of_pod["runAsGroup"]]), json!([false, 65532]));
        assert_eq!(of_container["capabilities"], json!({"drop": [name]}));
        assert_eq!(of_container["readOnlyRootFilesystem"], true);
    }
    assert_eq!(release.proxy()["spec"]["initContainers"][0]["command"][2], "--user=1000680000");
}

#[tokio::test]
async fn the_rollout_the_spread_the_service_and_the_network_policy_follow_their_values() {
    let release = Release::of(json!({
        "service": {"enabled": true, "labels": {"pool": "a"}, "externalTrafficPolicy": "Cluster"},
        "proxy": {"nodesAtOnce": "25%"},
        "operator": {
            "topologySpreadConstraints": [{"topologyKey": "zone"}],
            "networkPolicy": {"enabled": true, "nodeCIDRs": ["192.0.2.0/24"]},
        },
    }))
    .await;
    let rollout = release.daemon_set()["spec"]["updateStrategy"]["rollingUpdate"].take();
    assert_eq!(rollout, json!({"maxSurge": "25%", "maxUnavailable": 0}));
    let service = release.object("Service", "-proxy");
    assert_eq!([&service["metadata"]["labels"]["pool"], &service["spec"]["externalTrafficPolicy"]], ["a", "Cluster"]);
    let (operator, policy) = (release.operator(), &release.object("NetworkPolicy", "-operator")["spec"]);
    let spread = &operator["spec"]["topologySpreadConstraints"][0];
    assert!(spread["topologyKey"] == "zone" && selects(&spread["labelSelector"]["matchLabels"], &operator));
    assert!(selects(&policy["podSelector"]["matchLabels"], &operator));
    let from_nodes = json!({"ports": [{"port": "stream"}], "from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]});
    assert_eq!(policy["ingress"], json!([from_nodes, {"ports": [{"port": "metrics"}]}]));
}

#[tokio::test]
async fn names_can_be_overridden_roles_left_out_and_objects_added() {
    let extra = json!([{"kind": "One", "metadata": {"name": "{{ .Release.Name }}"}}, "kind: Two"]);
    for (value, prefix) in [("nameOverride", "edge-door"), ("fullnameOverride", "door")] {
        let release = Release::of(json!({value: "door", "rbac": {"create": false}, "extraObjects": extra})).await;
        let of_kind = |kind: &str| release.0.iter().find(|object| object["kind"] == kind);
        assert_eq!(of_kind("Deployment").unwrap()["metadata"]["name"], format!("{prefix}-operator"));
        assert!(!json!(release.0).to_string().contains("edge-evenkeel"));
        assert!(["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"].iter().all(|it| of_kind(it).is_none()));
        assert!(of_kind("One").unwrap()["metadata"]["name"] == "edge" && of_kind("Two").is_some());
    }
}

#[tokio::test]
async fn as_a_subchart_it_renders_as_it_does_alone() {
    let parent = tempfile::tempdir().unwrap();
    let dependency = json!({"name": "evenkeel", "version": "*", "condition": "evenkeel.enabled"});
    let chart = json!({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]});
    std::fs::write(parent.path().join("Chart.yaml"), chart.to_string()).unwrap();
    std::fs::create_dir(parent.path().join("charts")).unwrap();
    let parent = parent.path().to_str().unwrap();
    command("cp", &["-r", CHART, &format!("{parent}/charts/")], "").await.unwrap();
    let alone = Release::of(with_every_object()).await;
    for (is_enabled, expected) in [(true, &alone), (false, &Release(Vec::new()))] {
        let values = json!({"global": {"a": 1}, "evenkeel": with_every_object().with("enabled", json!(is_enabled))});
        assert!(Release::render("helm", parent, &values).await.unwrap() == *expected);
    }
}

#[tokio::test]
async fn crds_that_hold_what_users_have_written_are_not_pruned() {
    let release = Release::of(json!({})).await;
    let crd = release.0.iter().find(|it| it["metadata"]["name"] == "tenantpolicies.evenkeel.io").unwrap();
    let marks = json!({
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    });
    assert_eq!(crd["metadata"]["annotations"], marks);
}

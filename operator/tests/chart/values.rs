//! What the values do to the pods and the Service, and which are refused.

use super::*;

fn flags(pod: &Value, prefixes: &[&str]) -> String {
    let arguments = pod["spec"]["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str);
    arguments.filter(|flag| prefixes.iter().any(|prefix| flag.starts_with(prefix))).collect::<Vec<_>>().join(" ")
}

fn variable(pod: &Value, name: &str) -> Value {
    let mut variables = pod["spec"]["containers"][0]["env"].as_array().unwrap().iter();
    variables.find(|variable| variable["name"] == name).cloned().unwrap_or_default()
}

#[tokio::test]
async fn the_proxy_gets_both_sets_of_ports_and_the_operator_the_public_ones() {
    for (proxy, to_proxy, to_operator) in [
        (json!({}), "--http=[::]:80 --https=[::]:443", ""),
        (json!({"publicPorts": {"http": 80, "https": 443}}), "--http=[::]:80 --https=[::]:443", ""),
        (json!({"ports": {"http": 8080, "https": 0}}), "--http=[::]:8080", "--http-port=8080 --https-port=0"),
        (
            json!({"ports": {"http": 8080, "https": 8443}, "publicPorts": {"http": 80, "https": 444}}),
            "--http=[::]:8080 --https=[::]:8443 --public-http-port=80 --public-https-port=444",
            "--https-port=444",
        ),
        (json!({"bindAddress": "192.0.2.1"}), "--http=192.0.2.1:80 --https=192.0.2.1:443", ""),
    ] {
        let release = Release::of(json!({"proxy": proxy})).await;
        assert_eq!(flags(&release.proxy(), &["--http", "--public"]), to_proxy);
        assert_eq!(flags(&release.operator(), &["--http"]), to_operator);
    }
}

#[tokio::test]
async fn a_proxy_can_bind_its_nodes_own_address_and_the_test_then_asks_there() {
    let release = Release::of(json!({"proxy": {"bindAddress": "$(NODE_IP)"}})).await;
    assert_eq!(flags(&release.proxy(), &["--http="]), "--http=$(NODE_IP):80");
    assert_eq!(variable(&release.proxy(), "NODE_IP")["valueFrom"]["fieldRef"]["fieldPath"], "status.hostIP");
    let test = &release.object("Pod", "-test")["spec"];
    assert_eq!(test["hostNetwork"], true);
    assert_eq!(test["initContainers"][0]["startupProbe"]["httpGet"].as_object().unwrap().get("host"), None);
}

#[tokio::test]
async fn a_stopping_proxy_has_the_grace_and_the_token_for_its_longest_drain() {
    for (proxy, grace, token_life) in [
        (json!({}), 3605, 18_025),
        (json!({"upgradeDrainSeconds": 0}), 30, 3600),
        (json!({"upgradeDrainSeconds": 600, "healthAddress": "[::]:9146"}), 615, 3600),
    ] {
        let pod = Release::of(json!({"proxy": proxy})).await.proxy()["spec"].take();
        let token = &pod["volumes"][0]["projected"]["sources"][1]["serviceAccountToken"];
        assert_eq!([&pod["terminationGracePeriodSeconds"], &token["expirationSeconds"]], [grace, token_life]);
    }
    for version in [json!("1.3"), json!(1.3)] {
        let release = Release::of(json!({"proxy": {"minTLSVersion": version, "maxDrainingPods": 1}})).await;
        assert_eq!(flags(&release.proxy(), &["--max-", "--min-"]), "--max-draining=1 --min-tls-version=1.3");
    }
}

#[tokio::test]
async fn each_publish_mode_becomes_the_operators_flags() {
    for (publish, expected) in [
        (json!({}), ""),
        (json!({"mode": "none"}), "--publish=none"),
        (json!({"mode": "service"}), "--publish=service --publish-service=front/edge-evenkeel-proxy"),
        (json!({"mode": "service", "service": "other/balancer"}), "--publish=service --publish-service=other/balancer"),
        (
            json!({"mode": "fixed", "addresses": ["2001:db8::", "edge.test"]}),
            "--publish=fixed --publish-address=2001:db8:: --publish-address=edge.test",
        ),
    ] {
        let release = Release::of(json!({"publish": publish, "service": {"enabled": true}})).await;
        assert_eq!(flags(&release.operator(), &["--publish"]), expected);
    }
}

#[tokio::test]
async fn the_operator_takes_every_flag_that_the_chart_can_give_it() {
    let values = json!({
        "service": {"enabled": true},
        "gateway": {"ports": [9000], "ownAddress": {"enabled": true, "serviceAnnotations": {"cloud.test/a": "b=c d"}}},
        "defaultCertificate": "front/tls",
        "trustedCIDRs": ["192.0.2.0/24"],
        "trustedHeaders": evenkeel_config::Settings::FORWARDING_HEADERS,
        "proxyProtocol": true,
        "allowExternalNames": true,
        "accessLog": true,
        "routeMetrics": true,
        "headers": {"stripRequest": ["x-internal-*"], "stripResponse": ["server"]},
        "proxy": {"ports": {"http": 8080, "https": 0}},
    });
    for publish in [json!({"mode": "service"}), json!({"mode": "fixed", "addresses": ["2001:db8::", "edge.test"]})] {
        let operator = Release::of(values.clone().with("publish", publish)).await.operator();
        // With no environment but this, it gets as far as looking for a cluster, and finds none.
        let mut line =
            vec!["-i", "KUBECONFIG=/missing", "POD_NAME=a", "POD_NAMESPACE=b", env!("CARGO_BIN_EXE_evenkeel")];
        line.extend(operator["spec"]["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str));
        let error = command("env", &line, "").await.unwrap_err();
        assert!(error.contains("cannot find a cluster"), "{error}");
    }
}

#[tokio::test]
async fn the_service_leads_from_public_ports_to_numbered_ones_that_no_pod_declares() {
    let release = Release::of(json!({
        "service": {
            "enabled": true,
            "annotations": {"cloud.test/internal": "true"},
            "ipFamilyPolicy": "PreferDualStack",
            "loadBalancerClass": "cloud.test/network",
            "loadBalancerSourceRanges": ["192.0.2.0/24"],
            "nodePorts": {"https": 30443},
        },
        "proxy": {"ports": {"http": 8080, "https": 8443}, "publicPorts": {"http": 80, "https": 443}},
        "gateway": {"ports": [80, 9000, 9000]},
    }))
    .await;
    let service = release.object("Service", "-proxy");
    let expected = json!({
        "type": "LoadBalancer",
        "externalTrafficPolicy": "Local",
        "ipFamilyPolicy": "PreferDualStack",
        "loadBalancerClass": "cloud.test/network",
        "loadBalancerSourceRanges": ["192.0.2.0/24"],
        "ports": [
            {"name": "http", "port": 80, "targetPort": 8080},
            {"name": "https", "port": 443, "targetPort": 8443, "nodePort": 30443},
            {"name": "gateway-9000", "port": 9000, "targetPort": 9000},
        ],
    });
    assert_eq!(service["spec"], expected);
    assert_eq!(service["metadata"]["annotations"], json!({"cloud.test/internal": "true"}));
    assert_eq!(service["metadata"]["labels"]["evenkeel.io/leads-to"], "edge-evenkeel-proxy");
    assert!(!release.proxy().to_string().contains("\"ports\""));

    let inner = json!({"service": {"enabled": true, "type": "ClusterIP"}, "proxy": {"ports": {"https": 0}}});
    let inner = Release::of(inner).await.object("Service", "-proxy")["spec"].clone();
    assert_eq!(inner["externalTrafficPolicy"], Value::Null);
    assert_eq!(inner["ports"], json!([{"name": "http", "port": 80, "targetPort": 80}]));
}

#[tokio::test]
async fn the_registry_the_priority_and_the_log_format_reach_the_pods_only_when_set() {
    let digest = format!("sha256:{}", "ab".repeat(32));
    let release = Release::of(json!({
        "image": {"repository": "registry.test/evenkeel", "tag": "1", "digest": digest},
        "imagePullSecrets": [{"name": "registry"}],
        "logFormat": "json",
        "proxy": {"priorityClassName": "high"},
        "operator": {"priorityClassName": "middle"},
    }))
    .await;
    let rollout = &release.object("Deployment", "-rollout")["spec"]["template"];
    for pod in [&release.proxy(), &release.operator(), rollout, release.object("Pod", "-test")] {
        assert_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": "registry"}]));
        for container in ["initContainers", "containers"].iter().filter_map(|list| pod["spec"][list].get(0)) {
            assert_eq!(container["image"], format!("registry.test/evenkeel:1@{digest}"));
        }
    }
    for (pod, priority) in [(release.proxy(), "high"), (release.operator(), "middle")] {
        assert_eq!(pod["spec"]["priorityClassName"], priority);
        assert_eq!(variable(&pod, "EVENKEEL_LOG_FORMAT")["value"], "json");
    }

    let plain = Release::of(json!({})).await;
    assert_eq!(plain.object("Service", "-proxy"), &Value::Null);
    for word in ["imagePullSecrets", "priorityClassName", "EVENKEEL_LOG_FORMAT", "NODE_IP", "@"] {
        assert!(!json!([plain.proxy(), plain.operator()]).to_string().contains(word), "{word}");
    }
}

#[tokio::test]
async fn values_that_cannot_work_are_refused_by_name() {
    for (values, expected) in [
        ("servise.enabled=true", "servise"),
        ("logFormat=xml", "logFormat"),
        ("tracing.endpoint=http://collector:99999", "endpoint"),
        ("namespaceSelector.matchLabels.edge=a b", "matchLabels"),
        ("enabled=false", "only a parent chart's condition"),
        (r"commonLabels.app\.kubernetes\.io/name=a", "commonLabels must not have app.kubernetes.io/name"),
        ("proxy.extraEnv[0].name=EVENKEEL_LOG", "proxy.extraEnv must not have EVENKEEL_LOG"),
        ("proxy.securityContext.runAsUser=7", "proxy.podSecurityContext"),
        ("proxy.podSecurityContext.runAsUser=null", "runAsUser must be a number"),
        ("operator.podSecurityContext.runAsUser=0", "needs runAsNonRoot false"),
        ("proxy.securityContext.capabilities.drop={ALL}", "must add NET_BIND_SERVICE"),
        ("proxy.nodesAtOnce=0", "nodesAtOnce"),
        ("proxy.minTLSVersion=1.1", "minTLSVersion"),
        ("proxy.nodesAtOnce=2,proxy.updateStrategy=OnDelete", "proxy.nodesAtOnce needs another"),
        ("operator.networkPolicy.nodeCIDRs={192.0.2.0/24}", "need operator.networkPolicy.enabled"),
        ("service.type=ClusterIP,service.externalTrafficPolicy=Cluster", "externalTrafficPolicy needs"),
        ("image.digest=abc", "digest"),
        ("proxy.bindAddress=::", "bindAddress"),
        ("publish.mode=fixed,publish.addresses={192.0.2.256}", "addresses"),
        ("trustedHeaders={forwarded}", "trustedHeaders needs trustedCIDRs"),
        ("proxyProtocol=true", "proxyProtocol needs trustedCIDRs"),
        ("proxy.ports.https=80", "proxy.ports.http and proxy.ports.https must have different ports"),
        ("proxy.metricsAddress=0.0.0.0:443", "proxy.metricsAddress and proxy.ports.https must have different"),
        ("proxy.healthAddress=0.0.0.0:70000", "proxy.healthAddress must not be above 65535"),
        ("proxy.publicPorts.http=443", "gives HTTP and HTTPS the same port"),
        ("proxy.publicPorts.https=443,proxy.ports.https=0", "publicPorts.https needs proxy.ports.https"),
        ("gateway.ownAddress.enabled=true,gateway.ownAddress.lastHostPort=1", "must not be above lastHostPort"),
        ("service.type=NodePort,service.loadBalancerClass=a", "need service.type LoadBalancer"),
        ("service.type=ClusterIP,service.nodePorts.http=30080", "service.nodePorts needs service.type"),
        ("service.nodePorts.https=30443,proxy.ports.https=0", "nodePorts.https needs proxy.ports.https"),
        ("publish.mode=fixed", "needs publish.addresses"),
        ("publish.addresses={edge.test}", "needs publish.mode fixed"),
        ("publish.mode=service", "needs service.enabled or publish.service"),
        ("publish.service=other/balancer", "needs publish.mode service"),
        ("monitoring.scrape=annotations", "needs a proxy.metricsAddress"),
        ("monitoring.scrape=annotations,proxy.metricsAddress=127.0.0.1:9145", "that Prometheus can reach"),
        ("monitoring.alerts=true", "needs monitoring.scrape"),
    ] {
        let error = command("helm", &["template", CHART, "--set", values], "").await.err();
        assert!(error.as_ref().is_some_and(|error| error.contains(expected)), "{values}: {error:?}");
    }
}

use evenkeel_e2e::manifests::{adopted, config_map, service};

use super::*;

fn web(name: &str, annotations: &[(&str, &str)]) -> Value {
    adopted(&format!("a/{name}"), &format!("{name}.test"), &[("/", "web")], annotations)
}

fn controller(name: &str, flags: &[&str]) -> Value {
    let arguments = [&["/nginx-ingress-controller"], flags].concat();
    let container = json!({"name": "controller", "args": arguments});
    object("apps/v1", "Deployment", name).with("spec/template/spec/containers", json!([container]))
}

fn class(name: &str, controller: &str) -> Value {
    object("networking.k8s.io/v1", "IngressClass", name).with("spec/controller", json!(controller))
}

async fn migrate(objects: &[Value], arguments: &[&str]) -> Ran {
    let objects = [&[service("a/web", "http")], objects].concat();
    evenkeel(&[&["migrate", "-f", "-"], arguments].concat(), manifests::list(&objects)).await
}

fn outcomes(report: &Value) -> Vec<String> {
    let outcome = |it: &Value| format!("{} {}", it["name"].as_str().unwrap(), it["status"].as_str().unwrap());
    report["ingresses"].as_array().unwrap().iter().map(outcome).collect()
}

#[tokio::test]
async fn each_ingress_is_the_same_or_differs_or_is_refused_with_the_annotation_and_the_fix() {
    let objects = [
        web("ciphers", &[("ssl-ciphers", "HIGH")]),
        web("firewall", &[("enable-modsecurity", "true")]),
        web("plain", &[("proxy-body-size", "8m"), ("proxy-buffer-size", "16k"), ("made-up", "1")]),
        ingress("a/own", "own.test", &[("/", "web")]),
    ];
    let ran = migrate(&objects, &["-o", "json"]).await;
    let report = ran.json();
    assert_eq!(
        (ran.code, outcomes(&report)),
        (1, ["ciphers differs", "firewall refused", "plain same"].map(String::from).into())
    );
    let finding = &report["ingresses"][1]["findings"][0];
    assert_eq!(finding["annotation"], "nginx.ingress.kubernetes.io/enable-modsecurity");
    assert!(
        finding["effect"].as_str().unwrap().contains("503") && finding["fix"].as_str().unwrap().contains("waivers")
    );
    for words in ["refused  a/firewall", "1 same, 1 differ, 1 refused.", "ingressNginx:\n  classes:\n  - nginx\n"] {
        migrate(&objects, &[]).await.assert_says(1, words);
    }
    migrate(&objects, &["--nginx-waiver=a/firewall"]).await.assert_says(0, "differs  a/firewall");
}

#[tokio::test]
async fn the_values_match_the_controller_and_the_chart_takes_them() {
    let flags = [
        "--configmap=$(POD_NAMESPACE)/settings",
        "--controller-class=example.test/public",
        "--ingress-class",
        "public",
        "--watch-ingress-without-class=True",
        "--default-ssl-certificate=edge/tls",
        "--enable-ssl-passthrough",
        "--tcp-services-configmap=edge/tcp",
    ];
    let objects = [
        controller("edge/controller", &flags),
        class("public", "example.test/public"),
        config_map(
            "edge/settings",
            &[("use-gzip", "true"), ("worker-processes", "4"), ("log-format-upstream", "$host")],
        ),
        config_map("edge/tcp", &[("5432", "a/web:80"), ("6379", "a/web")]),
        web("far", &[]).with("spec/ingressClassName", Value::Null),
        service("a/web", "http").with("spec/type", json!("ExternalName")).with("spec/externalName", json!("far.test")),
    ];
    let report = migrate(&objects, &["-o", "json"]).await.json();
    let adoption = json!({"classes": ["public"], "configMap": "edge/settings", "withoutClass": true, "tcpServices": "edge/tcp", "sslPassthrough": true});
    let values = json!({"gateway": {"ports": [5432, 6379]}, "ingressNginx": adoption, "defaultCertificate": "edge/tls", "allowExternalNames": true, "accessLog": true});
    assert_eq!((&report["helmValues"], outcomes(&report)), (&values, vec!["far same".to_owned()]));
    assert_eq!([&report["ports"][0]["status"], &report["ports"][1]["status"]], ["same", "refused"], "{report}");
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/evenkeel");
    let rendered =
        evenkeel_e2e::command("helm", &["template", chart, "--values=-"], &values.to_string()).await.unwrap();
    assert!(
        [
            "--nginx-class=public",
            "--nginx-config=edge/settings",
            "--nginx-without-class",
            "--nginx-tcp-services=edge/tcp",
            "--nginx-ssl-passthrough",
            "--gateway-port=5432"
        ]
        .iter()
        .all(|it| rendered.contains(it))
    );
}

#[tokio::test]
async fn what_is_not_modelled_is_never_the_same() {
    let named = ["--nginx-config=edge/settings", "-o", "json"];
    for (other, expected) in [
        (config_map("edge/settings", &[("use-geoip2", "false")]), "web same"),
        (config_map("edge/settings", &[("use-geoip2", "true")]), "web differs"),
        (config_map("edge/settings", &[("use-http2", "false")]), "web differs"),
        (config_map("edge/settings", &[("http-snippet", "map $a $b { default 1; }")]), "web differs"),
        (config_map("edge/settings", &[("http-snippet", "deny 192.0.2.1;")]), "web refused"),
        (config_map("edge/settings", &[("enable-modsecurity", "true")]), "web refused"),
        (config_map("edge/settings", &[("large-client-header-buffers", "4 16k")]), "web same"),
        (config_map("edge/settings", &[("large-client-header-buffers", "4 256k")]), "web differs"),
        (config_map("edge/settings", &[("annotations-risk-level", "Low")]), "web differs"),
        (config_map("edge/other", &[]), "web refused"),
    ] {
        assert_eq!(outcomes(&migrate(&[web("web", &[]), other.clone()], &named).await.json()), [expected], "{other}");
    }
    for annotation in
        [("server-alias", "*.alias.test"), ("server-alias", "taken.test"), ("server-snippet", "expires 1h;")]
    {
        let taken = ingress("b/taken", "taken.test", &[("/", "web")]);
        let report =
            migrate(&[web("web", &[annotation]), taken, config_map("edge/settings", &[])], &named).await.json();
        assert_eq!(outcomes(&report), ["web differs"], "{annotation:?}");
    }
    let scoped = controller("edge/controller", &["--watch-namespace=$(SCOPE)"])
        .with("spec/template/spec/containers/0/env", json!([{"name": "SCOPE", "value": "a"}]));
    let outside = adopted("b/outside", "b.test", &[("/", "web")], &[]);
    assert_eq!(
        outcomes(&migrate(&[web("web", &[]), outside, scoped], &["-o", "json"]).await.json()),
        ["web same", "outside differs"]
    );
    let prefixed = controller("edge/controller", &["--annotations-prefix=example.test"]);
    migrate(&[web("web", &[]), prefixed], &[]).await.assert_says(1, "Evenkeel would pass over them");
}

#[tokio::test]
async fn namespaces_that_share_a_host_get_a_policy_that_check_accepts() {
    let on = |name, host, path| adopted(name, host, &[(path, "web")], &[]);
    let mut objects = vec![
        on("a/x", "x.test", "/"),
        on("b/x", "x.test", "/b"),
        on("b/y", "y.test", "/"),
        on("c/y", "y.test", "/c"),
        on("d/z", "z.test", "/"),
    ];
    objects.extend(["a/web", "b/web", "c/web", "d/web"].map(|name| service(name, "http")));
    let report = migrate(&objects, &["-o", "json"]).await.json();
    assert_eq!(report["summary"]["same"], 5, "{report}");
    assert_eq!(report["tenantPolicies"], json!([policy("a-shared", json!({"namespaces": ["a", "b", "c"]}))]));
    let check = async |objects: &[Value]| {
        evenkeel(&["check", "--nginx-class=nginx", "-f", "-"], manifests::list(objects)).await
    };
    check(&objects).await.assert_says(1, "HostTaken");
    let contested = migrate(&[&objects[..], &[policy("own", json!({"namespaces": ["a"]}))]].concat(), &[]).await;
    contested.assert_says(1, "Put them all in one TenantPolicy (own has some)");
    assert!(!contested.out.contains("a-shared"));
    objects.push(report["tenantPolicies"][0].clone());
    check(&objects).await.assert_says(0, "0 errors");
}

#[tokio::test]
async fn two_controllers_are_not_joined_and_no_ingress_at_all_is_an_error() {
    let objects = [
        controller("edge/public", &[]),
        controller(
            "edge/private",
            &["--controller-class=example.test/private", "--ingress-class=private", "--configmap=edge/private"],
        ),
        web("web", &[]),
    ];
    migrate(&objects, &[]).await.assert_says(1, "ingress-nginx runs more than once");
    let both = ["--nginx-class=nginx", "--nginx-class=private", "--nginx-config=edge/public"];
    migrate(&objects, &both).await.assert_says(1, "ingress-nginx runs more than once");
    let default =
        class("nginx", "k8s.io/ingress-nginx").annotated("ingressclass.kubernetes.io/is-default-class", "true");
    migrate(&[web("web", &[]), default], &[]).await.assert_says(0, "withoutClass: true");
    migrate(&objects, &["--nginx-class=nginx"]).await.assert_says(0, "Found Deployment edge/public");
    migrate(&objects, &["--nginx-class=private"]).await.assert_says(1, "no Ingress is of the class private");
}

#[tokio::test]
async fn explain_shows_a_rewrite_a_guard_a_canary_and_a_redirect() {
    let rewritten = [("rewrite-target", "/$1"), ("allowlist-source-range", "10.0.0.0/8"), ("limit-rps", "5")];
    let mut objects = site("a");
    objects[0] = adopted("a/web", "a.test", &[("/app/(.*)", "web")], &rewritten);
    objects.push(adopted("a/next", "a.test", &[("/app/(.*)", "web")], &[("canary", "true"), ("canary-weight", "20")]));
    objects.push(adopted(
        "a/old",
        "a.test",
        &[("/old", "web")],
        &[("permanent-redirect", "https://new.test$request_uri")],
    ));
    let explain =
        async |url| evenkeel(&["explain", "--nginx-class=nginx", "-f", "-", url], manifests::list(&objects)).await;
    let ran = explain("a.test/app/x?y").await;
    for words in ["regular expression /app/(.*)", "/x?y", "10.0.0.0/8", "for 20%", "forwarded"] {
        ran.assert_says(0, words);
    }
    explain("a.test/old/1").await.assert_says(0, "redirected to https://new.test/old/1");
}

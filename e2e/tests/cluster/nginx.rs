//! Manifests of the class `nginx`, from `evenkeel migrate` to the switch of their status.

use std::collections::BTreeSet;

use evenkeel_e2e::client::WebSocket;
use evenkeel_e2e::grpc::{self, Conversation};
use evenkeel_e2e::manifests::{adopted, config_map};
use evenkeel_e2e::origin::full;

use super::*;

const HOST: &str = "moved.test";

fn on_port(ingress: Value, port: u16) -> Value {
    ingress.with("spec/rules/0/http/paths/0/backend/service/port/number", json!(port))
}

fn ingresses() -> Vec<Value> {
    let sub_path = [("use-regex", "true"), ("rewrite-target", "/$2")];
    let canary = [("canary", "true"), ("canary-by-header", "x-canary")];
    vec![
        adopted("moved/web", HOST, &[("/", "web")], &[]),
        adopted("moved/canary", HOST, &[("/", "next")], &canary),
        adopted("moved/grafana", HOST, &[("/grafana(/|$)(.*)", "web")], &sub_path)
            .with("spec/rules/0/http/paths/0/pathType", json!("ImplementationSpecific")),
        adopted("moved/grpc", HOST, &[("/Echo", "web")], &[("backend-protocol", "GRPC")]),
        on_port(adopted("moved/secure", HOST, &[("/secure", "web")], &[("backend-protocol", "HTTPS")]), 443),
        adopted("moved/outside", HOST, &[("/outside", "web")], &[("whitelist-source-range", "192.0.2.0/24")]),
        adopted(
            "moved/inside",
            HOST,
            &[("/inside", "web")],
            &[("whitelist-source-range", "10.0.0.0/8,172.16.0.0/12,192.168.0.0/16")],
        ),
        adopted("moved/chat", "chat.test", &[("/", "chat")], &[("affinity", "cookie")]),
    ]
}

/// Only its arguments matter, so it has no pods.
fn controller() -> Value {
    let arguments = ["/nginx-ingress-controller", "--configmap=$(POD_NAMESPACE)/controller"];
    let container = json!({"name": "controller", "image": "localhost/absent", "args": arguments});
    let pod = json!({"metadata": {"labels": {"app": "controller"}}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": "controller"}}, "template": pod});
    object("apps/v1", "Deployment", "moved/controller").with("spec", spec)
}

async fn pod_of(proxy: &Proxy, host: &str, headers: &[(&str, &str)]) -> (Value, String) {
    let mut client = proxy.connect(host, Protocol::Http1).await;
    let request = headers.iter().fold(client.request("/"), |request, (name, value)| request.header(*name, *value));
    let reply = client.send(request, full("")).await.unwrap();
    (reply.seen()["origin"].take(), reply.header("set-cookie").split(';').next().unwrap().to_owned())
}

#[tokio::test]
async fn ingresses_of_the_class_nginx_are_served_unedited() {
    apply(&[object("v1", "Namespace", "moved")]).await;
    for name in ["moved/web", "moved/next", "moved/chat", "moved/chat-2"] {
        backend(name, None).await;
    }
    // Its Service gets the pods of both Deployments, which answer with different names.
    kubectl("label pods --namespace moved --selector app=chat side=chat").await;
    kubectl("label pods --namespace moved --selector app=chat-2 side=chat").await;
    kubectl(r#"patch service chat --namespace moved --patch {"spec":{"selector":{"app":null,"side":"chat"}}}"#).await;
    apply(&[&ingresses()[..], &[controller(), config_map("moved/controller", &[])]].concat()).await;

    let report: Value =
        serde_json::from_str(&run(&format!("{REPOSITORY}/dist/bin/evenkeel migrate -o json")).await).unwrap();
    assert_eq!(report["summary"], json!({"same": 8, "differs": 0, "refused": 0}), "{report}");
    let values = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&values, report["helmValues"].to_string()).unwrap();
    let values = format!("--values {}", values.path().display());
    install(&values).await;
    until_answered(HOST, "/", 200).await;

    let proxies = proxies().await;
    for proxy in &proxies {
        assert_eq!(get(proxy.http(), HOST, "/grafana/d/1?x=y").await.seen()["target"], "/d/1?x=y");
        assert_eq!(get(proxy.http(), HOST, "/secure").await.seen()["origin"], "web over TLS");
        assert_eq!(
            [get(proxy.http(), HOST, "/inside").await.status(), get(proxy.http(), HOST, "/outside").await.status()],
            [200, 403]
        );
        assert_eq!(
            [pod_of(proxy, HOST, &[]).await.0, pod_of(proxy, HOST, &[("x-canary", "always")]).await.0],
            ["web", "next"]
        );
        let mut rpc = grpc::over(proxy.connect(HOST, Protocol::Http2).await);
        assert_eq!(Conversation::open(&mut rpc).await.echo("moved").await.unwrap().unwrap(), "moved");
    }

    let mut seen = BTreeSet::new();
    until("sessions have been on both pods", async || {
        let (pod, cookie) = pod_of(&proxies[0], "chat.test", &[]).await;
        for proxy in &proxies {
            let (mut socket, origin) = WebSocket::with_cookie(tcp(proxy.http()).await, "chat.test", &cookie).await;
            assert_eq!((json!(origin), socket.echo("hello").await.unwrap()), (pod.clone(), "hello".to_owned()));
        }
        seen.insert(pod.to_string());
        seen.len() == 2
    })
    .await;

    apply(&[config_map("moved/controller", &[("denylist-source-range", "0.0.0.0/0")])]).await;
    until_answered(HOST, "/", 403).await;

    let addresses = async || fetch("ingress web --namespace moved").await["status"]["loadBalancer"]["ingress"].take();
    assert_eq!(addresses().await, Value::Null);
    install(&format!("{values} --set ingressNginx.publishStatus=true")).await;
    until("it has the nodes' addresses", async || addresses().await.is_array()).await;
    install("").await;
    remove("moved").await;
}

use std::net::SocketAddr;

use evenkeel_e2e::certificates::{handshake, trusting};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

/// The first two messages, or as many as come before the operator hangs up.
async fn answers(address: SocketAddr, hello: Value) -> Vec<Value> {
    let certificate = fetch(&format!("configmap evenkeel-operator {SYSTEM}")).await["data"]["tls.crt"].clone();
    let config = trusting(certificate.as_str().unwrap(), Protocol::Http1);
    let connect =
        async || handshake(config.clone(), TcpStream::connect(address).await.ok()?, "operator.evenkeel.io").await.ok();
    let mut stream = eventually("the leader answers, and not the standby", connect).await;
    let hello = hello.to_string();
    stream.write_all(&[&(hello.len() as u32).to_be_bytes(), hello.as_bytes()].concat()).await.unwrap();
    let mut answers = Vec::new();
    while answers.len() < 2
        && let Ok(length) = patiently(stream.read_u32()).await
    {
        let mut message = vec![0; length as usize];
        stream.read_exact(&mut message).await.unwrap();
        answers.push(serde_json::from_slice(&message).unwrap());
    }
    answers
}

#[tokio::test]
async fn only_a_proxy_pods_own_token_opens_the_stream() {
    let [proxy, _] = proxies().await;
    let door = json!({
        "type": "NodePort",
        "selector": {"app.kubernetes.io/component": "operator"},
        "ports": [{"port": 9443, "nodePort": 30443}],
    });
    let door = [object("v1", "Service", "evenkeel-system/door").with("spec", door)];
    apply(&door).await;
    let address = (proxy.address, 30443).into();
    let hello = |token: &str| json!({"Hello": {"protocol": 1, "token": token}});
    let token = async |options: &str| kubectl(&format!("create token {SYSTEM} {options}")).await;
    let (audience, pod) =
        ("--audience evenkeel.io/operator", format!("--bound-object-kind Pod --bound-object-name {}", proxy.pod));

    for (first_message, why) in [
        (hello(""), "there is no token"),
        (hello("made-up"), "not valid"),
        (hello(&token(&format!("default {audience}")).await), "not the proxies' ServiceAccount's"),
        (hello(&token(&format!("evenkeel-proxy {pod}")).await), "not valid for the audience"),
        (hello(&token(&format!("evenkeel-proxy {audience}")).await), "not bound to a pod"),
        (json!({"Applied": {"revision": 1}}), "begins with a hello"),
    ] {
        let answers = answers(address, first_message).await;
        assert!(answers.len() == 1 && answers[0]["Refused"]["reason"].as_str().unwrap().contains(why), "{answers:?}");
    }
    let welcomed = answers(address, hello(&token(&format!("evenkeel-proxy {audience} {pod}")).await)).await;
    assert!(welcomed[0]["Welcome"].is_object() && welcomed[1]["Change"].is_object(), "{welcomed:?}");
    delete(&door).await;
}

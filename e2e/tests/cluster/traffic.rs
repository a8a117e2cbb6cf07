use evenkeel_e2e::certificates::{Authority, Pair, trusting};
use evenkeel_e2e::client::WebSocket;
use evenkeel_e2e::grpc::{self, Conversation};
use evenkeel_e2e::load::{Caller, Load, Reuse};
use evenkeel_e2e::manifests::{secret, with_tls};

use super::*;

const HOST: &str = "busy.test";

async fn until_presented(authority: &Authority, pair: &Pair) {
    for proxy in proxies().await {
        until("the certificate is served", async || {
            authority.connect(proxy.https(), HOST, Protocol::Http1).await.is_ok_and(|tls| pair.is_presented_on(&tls))
        })
        .await;
    }
}

/// `/` goes to the backend that will be restarted, and the streams to one that stays.
fn routes(change: usize) -> Value {
    let changing = format!("/change-{change}");
    let paths = [("/", "web"), ("/Echo", "steady"), ("/events", "steady"), (&changing, "steady")];
    with_tls(ingress("busy/web", HOST, &paths), "tls")
        .with("spec/rules/0/http/paths/1/backend/service/port/number", json!(81))
        .annotated("evenkeel.io/ssl-redirect", "false")
}

#[tokio::test]
async fn a_backend_rollout_a_certificate_rotation_and_200_route_changes_fail_no_request() {
    let authority = Authority::default();
    let [first, second] = [HOST; 2].map(|name| authority.issue(name));
    site("busy").await;
    backend("busy/steady", None).await;
    apply(&[routes(0), ingress("busy/tunnel", "tunnel.test", &[("/", "steady")]), secret("busy/tls", &first)]).await;
    until_presented(&authority, &first).await;
    until_answered("tunnel.test", "/", 200).await;

    let (proxies, mut load, mut streams) = (proxies().await, Load::default(), Vec::new());
    for proxy in &proxies {
        let secure = |protocol, reuse| {
            let tls = Some(trusting(&authority.pem(), protocol));
            Caller { protocol, tls, ..Caller::plain(proxy.https(), HOST, reuse) }
        };
        for reuse in [Reuse::Always, Reuse::Never] {
            load.add(Caller::plain(proxy.http(), HOST, reuse)).await;
        }
        load.add(secure(Protocol::Http2, Reuse::Always)).await;
        load.add(secure(Protocol::Http1, Reuse::Never)).await;
        let mut rpc = grpc::over(secure(Protocol::Http2, Reuse::Always).connect().await.unwrap());
        let mut listener = proxy.connect(HOST, Protocol::Http1).await;
        streams.push((
            WebSocket::over(tcp(proxy.http()).await, "tunnel.test").await,
            Conversation::open(&mut rpc).await,
            listener.download("/events?drip=100000&every=100").await,
        ));
    }

    kubectl("rollout restart deployment/web --namespace busy").await;
    apply(&[secret("busy/tls", &second)]).await;
    for batch in 0..20 {
        apply(&(1..=10).map(|change| routes(10 * batch + change)).collect::<Vec<_>>()).await;
    }
    assert!(fetch("ingress web --namespace busy").await["metadata"]["generation"].as_u64().unwrap() > 200);
    until_presented(&authority, &second).await;
    for proxy in &proxies {
        let origin = async || get(proxy.http(), HOST, "/change-200").await.seen()["origin"].clone();
        until("the last change has arrived", async || origin().await == "steady").await;
    }
    kubectl("rollout status deployment/web --namespace busy --timeout=120s").await;
    until("the old pod is gone", async || items("pods --namespace busy --selector app=web").await.len() == 1).await;

    load.finish().await;
    for (tunnel, conversation, events) in &mut streams {
        assert_eq!(tunnel.echo("open").await.unwrap(), "open");
        assert_eq!(conversation.echo("open").await.unwrap().unwrap(), "open");
        assert_alive(events).await;
    }

    apply(&[secret("busy/tls", &Pair { key: first.key, ..second.clone() })]).await;
    assert!(event("busy", "Secret", "InvalidCertificate").await.contains("does not belong"));
    until_presented(&authority, &second).await;
    remove("busy").await;
}

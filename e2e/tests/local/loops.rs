use super::*;

#[tokio::test]
async fn a_route_that_leads_back_to_the_proxy_ends_in_508_whatever_it_strips() {
    for options in [&[][..], &["--strip-request-header", "cdn-loop", "--strip-request-header", "x-*"]] {
        for app_protocol in ["http", "kubernetes.io/h2c"] {
            let run = start_with(&[], options).await;
            run.reload(&site_speaking(app_protocol, run.http)).await;
            assert_refused(&run.get("a.test", "/").await, 508, "proxy_loop_detected");
            assert_eq!(run.metric("evenkeel_tenant_failures_total", &["loop_detected"]).await, 1.0);
            assert_eq!(run.metric("evenkeel_tenant_requests_total", &["namespace/a"]).await, 12.0);
        }
    }
}

#[tokio::test]
async fn a_loop_round_several_proxies_ends_too() {
    let first = start(&[]).await;
    let second = start(&site("a", first.http)).await;
    first.reload(&site("a", second.http)).await;
    let mut client = first.connect("a.test", Protocol::Http1).await;
    let reply = client.send(client.request("/").method("POST"), full("order")).await.unwrap();
    assert_refused(&reply, 508, "keeps coming back");
}

#[tokio::test]
async fn a_request_may_pass_twice_and_only_the_second_pass_adds_a_header() {
    let (inner, _origin) = one_site().await;
    let outer = start(&site("a", inner.http)).await;
    assert_eq!(inner.get("a.test", "/").await.seen()["headers"]["cdn-loop"], Value::Null);
    assert_eq!(outer.get("a.test", "/").await.seen()["headers"]["cdn-loop"], "evenkeel");
    let mut client = outer.connect("a.test", Protocol::Http1).await;
    let reply = client.send(client.request("/").header("cdn-loop", "other; v=1"), full("")).await.unwrap();
    assert_eq!(reply.seen()["headers"]["cdn-loop"], "other; v=1, evenkeel");
}

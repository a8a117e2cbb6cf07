//! Spans, as the OpenTelemetry Collector's receiver takes them.

use std::net::Ipv4Addr;

use evenkeel_e2e::otlp::Receiver;
use futures_util::future::join_all;

use super::*;

const TRACE: &str = "0123456789abcdef0123456789abcdef";

async fn traced(origin: &Origin, spec: Value) -> (Run, Receiver) {
    let receiver = Receiver::start(Ipv4Addr::LOCALHOST.into()).await;
    let endpoint = format!("--tracing-endpoint=http://{}", receiver.http);
    (start_with(&two_tenants(origin, spec), &[&endpoint]).await, receiver)
}

/// The two headers as the backend gets them.
async fn passed_on(run: &Run, protocol: Protocol, host: &str, path: &str, parent: &str) -> [Value; 2] {
    let mut client = run.connect(host, protocol).await;
    let request = client.request(path).header("traceparent", parent).header("tracestate", "vendor=1");
    let seen = client.send(request, full("")).await.unwrap().seen();
    ["traceparent", "tracestate"].map(|name| seen["headers"][name].clone())
}

#[tokio::test]
async fn a_span_joins_its_callers_trace_and_is_the_backends_parent_over_either_transport() {
    let (origin, receiver) = (Origin::start("a").await, Receiver::start(Ipv4Addr::LOCALHOST.into()).await);
    let endpoints = [format!("http://{}", receiver.http), format!("grpc://{}", receiver.grpc)];
    for (endpoint, protocol) in endpoints.iter().zip(BOTH) {
        let run = start_with(&two_tenants(&origin, json!({})), &["--tracing-endpoint", endpoint]).await;
        let (path, parent) = (format!("/{protocol:?}"), format!("00-{TRACE}-00000000000000ff-01"));
        let seen = passed_on(&run, protocol, "a.test", &format!("{path}?delay=50&secret"), &parent).await;
        let span = receiver.span_for(&path).await;
        assert_eq!(seen, [json!(format!("00-{TRACE}-{}-01", span["spanId"].as_str().unwrap())), json!("vendor=1")]);
        for (field, expected) in [
            ("traceId", json!(TRACE)),
            ("parentSpanId", json!("00000000000000ff")),
            ("traceState", json!("vendor=1")),
            ("name", json!("GET a/web")),
            ("kind", json!(2)),
            ("service.name", json!("evenkeel")),
            ("server.address", json!("a.test")),
            ("http.response.status_code", json!("200")),
            ("evenkeel.tenant", json!("policy/a")),
            ("evenkeel.endpoint", json!(origin.address)),
        ] {
            assert_eq!(span[field], expected, "{field} in {span:#}");
        }
        let nanos = |field: &str| span[field].as_str().unwrap().parse::<u64>().unwrap();
        let seconds = (nanos("endTimeUnixNano") - nanos("startTimeUnixNano")) as f64 / 1e9;
        assert!((0.05..=seconds).contains(&span["evenkeel.backend_seconds"].as_f64().unwrap()), "{span:#}");
        assert!(span["evenkeel.turn_wait_seconds"].as_f64().unwrap() > 0.0 && !span.to_string().contains("secret"));
        until("it is counted", async || run.metric("evenkeel_exported_spans_total", &["sent"]).await == 1.0).await;
    }
}

#[tokio::test]
async fn a_bad_or_stripped_context_starts_a_new_trace_and_a_failure_is_an_error() {
    let origin = Origin::start("a").await;
    let (run, receiver) = traced(&origin, json!({"headers": {"stripRequest": ["traceparent"]}})).await;
    let good = format!("00-{TRACE}-00000000000000ff-01");
    for (host, path, parent) in [("a.test", "/stripped", &*good), ("b.test", "/bad", "00-nonsense")] {
        let seen = passed_on(&run, Protocol::Http1, host, path, parent).await;
        let span = receiver.span_for(path).await;
        let own = format!("00-{}-{}-01", span["traceId"].as_str().unwrap(), span["spanId"].as_str().unwrap());
        assert_eq!(seen, [json!(own), Value::Null]);
        assert!(span["traceId"] != TRACE && span["parentSpanId"].as_str().is_none_or(str::is_empty), "{span:#}");
    }
    run.get("b.test", "/failing?status=503").await;
    let span = receiver.span_for("/failing").await;
    assert_eq!((&span["status"]["code"], &span["error.type"]), (&json!(2), &json!("503")));
}

#[tokio::test]
async fn each_tenant_has_its_own_sampling_and_it_changes_live() {
    let origin = Origin::start("a").await;
    let (run, receiver) = traced(&origin, json!({"tracing": {"samplePercent": 0}})).await;
    let parent = format!("00-{TRACE}-00000000000000ff-01");
    assert_eq!(passed_on(&run, Protocol::Http1, "a.test", "/off", &parent).await[0], parent);
    run.reload(&two_tenants(&origin, json!({"tracing": {"samplePercent": 25, "followCaller": false}}))).await;
    for _ in 0..400 {
        passed_on(&run, Protocol::Http1, "a.test", "/some", &parent).await;
    }
    run.get("b.test", "/last").await;
    receiver.span_for("/last").await;
    let count = |path: &str| receiver.spans().iter().filter(|span| span["url.path"] == path).count();
    assert!(count("/off") == 0 && (45..=160).contains(&count("/some")), "{}", count("/some"));
}

#[tokio::test]
async fn a_collector_that_never_answers_costs_the_busy_tenant_its_spans_and_no_request() {
    let (origin, collector) = (Origin::start("a").await, Scripted::start().await);
    let endpoint = format!("--tracing-endpoint=http://{}", collector.address());
    let run = start_with(&two_tenants(&origin, json!({})), &[&endpoint]).await;
    let dropped = async |tenant| run.metric("evenkeel_tenant_dropped_spans_total", &[tenant]).await;
    until("its spans are dropped", async || {
        let burst = async |_| {
            let mut client = run.connect("a.test", Protocol::Http1).await;
            for _ in 0..100 {
                assert_eq!(client.get("/?bytes=1").await.status(), 200);
            }
        };
        join_all((0..10).map(burst)).await;
        dropped("policy/a").await > 0.0
    })
    .await;
    assert_eq!((run.get("b.test", "/").await.status(), dropped("namespace/b").await), (200, 0.0));
    run.until_logged("cannot export spans: it did not answer").await;
}

//! Metrics and the access log.

use std::process::Command;

use evenkeel_e2e::{client, eventually};

use super::*;

async fn exposition(run: &Run) -> String {
    client::get(run.metrics, "metrics", "/metrics").await.text()
}

async fn logging_to(output: impl Into<std::process::Stdio>, origin: &Origin, options: &[&str]) -> Run {
    let mut command = Command::new(EVENKEEL);
    command.stdout(output);
    Run::launch(command, manifests::list(&two_tenants(origin, json!({}))).as_bytes(), options).await
}

#[tokio::test]
async fn each_tenant_is_counted_for_what_it_used() {
    let origin = Origin::start("a").await;
    let run = start_with(&two_tenants(&origin, json!({})), TWO_WORKERS).await;
    for protocol in BOTH {
        let mut client = run.connect("a.test", protocol).await;
        client.get("/?bytes=5000&delay=300").await;
        // The origin must read the body: one that answers first may leave before the proxy has carried it.
        let report = client.send(client.request("/?sink=1").method("POST"), full("1234567")).await.unwrap();
        assert_eq!(report.text().len(), 27);
        client.get("/%00").await;
    }
    run.get("unknown.test", "/").await;
    for (name, labels, expected) in [
        ("tenant_requests_total", &["policy/a", "2xx"][..], 4.0),
        ("tenant_requests_total", &["policy/a", "4xx"], 2.0),
        ("tenant_requests_total", &["namespace/b"], 0.0),
        ("tenant_failures_total", &["unrouted", "no_route"], 1.0),
        ("tenant_bytes_total", &["policy/a", "\"in\""], 14.0),
        ("tenant_bytes_total", &["policy/a", "\"out\""], 2.0 * (5000.0 + 27.0)),
        ("tenant_latency_seconds_bucket", &["policy/a", "+Inf"], 6.0),
        ("tenant_in_flight_requests", &[], 0.0),
        ("tenant_cpu_seconds_total", &["namespace/b"], 0.0),
        ("worker_requests_total", &[], 7.0),
    ] {
        assert_eq!(run.metric(&format!("evenkeel_{name}"), labels).await, expected, "{name} {labels:?}");
    }
    assert!(run.metric("evenkeel_tenant_latency_seconds_sum", &["policy/a"]).await >= 0.6);
    for name in [
        "tenant_cpu_seconds_total",
        "tenant_wait_seconds_total",
        "worker_busy_seconds_total",
        "worker_blocked_seconds_count",
        "operator_reconciles_total",
        "operator_propagation_seconds_count",
    ] {
        assert!(run.metric(&format!("evenkeel_{name}"), &[]).await > 0.0, "{name}");
    }
    until("no connection is counted", async || run.metric("evenkeel_tenant_connections", &[]).await == 0.0).await;
    let text = exposition(&run).await;
    assert!(!text.contains("unknown.test") && !text.contains("evenkeel_route_") && text.ends_with("# EOF\n"), "{text}");
    assert_eq!(statuses(&raw::exchange(run.metrics, "POST /metrics HTTP/1.1\r\nHost: x\r\n\r\n").await), ["404"]);
}

#[tokio::test]
async fn labels_go_when_their_object_does() {
    let origin = Origin::start("a").await;
    let run = start_with(&two_tenants(&origin, json!({})), &["--route-metrics"]).await;
    let mut lingering = run.connect("b.test", Protocol::Http1).await;
    lingering.get("/").await;
    let labels = ["tenant=\"namespace/b\"", "namespace=\"b\"", "route=\"web\"", "2xx"];
    assert_eq!(run.metric("evenkeel_route_requests_total", &labels).await, 1.0);
    run.reload(&site("a", origin.address)).await;
    let text = exposition(&run).await;
    assert!(!text.contains("namespace/b") && !text.contains("policy/a") && text.contains("namespace/a"), "{text}");
}

#[tokio::test]
async fn the_access_log_has_a_line_of_json_for_each_request_with_client_text_escaped() {
    let (origin, file) = (Origin::start("a").await, tempfile::NamedTempFile::new().unwrap());
    let silent = logging_to(file.reopen().unwrap(), &origin, &[]).await;
    silent.get("b.test", "/").await;
    let run = logging_to(file.reopen().unwrap(), &origin, &["--access-log"]).await;
    let agent = [&b"\"},\t\xc2\x9b31m\xff"[..], &[b'x'; 1000]].concat();
    let head = b"POST /a%0Ab?secret HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\nContent-Length: 2\r\n\
        traceparent: 00-0123456789abcdef0123456789abcdef-00000000000000ff-01\r\nUser-Agent: ";
    let answer = raw::exchange(run.http, [&head[..], &agent, b"\r\n\r\nhi"].concat()).await;
    run.connect("nobody.test", Protocol::Http2).await.get("/").await;

    let read =
        async || Some(std::fs::read_to_string(file.path()).unwrap()).filter(|text| text.matches('\n').count() >= 2);
    let text = eventually("both are logged", read).await;
    assert!(text.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')) && !text.contains("secret"), "{text}");
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let fields = |line: &Value| {
        json!(["tenant", "route", "host", "path", "status", "failure", "bytes_in", "endpoint"].map(|name| &line[name]))
    };
    assert_eq!(
        lines.iter().map(fields).collect::<Vec<_>>(),
        [
            json!(["policy/a", "a/web", "a.test", "/a%0Ab", 200, null, 2, origin.address]),
            json!(["unrouted", null, "nobody.test", "/", 404, "no_route", 0, null]),
        ]
    );
    assert_eq!(lines[0]["user_agent"], format!("\"}},%09%C2%9B31m%FF{}", "x".repeat(246)));
    assert!(answer.contains(lines[0]["request_id"].as_str().unwrap()));
    assert_eq!(lines[1]["request_id"].as_str().map(str::len), Some(32));
    assert_eq!(
        [&lines[0]["trace_id"], &lines[1]["trace_id"]],
        [&json!("0123456789abcdef0123456789abcdef"), &Value::Null]
    );
    assert!(lines[0]["backend_seconds"].as_f64().is_some_and(|it| it > 0.0) && lines[1]["backend_seconds"].is_null());
}

#[tokio::test]
async fn a_log_that_nobody_reads_drops_the_busy_tenants_lines_and_holds_up_no_request() {
    let (origin, (_reader, writer)) = (Origin::start("a").await, std::io::pipe().unwrap());
    let mut run = logging_to(writer, &origin, &["--access-log"]).await;
    let url = format!("http://{}/", run.http);
    let report = evenkeel_e2e::command("h2load", &["-c4", "-m20", "-n6000", "-H:authority:a.test", &url], "").await;
    assert!(report.unwrap().contains("6000 2xx"));
    assert_eq!(run.get("b.test", "/").await.status(), 200);
    assert!(run.metric("evenkeel_tenant_dropped_log_lines_total", &["policy/a"]).await > 1000.0);
    assert_eq!(run.metric("evenkeel_tenant_dropped_log_lines_total", &["namespace/b"]).await, 0.0);
    run.terminate();
    assert!(run.exit_status().await.success());
}

#[tokio::test]
async fn handshakes_that_fail_or_never_finish_are_counted() {
    let run = start(&[manifests::profile("default", json!({"connection": {"tlsHandshake": "1s"}}))]).await;
    for (bytes, reason) in
        [(&b"GET / HTTP/1.1\r\n\r\n"[..], "tls_handshake_failed"), (b"\x16", "tls_handshake_timeout")]
    {
        raw::exchange(run.https, bytes).await;
        assert_eq!(run.metric("evenkeel_tenant_failures_total", &["unrouted", reason]).await, 1.0, "{reason}");
    }
}

#[tokio::test]
async fn a_health_check_or_a_scrape_may_follow_a_proxy_protocol_header() {
    let run = start_with(&[], &["--health", "127.0.0.1:0"]).await;
    let version_2 = |command: u8, family: u8, body: &[u8]| {
        [b"\r\n\r\n\0\r\nQUIT\n", &[command, family, 0, body.len() as u8][..], body].concat()
    };
    let (addresses, extension) = ([192, 0, 2, 1, 192, 0, 2, 2, 0, 9, 0, 80], [4, 0, 2, 0, 0]);
    let headers = [
        Vec::new(),
        b"PROXY TCP4 192.0.2.1 192.0.2.2 9 80\r\n".to_vec(),
        b"PROXY UNKNOWN\r\n".to_vec(),
        version_2(0x21, 0x11, &[&addresses[..], &extension].concat()),
        version_2(0x20, 0, &[]),
        version_2(0x20, 0, &extension),
    ];
    for address in [run.address_of("health"), run.metrics] {
        for header in &headers {
            let answer = raw::exchange(address, [header, &b"GET /metrics HTTP/1.1\r\nHost: lb\r\n\r\n"[..]].concat());
            assert_eq!(statuses(&answer.await), ["200"], "{header:?}");
        }
        assert_eq!(statuses(&raw::exchange(address, "PROXY NONSENSE\r\nGET / HTTP/1.1\r\n\r\n").await), ["400"]);
    }
    // It begins as a header of version 1 does.
    assert_eq!(statuses(&raw::exchange(run.address_of("health"), "POST / HTTP/1.1\r\n\r\n").await), ["200"]);
}

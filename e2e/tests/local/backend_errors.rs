//! Why a backend failed is there to see, with no debug log.

use std::process::Command;

use evenkeel_e2e::eventually;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::backends::with_endpoints;
use super::*;

#[tokio::test]
async fn the_cause_is_in_the_access_log_a_metric_and_a_warning_that_does_not_repeat() {
    let (backend, (_reserved, dead)) = (Scripted::start().await, refusing());
    let (file, mut command) = (tempfile::NamedTempFile::new().unwrap(), Command::new(EVENKEEL));
    command.stdout(file.reopen().unwrap());
    let objects = [site("a", dead), site("b", backend.address())].concat();
    let run = Run::launch(command, manifests::list(&objects).as_bytes(), &["--access-log"]).await;
    let began = std::time::Instant::now();
    for _ in 0..20 {
        assert_eq!(run.get("a.test", "/").await.status(), 502);
    }
    let most_warnings = 1 + began.elapsed().as_secs() as usize / 10;
    tokio::join!(run.get("b.test", "/"), backend.answer("nonsense\r\n\r\n"));
    let mut client = run.connect("b.test", Protocol::Http1).await;
    let cut_short = async { drop(backend.answer("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nab").await) };
    assert!(tokio::join!(client.try_get("/"), cut_short).0.is_err());

    let read = async || Some(std::fs::read_to_string(file.path()).unwrap()).filter(|text| text.lines().count() == 22);
    let text = eventually("all are logged", read).await;
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    run.until_logged("cause=\"closed\"").await;
    for (line, tenant, endpoint, cause, count) in [
        (&lines[0], "namespace/a", dead, "connection_refused", 20.0),
        (&lines[20], "namespace/b", backend.address(), "malformed", 1.0),
        (&lines[21], "namespace/b", backend.address(), "closed", 1.0),
    ] {
        assert_eq!(json!([line["endpoint"], line["backend_error"], line["attempts"]]), json!([endpoint, cause, 1]));
        assert_eq!(run.metric("evenkeel_tenant_backend_errors_total", &[tenant, cause]).await, count);
        let warning = format!("WARN a backend failed tenant={tenant:?} endpoint={endpoint} cause={cause:?}");
        assert!((1..=most_warnings).contains(&run.log().matches(&warning).count()), "{warning}");
    }
}

#[tokio::test]
async fn a_node_that_has_no_descriptor_left_sets_no_endpoint_aside() {
    let (first, second) = (Origin::start("0").await, Origin::start("1").await);
    let run = start(&site("a", first.address)).await;
    let mut client = run.connect("a.test", Protocol::Http1).await;
    client.get("/").await.seen();
    run.reload(&with_endpoints(&[first.address, second.address])).await;

    // Only the first has a pooled connection, so whatever picks the second cannot connect, and goes to the first.
    let pid = Pid::from_raw(run.pid() as i32);
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let usual = prlimit(pid, Resource::Nofile, Rlimit { current: Some(0), maximum }).unwrap();
    for _ in 0..60 {
        assert_eq!(client.get("/").await.seen()["origin"], "0");
    }
    prlimit(pid, Resource::Nofile, usual).unwrap();
    // Had the first error set it aside, there would have been no other.
    assert!(run.metric("evenkeel_tenant_backend_errors_total", &["\"local\""]).await > 5.0);
    until("the second is used", async || client.get("/").await.seen()["origin"] == "1").await;
}

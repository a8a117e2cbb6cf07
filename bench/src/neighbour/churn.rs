//! A Service with as many endpoints as it may have, of which a slice is replaced as soon as the last change serves.

use std::io;
use std::net::Ipv4Addr;

use evenkeel_e2e::manifests::{Edit, ingress, object};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::canned::{self, connect, fetch_small};
use crate::target::Target;

const HOST: &str = "large.test";
const PORTS: usize = 5;
const SLICES: usize = 100;
const ENDPOINTS_EACH_SLICE: usize = 100;

/// Returns only with an error.
pub(super) async fn keep_changing(target: &Target, changed: impl Fn()) -> io::Result<()> {
    let listener = canned::listener_on_every_loopback_address()?;
    let origin_port = listener.local_addr()?.port();
    let mut origin = JoinSet::new();
    origin.spawn(canned::serve(listener));

    let mut objects = vec![service(), routes()];
    objects.extend((1..SLICES).map(|number| slice(&format!("steady-{number}"), number, origin_port)));
    target.apply("large", &objects)?;
    for change in 0.. {
        // A route that comes with the change shows when it serves.
        let path = format!("/{change}");
        let marker = ingress("noisy/marker", "marker.test", &[(&path, "web")]);
        target.apply("changing", &[slice("changing", SLICES + change, origin_port), marker])?;
        target.until_answered(&canned::request("marker.test", &path, 1), "200").await?;
        // Each port is used, in case the proxy has put off some of the work until then.
        let mut socket = connect(target.http).await?;
        for port in 1..=PORTS {
            fetch_small(&mut socket, &canned::request(HOST, &format!("/{port}"), 1)).await?;
        }
        changed();
    }
    Ok(())
}

fn service() -> Value {
    let ports = (1..=PORTS).map(|port| json!({"name": format!("port-{port}"), "port": port}));
    object("v1", "Service", "noisy/large").with("spec/ports", ports.collect())
}

fn routes() -> Value {
    let paths = (1..=PORTS).map(|port| {
        let backend = json!({"service": {"name": "large", "port": {"number": port}}});
        json!({"path": format!("/{port}"), "pathType": "Prefix", "backend": backend})
    });
    ingress("noisy/large", HOST, &[]).with("spec/rules/0/http/paths", paths.collect())
}

/// Each `block` has addresses of its own.
fn slice(name: &str, block: usize, origin_port: u16) -> Value {
    let first = Ipv4Addr::new(127, 1, 0, 0).to_bits() + (block * ENDPOINTS_EACH_SLICE) as u32;
    let endpoints = (first..).take(ENDPOINTS_EACH_SLICE).map(|bits| json!({"addresses": [Ipv4Addr::from_bits(bits)]}));
    let ports = (1..=PORTS).map(|port| json!({"name": format!("port-{port}"), "port": origin_port}));
    object("discovery.k8s.io/v1", "EndpointSlice", &format!("noisy/large-{name}"))
        .with("metadata/labels", json!({"kubernetes.io/service-name": "large"}))
        .with("addressType", json!("IPv4"))
        .with("ports", ports.collect())
        .with("endpoints", endpoints.collect())
}

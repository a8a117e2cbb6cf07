//! The OpenTelemetry Collector's OTLP receiver, as a child process.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::control_plane::{Process, free_addresses};
use crate::{eventually, until};

pub struct Receiver {
    pub http: SocketAddr,
    pub grpc: SocketAddr,
    _process: Process,
    directory: TempDir,
}

impl Receiver {
    pub async fn start(ip: IpAddr) -> Self {
        let [http, grpc] = free_addresses().expect("free ports").map(|address| SocketAddr::new(ip, address.port()));
        let directory = tempfile::tempdir().expect("a temporary directory");
        let output = directory.path().join("spans");
        let launch = |command: &mut Command| Ok(command.stdout(std::fs::File::create(&output)?).spawn()?);
        let process = Process::start(&launch, directory.path(), "otlp-receiver".as_ref(), &format!("{http} {grpc}"));
        let process = process.expect("otlp-receiver, which `make check` builds");
        for address in [http, grpc] {
            until("the receiver listens", async || tokio::net::TcpStream::connect(address).await.is_ok()).await;
        }
        Self { http, grpc, _process: process, directory }
    }

    /// All that it has accepted, in OTLP's JSON. Each has its own and its resource's attributes beside its fields.
    pub fn spans(&self) -> Vec<Value> {
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let text = std::fs::read_to_string(self.directory.path().join("spans")).expect("a readable file");
        let mut spans = Vec::new();
        // The last line may be half written.
        for batch in text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            let of_proxy = &batch["resourceSpans"][0];
            for mut span in items(&of_proxy["scopeSpans"][0]["spans"]) {
                for attribute in [items(&span["attributes"]), items(&of_proxy["resource"]["attributes"])].concat() {
                    let value = attribute["value"].as_object().and_then(|typed| typed.values().next());
                    span[attribute["key"].as_str().unwrap_or_default()] = json!(value);
                }
                spans.push(span);
            }
        }
        spans
    }

    pub async fn span_for(&self, path: &str) -> Value {
        eventually("the span arrives", async || self.spans().into_iter().find(|span| span["url.path"] == path)).await
    }
}

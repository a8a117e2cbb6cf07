//! The commands for people, as a user runs them.

mod api_server;
mod check;
mod explain;
mod forms;
mod migrate;
mod program;
mod top;

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use evenkeel_e2e::manifests::{self, Edit, ingress, object, policy, profile};
use evenkeel_e2e::run::Run;
use serde_json::{Value, json};

const EVENKEEL: &str = env!("CARGO_BIN_EXE_evenkeel");
const POD: &str = "10.0.0.1:8080";

#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    error: String,
}

/// It knows of no cluster but one that `arguments` name.
fn program(arguments: &[&str]) -> Command {
    let mut command = Command::new(EVENKEEL);
    command.args(arguments).env_clear().env("KUBECONFIG", "/nonexistent");
    command
}

async fn evenkeel(arguments: &[&str], input: impl AsRef<[u8]>) -> Ran {
    finish(program(arguments), input).await
}

async fn finish(mut command: Command, input: impl AsRef<[u8]>) -> Ran {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_ref()).and_then(|()| stdin.rewind()).unwrap();
    let output = tokio::task::spawn_blocking(move || command.stdin(stdin).output()).await.unwrap().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), out, error }
}

impl Ran {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    fn assert_says(&self, code: i32, words: &str) {
        assert!(self.code == code && (self.out.contains(words) || self.error.contains(words)), "{words}: {self:#?}");
    }
}

fn site(namespace: &str) -> Vec<Value> {
    manifests::site(namespace, POD.parse().unwrap())
}

fn gateway(name: &str, port: u16) -> Value {
    let listeners = json!([{"name": "http", "port": port, "protocol": "HTTP"}]);
    object("gateway.networking.k8s.io/v1", "Gateway", name)
        .with("spec", json!({"gatewayClassName": "evenkeel", "listeners": listeners}))
}

/// For `g.test`, on the Gateway `edge`.
fn http_route(name: &str, rules: Value) -> Value {
    object("gateway.networking.k8s.io/v1", "HTTPRoute", name)
        .with("spec", json!({"parentRefs": [{"name": "edge"}], "hostnames": ["g.test"], "rules": rules}))
}

//! What all the commands share: help, completions and logs.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;

#[tokio::test]
async fn each_command_has_examples_and_completions() {
    evenkeel(&["--version"], "").await.assert_says(0, env!("CARGO_PKG_VERSION"));
    for command in ["check", "explain", "top", "run", "completions"] {
        evenkeel(&[command, "--help"], "").await.assert_says(0, "Examples:");
    }
    for shell in ["bash", "zsh", "fish"] {
        evenkeel(&["completions", shell], "").await.assert_says(0, "node-port");
    }
}

#[tokio::test]
async fn logs_can_be_json_at_a_level_and_a_bad_setting_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let foreign = site("a").remove(0).with("spec/ingressClassName", json!("nginx")).with("spec/tsl", json!([]));
    std::fs::write(&file, foreign.to_string()).unwrap();
    let run = |settings: [&str; 2]| {
        let mut command = program(&["run", "--http=127.0.0.1:0", "--workers=1", "-f", file.path().to_str().unwrap()]);
        command.envs(["EVENKEEL_LOG", "EVENKEEL_LOG_FORMAT"].into_iter().zip(settings));
        command
    };
    finish(run(["verbose", ""]), "").await.assert_says(1, "must be error, warn, info or debug");
    finish(run(["", "xml"]), "").await.assert_says(1, "must be text or json");

    let mut child = run(["warn", "json"]).stderr(Stdio::piped()).spawn().unwrap();
    let log = BufReader::new(child.stderr.take().unwrap());
    let lines = tokio::task::spawn_blocking(|| log.lines().take(2).map(Result::unwrap).collect::<Vec<_>>());
    let lines = tokio::time::timeout(evenkeel_e2e::PATIENCE, lines).await;
    child.kill().and_then(|()| child.wait()).unwrap();
    let lines: Vec<Value> = lines.unwrap().unwrap().iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["level"] == "WARN" && line["timestamp"].is_string()), "{lines:?}");
    assert_eq!(lines[0]["message"], "Ingress a/web: spec.tsl: unknown field (did you mean tls?)");
    assert!(lines[1]["message"].as_str().unwrap().starts_with("Ingress a/web is not served: the class \"nginx\""));
}

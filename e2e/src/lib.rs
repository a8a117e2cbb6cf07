//! Real backends, clients and certificates for testing Evenkeel from outside, as a user would.

pub mod certificates;
pub mod client;
pub mod control_plane;
pub mod frames;
pub mod grpc;
pub mod load;
pub mod long_streams;
pub mod manifests;
pub mod origin;
pub mod otlp;
pub mod pattern;
pub mod raw;
pub mod run;
pub mod threads;

use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// How long a test waits for what should happen. It is far longer than anything should take, so it asserts no speed.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `check` gives a value.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(5));
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_millis(300));
    }
}

pub async fn until(what: &str, mut check: impl AsyncFnMut() -> bool) {
    eventually(what, async || check().await.then_some(())).await;
}

pub async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("gave up waiting")
}

/// Runs a program without blocking the runtime. Gives its standard output, or on failure its standard error.
pub async fn command(program: &str, arguments: &[&str], input: &str) -> Result<String, String> {
    let mut command = std::process::Command::new(program);
    let mut stdin = tempfile::tempfile().expect("a temporary file");
    std::io::Write::write_all(&mut stdin, input.as_bytes()).expect("a writable file");
    std::io::Seek::rewind(&mut stdin).expect("a seekable file");
    command.args(arguments).stdin(stdin);
    let output = tokio::task::spawn_blocking(move || command.output()).await.expect("no panic");
    let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Many systems start a process with a limit of 1,024 open files, and let it ask for more.
pub fn allow_many_sockets() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).expect("a limit that may be raised");
}

//! `evenkeel run` as a child process, on ports of its own choosing.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::client::{self, Client, Protocol, Reply, tcp};
use crate::{eventually, manifests, until};

pub struct Run {
    pub http: SocketAddr,
    pub https: SocketAddr,
    pub metrics: SocketAddr,
    process: Child,
    directory: TempDir,
}

impl Run {
    /// It has one worker unless `options` say otherwise, so that there is one pool to reason about.
    pub async fn start(program: &Path, manifest: &[u8], options: &[&str]) -> Self {
        Self::launch(Command::new(program), manifest, options).await
    }

    /// `command` must run the program, with the arguments that are added to it.
    pub async fn launch(mut command: Command, manifest: &[u8], options: &[&str]) -> Self {
        crate::allow_many_sockets();
        let directory = tempfile::tempdir().expect("a temporary directory");
        std::fs::write(directory.path().join("manifest.yaml"), manifest).expect("a writable directory");
        command.args(["run", "-f"]).arg(directory.path().join("manifest.yaml")).args(options);
        for (option, value) in
            [("--http", "127.0.0.1:0"), ("--https", "127.0.0.1:0"), ("--metrics", "127.0.0.1:0"), ("--workers", "1")]
        {
            if !options.contains(&option) {
                command.args([option, value]);
            }
        }
        let log = std::fs::File::create(directory.path().join("log")).expect("a writable directory");
        let process = command.env_remove("EVENKEEL_LOG").stderr(log).spawn().expect("the program starts");
        let unknown = SocketAddr::from(([127, 0, 0, 1], 0));
        let mut run = Self { http: unknown, https: unknown, metrics: unknown, process, directory };
        until("it has loaded", async || {
            assert!(run.process.try_wait().expect("a child").is_none(), "it has exited");
            run.loads() > 0
        })
        .await;
        [run.http, run.https, run.metrics] = ["HTTP", "HTTPS", "metrics"].map(|port| run.address_of(port));
        run
    }

    pub fn manifest(&self) -> PathBuf {
        self.directory.path().join("manifest.yaml")
    }

    /// Returns when every worker has the new configuration.
    pub async fn reload(&self, objects: &[Value]) {
        self.rewrite(manifests::list(objects).as_bytes()).await;
    }

    pub async fn rewrite(&self, manifest: &[u8]) {
        let (loads, draft) = (self.loads(), self.directory.path().join("draft"));
        std::fs::write(&draft, manifest)
            .and_then(|()| std::fs::rename(&draft, self.manifest()))
            .expect("a writable directory");
        until("it has reloaded", async || self.loads() > loads).await;
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.directory.path().join("log")).expect("a readable log")
    }

    pub async fn connect(&self, host: &str, protocol: Protocol) -> Client {
        Client::over(tcp(self.http).await, host, protocol).await
    }

    pub async fn get(&self, host: &str, target: &str) -> Reply {
        client::get(self.http, host, target).await
    }

    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        client::metric(self.metrics, name, labels).await
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).expect("a running child");
    }

    pub fn address_of(&self, port: &str) -> SocketAddr {
        let address = || self.log().split_once(&format!("serving {port} address="))?.1.lines().next()?.parse().ok();
        address().expect("an address in the log")
    }

    pub async fn until_logged(&self, text: &str) {
        until(text, async || self.log().contains(text)).await;
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        eventually("it has exited", async || self.process.try_wait().expect("a child")).await
    }

    fn loads(&self) -> usize {
        self.log().matches("INFO loaded").count()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("the proxy's log:\n{log}");
        } else {
            // A panic ends only its own connection, so a test could pass over one.
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

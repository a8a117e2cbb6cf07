//! A real PostgreSQL behind a TCPRoute.

use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use evenkeel_e2e::run::Signal;
use rustix::process::{Pid, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

/// PostgreSQL does not run as root.
const NOBODY: u32 = 65_534;

struct Process(Child);

async fn start_postgres(directory: &Path, address: SocketAddr) -> Process {
    let is_root = directory.metadata().unwrap().uid() == 0;
    let program = |name| {
        let mut command = Command::new(installed(name));
        if is_root {
            chown(directory, Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(directory).args(["-D", "data"]).stdout(Stdio::null());
        command
    };
    let made =
        program("initdb").args(["--auth=trust", "--username=test", "--no-sync", "--no-locale"]).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let options = ["-F", "-k", "", "-h", "127.0.0.1", "-p", &address.port().to_string()];
    let server = Process(program("postgres").args(options).stderr(Stdio::null()).spawn().unwrap());
    until("PostgreSQL answers", async || psql(address).arg("--command=select").output().unwrap().status.success())
        .await;
    server
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0), Signal::QUIT);
        let _ = self.0.wait();
    }
}

/// Debian keeps the programs off the PATH.
fn installed(name: &str) -> std::path::PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions.map(|it| it.path().join("bin").join(name)).find(|path| path.exists()).unwrap_or(name.into())
}

fn psql(address: SocketAddr) -> Command {
    let mut command = Command::new(installed("psql"));
    command.args(["-XqAt", "--set=ON_ERROR_STOP=1", &format!("postgresql://test@{address}/postgres")]);
    command
}

#[tokio::test]
async fn an_open_transaction_lasts_through_handovers() {
    let ([data, handover], [port, backend]) =
        ([(); 2].map(|()| tempfile::tempdir().unwrap()), [(); 2].map(|()| spare_port().1));
    let _server = start_postgres(data.path(), backend).await;
    let (objects, flag) = (relaying("TCP", port, backend), format!("--handover-dir={}", handover.path().display()));
    let mut run = start_on(port, &objects, &[&flag]).await;

    let (ours, its) = UnixStream::pair().unwrap();
    let pipe = || OwnedFd::from(its.try_clone().unwrap());
    let _session = Process(psql(port).stdin(pipe()).stdout(pipe()).spawn().unwrap());
    ours.set_nonblocking(true).unwrap();
    let (output, mut input) = tokio::net::UnixStream::from_std(ours).unwrap().into_split();
    let mut rows = BufReader::new(output).lines();
    let mut ask = async |sql: &str| {
        input.write_all(format!("{sql};\n").as_bytes()).await.unwrap();
        patiently(rows.next_line()).await.unwrap().expect("the session is open")
    };
    let transaction = ask("create table notes (body text); begin; select txid_current()").await;
    for _ in 0..2 {
        let mut old = std::mem::replace(&mut run, start_on(port, &objects, &[&flag]).await);
        old.terminate();
        // Rows are on their way in both directions while the connection moves.
        while !old.log().contains("connections_cut=") {
            let row = ask(&format!("insert into notes values ('{}') returning body", "x".repeat(100_000))).await;
            assert_eq!(row.len(), 100_000);
        }
        assert!(old.exit_status().await.success() && old.log().contains("connections_cut=0"));
        assert_eq!(ask("insert into notes values ('moved'); select txid_current()").await, transaction);
    }
    let seen_by_others =
        || psql(port).arg("--command=select count(*) from notes where body = 'moved'").output().unwrap().stdout;
    assert_eq!(seen_by_others(), b"0\n");
    ask("commit; select 1").await;
    assert_eq!(seen_by_others(), b"2\n");
}

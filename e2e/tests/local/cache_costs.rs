//! What a tenant takes through the cache is counted: descriptors, room on the disk, and the threads' time.

use std::io::IoSliceMut;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::process::Command;

use evenkeel_e2e::pattern;
use futures_util::future::join_all;
use h2::client::{ResponseFuture, SendRequest};
use hyper::body::Bytes;
use rustix::io::{ReadWriteFlags, preadv2};

use super::*;

struct Node {
    run: Run,
    directory: tempfile::TempDir,
}

impl Node {
    /// It may have 1,024 descriptors.
    async fn start(objects: &[Value], options: &[&str]) -> Self {
        let (directory, mut command) = (tempfile::tempdir().unwrap(), Command::new("prlimit"));
        command.args(["--nofile=1024", EVENKEEL]);
        let options = [&["--cache-dir", directory.path().to_str().unwrap()], options].concat();
        Self { run: Run::launch(command, manifests::list(objects).as_bytes(), &options).await, directory }
    }

    fn links_to_open_files(&self) -> impl Iterator<Item = PathBuf> {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", self.run.pid())).unwrap().flatten();
        let is_cached = |link: &PathBuf| link.read_link().is_ok_and(|file| file.starts_with(self.directory.path()));
        descriptors.map(|entry| entry.path()).filter(is_cached)
    }

    /// The size of each of the cache's files that it has open, with those that no longer have a name.
    fn open_files(&self) -> Vec<u64> {
        self.links_to_open_files()
            .filter_map(|link| Some(link.metadata().ok().filter(|file| file.is_file())?.size()))
            .collect()
    }

    /// On ext4 and XFS it can, and on some other file systems it cannot.
    fn can_read_without_waiting(&self) -> bool {
        let file = tempfile::tempfile_in(self.directory.path()).unwrap();
        file.write_all_at(b"x", 0).unwrap();
        preadv2(&file, &mut [IoSliceMut::new(&mut [0])], 0, ReadWriteFlags::NOWAIT).is_ok()
    }

    async fn until_hit(&self, target: &str) {
        until("it is a hit", async || self.run.get("a.test", target).await.header("cache-status").contains("hit"))
            .await;
    }

    /// Its streams take 64 KiB each, and then nothing until they are read.
    async fn client(&self) -> SendRequest<Bytes> {
        let mut builder = h2::client::Builder::new();
        builder.initial_connection_window_size(1 << 30);
        let (client, connection) = builder.handshake(tcp(self.run.http).await).await.unwrap();
        tokio::spawn(connection);
        client
    }
}

async fn ask(client: &SendRequest<Bytes>, target: &str) -> ResponseFuture {
    let request = hyper::Request::get(format!("http://a.test{target}")).body(()).unwrap();
    patiently(client.clone().ready()).await.unwrap().send_request(request, true).unwrap().0
}

async fn assert_whole(mut body: h2::RecvStream, length: usize) {
    let mut checker = pattern::Checker::default();
    while let Some(data) = patiently(body.data()).await.transpose().unwrap() {
        checker.take(&data);
        body.flow_control().release_capacity(data.len()).unwrap();
    }
    assert_eq!((checker.length, checker.is_damaged), (length, false));
}

#[tokio::test]
async fn requests_that_wait_with_one_stale_file_share_its_descriptor() {
    let (backend, other) = (Scripted::start().await, Origin::start("b").await);
    let cache = manifests::policy("default", json!({"cache": {"sizePerNode": "10Mi"}}));
    let node = Node::start(&[site("a", backend.address()), site("b", other.address), vec![cache]].concat(), &[]).await;
    let head =
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncache-control: max-age=0\r\netag: \"1\"\r\ncontent-length: 400000";
    let response = format!("{head}\r\n\r\n{}", "x".repeat(400_000));
    tokio::join!(node.run.get("a.test", "/"), backend.answer(&response));
    until("it is on disk", async || node.run.metric("evenkeel_cache_entries", &[]).await == 1.0).await;

    let mut waiting = Vec::new();
    for _ in 0..5 {
        let client = node.client().await;
        for _ in 0..250 {
            waiting.push(ask(&client, "/").await);
        }
    }
    // On a slow machine some tire of waiting, ask the backend themselves, and are shed.
    until("they have all come", async || {
        let count = async |name| node.run.metric(name, &["namespace/a"]).await;
        count("evenkeel_tenant_in_flight_requests").await + count("evenkeel_tenant_shed_total").await >= 1250.0
    })
    .await;
    until("one file is open", async || node.open_files().len() == 1).await;
    assert_eq!(node.run.get("b.test", "/").await.status(), 200);
    assert!(!node.run.log().contains("Too many open files"), "{}", node.run.log());
}

#[tokio::test]
async fn open_files_count_as_descriptors_and_a_tenant_has_at_most_a_quarter() {
    let origin = Origin::start("a").await;
    let node = Node::start(&two_tenants(&origin, json!({"cache": {"sizePerNode": "1Gi"}})), &[]).await;
    let quarter = node.run.metric("evenkeel_sockets_limit", &[]).await as usize / 4;
    let mut client = node.client().await;
    let mut unread = Vec::new();
    for number in 0..quarter + 10 {
        if number == 200 {
            client = node.client().await;
        }
        let response = ask(&client, &format!("/{number}?max-age=600&bytes=400000")).await;
        unread.push(patiently(response).await.unwrap());
    }
    until("some go without", async || node.run.metric("evenkeel_cache_errors_total", &[]).await >= 10.0).await;
    let files = node.open_files().len();
    assert!(files <= quarter, "{files}");
    assert!(node.run.metric("evenkeel_sockets", &[]).await >= files as f64);
    assert_whole(unread.pop().unwrap().into_body(), 400_000).await;
}

#[tokio::test]
async fn files_that_clients_keep_open_stay_within_the_quota_even_across_a_purge() {
    const SIZE: usize = 1_000_000;
    let origin = Origin::start("a").await;
    let objects = |generation| two_tenants(&origin, json!({"cache": {"sizePerNode": "3Mi", "generation": generation}}));
    let node = Node::start(&objects(0), &[]).await;
    let client = node.client().await;
    let mut unread = Vec::new();
    for generation in 0..2 {
        if generation > 0 {
            node.run.reload(&objects(generation)).await;
        }
        for number in 0..6 {
            let target = format!("/{number}?max-age=600&bytes={SIZE}");
            let fits = unread.len() < 3;
            if fits {
                node.until_hit(&target).await;
            }
            let response = patiently(ask(&client, &target).await).await.unwrap();
            assert!(fits || response.headers()["cache-status"] == "evenkeel; fwd=uri-miss", "{response:?}");
            unread.push(response);
            // Another client has it all, so whatever was to be written has been.
            assert_eq!(node.run.get("a.test", &target).await.0.body().len(), SIZE);
            let open: u64 = node.open_files().iter().sum();
            assert!(open <= 3 << 20, "{open}");
        }
    }
    assert!(node.run.metric("evenkeel_cache_bytes", &["policy/a", "disk"]).await >= 3.0 * SIZE as f64);
    join_all(unread.into_iter().map(|response| assert_whole(response.into_body(), SIZE))).await;
    node.until_hit(&format!("/after?max-age=600&bytes={SIZE}")).await;
}

#[tokio::test]
async fn the_time_of_the_disks_threads_is_billed_to_their_tenant() {
    let origin = Origin::start("a").await;
    let objects = two_tenants(&origin, json!({"cache": {"sizePerNode": "10Mi"}}));
    let node = Node::start(&objects, &["--cache-memory-mib", "0"]).await;
    let target = "/?max-age=600&bytes=250000";
    node.until_hit(target).await;
    let threads_seconds = || -> f64 {
        let threads = std::fs::read_dir(format!("/proc/{}/task", node.run.pid())).unwrap().flatten();
        let read = |thread: &std::fs::DirEntry, file| std::fs::read_to_string(thread.path().join(file)).unwrap();
        let own = threads.filter(|thread| read(thread, "comm").trim() == "cache-io");
        own.map(|thread| read(&thread, "schedstat").split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
    };
    let before = threads_seconds();
    // Each has a thread read and verify the whole file, and leaves the worker little to do.
    let mut client = node.run.connect("a.test", Protocol::Http1).await;
    for _ in 0..200 {
        client.send(client.request(target).method("HEAD"), full("")).await.unwrap();
    }
    let used = threads_seconds() - before;
    let billed = node.run.metric("evenkeel_tenant_cpu_seconds_total", &["policy/a"]).await;
    assert!(used > 0.0 && billed >= 0.9 * used, "{billed} of {used}");
}

/// A memory tier of 1 MiB holds few of these, and lets 128 files stay open.
#[tokio::test]
async fn small_files_are_kept_open_within_a_bound_and_never_outlive_their_entries() {
    const SIZE: usize = 50_000;
    let origin = Origin::start("a").await;
    let objects = |generation| two_tenants(&origin, json!({"cache": {"sizePerNode": "1Gi", "generation": generation}}));
    let node = Node::start(&objects(0), &["--cache-memory-mib", "1"]).await;
    let targets = Vec::from_iter((0..200).map(|number| format!("/{number}?max-age=600&bytes={SIZE}")));
    let mut client = node.run.connect("a.test", Protocol::Http1).await;
    let mut hits_among = async |targets: &[String]| {
        let mut hits = 0;
        for target in targets {
            let (reply, mut checker) = (client.get(target).await, pattern::Checker::default());
            checker.take(reply.0.body());
            assert_eq!((checker.length, checker.is_damaged), (SIZE, false));
            hits += usize::from(reply.header("cache-status").contains("hit"));
        }
        hits
    };
    let (kept, bound) = (&targets[100..], if node.can_read_without_waiting() { 128 } else { 0 });
    until("all are hits, and no more are open than may be", async || {
        hits_among(&targets).await == targets.len() && node.open_files().len() == bound
    })
    .await;

    for target in &kept[..50] {
        let mut client = node.run.connect("a.test", Protocol::Http1).await;
        client.send(client.request(target).method("POST"), full("")).await.unwrap();
    }
    assert_eq!(hits_among(&kept[..50]).await, 0);

    for link in node.links_to_open_files() {
        if let Ok(file) = std::fs::File::options().write(true).open(link) {
            file.write_all_at(b"damage", SIZE as u64 / 2).unwrap();
        }
    }
    hits_among(kept).await;

    node.run.reload(&objects(1)).await;
    until("a purge has closed them", async || node.open_files().is_empty()).await;
}

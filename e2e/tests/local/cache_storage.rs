//! The cache's files: quotas, restarts, damage, and disks that fail.

use std::path::PathBuf;
use std::process::Command;

use evenkeel_e2e::run::Signal;
use evenkeel_e2e::{command, pattern};
use futures_util::StreamExt;
use futures_util::future::join_all;
use http_body_util::BodyExt;

use super::*;

/// Empty, one block, the most that the memory tier takes, and several reads of the disk.
const SIZES: [usize; 5] = [0, 1000, 256 << 10, (256 << 10) + 1, 3_000_000];

struct Node {
    origin: Origin,
    directory: tempfile::TempDir,
}

impl Node {
    async fn new() -> Self {
        Self { origin: Origin::start("a").await, directory: tempfile::tempdir().unwrap() }
    }

    fn objects(&self, cache: Value) -> Vec<Value> {
        let others = manifests::policy("default", json!({"cache": {"sizePerNode": "100Mi"}}));
        [two_tenants(&self.origin, json!({"cache": cache})), vec![others]].concat()
    }

    async fn start(&self, cache: Value) -> Run {
        start_with(&self.objects(cache), &["--cache-dir", self.directory.path().to_str().unwrap(), "--workers", "2"])
            .await
    }

    async fn start_on_tmpfs(&self, mount_options: &str) -> Run {
        let (directory, mut command) = (self.directory.path().to_str().unwrap(), Command::new("unshare"));
        let script = format!("mount -t tmpfs -o {mount_options} none {directory} && exec {EVENKEEL} \"$@\"");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
        Run::launch(command, manifests::list(&self.objects(json!({}))).as_bytes(), &["--cache-dir", directory]).await
    }

    async fn files(&self) -> Vec<PathBuf> {
        let found =
            command("find", &[self.directory.path().to_str().unwrap(), "-ignore_readdir_race", "-type", "f"], "").await;
        found.unwrap_or_default().lines().map(PathBuf::from).collect()
    }
}

async fn expected(size: usize) -> Vec<u8> {
    pattern::chunks(size).collect::<Vec<_>>().await.concat()
}

/// Checks the body, and returns whether it was a hit.
async fn is_hit(run: &Run, host: &str, name: impl ToString, size: usize) -> bool {
    let reply = run.get(host, &format!("/{}?max-age=600&bytes={size}", name.to_string())).await;
    assert!(reply.status() == 200 && *reply.0.body() == expected(size).await, "{size}: {:?}", reply.0.headers());
    reply.header("cache-status").contains("hit")
}

async fn until_entries(run: &Run, count: usize) {
    until("they are on disk", async || run.metric("evenkeel_cache_entries", &[]).await == count as f64).await;
}

#[tokio::test]
async fn entries_outlast_a_restart_and_are_shared_with_a_proxy_that_overlaps() {
    let node = Node::new().await;
    let (old, overlapping) = (node.start(json!({})).await, node.start(json!({})).await);
    for size in SIZES {
        assert!(!is_hit(&old, "a.test", "", size).await);
    }
    until_entries(&old, SIZES.len()).await;
    drop(old);
    for run in [overlapping, node.start(json!({})).await] {
        for size in SIZES {
            assert!(is_hit(&run, "a.test", "", size).await, "{size}");
        }
        let mut client = run.connect("a.test", Protocol::Http2).await;
        let request = client.request("/?max-age=600&bytes=3000000").header("range", "bytes=100000-2000000");
        assert!(
            *client.send(request, full("")).await.unwrap().0.body() == expected(3_000_000).await[100_000..=2_000_000]
        );
    }
    assert_eq!(node.origin.requests(), SIZES.len());
}

#[tokio::test]
async fn a_thousand_concurrent_misses_make_one_request() {
    let node = Node::new().await;
    let run = node.start(json!({})).await;
    let mut clients = join_all((0..1000).map(|_| run.connect("a.test", Protocol::Http1))).await;
    let replies = join_all(clients.iter_mut().map(|client| client.get("/?max-age=600&bytes=20000&delay=300"))).await;
    let body = expected(20_000).await;
    assert!(replies.iter().all(|reply| *reply.0.body() == body));
    assert_eq!(node.origin.requests(), 1);
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_up_nobody_and_still_gets_the_whole() {
    const SIZE: usize = 20_000_000;
    // With no room to store it, the one that falls behind has to fetch the rest for itself.
    for (cache, requests) in [(json!({}), 1), (json!({"maxObjectSize": "1Mi"}), 2)] {
        let node = Node::new().await;
        let (run, target) = (node.start(cache).await, format!("/?max-age=600&bytes={SIZE}&chunked&delay=1000"));
        let [mut slow, mut fast] =
            [run.connect("a.test", Protocol::Http1).await, run.connect("a.test", Protocol::Http1).await];
        let (unread, reply) = tokio::join!(slow.download(&target), fast.get(&target));
        assert!(*reply.0.body() == expected(SIZE).await);
        assert!(patiently(unread.collect()).await.unwrap().to_bytes() == reply.0.body());
        assert!(node.origin.requests() <= requests || run.metric("evenkeel_cache_errors_total", &[]).await > 0.0);
    }
}

#[tokio::test]
async fn a_tenant_evicts_only_its_own_and_its_quota_and_generation_change_live() {
    let node = Node::new().await;
    let run = node.start(json!({"sizePerNode": "1Mi"})).await;
    let bytes = async || run.metric("evenkeel_cache_bytes", &["policy/a", "disk"]).await;
    is_hit(&run, "b.test", "", 1000).await;
    for number in 0..40 {
        is_hit(&run, "a.test", number, 100_000).await;
        assert_eq!(is_hit(&run, "a.test", "popular", 100_000).await, number > 0);
        let written = async || {
            run.metric("evenkeel_cache_entries", &["policy/a"]).await
                + run.metric("evenkeel_cache_evictions_total", &["policy/a"]).await
        };
        until("it is written", async || written().await == f64::from(number + 2)).await;
    }
    assert!((900_000.0..=1_048_576.0).contains(&bytes().await));
    assert!(is_hit(&run, "a.test", 39, 100_000).await && !is_hit(&run, "a.test", 0, 100_000).await);
    assert!(!is_hit(&run, "a.test", "big", 2_000_000).await && !is_hit(&run, "a.test", "big", 2_000_000).await);

    run.reload(&node.objects(json!({"sizePerNode": "300Ki"}))).await;
    until("it has shrunk", async || bytes().await <= 307_200.0 && node.files().await.len() <= 4).await;
    for generation in [1, 0, 1] {
        run.reload(&node.objects(json!({"generation": generation}))).await;
        assert!(!is_hit(&run, "a.test", "popular", 100_000).await && is_hit(&run, "a.test", "popular", 100_000).await);
    }
    run.reload(&node.objects(json!({"sizePerNode": 0}))).await;
    assert_eq!(run.get("a.test", "/?max-age=600").await.header("cache-status"), "");
    until("its files are gone", async || node.files().await.len() == 1).await;
    assert!(is_hit(&run, "b.test", "", 1000).await);
}

#[tokio::test]
async fn a_torn_corrupt_or_unknown_entry_gives_no_error_and_no_wrong_byte() {
    let damages: [fn(&mut Vec<u8>); 6] = [
        Vec::clear,
        |file| file.truncate(file.len() - 1),
        |file| file[7] += 1,
        |file| file[70] ^= 1,
        |file| *file.iter_mut().nth_back(200).unwrap() ^= 1,
        |file| file[24..48].fill(0xff),
    ];
    let node = Node::new().await;
    let mut run = node.start(json!({})).await;
    for (round, damage) in damages.into_iter().enumerate() {
        join_all([1000, 3_000_000].map(|size| is_hit(&run, "a.test", round, size))).await;
        until("they are on disk", async || {
            node.files().await.iter().filter(|path| path.extension().is_none()).count() == 2
        })
        .await;
        for path in node.files().await {
            let mut bytes = std::fs::read(&path).unwrap();
            damage(&mut bytes);
            std::fs::write(path, bytes).unwrap();
        }
        run = node.start(json!({})).await;
        let before = node.origin.requests();
        join_all([1000, 3_000_000].map(|size| is_hit(&run, "a.test", round, size))).await;
        assert_eq!(node.origin.requests(), before + 2, "round {round}");
        assert!(run.metric("evenkeel_cache_errors_total", &[]).await >= 2.0);
        drop(run);
        std::fs::remove_dir_all(node.directory.path().join("v1")).unwrap();
        run = node.start(json!({})).await;
    }
}

#[tokio::test]
async fn a_proxy_that_is_killed_while_it_writes_leaves_nothing_wrong() {
    let node = Node::new().await;
    for round in 0..4 {
        let run = node.start(json!({})).await;
        join_all((0..8).map(|name| is_hit(&run, "a.test", format!("{round}-{name}"), 2_000_000))).await;
        let request =
            |name| format!("GET /{}-{name}?max-age=600&bytes=2000000 HTTP/1.1\r\nHost: a.test\r\n\r\n", round + 1);
        let mut clients = join_all((0..8).map(|name| sent(run.http, request(name)))).await;
        raw::through(&mut clients[0], "\r\n\r\n").await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(15 * round)).await;
        run.signal(Signal::KILL);
    }
}

#[tokio::test]
async fn a_full_or_read_only_disk_means_plain_proxying() {
    for mount_options in ["size=64k", "ro"] {
        let node = Node::new().await;
        let run = node.start_on_tmpfs(mount_options).await;
        for size in SIZES.repeat(2) {
            is_hit(&run, "a.test", "", size).await;
        }
        assert!(!is_hit(&run, "a.test", "", 3_000_000).await);
        assert!(run.metric("evenkeel_cache_errors_total", &["policy/a"]).await >= 3.0);
        let reply = run.get("a.test", "/?max-age=600&bytes=3000000").await;
        assert_eq!(reply.header("cache-status"), "evenkeel; fwd=uri-miss", "{mount_options}");
    }
}

#[tokio::test]
async fn room_is_made_on_a_full_disk_by_the_tenant_that_has_the_most_of_its_quota() {
    const SIZE: usize = 300_000;
    let node = Node::new().await;
    let run = node.start_on_tmpfs("size=2m").await;
    let store = async |host, name: usize| until("it is a hit", async || is_hit(&run, host, name, SIZE).await).await;
    for name in 0..10 {
        store("a.test", name).await;
    }
    store("b.test", 0).await;
    for name in 10..20 {
        store("a.test", name).await;
    }
    assert!(is_hit(&run, "b.test", 0, SIZE).await && !is_hit(&run, "a.test", 0, SIZE).await);
    assert_eq!(run.metric("evenkeel_cache_evictions_total", &["namespace/b"]).await, 0.0);
}

#[tokio::test]
async fn a_hung_disk_means_plain_proxying_and_leaves_threads_for_other_tenants() {
    let node = Node::new().await;
    let run = node.start(json!({})).await;
    join_all((0..100).map(|name| is_hit(&run, "a.test", name, 1000))).await;
    until_entries(&run, 100).await;
    // To open a pipe that has no writer never returns.
    for path in node.files().await {
        std::fs::remove_file(&path).unwrap();
        command("mkfifo", &[path.to_str().unwrap()], "").await.unwrap();
    }
    is_hit(&run, "b.test", "", 1000).await;
    until_entries(&run, 101).await;

    let mut run = node.start(json!({})).await;
    assert!(!join_all((0..100).map(|name| is_hit(&run, "a.test", name, 1000))).await.contains(&true));
    assert!(run.metric("evenkeel_cache_errors_total", &["policy/a"]).await >= 100.0);
    assert!(is_hit(&run, "b.test", "", 1000).await);
    run.terminate();
    assert!(run.exit_status().await.success());
}

#[tokio::test]
async fn a_directory_in_the_first_format_is_still_served() {
    let (directory, fixture) =
        (tempfile::tempdir().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/../e2e/tests/local/fixtures/cache-1/."));
    let directory = directory.path().to_str().unwrap();
    command("cp", &["--recursive", fixture, directory], "").await.unwrap();
    let (policy, (_socket, nowhere)) = (json!({"namespaces": ["app"], "cache": {"sizePerNode": "1Mi"}}), refusing());
    let mut objects = [site("app", nowhere), vec![manifests::policy("app", policy)]].concat();
    objects[0] = objects[0].clone().with("spec/rules/0/http/paths/0/backend/service/port", json!({"name": "http"}));
    objects[1] = objects[1].clone().with("spec/ports/0/name", json!("http"));
    let run = start_with(&objects, &["--cache-dir", directory]).await;
    for language in ["en", "fr"] {
        let mut client = run.connect("app.test", Protocol::Http1).await;
        let reply = client.send(client.request("/page").header("accept-language", language), full("")).await.unwrap();
        assert_eq!(reply.text(), format!("stored in {language}"));
    }
}

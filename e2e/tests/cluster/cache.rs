//! Fills a proxy's disk cache, for the tests of what outlives its pod.

use std::path::{Path, PathBuf};
use std::time::Duration;

use evenkeel_e2e::client::Reply;

use super::*;

const TIME_TO_WRITE: Duration = Duration::from_secs(10);

/// Gives the target and its response, once that is in a file on the node.
///
/// `stored` in Cache-Status is no promise of a file, since a write that waits a second for the disk is given up. So
/// this looks for the file itself, and failing that tries another target.
pub(crate) async fn store_on_disk(proxy: &Proxy, host: &str, query: &str) -> (String, Reply) {
    let directory = PathBuf::from(format!("/proc/{}/root/cache", proxy.pid()));
    let attempt = async || {
        let mark = format!("x-mark-{:016x}", fastrand::u64(..));
        let target = format!("/?max-age=7200&header={mark}&{query}");
        let stored = get(proxy.http(), host, &target).await;
        assert_eq!(stored.header("cache-status"), "evenkeel; fwd=uri-miss; stored", "{target}");
        let written = until("it is written", async || has_entry_with(&directory, &mark));
        if tokio::time::timeout(TIME_TO_WRITE, written).await.is_err() {
            let errors = proxy.metric("evenkeel_cache_errors_total", &[]).await;
            let log = kubectl(&format!("logs {} {SYSTEM} --tail 20", proxy.pod)).await;
            println!("{} did not write {target}, and counts {errors} errors of its cache:\n{log}", proxy.pod);
            return None;
        }
        Some((target, stored))
    };
    eventually("a response is on disk", attempt).await
}

/// A file that is still being written has an extension.
fn has_entry_with(path: &Path, mark: &str) -> bool {
    if let Ok(children) = std::fs::read_dir(path) {
        return children.flatten().any(|child| has_entry_with(&child.path(), mark));
    }
    let has_mark = |bytes: Vec<u8>| bytes.windows(mark.len()).take(4096).any(|window| window == mark.as_bytes());
    path.extension().is_none() && std::fs::read(path).is_ok_and(has_mark)
}

//! One line of JSON for each request or relay. A worker formats it on the tenant's time, and a thread of its own writes it.

use std::io::{self, Write};

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use super::{Entry, Quota};

const MAX_WAITING_LINES: usize = 8192;

const LINES_PER_WRITE: usize = 256;
/// Lines gather for this long, so that a worker seldom has to wake the writer.
const GATHER: Duration = Duration::from_millis(5);

pub(crate) struct AccessLog {
    lines: Sender<Line>,
    waiting: Arc<AtomicUsize>,
}

type Line = (Vec<u8>, Arc<Quota>);

impl AccessLog {
    pub(crate) fn start(output: impl Write + Send + 'static) -> io::Result<Self> {
        let ((lines, inbox), waiting) = (channel(), Arc::<AtomicUsize>::default());
        let count = waiting.clone();
        std::thread::Builder::new().name("access-log".into()).spawn(move || write_out(&inbox, &count, output))?;
        Ok(Self { lines, waiting })
    }

    /// Returns whether there was room. A tenant may have as many lines waiting as there are free places, so one that
    /// floods the log takes half of the queue and loses only its own lines.
    pub(crate) fn offer(&self, entry: &Entry, quota: &Arc<Quota>) -> bool {
        if quota.waiting_log_lines.load(Relaxed) + self.waiting.load(Relaxed) >= MAX_WAITING_LINES {
            return false;
        }
        let Ok(line) = serde_json::to_vec(entry) else { return false };
        quota.waiting_log_lines.fetch_add(1, Relaxed);
        self.waiting.fetch_add(1, Relaxed);
        self.lines.send((line, quota.clone())).is_ok()
    }

    pub(crate) fn is_written(&self) -> bool {
        self.waiting.load(Relaxed) == 0
    }
}

/// After an error the queue is gone, so every later line counts as dropped.
fn write_out(inbox: &Receiver<Line>, waiting: &AtomicUsize, mut output: impl Write) {
    while let Ok(first) = inbox.recv() {
        let lines: Vec<_> = [first].into_iter().chain(inbox.try_iter()).take(LINES_PER_WRITE).collect();
        let text = lines.iter().flat_map(|(line, _)| [line.as_slice(), b"\n"]).collect::<Vec<_>>().concat();
        if let Err(error) = output.write_all(&text).and_then(|()| output.flush()) {
            return tracing::error!(%error, "cannot write the access log; its lines are dropped from here on");
        }
        for (_, quota) in &lines {
            quota.waiting_log_lines.fetch_sub(1, Relaxed);
        }
        waiting.fetch_sub(lines.len(), Relaxed);
        if lines.len() < LINES_PER_WRITE {
            #[expect(clippy::disallowed_methods, reason = "on the log's own thread")]
            std::thread::sleep(GATHER);
        }
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_core::head::RequestHead;

    use super::*;

    #[test]
    fn a_flood_of_lines_leaves_room_for_other_tenants() {
        // Nothing reads the pipe, so the writer is soon stuck.
        let (_reader, writer) = io::pipe().unwrap();
        let log = AccessLog::start(writer).unwrap();
        let entry = Entry::new([127, 0, 0, 1].into(), &RequestHead::from(&http::Request::new(())));
        let taken = [(); 2].map(|()| {
            let quota = Arc::default();
            (0..3 * MAX_WAITING_LINES).filter(|_| log.offer(&entry, &quota)).count()
        });
        assert!((MAX_WAITING_LINES / 2..MAX_WAITING_LINES).contains(&taken[0]), "{taken:?}");
        assert!((MAX_WAITING_LINES / 4..MAX_WAITING_LINES / 2).contains(&taken[1]), "{taken:?}");
    }
}

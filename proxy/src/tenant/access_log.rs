//! One line of JSON for each request or relay. A worker formats it on the tenant's time, and a thread of its own writes it.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use super::queue_room::{QueuePlace, QueueRoom};
use super::{Entry, Quota};

const LINES_PER_WRITE: usize = 256;
/// Lines gather for this long, so that a worker seldom has to wake the writer.
const GATHER: Duration = Duration::from_millis(5);

pub(crate) struct AccessLog {
    lines: Sender<Line>,
    room: QueueRoom,
}

type Line = (Vec<u8>, QueuePlace);

impl AccessLog {
    pub(crate) fn start(output: impl Write + Send + 'static) -> io::Result<Self> {
        let (lines, inbox) = channel();
        std::thread::Builder::new().name("access-log".into()).spawn(move || write_out(&inbox, output))?;
        Ok(Self { lines, room: QueueRoom::new(|quota| &quota.waiting_log_lines) })
    }

    /// Returns whether there was room.
    pub(crate) fn offer(&self, entry: &Entry, quota: &Arc<Quota>) -> bool {
        let Some(place) = self.room.take(quota) else { return false };
        serde_json::to_vec(entry).is_ok_and(|line| self.lines.send((line, place)).is_ok())
    }

    pub(crate) fn is_written(&self) -> bool {
        self.room.is_empty()
    }
}

/// After an error the queue is gone, so every later line counts as dropped.
fn write_out(inbox: &Receiver<Line>, mut output: impl Write) {
    while let Ok(first) = inbox.recv() {
        let lines: Vec<_> = [first].into_iter().chain(inbox.try_iter()).take(LINES_PER_WRITE).collect();
        let text = lines.iter().flat_map(|(line, _)| [line.as_slice(), b"\n"]).collect::<Vec<_>>().concat();
        if let Err(error) = output.write_all(&text).and_then(|()| output.flush()) {
            return tracing::error!(%error, "cannot write the access log; its lines are dropped from here on");
        }
        let is_caught_up = lines.len() < LINES_PER_WRITE;
        drop(lines);
        if is_caught_up {
            #[expect(clippy::disallowed_methods, reason = "on the log's own thread")]
            std::thread::sleep(GATHER);
        }
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_core::head::RequestHead;

    use super::*;
    use crate::tenant::queue_room::CAPACITY;

    #[test]
    fn a_flood_of_lines_leaves_room_for_other_tenants() {
        // Nothing reads the pipe, so the writer is soon stuck.
        let (_reader, writer) = io::pipe().unwrap();
        let log = AccessLog::start(writer).unwrap();
        let entry = Entry::new([127, 0, 0, 1].into(), &RequestHead::from(&http::Request::new(())));
        let taken = [(); 2].map(|()| {
            let quota = Arc::default();
            (0..3 * CAPACITY).filter(|_| log.offer(&entry, &quota)).count()
        });
        assert!((CAPACITY / 2..CAPACITY).contains(&taken[0]), "{taken:?}");
        assert!((CAPACITY / 4..CAPACITY / 2).contains(&taken[1]), "{taken:?}");
    }
}

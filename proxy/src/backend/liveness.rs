//! Tells a slow request from an HTTP/2 connection that has died without a word, by a PING after a timeout.

use std::cell::Cell;
use std::task::Context;
use std::time::Duration;

use evenkeel_runtime::{Deadline, Instant, Timer};
use h2::{Ping, PingPong};

const PATIENCE: Duration = Duration::from_secs(2);
/// Between two responses. A gRPC server closes a connection, with every call on it, for a few more than this.
const MAX_PINGS: u8 = 2;

#[derive(Default)]
pub(super) struct Liveness {
    /// Responses and pongs.
    signs_of_life: Cell<u32>,
    pings: Cell<u8>,
    check: Cell<Option<Check>>,
}

#[derive(Clone, Copy)]
enum Check {
    Wanted,
    Sent { until: Deadline },
}

impl Liveness {
    pub(super) fn signs_of_life(&self) -> u32 {
        self.signs_of_life.get()
    }

    pub(super) fn note_response(&self) {
        self.signs_of_life.update(|signs| signs.wrapping_add(1));
        self.pings.set(0);
    }

    /// For a request that has timed out, with `signs_of_life` as they were when it was sent.
    pub(super) fn note_timeout(&self, signs_before: u32) {
        if self.signs_of_life.get() == signs_before && self.check.get().is_none() {
            self.check.set(Some(Check::Wanted));
        }
    }

    /// For the connection's task, whenever that is about to wait. If so, it should get no more requests.
    pub(super) fn is_in_doubt(&self, ping_pong: &mut PingPong, timer: &mut Timer, cx: &mut Context<'_>) -> bool {
        let until = match self.check.take() {
            None => return false,
            Some(Check::Sent { until }) => until,
            Some(Check::Wanted) => {
                if self.pings.get() == MAX_PINGS || ping_pong.send_ping(Ping::opaque()).is_err() {
                    return true;
                }
                self.pings.update(|pings| pings + 1);
                Deadline::new(Instant::recent() + PATIENCE, Duration::from_millis(100))
            }
        };
        if ping_pong.poll_pong(cx).is_ready() {
            self.signs_of_life.update(|signs| signs.wrapping_add(1));
            return false;
        }
        if timer.has_expired(until) {
            return true;
        }
        self.check.set(Some(Check::Sent { until }));
        false
    }
}

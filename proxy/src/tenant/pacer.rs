//! Holds one direction of a body or tunnel to its tenant's bandwidth. Streams take turns in the order that they ask.

use std::rc::Rc;
use std::time::Duration;

use evenkeel_core::direction::Direction;
use evenkeel_runtime::{Deadline, Instant, Timer};

use super::Tenant;

/// A booking is a hundredth of a second's bandwidth, within these bounds, so that a bulk stream holds nobody up.
const SMALLEST_PIECE: u64 = 1 << 10;
const LARGEST_PIECE: u64 = 64 << 10;

pub(super) struct Pacer {
    tenant: Rc<Tenant>,
    direction: Direction,
    booking: Option<Booking>,
    timer: Timer,
    /// A stream counts as over the limit once, however often it waits.
    has_been_over: bool,
}

#[derive(Clone, Copy)]
struct Booking {
    bytes: u64,
    time: Duration,
    round: u32,
    ends: Instant,
}

impl Pacer {
    pub(super) fn new(tenant: Rc<Tenant>, direction: Direction) -> Self {
        Self { tenant, direction, booking: None, timer: Timer::default(), has_been_over: false }
    }

    /// How many of `wanted` bytes may go now. Otherwise when some may, and the current task is woken then.
    pub(super) fn take(&mut self, wanted: usize) -> Result<usize, Instant> {
        let (quota, limits) = (&self.tenant.quota, self.tenant.limits());
        let round = quota.booking_round();
        let booking = self.booking.take().filter(|booking| booking.round == round);
        let Some((rate, limit)) = quota.bandwidth(self.direction, &limits) else { return Ok(wanted) };
        let now = Instant::now();
        let booking = booking.unwrap_or_else(|| {
            let bytes = (rate / 100).clamp(SMALLEST_PIECE, LARGEST_PIECE).min(wanted as u64);
            let time = Duration::from_nanos((bytes * 1_000_000_000).div_ceil(rate));
            Booking { bytes, time, round, ends: quota.book(self.direction, time, now) }
        });
        if now < booking.ends {
            if !std::mem::replace(&mut self.has_been_over, true) {
                quota.usage.note_over(limit, limits.is_dry_run);
            }
            if limits.is_dry_run {
                quota.cancel_booking(self.direction, booking.time);
            } else if !self.timer.has_expired(Deadline::new(booking.ends, Duration::ZERO)) {
                self.booking = Some(booking);
                return Err(booking.ends);
            }
        }
        // A dry run must not even cut a stream into pieces.
        let passed = if limits.is_dry_run && now < booking.ends { wanted } else { wanted.min(booking.bytes as usize) };
        if limits.cluster.bytes_per_second > 0 {
            quota.cluster.note_bytes(self.direction, passed as u64);
            quota.usage.note_activity();
        }
        Ok(passed)
    }
}

/// Or clients that ask and leave could book a tenant's bandwidth far ahead.
impl Drop for Pacer {
    fn drop(&mut self) {
        if let Some(booking) = self.booking.filter(|booking| booking.round == self.tenant.quota.booking_round()) {
            self.tenant.quota.cancel_booking(self.direction, booking.time);
        }
    }
}

//! Moves a body from one side to the other, at the pace of the slower side and of the tenant's bandwidth.

use std::task::{Context, Poll, ready};

use evenkeel_core::buffer::Chunk;
use evenkeel_core::deadlines::Event;
use evenkeel_core::direction::Direction;
use evenkeel_core::http1::Frame;

use super::state::Exchange;
use crate::body::{Body, BodyError, BodyWriter, WriteError};
use crate::tenant::{BodyMeter, Tracker};

pub(super) struct Pump {
    direction: Direction,
    body: Body,
    writer: BodyWriter,
    meter: Option<BodyMeter>,
    /// The rest of a frame that was too large to pass the meter at once.
    held: Chunk,
    bytes_read: u64,
    /// Of the bytes to come, those that an earlier attempt has been charged for.
    prepaid: u64,
    /// A response has broken off, and what came before that is still being written.
    read_error: Option<BodyError>,
}

pub(super) enum PumpError {
    Read(BodyError),
    Write,
}

impl Pump {
    /// A body counts as backed up, except while its reader is waiting for more of it.
    pub(super) fn new(
        direction: Direction,
        body: Body,
        writer: BodyWriter,
        tracker: &Tracker,
        is_metered: bool,
    ) -> Self {
        let meter = is_metered.then(|| BodyMeter::new(direction, body.remaining()));
        if let Some(meter) = &meter {
            meter.note_backlog(tracker, true);
        }
        Self { direction, body, writer, meter, held: Chunk::default(), bytes_read: 0, prepaid: 0, read_error: None }
    }

    /// For a body that is sent again, so that none of it is counted or paced twice.
    pub(super) fn set_prepaid(&mut self, bytes: u64) {
        self.prepaid = bytes;
    }

    /// By this attempt and earlier ones.
    pub(super) fn bytes_paid(&self) -> u64 {
        self.bytes_read - self.held.len() as u64 + self.prepaid
    }

    pub(super) fn waits_for_writer(&self) -> bool {
        self.writer.is_complete() || !self.writer.has_room()
    }

    pub(super) fn has_begun(&self) -> bool {
        self.bytes_read > 0
    }

    /// Ready when the last byte has been written. It calls `on_last_frame`, perhaps again, once all has been read.
    pub(super) fn poll(
        &mut self,
        exchange: &Exchange<'_>,
        cx: &mut Context<'_>,
        on_last_frame: impl Fn(),
    ) -> Poll<Result<(), PumpError>> {
        loop {
            // A head goes with the first data if that is there, and does not wait for it.
            let mut is_starved = false;
            if !self.writer.is_complete() && self.writer.has_room() && self.read_error.is_none() {
                match self.poll_frame(exchange, cx) {
                    Poll::Pending => is_starved = true,
                    Poll::Ready(Err(PumpError::Read(error))) if self.direction == Direction::Outward => {
                        self.read_error = Some(error);
                    }
                    Poll::Ready(outcome) => outcome?,
                }
            }
            if self.writer.is_complete() {
                on_last_frame();
            }
            ready!(self.writer.poll_flush(cx, || exchange.tracker.note(Event::Moved)))?;
            if let Some(error) = self.read_error {
                return Poll::Ready(Err(PumpError::Read(error)));
            }
            if self.writer.is_complete() {
                return Poll::Ready(Ok(()));
            }
            if is_starved {
                return self.writer.poll_reset(cx).map(|()| Err(PumpError::Write));
            }
        }
    }

    pub(super) fn reset(&mut self) {
        self.writer.reset();
    }

    /// Gives the writer one frame, or as much of it as the meter lets through.
    fn poll_frame(&mut self, exchange: &Exchange<'_>, cx: &mut Context<'_>) -> Poll<Result<(), PumpError>> {
        if self.held.is_empty() {
            match ready!(self.poll_read(exchange.tracker, cx)).map_err(PumpError::Read)? {
                Some(Frame::Data(data)) => self.held = data,
                Some(Frame::Trailers(mut trailers)) => {
                    exchange.edit(|editor| match self.direction {
                        Direction::Inward => editor.edit_request_trailers(&mut trailers),
                        Direction::Outward => editor.edit_response_trailers(&mut trailers),
                    });
                    return Poll::Ready(Ok(self.writer.end(Some(&trailers))?));
                }
                None => return Poll::Ready(Ok(self.writer.end(None)?)),
            }
        }
        let count = match &mut self.meter {
            Some(_) if self.prepaid > 0 => {
                let count = self.prepaid.min(self.held.len() as u64);
                self.prepaid -= count;
                count as usize
            }
            Some(meter) => ready!(meter.poll_pass(exchange.tracker, self.held.len())),
            None => self.held.len(),
        };
        exchange.note_bytes(self.direction, count);
        let data = self.held.split_to(count);
        Poll::Ready(Ok(self.writer.data(data, self.held.is_empty() && self.body.is_ended())?))
    }

    fn poll_read(&mut self, tracker: &Tracker, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, BodyError>> {
        let polled = self.body.poll_frame(cx);
        if let Some(meter) = &self.meter {
            meter.note_backlog(tracker, polled.is_ready());
        }
        if let Poll::Ready(Ok(Some(Frame::Data(data)))) = &polled {
            self.bytes_read += data.len() as u64;
        }
        if self.direction == Direction::Inward {
            tracker.note(Event::WaitingForClient(polled.is_pending()));
            tracker.check_body_length(self.bytes_read).map_err(BodyError::Failed)?;
        }
        polled
    }
}

impl From<WriteError> for PumpError {
    fn from(_: WriteError) -> Self {
        Self::Write
    }
}

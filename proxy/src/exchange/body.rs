//! Bodies pass through frame by frame, each read only when the other side has room for it.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_runtime::{Instant, Task, current_task};
use futures_util::stream::{LocalBoxStream, Stream};
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::progress::{Exchange, Phase, Upload};
use super::rewrite;
use super::valve::Valve;
use crate::backend::BackendBody;
use crate::failure::Failure;
use crate::limits::Direction;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;

/// Polled by a task of the backend connection's.
pub(crate) struct RequestBody {
    incoming: Option<Incoming>,
    exchange: Rc<Exchange>,
    supervisor: Task,
    valve: Valve,
    received: u64,
}

pub(crate) struct ResponseBody {
    source: Source,
    exchange: Rc<Exchange>,
}

enum Source {
    Backend(BackendBody, Valve),
    /// With how much is left, if that is known.
    Stream(LocalBoxStream<'static, Result<Bytes, Failure>>, Option<u64>, Valve),
    Memory(Bytes, Valve),
    /// The proxy's own words, which are neither paced nor counted.
    Local(Bytes),
}

impl RequestBody {
    pub(super) fn new(incoming: Option<Incoming>, exchange: Rc<Exchange>) -> Self {
        let valve = Valve::for_body(
            Direction::Inward,
            &exchange,
            &incoming.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint),
        );
        exchange.is_sending.set(true);
        Self { incoming, exchange, supervisor: current_task(), valve, received: 0 }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Self { incoming: Some(incoming), exchange, valve, received, .. } = self.get_mut() else {
            return Poll::Ready(None);
        };
        let mut polled = valve.poll_frame(exchange, || {
            let frame = ready!(Pin::new(&mut *incoming).poll_frame(cx)?);
            *received += frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64;
            Poll::Ready(if exchange.is_too_large(*received) {
                Some(Err("the body is too large".into()))
            } else {
                frame.map(Ok)
            })
        });
        exchange.upload.set(match &mut polled {
            Poll::Pending if valve.is_empty() => Upload::WaitingForClient,
            Poll::Pending => Upload::WaitingForBackend,
            Poll::Ready(None) => Upload::Complete,
            Poll::Ready(Some(Err(_))) if exchange.is_too_large(*received) => Upload::TooLarge,
            Poll::Ready(Some(Err(_))) => Upload::Broken,
            Poll::Ready(Some(Ok(frame))) => {
                if let Some(trailers) = frame.trailers_mut() {
                    rewrite::request_trailers(exchange, trailers);
                }
                if frame.is_trailers() || valve.is_empty() && incoming.is_end_stream() {
                    Upload::Complete
                } else {
                    Upload::WaitingForBackend
                }
            }
        });
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.valve.is_empty() && self.incoming.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.valve.size_hint(&self.incoming.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint))
    }
}

/// A body is dropped when all of it that is going to be sent has been.
impl Drop for RequestBody {
    fn drop(&mut self) {
        let exchange = &self.exchange;
        exchange.is_sending.set(false);
        self.valve.note_backlog(exchange, false);
        if matches!(exchange.upload.get(), Upload::WaitingForBackend | Upload::WaitingForClient) {
            exchange.upload.set(Upload::Abandoned);
        }
        match exchange.phase.get() {
            Phase::Sending => exchange.phase.set(Phase::Waiting { since: Instant::recent() }),
            Phase::Responded => self.supervisor.wake(),
            _ => {}
        }
    }
}

impl ResponseBody {
    pub(super) fn from_backend(incoming: BackendBody, exchange: Rc<Exchange>) -> Self {
        let valve = Valve::for_body(Direction::Outward, &exchange, &incoming.size_hint());
        Self { source: Source::Backend(incoming, valve), exchange }
    }

    pub(super) fn from_stream(
        stream: impl Stream<Item = Result<Bytes, Failure>> + 'static,
        length: Option<u64>,
        exchange: Rc<Exchange>,
    ) -> Self {
        let valve =
            Valve::for_body(Direction::Outward, &exchange, &length.map_or_else(SizeHint::new, SizeHint::with_exact));
        Self { source: Source::Stream(Box::pin(stream), length, valve), exchange }
    }

    pub(super) fn from_memory(bytes: Bytes, exchange: Rc<Exchange>) -> Self {
        let valve = Valve::for_body(Direction::Outward, &exchange, &SizeHint::with_exact(bytes.len() as u64));
        Self { source: Source::Memory(bytes, valve), exchange }
    }

    pub(super) fn local(bytes: Bytes, exchange: Rc<Exchange>) -> Self {
        Self { source: Source::Local(bytes), exchange }
    }
}

fn whole(bytes: &mut Bytes) -> Option<Result<Frame<Bytes>, Error>> {
    (!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes))))
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Self { source, exchange } = self.get_mut();
        let mut next = match source {
            Source::Backend(incoming, valve) => {
                ready!(valve.poll_frame(exchange, || Pin::new(incoming).poll_frame(cx)))
            }
            Source::Stream(stream, left, valve) => ready!(valve.poll_frame(exchange, || {
                let next = ready!(stream.as_mut().poll_next(cx));
                if let (Some(Ok(bytes)), Some(left)) = (&next, left) {
                    *left = left.saturating_sub(bytes.len() as u64);
                }
                Poll::Ready(next.map(|piece| {
                    piece
                        .map(Frame::data)
                        .inspect_err(|failure| exchange.fail(*failure))
                        .map_err(|failure| failure.label().into())
                }))
            })),
            Source::Memory(bytes, valve) => ready!(valve.poll_frame(exchange, || Poll::Ready(whole(bytes)))),
            Source::Local(bytes) => whole(bytes),
        };
        match &mut next {
            Some(Ok(frame)) => {
                if let Some(trailers) = frame.trailers_mut() {
                    rewrite::response_trailers(exchange, trailers);
                }
            }
            Some(Err(_)) if exchange.upload.get() == Upload::TooLarge => exchange.fail(Failure::BodyTooLarge),
            Some(Err(_)) => exchange.fail(Failure::BackendClosed),
            None => {}
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Backend(incoming, valve) => valve.is_empty() && incoming.is_end_stream(),
            Source::Stream(_, left, valve) => valve.is_empty() && *left == Some(0),
            Source::Memory(bytes, valve) => valve.is_empty() && bytes.is_empty(),
            Source::Local(bytes) => bytes.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Backend(incoming, valve) => valve.size_hint(&incoming.size_hint()),
            Source::Stream(_, left, valve) => valve.size_hint(&left.map_or_else(SizeHint::new, SizeHint::with_exact)),
            Source::Memory(bytes, valve) => valve.size_hint(&SizeHint::with_exact(bytes.len() as u64)),
            Source::Local(bytes) => SizeHint::with_exact(bytes.len() as u64),
        }
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        // One that is dropped earlier has been passed over for another.
        if self.exchange.phase.get() == Phase::Responding {
            self.exchange.phase.set(Phase::Responded);
            self.exchange.end_flight();
        }
    }
}

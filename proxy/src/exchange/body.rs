//! Bodies pass through frame by frame, each read only when the other side has room for it.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_runtime::{Instant, Task, current_task};
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::progress::{Exchange, Phase, Upload};
use super::rewrite;
use super::valve::Valve;
use crate::failure::Failure;
use crate::limits::Direction;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;

/// Polled by the backend connection's task.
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
    Backend(Incoming, Valve),
    Local(Bytes),
}

impl RequestBody {
    pub(super) fn new(incoming: Option<Incoming>, exchange: Rc<Exchange>) -> Self {
        let valve = Valve::for_body(
            Direction::Inward,
            &exchange,
            &incoming.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint),
        );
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

/// hyper drops a body when it has sent all that it is going to.
impl Drop for RequestBody {
    fn drop(&mut self) {
        let exchange = &self.exchange;
        self.valve.note_backlog(exchange, false);
        if matches!(exchange.upload.get(), Upload::WaitingForBackend | Upload::WaitingForClient) {
            exchange.upload.set(Upload::Abandoned);
        }
        match exchange.phase.get() {
            Phase::Sending => exchange.phase.set(Phase::Waiting { since: Instant::now() }),
            Phase::Responded => self.supervisor.wake(),
            _ => {}
        }
    }
}

impl ResponseBody {
    pub(super) fn from_backend(incoming: Incoming, exchange: Rc<Exchange>) -> Self {
        let valve = Valve::for_body(Direction::Outward, &exchange, &incoming.size_hint());
        Self { source: Source::Backend(incoming, valve), exchange }
    }

    pub(super) fn local(bytes: Bytes, exchange: Rc<Exchange>) -> Self {
        Self { source: Source::Local(bytes), exchange }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Self { source, exchange } = self.get_mut();
        let mut next = match source {
            Source::Backend(incoming, valve) => {
                ready!(valve.poll_frame(exchange, || Pin::new(incoming).poll_frame(cx).map_err(Error::from)))
            }
            Source::Local(bytes) => (!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))),
        };
        match &mut next {
            Some(Ok(frame)) => {
                if let Some(trailers) = frame.trailers_mut() {
                    rewrite::clean_response(exchange, trailers);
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
            Source::Local(bytes) => bytes.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Backend(incoming, valve) => valve.size_hint(&incoming.size_hint()),
            Source::Local(bytes) => SizeHint::with_exact(bytes.len() as u64),
        }
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        self.exchange.phase.set(Phase::Responded);
        self.exchange.end_flight();
    }
}

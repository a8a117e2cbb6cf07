//! Lends an HTTP/1 connection to hyper while a request flows, and takes it back once it is idle and flushed.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use evenkeel_runtime::{Alarm, Instant};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{ACTIVE_BYTES, Client, MAX_HEAD};
use crate::exchange::{self, Supervisor, Verdict};
use crate::failure::Failure;
use crate::limits::Stage;
use crate::transport::Stream;

pub(super) enum Outcome {
    Idle,
    Close,
    /// A response was cut short.
    Abort,
    /// There is no request to answer, only a connection.
    Refuse(Failure),
    Tunnel(Supervisor, Stream),
}

#[derive(Default)]
struct Loan {
    /// The latest request. With none, its head is still arriving.
    supervisor: RefCell<Option<Supervisor>>,
    /// hyper has bytes that the socket has yet to take, which taking the connection back would lose.
    unflushed: Cell<bool>,
}

struct Lent<'a> {
    stream: &'a mut Stream,
    loan: &'a Loan,
}

pub(super) async fn lend(client: &Rc<Client>, stream: &mut Stream, alarm: &mut Alarm, head_since: Instant) -> Outcome {
    let loan = Loan::default();
    let service = service_fn(|request| {
        let (supervisor, response) = exchange::begin(client, request, |tenant| {
            client.payer.name(tenant);
            client.payer.hold(Stage::Carrying, ACTIVE_BYTES);
            client.payer.take_seat(tenant)
        });
        loan.supervisor.replace(Some(supervisor));
        response
    });
    stream.socket().resets_on_drop = true;
    let mut http = Builder::new()
        .header_read_timeout(None)
        .max_header_size(MAX_HEAD)
        .max_buf_size(2 * MAX_HEAD)
        .serve_connection(TokioIo::new(Lent { stream, loan: &loan }), service);

    let mut has_ended = false;
    let outcome = poll_fn(|cx| {
        loop {
            match if has_ended { Poll::Ready(Ok(())) } else { http.poll_without_shutdown(cx) } {
                // After an early answer, hyper may have read the end of a body that the backend has yet to get.
                Poll::Ready(Ok(()))
                    if loan.supervisor.borrow().as_ref().is_some_and(Supervisor::is_finishing_upload) =>
                {
                    has_ended = true
                }
                Poll::Ready(Ok(())) => return Poll::Ready(Outcome::Close),
                Poll::Ready(Err(error)) => return Poll::Ready(loan.outcome_of(&error)),
                Poll::Pending => {}
            }
            match &*loan.supervisor.borrow() {
                None => {
                    let deadline = client.payer.wait_until(head_since, |timeouts| timeouts.request_header);
                    let is_late = deadline.is_some_and(|deadline| alarm.has_rung(deadline));
                    return if is_late { Poll::Ready(Outcome::Refuse(Failure::HeadTimeout)) } else { Poll::Pending };
                }
                Some(exchange) if exchange.is_over() && !loan.unflushed.get() => {
                    return Poll::Ready(if exchange.is_last() { Outcome::Close } else { Outcome::Idle });
                }
                Some(exchange) => match exchange.check(alarm) {
                    Verdict::Wait => return Poll::Pending,
                    Verdict::PollAgain => {}
                    Verdict::Abort => return Poll::Ready(Outcome::Abort),
                },
            }
        }
    })
    .await;

    let parts = http.into_parts();
    let stream = parts.io.into_inner().stream;
    stream.put_back(&parts.read_buf);
    stream.socket().resets_on_drop = matches!(outcome, Outcome::Abort);
    let Some(supervisor) = loan.supervisor.take() else { return outcome };
    client.payer.charge_to(supervisor.tenant());
    match (outcome, supervisor.take_tunnel()) {
        (Outcome::Idle | Outcome::Close, Some(backend)) => Outcome::Tunnel(supervisor, backend),
        (outcome, _) => outcome,
    }
}

impl Loan {
    fn outcome_of(&self, error: &hyper::Error) -> Outcome {
        if !error.is_parse() {
            Outcome::Abort
        } else if self.supervisor.borrow().is_some() {
            // The bad request was pipelined behind a good one, and hyper has answered both.
            Outcome::Close
        } else if error.is_parse_too_large() {
            Outcome::Refuse(Failure::HeadTooLarge)
        } else {
            Outcome::Refuse(Failure::MalformedRequest)
        }
    }
}

impl AsyncRead for Lent<'_> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Lent<'_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let loan = self.loan;
        let Some(exchange) = &*loan.supervisor.borrow() else {
            // With no request, this is hyper's bare refusal of a head. It is dropped for one that says why.
            return Poll::Ready(Ok(parts.iter().map(|part| part.len()).sum()));
        };
        loan.unflushed.set(true);
        let written = ready!(Pin::new(&mut *self.stream).poll_write_vectored(cx, parts));
        exchange.note_progress();
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut *self.stream).poll_flush(cx))?;
        self.loan.unflushed.set(false);
        Poll::Ready(Ok(()))
    }

    /// The connection's owner ends it.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

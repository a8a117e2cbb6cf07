//! The read-only HTTP ports, for Prometheus and for load balancers. They run on the control thread.

use std::cell::Cell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, Cursor};
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use evenkeel_core::proxy_protocol::{self, Parsed};
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, watch};

use super::{sleep, within};

const MAX_CALLERS: usize = 24;
/// Of the metrics, while they are being sent. Each is as long as the tenants are many.
const MAX_COPIES: usize = 3;
const CALL_TIME: Duration = Duration::from_secs(10);
/// Of what a caller sends after its request.
const MAX_DISCARDED: u64 = 64 << 10;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A listener that may come and go.
#[derive(Default)]
pub struct SidePort(watch::Sender<Option<Rc<TcpListener>>>);

/// Gathers the metrics one scrape at a time, and has callers share the text.
#[derive(Default)]
struct Scrapes {
    begun: Cell<u64>,
    /// Those that are still being sent, oldest first, each with its number.
    copies: Mutex<Vec<(u64, Weak<String>)>>,
}

struct SharedText(Arc<String>);

impl AsRef<[u8]> for SharedText {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Scrapes {
    /// It is from before the call only while slow callers hold all the copies. The older of those get no new callers,
    /// so that lasts `CALL_TIME` at most.
    async fn text(&self, gather: &impl AsyncFn() -> Result<String>) -> Result<Bytes> {
        let begun_before = self.begun.get();
        let mut copies = self.copies.lock().await;
        copies.retain(|(_, text)| text.strong_count() > 0);
        let shared = copies.last().filter(|(number, _)| *number > begun_before || copies.len() >= MAX_COPIES);
        if let Some(text) = shared.and_then(|(_, text)| text.upgrade()) {
            return Ok(Bytes::from_owner(SharedText(text)));
        }
        self.begun.update(|begun| begun + 1);
        let text = Arc::new(gather().await?);
        copies.push((self.begun.get(), Arc::downgrade(&text)));
        Ok(Bytes::from_owner(SharedText(text)))
    }
}

impl From<TcpListener> for SidePort {
    fn from(listener: TcpListener) -> Self {
        Self(watch::Sender::new(Some(Rc::new(listener))))
    }
}

impl SidePort {
    /// Answers `GET /metrics` with what `gather` returns, in the OpenMetrics text format.
    pub async fn serve_metrics(&self, gather: impl AsyncFn() -> Result<String>) -> Infallible {
        let scrapes = Scrapes::default();
        self.serve(async |request| {
            if request.method() != Method::GET || request.uri().path() != "/metrics" {
                return Ok(Response::builder().status(StatusCode::NOT_FOUND).body("try GET /metrics\n".into())?);
            }
            Ok(Response::builder().header(CONTENT_TYPE, OPEN_METRICS).body(scrapes.text(&gather).await?.into())?)
        })
        .await
    }

    /// Whatever the path.
    pub(super) async fn serve_health(&self, is_healthy: impl Fn() -> bool) -> Infallible {
        self.serve(async |_| {
            let (status, text) =
                if is_healthy() { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "stopping\n") };
            Ok(Response::builder().status(status).body(text.into())?)
        })
        .await
    }

    pub(super) fn set(&self, listener: Option<std::net::TcpListener>) -> io::Result<()> {
        self.0.send_replace(listener.map(TcpListener::from_std).transpose()?.map(Rc::new));
        Ok(())
    }

    async fn accept(&self) -> TcpStream {
        let mut changes = self.0.subscribe();
        loop {
            let listener = changes.borrow_and_update().clone();
            tokio::select! {
                Some(accepted) = async { Some(listener?.accept().await) } => match accepted {
                    Ok((socket, _)) => return socket,
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
                _ = changes.changed() => {}
            }
        }
    }

    /// The oldest caller makes way for a new one, so silent ones cannot keep a health check out.
    async fn serve(&self, answer: impl AsyncFn(Request<Incoming>) -> Result<Response<Full<Bytes>>>) -> Infallible {
        let (mut calls, mut hang_ups) = (FuturesUnordered::new(), VecDeque::<AbortHandle>::new());
        loop {
            tokio::select! {
                biased;
                Some(_) = calls.next() => {}
                socket = self.accept() => {
                    let (call, hang_up) = abortable(within(CALL_TIME, answer_call(socket, &answer)));
                    let finished = hang_up.clone();
                    calls.push(async move { drop(call.await); finished.abort() });
                    hang_ups.retain(|hang_up| !hang_up.is_aborted());
                    hang_ups.push_back(hang_up);
                    if hang_ups.len() > MAX_CALLERS && let Some(oldest) = hang_ups.pop_front() {
                        oldest.abort();
                    }
                }
            }
        }
    }
}

async fn answer_call(
    socket: TcpStream,
    answer: &impl AsyncFn(Request<Incoming>) -> Result<Response<Full<Bytes>>>,
) -> Result<()> {
    let stream = TokioIo::new(skip_proxy_header(socket).await?);
    // With vectored writes hyper sends the body from where it is, and makes no copy.
    let connection = Builder::new()
        .keep_alive(false)
        .writev(true)
        .serve_connection(stream, service_fn(|request| Box::pin(answer(request))));
    let mut stream = connection.without_shutdown().await?.io.into_inner();
    // The kernel resets a closed socket that has bytes to send while the node is short of room for sockets, which is
    // when metrics matter most. It does the same if the caller sends more. So the caller closes first.
    stream.shutdown().await?;
    tokio::io::copy(&mut stream.take(MAX_DISCARDED), &mut tokio::io::sink()).await?;
    Ok(())
}

/// A load balancer that sends a PROXY header with its traffic may send one with its checks too. Nothing here depends
/// on who calls, so the header is allowed from anyone and is never required.
async fn skip_proxy_header(mut socket: TcpStream) -> io::Result<impl AsyncRead + AsyncWrite + Unpin> {
    let mut start = Vec::with_capacity(512);
    while socket.read_buf(&mut start).await? > 0 {
        match proxy_protocol::parse(&start) {
            Parsed::Incomplete => {}
            Parsed::Malformed => break,
            Parsed::Header { length, .. } => {
                start.drain(..length);
                break;
            }
        }
    }
    let (reader, writer) = socket.into_split();
    Ok(tokio::io::join(Cursor::new(start).chain(reader), writer))
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    /// More from the caller would reset a socket that the proxy had closed, with the rest of the text in it.
    #[tokio::test]
    async fn a_socket_stays_open_until_its_caller_has_read_the_answer() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(2048).unwrap();
        let mut caller = socket.connect(listener.local_addr().unwrap()).await.unwrap();
        let (port, text) = (SidePort::from(listener), "x".repeat(12_000));
        let call = async {
            caller.write_all(b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n").await?;
            caller.peek(&mut [0]).await?;
            caller.write_all(b"\r\n").await?;
            let mut answer = String::new();
            caller.read_to_string(&mut answer).await.map(|_| answer)
        };
        tokio::select! {
            answer = call => assert!(answer.unwrap().ends_with(&text)),
            never = port.serve_metrics(async || Ok(text.clone())) => match never {},
        }
    }

    #[tokio::test]
    async fn callers_who_do_not_read_share_a_few_copies_and_others_get_fresh_metrics() {
        let (scrapes, count) = (Scrapes::default(), Cell::new(0));
        let gather = async || {
            count.set(count.get() + 1);
            tokio::task::yield_now().await;
            Ok(count.get().to_string())
        };
        let call = async || scrapes.text(&gather).await.unwrap();
        let mut stalled = Vec::new();
        for _ in 0..MAX_CALLERS {
            stalled.push(call().await);
        }
        assert_eq!((count.get(), stalled[2].as_ptr()), (MAX_COPIES, stalled[MAX_CALLERS - 1].as_ptr()));
        stalled.remove(0);
        assert_eq!(call().await, "4");
        stalled.clear();
        // The first had begun when the others came.
        assert_eq!(join_all([(); 4].map(|()| call())).await, ["5", "6", "6", "6"]);
    }
}

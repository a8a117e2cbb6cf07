//! A body that is written to an HTTP/2 stream. The library would queue any amount, in any number of frames.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_core::head::Fields;
use evenkeel_core::http2::{SHORT_DATA, trailers};
use h2::{Reason, SendStream};
use tokio::sync::oneshot;

use crate::body::WriteError;

/// After so many, it waits until the library has written them.
const MAX_SHORT_FRAMES: u8 = 16;

pub(crate) struct Http2Writer {
    stream: SendStream<Bytes>,
    /// It waits here for the stream's window.
    waiting: Option<Bytes>,
    is_complete: bool,
    short_frames: u8,
    /// Closes when the library lets go of the last of a run of short frames.
    receipt: Option<oneshot::Receiver<()>>,
    queued: Option<Queued>,
}

/// How much of a body the library still holds, short frames aside. That can outlast the body's writer.
#[derive(Clone, Default)]
pub(crate) struct Queued(Arc<AtomicU64>);

/// Data, and something that is dropped along with it.
struct Tagged<T> {
    data: Bytes,
    _tag: T,
}

struct Counted {
    queued: Queued,
    bytes: u64,
}

impl Http2Writer {
    pub(in crate::body) fn new(stream: SendStream<Bytes>, is_complete: bool, queued: Option<Queued>) -> Self {
        Self { stream, waiting: None, is_complete, short_frames: 0, receipt: None, queued }
    }

    pub(in crate::body) fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub(in crate::body) fn has_room(&self) -> bool {
        self.waiting.is_none()
    }

    pub(in crate::body) fn data(&mut self, data: Bytes, is_last: bool) {
        // To ask for more would keep the connection's window from other streams.
        self.stream.reserve_capacity(1);
        self.waiting = Some(data);
        self.is_complete = is_last;
    }

    pub(in crate::body) fn end(&mut self, fields: Option<&Fields>) -> Result<(), WriteError> {
        self.is_complete = true;
        match fields {
            Some(fields) => self.stream.send_trailers(trailers(fields)).map_err(|_| WriteError),
            None => self.stream.send_data(Bytes::new(), true).map_err(|_| WriteError),
        }
    }

    pub(in crate::body) fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        on_progress: impl Fn(),
    ) -> Poll<Result<(), WriteError>> {
        if self.waiting.is_none() {
            return Poll::Ready(Ok(()));
        }
        while self.stream.capacity() == 0 {
            ready!(self.stream.poll_capacity(cx)).and_then(Result::ok).ok_or(WriteError)?;
        }
        if let Some(receipt) = &mut self.receipt {
            if Pin::new(receipt).poll(cx).is_pending() {
                // The frame of a stream that has been reset may be stuck in the library's own buffer.
                return self.poll_reset(cx).map(|()| Err(WriteError));
            }
            self.receipt = None;
        }
        if let Some(data) = self.waiting.take() {
            let data = self.tag(data);
            self.stream.send_data(data, self.is_complete).map_err(|_| WriteError)?;
            on_progress();
        }
        Poll::Ready(Ok(()))
    }

    pub(in crate::body) fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.stream.poll_reset(cx).map(drop)
    }

    pub(in crate::body) fn reset(&mut self) {
        self.stream.send_reset(Reason::INTERNAL_ERROR);
    }

    /// The library tells that it has written something only by dropping it.
    fn tag(&mut self, data: Bytes) -> Bytes {
        if data.len() >= SHORT_DATA {
            let Some(queued) = self.queued.clone() else { return data };
            let bytes = data.len() as u64;
            queued.0.fetch_add(bytes, Ordering::Relaxed);
            return Bytes::from_owner(Tagged { data, _tag: Counted { queued, bytes } });
        }
        self.short_frames = (self.short_frames + 1) % MAX_SHORT_FRAMES;
        if self.short_frames > 0 {
            return data;
        }
        let (sender, receipt) = oneshot::channel();
        self.receipt = Some(receipt);
        Bytes::from_owner(Tagged { data, _tag: sender })
    }
}

impl Queued {
    pub(crate) fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl<T> AsRef<[u8]> for Tagged<T> {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.queued.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::task::Waker;

    use tokio::io::{DuplexStream, duplex};

    use super::*;

    type Connection = h2::client::Connection<DuplexStream, Bytes>;

    /// The library writes nothing until the connection is polled.
    async fn upload(queued: Option<Queued>) -> (Http2Writer, Connection, impl Sized) {
        let (near, far) = duplex(1 << 20);
        let (mut sender, mut connection) = h2::client::handshake(near).await.unwrap();
        let (response, stream) =
            sender.send_request(http::Request::post("http://a/").body(()).unwrap(), false).unwrap();
        write_all(&mut connection).await;
        (Http2Writer::new(stream, false, queued), connection, (far, sender, response))
    }

    async fn write_all(connection: &mut Connection) {
        assert!(poll_fn(|cx| Poll::Ready(Pin::new(&mut *connection).poll(cx))).await.is_pending());
    }

    fn is_flushed(writer: &mut Http2Writer) -> bool {
        writer.poll_flush(&mut Context::from_waker(Waker::noop()), || {}).map(Result::unwrap).is_ready()
    }

    #[tokio::test]
    async fn only_a_few_short_frames_wait_in_the_library() {
        let (mut writer, mut connection, _rest) = upload(None).await;
        for _ in 0..MAX_SHORT_FRAMES {
            writer.data(Bytes::from_static(b"x"), false);
            assert!(is_flushed(&mut writer));
        }
        writer.data(Bytes::from_static(b"x"), false);
        assert!(!is_flushed(&mut writer));
        write_all(&mut connection).await;
        assert!(is_flushed(&mut writer));
    }

    #[tokio::test]
    async fn data_that_has_no_window_is_counted_for_as_long_as_the_library_holds_it() {
        let queued = Queued::default();
        let (mut writer, mut connection, rest) = upload(Some(queued.clone())).await;
        for (length, is_last, held) in [(30_000, false, 0), (100_000, true, 100_000)] {
            writer.data(vec![0; length].into(), is_last);
            assert!(is_flushed(&mut writer));
            write_all(&mut connection).await;
            assert_eq!(queued.bytes(), held);
        }
        drop(writer);
        assert_eq!(queued.bytes(), 100_000);
        drop((connection, rest));
        assert_eq!(queued.bytes(), 0);
    }
}

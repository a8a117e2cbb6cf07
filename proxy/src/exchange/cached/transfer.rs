//! Sends a body from a file, or from a fetch in progress. If that fails in mid-body, the backend supplies the rest.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;

use bytes::{Buf, Bytes};
use evenkeel_cache::{Body as Stored, Head, Piece};
use futures_util::{Stream, stream};
use http::header::{CONTENT_ENCODING, ETAG, LAST_MODIFIED};
use http::{HeaderMap, HeaderValue, StatusCode};
use hyper::body::Body;
use xxhash_rust::xxh3::Xxh3Default;

use super::reply::Content;
use super::{Query, from_disk};
use crate::backend::BackendBody;
use crate::exchange::forward;
use crate::exchange::progress::{Exchange, Phase};
use crate::failure::Failure;
use crate::limits::scarcity::Descriptor;

pub(super) struct Transfer {
    exchange: Rc<Exchange>,
    query: Rc<Query>,
    source: Source,
    identity: Identity,
    range: Range<u64>,
    position: u64,
    /// Of what has been sent.
    checksum: Xxh3Default,
    /// For the open file.
    _descriptor: Descriptor,
}

enum Source {
    Cache(Content),
    Backend(BackendBody, Bytes),
}

/// What the client has been told of the body.
#[derive(PartialEq)]
struct Identity {
    status: StatusCode,
    fields: [Option<HeaderValue>; 3],
    length: Option<u64>,
}

impl Identity {
    fn new(status: StatusCode, headers: &HeaderMap, length: Option<u64>) -> Self {
        Self { status, fields: [ETAG, LAST_MODIFIED, CONTENT_ENCODING].map(|name| headers.get(name).cloned()), length }
    }
}

impl Transfer {
    pub(super) fn start(
        exchange: Rc<Exchange>,
        query: Rc<Query>,
        head: &Head,
        content: Content,
        range: Range<u64>,
    ) -> impl Stream<Item = Result<Bytes, Failure>> + use<> {
        exchange.hold_socket(true);
        let identity = Identity::new(head.status, &head.headers, content.length());
        let (source, position, checksum) = (Source::Cache(content), range.start, Xxh3Default::new());
        let transfer =
            Self { exchange, query, source, identity, range, position, checksum, _descriptor: Descriptor::count() };
        stream::try_unfold(Box::new(transfer), async |mut transfer| {
            Ok(transfer.next().await?.map(|bytes| (bytes, transfer)))
        })
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        while self.position < self.range.end {
            let shelf = &self.query.shelf;
            let bytes = match &mut self.source {
                Source::Backend(_, rest) if !rest.is_empty() => Some(std::mem::take(rest)),
                Source::Backend(body, _) => match next_data(body).await? {
                    None if self.range.end == u64::MAX => return Ok(None),
                    bytes => Some(bytes.ok_or(Failure::BackendClosed)?),
                },
                Source::Cache(Content::Stored(Stored::Memory(bytes))) => Some(bytes.slice(self.position as usize..)),
                Source::Cache(Content::Stored(Stored::Disk { body, length })) => {
                    from_disk(shelf, body.read(self.position, *length)).await
                }
                Source::Cache(Content::Arriving(reader, _)) => match reader.piece(self.position).await {
                    Piece::Bytes(bytes) => Some(bytes),
                    Piece::OnDisk(body, length) => from_disk(shelf, body.read(self.position, length)).await,
                    Piece::End => return Ok(None),
                    Piece::Missed => None,
                    Piece::Broken => return Err(Failure::BackendClosed),
                },
            };
            let Some(mut bytes) = bytes else {
                self.source = Box::pin(self.fetch_the_rest()).await?;
                continue;
            };
            bytes.truncate(usize::try_from(self.range.end - self.position).unwrap_or(usize::MAX));
            self.position += bytes.len() as u64;
            self.checksum.update(&bytes);
            return Ok(Some(bytes));
        }
        Ok(None)
    }

    /// Only a response that begins with just the bytes already sent may finish them.
    async fn fetch_the_rest(&self) -> Result<Source, Failure> {
        let sent =
            forward::send(&self.exchange, &self.query.destination, self.query.plain_request().map(|()| None), false)
                .await;
        self.exchange.phase.set(Phase::Responding);
        let (head, mut body) = sent?.into_parts();
        let identity = Identity::new(
            head.status,
            &head.headers,
            self.identity.length.map(|own| body.size_hint().exact().unwrap_or(own)),
        );
        let (mut skipped, mut rest, mut checksum) = (0, Bytes::new(), Xxh3Default::new());
        while identity == self.identity && skipped < self.position {
            rest = next_data(&mut body).await?.ok_or(Failure::BackendClosed)?;
            self.exchange.note_progress();
            let [before_range, known] = [self.range.start, self.position]
                .map(|end| end.saturating_sub(skipped).min(rest.len() as u64) as usize);
            checksum.update(&rest[before_range..known]);
            rest.advance(known);
            skipped += known as u64;
        }
        let is_the_same = identity == self.identity && checksum.digest() == self.checksum.digest();
        is_the_same.then(|| Source::Backend(body, rest)).ok_or(Failure::BackendClosed)
    }
}

async fn next_data(body: &mut BackendBody) -> Result<Option<Bytes>, Failure> {
    let frame =
        poll_fn(|cx| Pin::new(&mut *body).poll_frame(cx)).await.transpose().map_err(|_| Failure::BackendClosed)?;
    Ok(frame.and_then(|frame| frame.into_data().ok()))
}

//! Sends a body from a file, or from a fetch in progress. If that fails in mid-body, the backend supplies the rest.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use evenkeel_cache::{Body as Stored, Head, Piece};
use evenkeel_core::failure::Failure;
use evenkeel_runtime::{count_work, spend};
use futures_util::{Stream, stream};
use http::header::{CONTENT_ENCODING, ETAG, LAST_MODIFIED};
use http::{HeaderMap, HeaderValue, StatusCode};
use xxhash_rust::xxh3::Xxh3Default;

use super::reply::Content;
use super::{Query, within};
use crate::backend::PooledConnection;
use crate::body::Body;
use crate::exchange::attempts;
use crate::exchange::state::Exchange;
use crate::tenant::{Held, LedgerEntry, Terms, Tracker};

/// How long a request waits for the end of a shared body that could not be fetched again in part.
const END_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Transfer {
    terms: Terms,
    query: Rc<Query>,
    supplier: Supplier,
    representation: Representation,
    range: Range<u64>,
    position: u64,
    /// Of what has been sent.
    checksum: Xxh3Default,
    _entry: LedgerEntry,
}

enum Supplier {
    Cache(Content),
    Backend {
        body: Body,
        /// Read, and not yet sent.
        rest: Bytes,
        _connection: Option<PooledConnection>,
    },
}

/// What the client has been told of the body.
#[derive(PartialEq)]
struct Representation {
    status: StatusCode,
    fields: [Option<HeaderValue>; 3],
    length: Option<u64>,
}

impl Representation {
    fn new(status: StatusCode, headers: &HeaderMap, length: Option<u64>) -> Self {
        Self { status, fields: [ETAG, LAST_MODIFIED, CONTENT_ENCODING].map(|name| headers.get(name).cloned()), length }
    }

    fn has_validator(&self) -> bool {
        let [tag, date, _] = &self.fields;
        tag.is_some() || date.is_some()
    }
}

impl Transfer {
    pub(super) fn start(
        tracker: &Tracker,
        query: Rc<Query>,
        head: &Head,
        content: Content,
        range: Range<u64>,
    ) -> impl Stream<Item = Result<Bytes, Failure>> + use<> {
        tracker.hold_socket(true);
        let representation = Representation::new(head.status, &head.headers, content.length());
        let (supplier, position, checksum) = (Supplier::Cache(content), range.start, Xxh3Default::new());
        let transfer = Self {
            terms: tracker.terms.clone(),
            _entry: query.enter_ledger(Held::default()),
            query,
            supplier,
            representation,
            range,
            position,
            checksum,
        };
        stream::try_unfold(Box::new(transfer), async |mut transfer| {
            Ok(transfer.next().await?.map(|bytes| (bytes, transfer)))
        })
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        // Such a body may outgrow the cache, and be another at each fetch. Whoever then fell behind could not finish
        // it, so only the leader's client begins before it is known to be kept.
        if let Supplier::Cache(Content::Arriving(reader, None)) = &mut self.supplier
            && self.position == self.range.start
            && !reader.is_leaders()
            && !self.representation.has_validator()
            && within(END_PATIENCE, reader.is_all_kept()).await != Some(true)
        {
            self.supplier = Box::pin(self.fetch_the_rest()).await?;
        }
        while self.position < self.range.end {
            let query = &self.query;
            let bytes = match &mut self.supplier {
                Supplier::Backend { rest, .. } if !rest.is_empty() => Some(std::mem::take(rest)),
                Supplier::Backend { body, .. } => match body.next_bytes().await? {
                    None if self.range.end == u64::MAX => return Ok(None),
                    bytes => Some(bytes.ok_or(Failure::BackendClosed)?),
                },
                Supplier::Cache(Content::Stored(Stored::Memory(bytes))) => Some(bytes.slice(self.position as usize..)),
                Supplier::Cache(Content::Stored(Stored::Disk { body, length })) => {
                    query.wait_for_disk(body.read(self.position, *length)).await
                }
                Supplier::Cache(Content::Arriving(reader, _)) => match reader.piece(self.position).await {
                    Piece::Bytes(bytes) => Some(bytes),
                    Piece::OnDisk(body, length) => query.wait_for_disk(body.read(self.position, length)).await,
                    Piece::End => return Ok(None),
                    Piece::Missed => None,
                    Piece::Broken => return Err(Failure::BackendClosed),
                },
            };
            let Some(mut bytes) = bytes else {
                self.supplier = Box::pin(self.fetch_the_rest()).await?;
                continue;
            };
            bytes.truncate(usize::try_from(self.range.end - self.position).unwrap_or(usize::MAX));
            self.position += bytes.len() as u64;
            self.checksum.update(&bytes);
            count_work(work_for(&bytes));
            return Ok(Some(bytes));
        }
        Ok(None)
    }

    /// Only a response that begins with just the bytes already sent may finish them.
    async fn fetch_the_rest(&self) -> Result<Supplier, Failure> {
        let tracker = Tracker::for_background(self.terms.clone());
        let exchange = Exchange::in_background(&tracker);
        let request = self.query.plain_request();
        let (head, mut body) = attempts::send(&exchange, &self.query.destination, &request, Body::default()).await?;
        let length = self.representation.length.map(|own| body.remaining().unwrap_or(own));
        let representation = Representation::new(head.status, &head.fields.to_map(), length);
        let (mut skipped, mut rest, mut checksum) = (0, Bytes::new(), Xxh3Default::new());
        while representation == self.representation && skipped < self.position {
            rest = body.next_bytes().await?.ok_or(Failure::BackendClosed)?;
            spend(work_for(&rest)).await;
            let [before_range, known] = [self.range.start, self.position]
                .map(|end| end.saturating_sub(skipped).min(rest.len() as u64) as usize);
            checksum.update(&rest[before_range..known]);
            rest.advance(known);
            skipped += known as u64;
        }
        let is_the_same = representation == self.representation && checksum.digest() == self.checksum.digest();
        is_the_same
            .then(|| Supplier::Backend { body, rest, _connection: exchange.take_backend() })
            .ok_or(Failure::BackendClosed)
    }
}

/// To copy a piece of a body, or to take its checksum. Either goes at several bytes a unit.
pub(super) fn work_for(piece: &[u8]) -> usize {
    500 + piece.len() / 4
}

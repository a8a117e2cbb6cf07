//! Compresses a response's body, and paces it. Either way its trailers are dropped.

use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use brotli::CompressorWriter;
use bytes::Bytes;
use evenkeel_config::{Pacing, RouteOptions};
use evenkeel_core::failure::Failure;
use evenkeel_core::features::compression::{Coding, negotiate};
use evenkeel_core::head::RequestHead;
use evenkeel_runtime::{Instant, Timer};
use flate2::write::GzEncoder;
use futures_util::{StreamExt, stream};

use crate::body::Body;
use crate::exchange::Response;
use crate::tenant::{LedgerEntry, Permit, Tenant};

/// A tenant's on one worker. Further responses go as they are.
const MAX_COMPRESSING: usize = 128;
/// 256 KiB.
const BROTLI_WINDOW_BITS: u32 = 18;
const BROTLI_BUFFER: usize = 16 << 10;
/// Estimates of what each encoder holds.
const GZIP_BYTES: u64 = 320 << 10;
const BROTLI_BYTES: u64 = 3 << 20;
const PIECES_PER_SECOND: u64 = 10;

struct Compressing {
    body: Body,
    coding: Coding,
    /// `None` before the first piece.
    encoder: Option<Encoder>,
    is_over: bool,
    tenant: Rc<Tenant>,
    _held: (Permit, LedgerEntry),
}

enum Encoder {
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Brotli(Box<CompressorWriter<Vec<u8>>>),
}

struct Paced {
    body: Body,
    config: Pacing,
    held: Bytes,
    /// When the bytes so far will have been paid for.
    paid_until: Instant,
}

pub(super) fn compress_and_pace(
    tenant: &Rc<Tenant>,
    options: &RouteOptions,
    request: &RequestHead,
    mut response: Response,
) -> Response {
    if !response.is_metered || !response.head.has_body(&request.method) {
        return response;
    }
    if (options.gzip.is_some() || options.brotli.is_some())
        && let Some(coding) = negotiate(options, request, &mut response.head, response.body.remaining())
        && let Some(permit) = tenant.compressing.permit(MAX_COMPRESSING)
    {
        coding.mark(&mut response.head);
        let entry = LedgerEntry::default();
        entry.hold_memory(tenant, if matches!(coding, Coding::Gzip { .. }) { GZIP_BYTES } else { BROTLI_BYTES });
        let (body, tenant) = (response.body, tenant.clone());
        let state = Compressing { body, coding, encoder: None, is_over: false, tenant, _held: (permit, entry) };
        response.body =
            Body::Generated { pieces: stream::try_unfold(state, Compressing::next).boxed_local(), remaining: None };
    }
    if let Some(config) = options.pacing {
        let remaining = response.body.remaining();
        let state = Paced { body: response.body, config, held: Bytes::new(), paid_until: Instant::recent() };
        response.body = Body::Generated { pieces: stream::try_unfold(state, Paced::next).boxed_local(), remaining };
    }
    response
}

impl Compressing {
    /// An encoder may save up its work and do it all at once, so even a short piece is done beside the worker.
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, Failure> {
        if self.is_over {
            return Ok(None);
        }
        let piece = self.body.next_bytes().await?;
        self.is_over = piece.is_none() || self.body.is_ended();
        let (encoder, coding, is_last) = (self.encoder.take(), self.coding, self.is_over);
        let job = move || encoder.unwrap_or_else(|| Encoder::new(coding)).encode(&piece.unwrap_or_default(), is_last);
        let (output, encoder) = self.tenant.offload(job).await.and_then(Result::ok).ok_or(Failure::RuleTooCostly)?;
        Ok(Some((output.into(), Self { encoder, ..self })))
    }
}

impl Encoder {
    fn new(coding: Coding) -> Self {
        match coding {
            Coding::Gzip { level } => {
                Self::Gzip(Box::new(GzEncoder::new(Vec::new(), flate2::Compression::new(level.into()))))
            }
            Coding::Brotli { level } => Self::Brotli(Box::new(CompressorWriter::new(
                Vec::new(),
                BROTLI_BUFFER,
                level.into(),
                BROTLI_WINDOW_BITS,
            ))),
        }
    }

    /// Holds nothing back, so that a stream of events stays live. After the last piece there is no encoder.
    fn encode(mut self, piece: &[u8], is_last: bool) -> std::io::Result<(Vec<u8>, Option<Self>)> {
        let writer: &mut dyn Write = match &mut self {
            Self::Gzip(encoder) => encoder,
            Self::Brotli(encoder) => encoder,
        };
        writer.write_all(piece)?;
        if !is_last {
            writer.flush()?;
        }
        Ok(match self {
            Self::Gzip(encoder) if is_last => (encoder.finish()?, None),
            Self::Brotli(encoder) if is_last => (encoder.into_inner(), None),
            Self::Gzip(ref mut encoder) => (std::mem::take(encoder.get_mut()), Some(self)),
            Self::Brotli(ref mut encoder) => (std::mem::take(encoder.get_mut()), Some(self)),
        })
    }
}

impl Paced {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, Failure> {
        if self.held.is_empty() {
            let Some(piece) = self.body.next_bytes().await? else { return Ok(None) };
            self.held = piece;
        }
        let Pacing { bytes_per_second, free_bytes } = &mut self.config;
        let allowed = if *free_bytes > 0 { *free_bytes } else { (*bytes_per_second / PIECES_PER_SECOND).max(1) };
        let count = allowed.min(self.held.len() as u64);
        if *free_bytes > 0 {
            *free_bytes -= count;
        } else {
            let wait = self.paid_until.since(Instant::now());
            if wait >= Duration::from_secs(1) / PIECES_PER_SECOND as u32 {
                Timer::default().sleep(wait).await;
            }
            let price = Duration::from_secs_f64(count as f64 / (*bytes_per_second).max(1) as f64);
            self.paid_until = self.paid_until.max(Instant::now()) + price;
        }
        Ok(Some((self.held.split_to(count as usize), self)))
    }
}

//! Drives the codec as the proxy does, and states what must hold for any bytes. The fuzz targets use it too.

use std::net::SocketAddr;
use std::sync::Arc;

use evenkeel_config::StripLists;
use evenkeel_core::buffer::{Buffer, Chunk};
use evenkeel_core::decide::Globals;
use evenkeel_core::edit::{Editor, StripSets};
use evenkeel_core::forwarded::Forwarder;
use evenkeel_core::head::{Fields, Header, RequestHead, ResponseHead};
use evenkeel_core::http1::{
    BodyDecoder, Encoder, Frame, Framing, ParseError, RequestParser, ResponseOptions, ResponseParser, skip_blank_lines,
};
use evenkeel_core::peer::Peer;
use evenkeel_core::policy::Policies;
use http::{Method, Version};

pub(crate) struct Message<H> {
    pub(crate) head: H,
    pub(crate) framing: Framing,
    pub(crate) body: Vec<u8>,
    pub(crate) trailers: Fields,
    pub(crate) keeps_alive: bool,
}

/// Why there are no more messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The bytes end between two messages.
    End,
    Unfinished,
    /// The last message was its connection's last.
    Closed,
    Refused(ParseError),
}

/// A connection on which `bytes` arrive, at most `piece` of them to a read.
struct Wire<'a> {
    pieces: std::slice::Chunks<'a, u8>,
    unread: Buffer,
}

impl<'a> Wire<'a> {
    fn new(bytes: &'a [u8], piece: usize) -> Self {
        Self { pieces: bytes.chunks(piece), unread: Buffer::default() }
    }

    fn fill(&mut self) -> bool {
        self.pieces.next().map(|piece| self.unread.extend_from_slice(piece)).is_some()
    }

    fn read<T>(&mut self, mut parse: impl FnMut(&mut Buffer) -> Result<Option<T>, ParseError>) -> Result<T, Stop> {
        loop {
            match parse(&mut self.unread).map_err(Stop::Refused)? {
                Some(parsed) => return Ok(parsed),
                None if self.fill() => {}
                None => return Err(Stop::Unfinished),
            }
        }
    }

    fn with_body<H>(&mut self, head: H, framing: Framing, keeps_alive: bool) -> Result<Message<H>, Stop> {
        let mut message = Message { head, framing, body: Vec::new(), trailers: Fields::default(), keeps_alive };
        let mut decoder = BodyDecoder::new(framing);
        while !decoder.is_done() {
            match decoder.decode(&mut self.unread).map_err(Stop::Refused)? {
                Some(Frame::Data(data)) => message.body.extend_from_slice(&data),
                Some(Frame::Trailers(trailers)) => message.trailers = trailers,
                None if decoder.is_done() || self.fill() || decoder.handle_close() => {}
                None => return Err(Stop::Unfinished),
            }
        }
        Ok(message)
    }

    fn request(&mut self) -> Result<Message<RequestHead>, Stop> {
        while !skip_blank_lines(&mut self.unread) {
            if !self.fill() {
                return Err(Stop::End);
            }
        }
        let mut parser = RequestParser::default();
        let request = self.read(|unread| parser.parse(unread))?;
        self.unread.advance(request.length);
        self.with_body(request.head, request.framing, request.keeps_alive)
    }
}

pub(crate) fn read_requests(bytes: &[u8], piece: usize) -> (Vec<Message<RequestHead>>, Stop) {
    let mut wire = Wire::new(bytes, piece);
    let mut requests = Vec::new();
    loop {
        match wire.request() {
            Ok(request) if !request.keeps_alive => {
                requests.push(request);
                return (requests, Stop::Closed);
            }
            Ok(request) => requests.push(request),
            Err(stop) => return (requests, stop),
        }
    }
}

/// The final response, and the number of bytes that follow it.
pub(crate) fn read_response(
    bytes: &[u8],
    piece: usize,
    method: &Method,
) -> Result<(Message<ResponseHead>, usize), Stop> {
    let mut wire = Wire::new(bytes, piece);
    let mut parser = ResponseParser::default();
    loop {
        let response = wire.read(|unread| parser.parse(unread, method))?;
        if !response.head.is_interim() {
            let message = wire.with_body(response.head, response.framing, response.keeps_alive)?;
            while wire.fill() {}
            return Ok((message, wire.unread.len()));
        }
    }
}

/// The verdict on a client's bytes does not depend on how they arrive, and each request in them, as it is forwarded,
/// parses back to exactly one equal request. Returns what was forwarded.
pub(crate) fn check_requests(bytes: &[u8], piece: usize) -> Vec<Vec<u8>> {
    let describe = |request: &Message<RequestHead>| {
        let head = &request.head;
        let target = head.target().escape_ascii();
        format!("{} {target} {}", head.method, request.describe(&head.fields))
    };
    let (whole, stop) = read_requests(bytes, usize::MAX);
    let (requests, stop_in_pieces) = read_requests(bytes, piece);
    assert_eq!(stop, stop_in_pieces);
    assert_eq!(Vec::from_iter(whole.iter().map(describe)), Vec::from_iter(requests.iter().map(describe)));

    let mut all = Vec::new();
    for mut request in requests {
        edit(&mut request);
        let encoder = Encoder::request(&request.head, request.length());
        let forwarded = request.encode(encoder, piece);
        let (again, stop) = read_requests(&forwarded, usize::MAX);
        // The proxy's own fields may take a head past a limit that the client kept to.
        if stop == Stop::Refused(ParseError::TooLarge) {
            continue;
        }
        assert_eq!(again.len(), 1, "{}", forwarded.escape_ascii());
        assert!(stop == Stop::End || request.head.method == Method::CONNECT);
        request.assert_same_body(&again[0]);
        assert_eq!(without_framing(&again[0].head.fields), without_framing(&request.head.fields));
        assert_eq!((&again[0].head.method, again[0].head.target()), (&request.head.method, request.head.target()));
        all.push(forwarded);
    }
    all
}

/// The same for a backend's bytes.
pub(crate) fn check_response(bytes: &[u8], piece: usize, method: &Method) {
    let describe = |(response, left): &(Message<ResponseHead>, usize)| {
        format!("{} {} {left}", response.head.status, response.describe(&response.head.fields))
    };
    let whole = read_response(bytes, usize::MAX, method);
    let in_pieces = read_response(bytes, piece, method);
    assert_eq!(whole.as_ref().map(describe), in_pieces.as_ref().map(describe));
    let Ok((response, _)) = whole else { return };

    let mut encoder = Encoder::default();
    let options = ResponseOptions { version: Version::HTTP_11, takes_trailers: true, keeps_alive: true };
    encoder.response(&response.head, response.head.has_body(method), response.length(), options);
    let forwarded = response.encode(encoder, piece);
    let (again, left) = match read_response(&forwarded, usize::MAX, method) {
        Err(Stop::Refused(ParseError::TooLarge)) => return,
        again => again.unwrap_or_else(|stop| panic!("{stop:?}: {}", forwarded.escape_ascii())),
    };
    assert_eq!((again.head.status, left), (response.head.status, 0));
    assert_eq!(without_framing(&again.head.fields), without_framing(&response.head.fields));
    response.assert_same_body(&again);
}

fn edit(request: &mut Message<RequestHead>) {
    let address = SocketAddr::from(([192, 0, 2, 1], 80));
    let peer = Peer { address: address.ip(), port: address.port(), local: address, over_tls: false, port_id: None };
    let globals = Globals::new(Arc::default());
    let editor =
        Editor { trust: &globals.trust, for_all: &globals.strip, of_tenant: &StripSets::new(&StripLists::default()) };
    let client = globals.trust.identify(&peer, &request.head.fields);
    let has_body = request.framing != Framing::Length(0);
    editor.edit_request(&mut request.head, has_body, &Forwarder::new(peer), &client, &Policies::default()).unwrap();
    editor.edit_request_trailers(&mut request.trailers);
}

fn without_framing(fields: &Fields) -> Vec<(&[u8], &[u8])> {
    let is_framing =
        |known| matches!(known, Some(Header::Connection | Header::ContentLength | Header::TransferEncoding));
    fields.iter().filter(|field| !is_framing(field.known)).map(|field| (field.name, field.value.trim_ascii())).collect()
}

impl<H> Message<H> {
    fn length(&self) -> Option<u64> {
        if let Framing::Length(length) = self.framing { Some(length) } else { None }
    }

    fn describe(&self, fields: &Fields) -> String {
        format!("{fields:?} {:?} {} {:?} {}", self.framing, self.body.escape_ascii(), self.trailers, self.keeps_alive)
    }

    /// Through a socket that takes at most `piece` bytes at a time.
    fn encode(&self, mut encoder: Encoder, piece: usize) -> Vec<u8> {
        let mut out = Vec::new();
        let mut flush = |encoder: &mut Encoder| {
            while !encoder.is_flushed() {
                let before = out.len();
                out.extend(encoder.unsent().into_iter().flatten().take(piece));
                encoder.advance(out.len() - before);
            }
        };
        for data in self.body.chunks(piece) {
            if !encoder.has_room() {
                flush(&mut encoder);
            }
            encoder.data(Chunk::Pooled(data.into()), false).unwrap();
        }
        flush(&mut encoder);
        encoder.end(Some(&self.trailers)).unwrap();
        flush(&mut encoder);
        out
    }

    /// Trailers that were not announced are dropped on the way.
    fn assert_same_body(&self, forwarded: &Self) {
        assert_eq!(forwarded.body, self.body);
        for trailer in forwarded.trailers.iter() {
            assert!(self.trailers.iter().any(|sent| sent.name == trailer.name && sent.value == trailer.value));
        }
    }
}

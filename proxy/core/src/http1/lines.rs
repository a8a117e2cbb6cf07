//! Finds the blank line that ends a head or a body's trailers, so that what comes before it is parsed only once.

use httparse::{EMPTY_HEADER, Header, Status};

use super::ParseError;
use crate::head::{Fields, MAX_FIELDS, MAX_HEAD};

/// Most heads have no more fields than this, and are parsed on the stack.
pub(super) const USUAL_FIELDS: usize = 32;

#[derive(Clone, Copy, Default)]
pub(super) struct LineScanner {
    scanned: usize,
    /// Where the line that is not yet whole begins.
    pub(super) line_start: usize,
    /// Whole ones, without the blank line.
    pub(super) lines: usize,
    pub(super) has_bare_line_feed: bool,
}

impl LineScanner {
    /// The length up to and including the blank line. Each call is given what the last was, and perhaps more.
    pub(super) fn find_end(&mut self, bytes: &[u8]) -> Option<usize> {
        let bytes = &bytes[..bytes.len().min(MAX_HEAD)];
        let from = std::mem::replace(&mut self.scanned, bytes.len());
        for end in memchr::memchr_iter(b'\n', &bytes[from..]).map(|offset| from + offset) {
            let line = &bytes[self.line_start..end];
            self.has_bare_line_feed |= !line.ends_with(b"\r");
            if matches!(line, b"" | b"\r") {
                return Some(end + 1);
            }
            self.line_start = end + 1;
            self.lines += 1;
        }
        None
    }

    /// Whether it has yet to look at anything.
    pub(super) fn is_fresh(&self) -> bool {
        self.scanned == 0
    }

    /// For when `find_end` has found none.
    pub(super) fn is_full(&self) -> bool {
        self.scanned == MAX_HEAD
    }
}

/// Gives `parse` room for `count` fields.
pub(super) fn with_room<'a, T>(
    count: usize,
    parse: impl FnOnce(&mut [Header<'a>]) -> Result<T, ParseError>,
) -> Result<T, ParseError> {
    if count <= USUAL_FIELDS {
        parse(&mut [EMPTY_HEADER; USUAL_FIELDS])
    } else if count <= MAX_FIELDS {
        parse(&mut vec![EMPTY_HEADER; count])
    } else {
        Err(ParseError::TooLarge)
    }
}

/// Parses the `count` lines from `start` on, which a blank line follows at the very end of `head`.
pub(super) fn parse_fields(head: &[u8], start: usize, count: usize) -> Result<Fields, ParseError> {
    match parse_leading_fields(head, start, count)? {
        (fields, length) if length == head.len() => Ok(fields),
        _ => Err(ParseError::Malformed),
    }
}

/// The same for at most `count` lines, where more bytes may follow. It gives the length of the head too.
pub(super) fn parse_leading_fields(bytes: &[u8], start: usize, count: usize) -> Result<(Fields, usize), ParseError> {
    with_room(count, |room| match httparse::parse_headers(&bytes[start..], room)? {
        Status::Complete((length, parsed)) => {
            Ok((Fields::from_parsed(&bytes[..start + length], parsed), start + length))
        }
        Status::Partial => Err(ParseError::Malformed),
    })
}

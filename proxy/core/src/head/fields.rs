//! Header fields as one buffer and offsets into it. Their order and spelling are kept, and an edit only adds bytes.

use std::fmt;
use std::ops::Range;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::name::{FieldName, Header};
use crate::pool::{self, Pool};

/// For the values of `Connection` and the like, together.
const MAX_LISTS: usize = 2 << 10;

thread_local! {
    static BYTES: Pool<u8> = const { Pool::new(3 << 10, 256) };
    static LINES: Pool<Line> = const { Pool::new(48, 256) };
}

/// Names are tokens, and values hold no control but a tab. Whoever adds a field has made sure of that.
pub struct Fields {
    bytes: Vec<u8>,
    lines: Vec<Line>,
    /// A bit for each [`Header`] that is among them.
    present: u64,
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub known: Option<Header>,
}

/// A place in the buffer of one [`Fields`]. It stays good through every edit.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy)]
struct Line {
    name: Span,
    value: Span,
    known: Option<Header>,
}

impl Fields {
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        self.lines.iter().map(|line| line.in_buffer(&self.bytes))
    }

    #[inline]
    pub fn contains(&self, header: Header) -> bool {
        self.present & header.bit() != 0
    }

    /// The first value.
    #[inline]
    pub fn get<'a>(&'a self, name: impl Into<FieldName<'a>>) -> Option<&'a [u8]> {
        self.get_all(name).next()
    }

    #[inline]
    pub fn get_all<'a>(&'a self, name: impl Into<FieldName<'a>>) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.spans_of(name.into()).map(|value| self.text(value))
    }

    /// The members of a comma-separated field, over all its lines.
    #[inline]
    pub fn tokens(&self, header: Header) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.get_all(header).flat_map(|value| value.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
    }

    #[inline]
    pub fn has_token(&self, header: Header, token: &str) -> bool {
        self.contains(header) && self.tokens(header).any(|candidate| candidate.eq_ignore_ascii_case(token.as_bytes()))
    }

    #[inline]
    pub fn append<'a>(&mut self, name: impl Into<FieldName<'a>>, value: impl AsRef<[u8]>) {
        self.append_line(name.into(), value.as_ref());
    }

    fn append_line(&mut self, name: FieldName<'_>, value: &[u8]) {
        let start = self.bytes.len();
        debug_assert!(!value.iter().any(|byte| matches!(byte, b'\r' | b'\n' | 0)));
        // As a whole line, so that it can be written in one piece with its neighbours.
        write_line(&mut self.bytes, name.text, value);
        let colon = start + name.text.len();
        self.push(Line {
            name: (start..colon).into(),
            value: (colon + 2..colon + 2 + value.len()).into(),
            known: name.known,
        });
    }

    /// Leaves one field of this name, in the place and the spelling of the first if there was one.
    #[inline]
    pub fn set<'a>(&mut self, name: impl Into<FieldName<'a>>, value: impl AsRef<[u8]>) {
        let name = name.into();
        if self.spans_of(name).next().is_none() {
            return self.append(name, value);
        }
        let value = self.store(value.as_ref());
        self.set_span(name, value);
    }

    #[inline]
    pub fn remove<'a>(&mut self, name: impl Into<FieldName<'a>>) {
        let name = name.into();
        if name.known.is_none_or(|header| self.contains(header)) {
            self.retain(|field| !field.is_named(name));
        }
    }

    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(Field<'_>) -> bool) {
        let mut present = 0;
        self.lines.retain(|line| {
            let is_kept = keep(line.in_buffer(&self.bytes));
            if is_kept {
                present |= line.known.map_or(0, Header::bit);
            }
            is_kept
        });
        self.present = present;
    }

    /// Makes one line of all that have this name.
    pub fn join(&mut self, header: Header, separator: &[u8]) {
        if self.get_all(header).nth(1).is_some() {
            let joined = self.get_all(header).collect::<Vec<_>>().join(separator);
            self.set(header, joined);
        }
    }

    pub fn append_map(&mut self, map: &HeaderMap) {
        for (name, value) in map {
            self.append(name.as_str(), value);
        }
    }

    /// For HTTP/2 and the cache, which spell names in lower case.
    pub fn to_map(&self) -> HeaderMap {
        self.to_map_of(|_| true)
    }

    pub fn to_map_of(&self, is_wanted: impl Fn(&Field<'_>) -> bool) -> HeaderMap {
        let count = self.iter().filter(&is_wanted).count();
        if count == 0 {
            return HeaderMap::new();
        }
        // The values share one copy.
        let shared = bytes::Bytes::copy_from_slice(&self.bytes);
        let mut map = HeaderMap::with_capacity(count + 1);
        for line in self.lines.iter().filter(|line| is_wanted(&line.in_buffer(&self.bytes))) {
            let name = line.known.map_or_else(|| HeaderName::from_bytes(self.text(line.name)), |it| Ok(it.name()));
            let value = HeaderValue::from_maybe_shared(shared.slice(line.value.range()));
            if let (Ok(name), Ok(value)) = (name, value) {
                map.append(name, value);
            }
        }
        map
    }

    /// Copies a head, in which httparse has found `parsed`. Offsets into `head` are good for the copy.
    pub(crate) fn from_parsed(head: &[u8], parsed: &[httparse::Header<'_>]) -> Self {
        let mut fields = Self::default();
        fields.bytes.extend_from_slice(head);
        for field in parsed {
            let name = field.name.as_bytes();
            let known = Header::of(name);
            fields.push(Line { name: Span::of(name, head), value: Span::of(field.value, head), known });
        }
        fields
    }

    /// Turns the line breaks inside folded values into spaces.
    pub(crate) fn unfold(&mut self) {
        for line in &self.lines {
            for byte in &mut self.bytes[line.value.range()] {
                if matches!(byte, b'\r' | b'\n') {
                    *byte = b' ';
                }
            }
        }
    }

    /// What one pass over them takes, to parse, edit or write them, in the scheduler's units.
    #[inline]
    pub fn work(&self) -> usize {
        self.bytes.len() / 2 + 48 * self.lines.len()
    }

    /// Whether the lists that the proxy itself takes apart are short enough for that to cost little.
    #[inline]
    pub(crate) fn has_short_lists(&self) -> bool {
        use Header::{Connection, ContentLength, Expect, Te, TransferEncoding, Upgrade};
        let is_list = |line: &&Line| {
            matches!(line.known, Some(Connection | ContentLength | Expect | Te | TransferEncoding | Upgrade))
        };
        self.bytes.len() <= MAX_LISTS
            || self.lines.iter().filter(is_list).map(|line| line.value.range().len()).sum::<usize>() <= MAX_LISTS
    }

    /// The size of the buffer, which is at least that of the names and values.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(crate) fn text(&self, span: Span) -> &[u8] {
        &self.bytes[span.range()]
    }

    #[inline]
    pub(crate) fn store(&mut self, text: &[u8]) -> Span {
        debug_assert!(!text.iter().any(|byte| matches!(byte, b'\r' | b'\n' | 0)));
        let start = self.bytes.len();
        self.bytes.extend_from_slice(text);
        Span::from(start..self.bytes.len())
    }

    #[inline]
    pub(crate) fn spans_of<'a>(&'a self, name: FieldName<'a>) -> impl DoubleEndedIterator<Item = Span> {
        let lines = if name.known.is_none_or(|header| self.contains(header)) { &self.lines[..] } else { &[] };
        lines.iter().filter(move |line| line.is_named(name, &self.bytes)).map(|line| line.value)
    }

    /// Like `set`, for a value that is in the buffer already.
    #[inline]
    pub(crate) fn set_span(&mut self, name: FieldName<'_>, value: Span) {
        if name.known.is_none_or(|header| self.contains(header)) && self.replace_value(name, value) {
            return;
        }
        let name_span = self.store(name.text);
        self.bytes.extend_from_slice(b": ");
        let start = self.bytes.len();
        self.bytes.extend_from_within(value.range());
        self.push(Line { name: name_span, value: (start..self.bytes.len()).into(), known: name.known });
        self.bytes.extend_from_slice(b"\r\n");
    }

    /// Writes each as an HTTP/1 line, but leaves those of the names in `own` to `write_own`.
    #[inline]
    pub(crate) fn write_lines(
        &self,
        out: &mut Vec<u8>,
        own: [Header; 2],
        mut write_own: impl FnMut(&mut Vec<u8>, Field<'_>),
    ) {
        // Lines that lie in the buffer just as they would be written, one after another, are copied together.
        let mut run = 0..0;
        for line in &self.lines {
            let is_own = line.known.is_some_and(|header| own.contains(&header));
            match line.whole(&self.bytes).filter(|_| !is_own) {
                Some(whole) if whole.start == run.end => run.end = whole.end,
                Some(whole) => out.extend_from_slice(&self.bytes[std::mem::replace(&mut run, whole)]),
                None => {
                    out.extend_from_slice(&self.bytes[std::mem::take(&mut run)]);
                    let field = line.in_buffer(&self.bytes);
                    if is_own { write_own(out, field) } else { write_line(out, field.name, field.value) }
                }
            }
        }
        out.extend_from_slice(&self.bytes[run]);
    }

    /// Returns whether there was a field of that name. Only the first is left.
    fn replace_value(&mut self, name: FieldName<'_>, value: Span) -> bool {
        let mut is_set = false;
        self.lines.retain_mut(|line| {
            if !line.is_named(name, &self.bytes) {
                return true;
            }
            line.value = value;
            !std::mem::replace(&mut is_set, true)
        });
        is_set
    }

    #[inline]
    fn push(&mut self, line: Line) {
        self.present |= line.known.map_or(0, Header::bit);
        self.lines.push(line);
    }
}

#[inline]
pub(crate) fn write_line(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    out.extend_from_slice(name);
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

pub(crate) fn free_spare() {
    pool::free(&BYTES);
    pool::free(&LINES);
}

impl Field<'_> {
    #[inline]
    fn is_named(&self, name: FieldName<'_>) -> bool {
        self.known == name.known && (name.known.is_some() || self.name.eq_ignore_ascii_case(name.text))
    }
}

impl<'a> From<Field<'a>> for FieldName<'a> {
    #[inline]
    fn from(field: Field<'a>) -> Self {
        Self { text: field.name, known: field.known }
    }
}

impl Line {
    /// Where the buffer has it as `name: value` and a line break, if it does.
    #[inline]
    fn whole(&self, bytes: &[u8]) -> Option<Range<usize>> {
        let (name, value) = (self.name.range(), self.value.range());
        let has = |at: usize, wanted: &[u8; 2]| bytes.get(at..).and_then(<[u8]>::first_chunk) == Some(wanted);
        (value.start == name.end + 2 && has(name.end, b": ") && has(value.end, b"\r\n"))
            .then_some(name.start..value.end + 2)
    }

    #[inline]
    fn in_buffer<'a>(&self, bytes: &'a [u8]) -> Field<'a> {
        Field { name: &bytes[self.name.range()], value: &bytes[self.value.range()], known: self.known }
    }

    #[inline]
    fn is_named(&self, name: FieldName<'_>, bytes: &[u8]) -> bool {
        self.known == name.known && (name.known.is_some() || self.in_buffer(bytes).is_named(name))
    }
}

impl Span {
    /// Where `part` lies in `whole`.
    #[inline]
    pub(crate) fn of(part: &[u8], whole: &[u8]) -> Self {
        if part.is_empty() {
            return Self::default();
        }
        let start = part.as_ptr().addr() - whole.as_ptr().addr();
        Self::from(start..start + part.len())
    }

    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl From<Range<usize>> for Span {
    #[inline]
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start as u32, end: range.end as u32 }
    }
}

impl Default for Fields {
    #[inline]
    fn default() -> Self {
        Self { bytes: pool::take(&BYTES), lines: pool::take(&LINES), present: 0 }
    }
}

impl Clone for Fields {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        copy.bytes.extend_from_slice(&self.bytes);
        copy.lines.extend_from_slice(&self.lines);
        copy.present = self.present;
        copy
    }
}

impl From<&HeaderMap> for Fields {
    fn from(map: &HeaderMap) -> Self {
        let mut fields = Self::default();
        fields.append_map(map);
        fields
    }
}

impl Drop for Fields {
    #[inline]
    fn drop(&mut self) {
        pool::give_back(&BYTES, std::mem::take(&mut self.bytes));
        pool::give_back(&LINES, std::mem::take(&mut self.lines));
    }
}

/// As `name: value|name: value`.
impl fmt::Debug for Fields {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> =
            self.iter().map(|field| format!("{}: {}", field.name.escape_ascii(), field.value.escape_ascii())).collect();
        out.write_str(&lines.join("|"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn edits_do_what_they_would_to_a_list(
            edits in prop::collection::vec((0..3, "[hH]ost|[tT][eE]|x-[aAb]", "[a-c]{0,2}"), 0..20),
        ) {
            let mut fields = Fields::default();
            let mut model: Vec<(String, String)> = Vec::new();
            for (kind, name, value) in edits {
                let is_same = |other: &(String, String)| other.0.eq_ignore_ascii_case(&name);
                let first = model.iter().position(is_same);
                match (kind, first) {
                    (0, _) => {
                        fields.remove(&*name);
                        model.retain(|other| !is_same(other));
                    }
                    (1, Some(first)) => {
                        fields.set(&*name, &value);
                        let spelling = model[first].0.clone();
                        model.retain(|other| !is_same(other));
                        model.insert(first, (spelling, value));
                    }
                    _ => {
                        if kind == 1 { fields.set(&*name, &value) } else { fields.append(&*name, &value) }
                        model.push((name, value));
                    }
                }
                let lines: Vec<_> = model.iter().map(|(name, value)| format!("{name}: {value}")).collect();
                prop_assert_eq!(format!("{fields:?}"), lines.join("|"));
                prop_assert_eq!(fields.contains(Header::Host), model.iter().any(|(name, _)| name.ends_with("ost")));
            }
        }
    }
}

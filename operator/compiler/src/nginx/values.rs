//! The kinds of value that annotations, the ConfigMap and snippets are written in. An error says what was expected.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use evenkeel_config::{Name, host};
use http::HeaderName;
use ipnet::IpNet;

use crate::decode::{is_off, is_on};

pub(crate) type Parsed<T> = Result<T, String>;

const MAX_LINE: usize = 8192;
const MAX_LIST: usize = 256;
const MAX_RANGES: usize = 4096;
/// They frame a message or manage its connection, which is the proxy's business. Gateway API's filters have a longer
/// list, but Ingresses that were written for nginx set `Host`, `Expect` and `Proxy-Connection`.
const FRAMING_HEADERS: [&str; 7] =
    ["connection", "content-length", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];

/// As Go spells them.
pub(crate) fn boolean(text: &str) -> Parsed<bool> {
    match text {
        _ if is_on(text) => Ok(true),
        _ if is_off(text) => Ok(false),
        _ => Err(format!("{text:?} must be \"true\" or \"false\"")),
    }
}

pub(crate) fn on_or_off(text: &str) -> Parsed<bool> {
    one_of(text, &[("on", true), ("off", false)])
}

pub(crate) fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("{text:?} must be one of {}", names.join(", "))
    })
}

pub(crate) fn number<T>(text: &str, range: RangeInclusive<T>) -> Parsed<T>
where
    T: std::str::FromStr + PartialOrd + std::fmt::Display,
{
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("{text:?} must be a whole number from {} to {}", range.start(), range.end()))
}

pub(crate) fn count(text: &str) -> Parsed<u32> {
    number(text, 0..=u32::MAX)
}

/// In bytes.
pub(crate) fn size(text: &str) -> Parsed<u64> {
    let digits = text.trim_end_matches(|it: char| it.is_ascii_alphabetic());
    let unit = one_of(&text[digits.len()..], &[("", 1), ("k", 1 << 10), ("m", 1 << 20), ("g", 1 << 30)]);
    let size = digits.parse::<u64>().ok().zip(unit.ok()).and_then(|(count, unit)| count.checked_mul(unit));
    size.ok_or_else(|| format!("{text:?} must be a size such as 512k, 8m or 1g"))
}

/// A time such as `1h30m`, in seconds.
pub(crate) fn duration(text: &str) -> Parsed<u32> {
    let invalid = || format!("{text:?} must be a time such as 30s, 10m or 7d");
    let mut total: u32 = 0;
    for part in text.split_inclusive(|it: char| it.is_ascii_alphabetic()) {
        let digits = part.trim_end_matches(|it: char| it.is_ascii_alphabetic());
        let unit = match &part[digits.len()..] {
            "" | "s" => 1,
            "m" => 60,
            "h" => 3600,
            "d" => 86_400,
            "w" => 7 * 86_400,
            "M" => 30 * 86_400,
            "y" => 365 * 86_400,
            _ => return Err(invalid()),
        };
        let seconds = digits.trim().parse::<u32>().ok().and_then(|count| count.checked_mul(unit));
        total = seconds.and_then(|seconds| total.checked_add(seconds)).ok_or_else(invalid)?;
    }
    if text.is_empty() { Err(invalid()) } else { Ok(total) }
}

/// The items between commas.
pub(crate) fn list<T>(text: &str, item: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    at_most(MAX_LIST, text.split(',').map(str::trim), item)
}

/// The items between spaces.
pub(crate) fn words<T>(text: &str, item: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    at_most(MAX_LIST, text.split_whitespace(), item)
}

fn at_most<'a, T>(
    limit: usize,
    texts: impl Iterator<Item = &'a str>,
    item: impl Fn(&str) -> Parsed<T>,
) -> Parsed<Vec<T>> {
    let texts: Vec<_> = texts.filter(|text| !text.is_empty()).take(limit + 1).collect();
    if texts.len() > limit {
        return Err(format!("it may have at most {limit} items"));
    }
    texts.into_iter().map(item).collect()
}

pub(crate) fn range(text: &str) -> Parsed<IpNet> {
    let range = text.parse::<IpNet>().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
    range.map(|range| range.trunc()).ok_or_else(|| format!("{text:?} must be an address or a range such as 10.0.0.0/8"))
}

pub(crate) fn ranges(text: &str) -> Parsed<Vec<IpNet>> {
    let ranges = at_most(MAX_RANGES, text.split(',').map(str::trim), range)?;
    if ranges.is_empty() { Err(format!("{text:?} names no address")) } else { Ok(ranges) }
}

/// Every address there is.
pub(crate) fn all_ranges() -> [IpNet; 2] {
    [IpNet::V4(Default::default()), IpNet::V6(Default::default())]
}

/// In lower case.
pub(crate) fn header_name(text: &str) -> Parsed<String> {
    let name = HeaderName::try_from(text).map_err(|_| format!("{text:?} must be the name of a header"))?;
    Ok(name.as_str().to_owned())
}

/// The name of a header that may be set or removed.
pub(crate) fn editable_header(text: &str) -> Parsed<String> {
    let name = header_name(text)?;
    if FRAMING_HEADERS.contains(&name.as_str()) { Err(format!("only the proxy sets {text}")) } else { Ok(name) }
}

/// Text that can stand in a header.
pub(crate) fn line(text: &str) -> Parsed<String> {
    if text.len() > MAX_LINE {
        return Err(format!("a value may have at most {MAX_LINE} bytes"));
    }
    if text.chars().any(|it| it.is_control() && it != '\t') {
        return Err(format!("{text:?} must be one line, with no control character"));
    }
    Ok(text.to_owned())
}

/// The name of a cookie, in the case given.
pub(crate) fn token(text: &str) -> Parsed<String> {
    header_name(text)
        .map(|_| text.to_owned())
        .map_err(|_| format!("{text:?} must be a name with no space or separator"))
}

pub(crate) fn error_status(text: &str) -> Parsed<u16> {
    number(text, 400..=599)
}

pub(crate) fn redirect_status(text: &str) -> Parsed<u16> {
    one_of(text, &[("301", 301), ("302", 302), ("303", 303), ("307", 307), ("308", 308)])
}

pub(crate) fn host_name(text: &str) -> Parsed<String> {
    host::dns_name(text).map(Into::into).ok_or_else(|| format!("{text:?} must be a DNS name"))
}

/// The name of a Kubernetes object, or of a namespace.
pub(crate) fn object_name(text: &str) -> Parsed<Name> {
    let is_plain = text.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-' || it == b'.');
    let is_name = is_plain && text.len() <= 253 && text.starts_with(|it: char| it.is_ascii_alphanumeric());
    if is_name { Ok(text.into()) } else { Err(format!("{text:?} cannot be the name of an object")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_are_read_as_nginx_reads_them() {
        assert_eq!([size("0"), size("8k"), size("8M"), size("1g")], [Ok(0), Ok(8192), Ok(8 << 20), Ok(1 << 30)]);
        for wrong in ["", "m", "8mb", "8Mi", "1.5m", "-1", "99999999999999999999g"] {
            assert!(size(wrong).is_err(), "{wrong}");
        }
        assert_eq!([duration("90"), duration("1h30m"), duration("1h 30m")], [Ok(90), Ok(5400), Ok(5400)]);
        assert_eq!([duration("1M"), duration("1y")], [Ok(2_592_000), Ok(31_536_000)]);
        for wrong in ["", "h", "1x", "1.5h", "999y"] {
            assert!(duration(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_list_of_ranges_may_hold_bare_addresses_and_must_hold_one() {
        let read: Vec<_> = ranges("10.1.2.3/8,\n ::1 ,").unwrap().iter().map(ToString::to_string).collect();
        assert_eq!(read, ["10.0.0.0/8", "::1/128"]);
        assert!(ranges(" , ").is_err() && ranges("10.0.0.0/33").is_err() && ranges("10.0.0.1 10.0.0.2").is_err());
    }
}

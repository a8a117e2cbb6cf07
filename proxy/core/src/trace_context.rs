//! W3C Trace Context: which trace a request belongs to, and whether it gets a span.

use evenkeel_config::Sampling;

use crate::head::Fields;

pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";
/// What a tracer must pass on. A longer state reaches the backend, and is left out of the span.
const MAX_STATE: usize = 512;
const LENGTH: usize = 55;
const SAMPLED: u8 = 1;
/// Level 2's flag for a trace id that is random. It belongs to the trace, so it is passed on.
const RANDOM: u8 = 2;

/// What a `traceparent` header says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace_id: u128,
    pub span_id: u64,
    flags: u8,
}

/// The proxy's place in a trace.
#[derive(Clone, Copy, Debug)]
pub struct TraceContext {
    pub own: TraceParent,
    pub caller: Option<TraceParent>,
}

impl TraceParent {
    /// `None` unless there is exactly one, and it is valid.
    pub fn of(fields: &Fields) -> Option<Self> {
        let mut values = fields.get_all(TRACEPARENT);
        Self::parse(values.next()?).filter(|_| values.next().is_none())
    }

    fn parse(value: &[u8]) -> Option<Self> {
        let (known, rest) = value.split_at_checked(LENGTH)?;
        let mut parts = str::from_utf8(known).ok()?.split('-');
        let mut number = |digits| {
            let is_hex = |part: &&str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(parts.next().filter(|part| part.len() == digits).filter(is_hex)?, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (number(2)?, number(32)?, number(16)? as u64, number(2)? as u8);
        // A later version may add fields.
        let ends_well = rest.is_empty() || version > 0 && rest.starts_with(b"-");
        (version < 0xff && ends_well && trace_id > 0 && span_id > 0).then_some(Self { trace_id, span_id, flags })
    }

    pub fn is_sampled(&self) -> bool {
        self.flags & SAMPLED != 0
    }
}

/// The caller's `tracestate`, as one line.
pub fn trace_state(fields: &Fields) -> Option<String> {
    let mut length = 0;
    let lines = fields.get_all(TRACESTATE).map(|line| {
        length += line.len() + 1;
        str::from_utf8(line).ok().filter(|line| length <= MAX_STATE + 1 && line.is_ascii())
    });
    Some(lines.collect::<Option<Vec<_>>>()?.join(","))
}

impl TraceContext {
    pub fn new(caller: Option<TraceParent>, sampling: Sampling) -> Self {
        // Not by the trace id, which a client can choose.
        let is_sampled = match caller {
            Some(caller) if sampling.follows_caller => caller.is_sampled(),
            _ => fastrand::u32(..1_000_000) < sampling.per_million,
        };
        let own = TraceParent {
            trace_id: caller.map_or_else(|| fastrand::u128(1..), |caller| caller.trace_id),
            span_id: fastrand::u64(1..),
            flags: caller.map_or(0, |caller| caller.flags & RANDOM) | u8::from(is_sampled),
        };
        Self { own, caller }
    }

    /// Makes the backend's span a child of the proxy's, or where that is not recorded, leaves it the caller's.
    pub fn pass_on(&self, fields: &mut Fields) {
        match self.caller {
            Some(_) if !self.own.is_sampled() => return,
            Some(_) => {}
            None => fields.remove(TRACESTATE),
        }
        let TraceParent { trace_id, span_id, flags } = self.own;
        fields.set(TRACEPARENT, format!("00-{trace_id:032x}-{span_id:016x}-{flags:02x}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "0123456789abcdef0123456789abcdef";

    fn parsed(values: &[String]) -> Option<TraceParent> {
        let mut fields = Fields::default();
        for value in values {
            fields.append("TraceParent", value);
        }
        TraceParent::of(&fields)
    }

    #[test]
    fn only_one_header_in_the_standards_form_is_believed() {
        let good = format!("00-{TRACE}-00000000000000ff-01");
        assert_eq!(parsed(std::slice::from_ref(&good)).map(|it| (it.span_id, it.is_sampled())), Some((255, true)));
        assert!(parsed(&[format!("01-{TRACE}-00000000000000ff-00-later")]).is_some());
        assert_eq!(parsed(&[good.clone(), good.clone()]), None);
        for bad in [
            good.to_uppercase(),
            format!("{good}-more"),
            good.replacen("00", "ff", 1),
            good.replacen("00", "+0", 1),
            good.replace("ff", "00"),
            good.replace(TRACE, &"0".repeat(32)),
            good.replace("ef0", "é0"),
            good[1..].to_owned(),
        ] {
            assert_eq!(parsed(std::slice::from_ref(&bad)), None, "{bad}");
        }
    }

    #[test]
    fn a_caller_decides_only_where_it_is_followed() {
        fastrand::seed(1);
        let caller = |flags| parsed(&[format!("00-{TRACE}-00000000000000ff-{flags}")]);
        let sampled = |caller, follows_caller| {
            let sampling = Sampling { per_million: 100_000, follows_caller };
            (0..1000).filter(|_| TraceContext::new(caller, sampling).own.is_sampled()).count()
        };
        assert_eq!((sampled(caller("01"), true), sampled(caller("00"), true)), (1000, 0));
        for count in [sampled(None, true), sampled(caller("01"), false), sampled(caller("00"), false)] {
            assert!((70..130).contains(&count), "{count}");
        }
    }
}

//! Whether a request meets a route's conditions on its method, headers and query.

use evenkeel_config::Conditions;
use http::Request;
use percent_encoding::percent_decode_str;

/// A request, as routes may see it.
pub(crate) struct Asked<'a, B> {
    pub(crate) request: &'a Request<B>,
    /// As the client spelled it, wherever its protocol put it.
    pub(crate) host: &'a [u8],
    pub(crate) path_key: &'a [u8],
    /// Whether a header is one that clients may not set, and so cannot choose a route with.
    pub(crate) is_hidden: &'a dyn Fn(&str) -> bool,
}

impl<B> Asked<'_, B> {
    pub(super) fn meets(&self, conditions: &Conditions) -> bool {
        let last_segment = || self.path_key.rsplit(|byte| *byte == b'/').next();
        conditions.method.as_ref().is_none_or(|method| method == self.request.method().as_str())
            && conditions.last_segment.as_ref().is_none_or(|wanted| last_segment() == Some(wanted.as_bytes()))
            && conditions.headers.iter().all(|(name, value)| self.has_header(name, value))
            && conditions.query.iter().all(|(name, value)| self.has_parameter(name, value))
    }

    fn has_header(&self, name: &str, value: &str) -> bool {
        if name == "host" {
            return self.host == value.as_bytes();
        }
        self.request.headers().get_all(name).iter().any(|line| line == value) && !(self.is_hidden)(name)
    }

    /// Only the first parameter of a name counts.
    fn has_parameter(&self, name: &str, value: &str) -> bool {
        let spells = |encoded, wanted: &str| percent_decode_str(encoded).eq(wanted.bytes());
        let pairs = self.request.uri().query().unwrap_or_default().split('&');
        let mut pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs.find(|(found, _)| spells(found, name)).is_some_and(|(_, found)| spells(found, value))
    }
}

//! Whether a request meets a route's conditions on its method, headers and query.

use evenkeel_config::Conditions;
use http::HeaderMap;

use super::parameters::{self, ParameterIndex};
use crate::head::RequestHead;
use crate::work::{Paused, Work};

/// A head with more fields than this is indexed before conditions search it.
const MAX_SEARCHED: usize = 64;

/// A request, as routes may see it.
pub struct RouteQuery<'a> {
    pub head: &'a RequestHead,
    pub path_key: &'a [u8],
    /// Whether a header is one that clients may not set, and so cannot choose a route with.
    pub is_hidden: &'a dyn Fn(&str) -> bool,
}

/// Of one large request. Each is made when a condition first needs it.
#[derive(Default)]
pub(super) struct Indexes {
    headers: Option<Box<HeaderMap>>,
    parameters: Option<Box<ParameterIndex>>,
}

impl RouteQuery<'_> {
    pub(super) fn meets(
        &self,
        conditions: &Conditions,
        indexes: &mut Indexes,
        work: &mut Work,
    ) -> Result<bool, Paused> {
        let ends_in =
            |segment: &str| self.path_key.strip_suffix(segment.as_bytes()).is_some_and(|it| it.ends_with(b"/"));
        if conditions.method.as_ref().is_some_and(|method| method != self.head.method.as_str())
            || conditions.last_segment.as_ref().is_some_and(|segment| !ends_in(segment))
        {
            return Ok(false);
        }
        if !conditions.headers.is_empty() && self.head.fields.len() > MAX_SEARCHED && indexes.headers.is_none() {
            indexes.headers = Some(Box::new(self.head.fields.to_map()));
            work.add(self.head.fields.work());
            work.pause_if_spent()?;
        }
        let query = if conditions.query.is_empty() { b"" } else { self.head.query().unwrap_or_default() };
        work.add(query.len() / 16);
        if query.len() > parameters::MAX_SEARCHED {
            indexes.parameters.get_or_insert_with(|| Box::new(ParameterIndex::for_query(query))).fill(query, work)?;
        }
        let (headers, parameters) = (indexes.headers.as_deref(), indexes.parameters.as_deref());
        Ok(conditions.headers.iter().all(|(name, value)| self.has_header(name, value, headers, work))
            && conditions.query.iter().all(|(name, value)| parameters::has(query, name, value, parameters, work)))
    }

    fn has_header(&self, name: &str, value: &str, index: Option<&HeaderMap>, work: &mut Work) -> bool {
        let fields = &self.head.fields;
        // Texts are compared only where their lengths agree, so the head's size bounds that.
        work.add(64 + 2 * name.len() + (fields.len() * (name.len() + value.len())).min(fields.size()) / 32);
        if name == "host" {
            return self.head.authority() == Some(value.as_bytes());
        }
        let is_there = match index {
            Some(index) => index.get_all(name).iter().inspect(|_| work.add(3)).any(|line| line == value),
            None => {
                work.add(3 * fields.len());
                fields.get_all(name).any(|line| line == value.as_bytes())
            }
        };
        is_there && !(self.is_hidden)(name)
    }
}

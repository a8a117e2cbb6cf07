//! Applies a route's filters. They come after the strip lists, so none of those removes what a filter adds.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{Filters, HeaderEdit};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use crate::failure::Failure;

/// The route's, and then its chosen backend's.
#[derive(Default)]
pub(super) struct Chain(pub(super) [Option<Arc<Filters>>; 2]);

impl Chain {
    pub(super) fn edit_request(&self, headers: &mut HeaderMap) {
        self.request_edits().for_each(|edit| apply(edit, headers));
    }

    pub(super) fn edit_response(&self, headers: &mut HeaderMap) {
        self.all().flat_map(|filters| &filters.response).for_each(|edit| apply(edit, headers));
    }

    pub(super) fn edit_target(&self, target: &mut Uri) -> Result<(), Failure> {
        if let Some(edit) = self.all().find_map(|filters| filters.path.as_ref()) {
            let edited = PathAndQuery::try_from(with_query(edit.apply(target.path()), target));
            *target = edited.map_err(|_| Failure::BadPath)?.into();
        }
        Ok(())
    }

    pub(super) fn request_edits(&self) -> impl Iterator<Item = &HeaderEdit> {
        self.all().flat_map(|filters| &filters.request)
    }

    /// The host to give the backend in place of the client's.
    pub(super) fn host(&self) -> Option<&str> {
        self.all().find_map(|filters| filters.host.as_deref())
    }

    pub(super) fn timeout(&self, is_at_backend: bool) -> Option<Duration> {
        let filters = self.0[0].as_ref()?;
        filters.request_timeout.into_iter().chain(filters.backend_timeout.filter(|_| is_at_backend)).min()
    }

    fn all(&self) -> impl Iterator<Item = &Filters> {
        self.0.iter().flatten().map(AsRef::as_ref)
    }
}

pub(super) fn with_query(mut path: String, target: &Uri) -> String {
    if let Some(query) = target.query() {
        path.extend(["?", query]);
    }
    path
}

/// The compiler lets through only names and values that are valid.
fn apply(edit: &HeaderEdit, headers: &mut HeaderMap) {
    let field = |name: &str, value: &str| HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
    match edit {
        HeaderEdit::Set(name, value) => drop(field(name, value).map(|(name, value)| headers.insert(name, value))),
        HeaderEdit::Add(name, value) => drop(field(name, value).map(|(name, value)| headers.append(name, value))),
        HeaderEdit::Remove(name) => drop(headers.remove(name)),
    }
}

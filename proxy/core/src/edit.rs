//! Turns a client's request into the backend's, and a response into the client's. Removals come first, so that none
//! can remove what the proxy or a route adds.

use evenkeel_config::StripLists;

use crate::failure::Failure;
use crate::forwarded::{self, ClientIdentity, Forwarder, Trust};
use crate::head::{Fields, Header, RequestHead, ResponseHead};
use crate::hop::{HopOptions, may_be_trailer};
use crate::loops;
use crate::name_set::NameSet;
use crate::policy::Policies;

const MAX_REQUEST_ID: usize = 128;

/// Strip lists, compiled.
pub struct StripSets {
    pub request: NameSet,
    pub response: NameSet,
}

/// The rules for one tenant's messages.
pub struct Editor<'a> {
    pub trust: &'a Trust,
    pub for_all: &'a StripSets,
    pub of_tenant: &'a StripSets,
}

impl StripSets {
    pub fn new(lists: &StripLists) -> Self {
        Self { request: NameSet::new(&lists.request), response: NameSet::new(&lists.response) }
    }
}

impl Editor<'_> {
    /// For a request that has been routed.
    pub fn edit_request(
        &self,
        head: &mut RequestHead,
        has_body: bool,
        from: &Forwarder,
        client: &ClientIdentity,
        policies: &Policies,
    ) -> Result<HopOptions, Failure> {
        let passes = loops::count(&head.fields)?;
        let options = HopOptions::pass_on(head, has_body, |name| {
            // CGI turns `Proxy` into the variable that tells a backend's own requests where to go.
            self.strips_from_request(name)
                || self.trust.disbelieves(client, name)
                || name.eq_ignore_ascii_case(b"proxy")
        });
        if let Some(authority) = head.authority.filter(|_| head.fields.get(Header::Host) != head.authority()) {
            head.fields.set_span(Header::Host.into(), authority);
        }
        from.add_to(head, client);
        ensure_request_id(&mut head.fields);
        policies.edit_request(head)?;
        loops::mark(&mut head.fields, passes);
        Ok(options)
    }

    /// No proxy puts its claims in trailers, so there they are believed from nobody.
    pub fn edit_request_trailers(&self, trailers: &mut Fields) {
        trailers.retain(|field| {
            let name = field.name;
            may_be_trailer(name)
                && !(self.strips_from_request(name)
                    || forwarded::is_forwarding_header(name)
                    || name.eq_ignore_ascii_case(b"proxy"))
        });
    }

    /// For what a backend sent. It comes after the cache has seen that, so that no list can hide a `Set-Cookie` from it.
    pub fn strip_response(&self, fields: &mut Fields) {
        if !(self.for_all.response.is_empty() && self.of_tenant.response.is_empty()) {
            fields.retain(|field| !self.strips_from_response(field.name));
        }
    }

    pub fn edit_response_trailers(&self, trailers: &mut Fields) {
        trailers.retain(|field| may_be_trailer(field.name) && !self.strips_from_response(field.name));
    }

    /// For every final response, the proxy's own too.
    pub fn edit_response(&self, head: &mut ResponseHead, policies: &Policies) {
        if !head.fields.contains(Header::Server)
            && !policies.decides_server()
            && !self.strips_from_response(Header::Server.as_str().as_bytes())
        {
            head.fields.append(Header::Server, "evenkeel");
        }
        policies.edit_response(head);
    }

    #[inline]
    pub fn strips_from_request(&self, name: &[u8]) -> bool {
        self.for_all.request.contains(name) || self.of_tenant.request.contains(name)
    }

    #[inline]
    fn strips_from_response(&self, name: &[u8]) -> bool {
        self.for_all.response.contains(name) || self.of_tenant.response.contains(name)
    }
}

/// A sane id from further out is kept, so that one id follows the request all the way.
pub fn ensure_request_id(fields: &mut Fields) {
    let is_sane = |id: &[u8]| !id.is_empty() && id.len() <= MAX_REQUEST_ID && id.iter().all(u8::is_ascii_graphic);
    let given = fields.spans_of(Header::XRequestId.into()).next().filter(|id| is_sane(fields.text(*id)));
    match given {
        Some(id) => fields.set_span(Header::XRequestId.into(), id),
        None => fields.set(Header::XRequestId, new_request_id()),
    }
}

pub fn new_request_id() -> [u8; 32] {
    let mut digits = [0; 32];
    fastrand::fill(&mut digits);
    digits.map(|byte| byte % 16).map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 })
}

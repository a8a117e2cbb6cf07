//! The last stages on the way in, which every forwarded request goes through: its edits, the cache, and the attempts.

use std::rc::Rc;

use evenkeel_core::failure::Failure;
use evenkeel_core::forwarded::ClientIdentity;
use evenkeel_core::head::RequestHead;
use evenkeel_core::hop::{HopOptions, has_connection_bound_credentials};
use evenkeel_core::policy::Policies;
use evenkeel_runtime::spend;

use super::attempts::{self, Destination};
use super::routing::CacheScope;
use super::state::Exchange;
use super::{Client, Response, cache};
use crate::backend::Backend;
use crate::body::Body;

pub(super) async fn edit(
    exchange: &Exchange<'_>,
    client: &Client,
    head: &mut RequestHead,
    has_body: bool,
    identity: &ClientIdentity,
    policies: &Policies,
) -> Result<HopOptions, Failure> {
    // For editing the head, and for writing it.
    spend(2 * head.fields.work()).await;
    let tenant = exchange.tracker.tenant();
    let options =
        client.edit(tenant, |editor| editor.edit_request(head, has_body, &client.forwarder, identity, policies))?;
    if let Some(trace) = exchange.tracker.record.trace() {
        trace.pass_on(&mut head.fields);
    }
    Ok(options)
}

pub(super) async fn prepare(
    exchange: &Exchange<'_>,
    client: &Client,
    backend: Rc<Backend>,
    head: &mut RequestHead,
    body: &Body,
    identity: &ClientIdentity,
    policies: &Policies,
) -> Result<Destination, Failure> {
    let options = edit(exchange, client, head, !body.is_ended(), identity, policies).await?;
    let is_private = has_connection_bound_credentials(head) || client.private_connections.has_one_to(&backend);
    Ok(Destination { options, is_private, ..Destination::new(backend) })
}

pub(super) async fn fetch(
    exchange: &Exchange<'_>,
    client: &Client,
    destination: Destination,
    cache: Option<CacheScope>,
    head: &RequestHead,
    body: Body,
    policies: &Policies,
) -> Result<Response, Failure> {
    let Some(scope) = cache else { return attempts::forward(exchange, &destination, head, body).await };
    let key = cache::key_of(client.peer(), &scope.backend_name, head, policies);
    match cache::fresh_at_hand(exchange, &scope.cache, key, &destination, head, &body) {
        Some(response) => Ok(response),
        None => Box::pin(cache::serve(exchange, scope.cache, key, destination, head, body)).await,
    }
}

//! The stages of a request, in their one order.
//!
//! | Stage | Where |
//! | --- | --- |
//! | route, and guard: redirects | `evenkeel_core::decide` |
//! | the tenant's limits | `Tracker::check_limits` |
//! | edit the request | `evenkeel_core::edit`, and then the route's policy |
//! | cache | `cache` |
//! | attempts | `attempts` |
//! | edit the response, the proxy's own too | `respond` |

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use evenkeel_core::failure::Failure;
use evenkeel_core::forwarded::ClientIdentity;
use evenkeel_core::head::RequestHead;
use evenkeel_core::hop::has_connection_bound_credentials;
use evenkeel_core::policy::Policies;
use evenkeel_runtime::{is_stepping_aside, join, spend};

use super::attempts::{self, Destination};
use super::routing::Plan;
use super::state::Exchange;
use super::{Client, Ending, Responder, Response, Routed, cache, respond};
use crate::body::Body;

/// Answers a request on its tenant's time, or gives it up as soon as its client leaves.
pub(crate) async fn serve(client: &Client, routed: &mut Routed, body: Body, responder: &dyn Responder) -> Ending {
    let Routed { tracker, head, identity, policies, plan } = routed;
    let plan = std::mem::replace(plan, Plan::RefuseConnection);
    let exchange = Exchange::for_client(tracker, client, responder);
    let mut work = pin!(async {
        exchange.tracker.enter_ledger(matches!(plan, Plan::Forward { .. }));
        join(&exchange.tracker.tenant().account).await;
        let response = match answer(&exchange, client, plan, head, body, identity, policies).await {
            Ok(response) => response,
            Err(failure) => respond::to_failure(&exchange, head, failure),
        };
        respond::send(&exchange, client, responder, head, response, policies).await
    });
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Pending if is_stepping_aside() => Poll::Pending,
        Poll::Pending if exchange.has_lost_client() || responder.poll_closed(cx).is_ready() => {
            Poll::Ready(if exchange.has_responded() { Ending::Complete } else { Ending::Unfinished })
        }
        polled => polled,
    })
    .await
}

async fn answer(
    exchange: &Exchange<'_>,
    client: &Client,
    plan: Plan,
    head: &mut RequestHead,
    body: Body,
    identity: &ClientIdentity,
    policies: &Policies,
) -> Result<Response, Failure> {
    let tracker = exchange.tracker;
    let check_limits = || tracker.check_limits(body.remaining().unwrap_or(0));
    let (backend, cache) = match plan {
        Plan::RefuseConnection => return Err(Failure::TooManyConnections),
        Plan::Answer(head) => return Ok(Response { head, body: Body::default(), is_metered: false }),
        Plan::Fail(failure) => return check_limits().and(Err(failure)),
        Plan::Forward { backend, cache } => (backend, cache),
    };
    check_limits()?;

    // For editing the head, and for writing it.
    spend(2 * head.fields.work()).await;
    let has_body = !body.is_ended();
    let options = client
        .edit(tracker.tenant(), |editor| editor.edit_request(head, has_body, &client.forwarder, identity, policies))?;
    let is_private = has_connection_bound_credentials(head) || client.private_connections.has_one_to(&backend);
    let destination = Destination { backend, options, is_private };

    match cache {
        None => attempts::forward(exchange, &destination, head, body).await,
        Some(scope) => {
            let key = cache::key_of(client.peer(), &scope.backend_name, head, policies);
            match cache::fresh_in_memory(exchange, &scope.cache, key, &destination, head, &body) {
                Some(response) => Ok(response),
                None => Box::pin(cache::serve(exchange, scope.cache, key, destination, head, body)).await,
            }
        }
    }
}

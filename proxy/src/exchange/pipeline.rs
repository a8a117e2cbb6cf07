//! The stages of a request, in their one order.
//!
//! | Stage | Where |
//! | --- | --- |
//! | route | `evenkeel_core::decide` |
//! | guard: the client's certificate, scripts, CORS preflight, redirects, limits for each client, address lists | `rules` |
//! | the tenant's limits | `Tracker::check_limits` |
//! | authorize: passwords, and an auth service | `rules::authorize` |
//! | choose the backend, buffer the body, mirror | `rules` |
//! | edit the request | `evenkeel_core::edit`, and then the route's policy |
//! | cache | `cache` |
//! | attempts | `attempts` |
//! | edit the response, the proxy's own too: error pages, headers, compression | `rules`, and then `respond` |
//!
//! A route with no guards and no options passes over `rules`.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use evenkeel_core::failure::Failure;
use evenkeel_core::forwarded::ClientIdentity;
use evenkeel_core::head::RequestHead;
use evenkeel_core::policy::Policies;
use evenkeel_runtime::{is_stepping_aside, switch_account};

use super::routing::Plan;
use super::state::Exchange;
use super::{Client, Ending, Responder, Response, Routed, fetch, respond, rules};
use crate::body::Body;

/// Answers a request on its tenant's time, or gives it up as soon as its client leaves.
pub(crate) async fn serve(client: &Client, routed: &mut Routed, body: Body, responder: &dyn Responder) -> Ending {
    let Routed { tracker, head, identity, policies, plan } = routed;
    let plan = std::mem::replace(plan, Plan::RefuseConnection);
    let exchange = Exchange::for_client(tracker, client, responder);
    let mut work = pin!(async {
        exchange.tracker.enter_ledger(matches!(plan, Plan::Forward { .. }));
        switch_account(&exchange.tracker.tenant().account).await;
        let is_closed = matches!(plan, Plan::RefuseConnection | Plan::Fail(Failure::RouteRefused));
        let response = match policies.rules().filter(|_| !is_closed) {
            Some(rules) => {
                Box::pin(rules::answer(&exchange, client, plan, (head, body), identity, (policies, rules))).await
            }
            None => match answer(&exchange, client, plan, head, body, identity, policies).await {
                Ok(response) => response,
                Err(failure) => respond::to_failure(&exchange, head, failure),
            },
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
    let check_limits =
        |exchange: &Exchange<'_>, body: &Body| exchange.tracker.check_limits(body.remaining().unwrap_or(0));
    let (backend, cache) = match plan {
        Plan::RefuseConnection => return Err(Failure::TooManyConnections),
        Plan::Answer(head) => return Ok(Response { head, body: Body::default(), is_metered: false }),
        Plan::Fail(failure) => return check_limits(exchange, &body).and(Err(failure)),
        Plan::Forward { backend, cache } => (backend, cache),
    };
    check_limits(exchange, &body)?;

    let destination = fetch::prepare(exchange, client, backend, head, &body, identity, policies).await?;
    fetch::fetch(exchange, client, destination, cache, head, body, policies).await
}

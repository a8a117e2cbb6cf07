//! Gets a request to an endpoint and a response's head back, trying again where that is safe.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use evenkeel_config::RetryRules;
use evenkeel_core::cause::Cause;
use evenkeel_core::deadlines::Event;
use evenkeel_core::failure::Failure;
use evenkeel_core::head::{RequestHead, ResponseHead};
use evenkeel_core::hop::{self, HopOptions, has_connection_bound_credentials};
use evenkeel_core::retry::{Outcome, Permission, Retries, Setback};
use evenkeel_runtime::{Instant, Timer, expect_answer, poll_operation};
use http::StatusCode;

use super::Response;
use super::state::Exchange;
use crate::backend::{Backend, BackendError, EndpointPick, PooledConnection, SendError, failures};
use crate::body::{Body, Replay};

pub(super) struct Destination {
    pub(super) backend: Rc<Backend>,
    pub(super) options: HopOptions,
    /// The request may go on a connection that its client has signed in, so its response is for nobody else.
    pub(super) is_private: bool,
    /// In place of the backend's own choice.
    pub(super) first_choice: Option<SocketAddr>,
    /// No other endpoint may have the request.
    pub(super) is_bound: bool,
    pub(super) retries: Option<Arc<RetryRules>>,
}

/// One request on its way to a backend.
struct Attempts<'a> {
    exchange: &'a Exchange<'a>,
    destination: &'a Destination,
    request: &'a RequestHead,
    /// `None` while an attempt has it.
    body: Option<Body>,
    replay: Option<Replay>,
    retries: Retries,
    /// The endpoints that it does not go back to.
    failed: Vec<SocketAddr>,
    may_reuse: bool,
}

/// Why an attempt got no response.
enum Unanswered {
    Missed(Box<Miss>),
    /// Through no fault of the backend's.
    GivenUp(Failure),
}

struct Miss {
    endpoint: SocketAddr,
    error: BackendError,
    setback: Setback,
    /// What the client gets if there is no other attempt.
    failure: Failure,
}

impl Destination {
    pub(super) fn new(backend: Rc<Backend>) -> Self {
        Self {
            backend,
            options: HopOptions::default(),
            is_private: false,
            first_choice: None,
            is_bound: false,
            retries: None,
        }
    }

    /// `None` if there is no endpoint that may have the request but those `tried`.
    #[inline]
    fn pick(&self, tried: &[SocketAddr]) -> Option<EndpointPick> {
        let Some(address) = self.first_choice else { return self.backend.pick(tried) };
        // A pick uses up the trial that an endpoint is due, so none is made in vain.
        if tried.contains(&address) {
            return if self.is_bound && self.backend.lists(address) { None } else { self.backend.pick(tried) };
        }
        let chosen = self.backend.pick_at(address).filter(|chosen| self.is_bound || chosen.is_fit());
        chosen.or_else(|| self.backend.pick(tried))
    }

    /// The same for a retry.
    fn pick_again(&self, tried: &[SocketAddr]) -> Option<EndpointPick> {
        let may_return = self.retries.as_ref().is_some_and(|rules| rules.may_return);
        self.pick(tried).or_else(|| if may_return { self.pick(&[]) } else { None })
    }
}

/// For a response that goes straight to the client.
pub(super) async fn forward(
    exchange: &Exchange<'_>,
    destination: &Destination,
    request: &RequestHead,
    body: Body,
) -> Result<Response, Failure> {
    let (head, body) = send(exchange, destination, request, body).await?;
    Ok(deliver(exchange, head, body))
}

pub(super) fn deliver(exchange: &Exchange<'_>, mut head: ResponseHead, body: Body) -> Response {
    exchange.edit(|editor| editor.strip_response(&mut head.fields));
    Response { head, body, is_metered: true }
}

/// Gives the response as a cache may store it. Its connection is left with the exchange until the body has been read.
pub(super) async fn send(
    exchange: &Exchange<'_>,
    destination: &Destination,
    request: &RequestHead,
    body: Body,
) -> Result<(ResponseHead, Body), Failure> {
    let terms = &exchange.tracker.terms;
    terms.tenant.retry_budget.borrow_mut().handle_request();
    let mut attempts = Attempts {
        exchange,
        destination,
        request,
        body: Some(body),
        replay: None,
        retries: Retries::default(),
        failed: Vec::new(),
        may_reuse: true,
    };
    let mut pick = destination.pick(&[]).ok_or(Failure::NoEndpoints)?;
    loop {
        pick = 'next: {
            let unanswered = match attempts.connect(pick).await {
                Ok(mut connection) => match attempts.ask(&mut connection).await {
                    Ok((head, body)) => {
                        connection.note_answer();
                        if let Some(next) = attempts.retry_after_status(&connection, head.status) {
                            break 'next next;
                        }
                        exchange.hold_backend(connection, head.status);
                        if body.is_in_memory() && head.status != StatusCode::SWITCHING_PROTOCOLS {
                            exchange.note_response_read();
                        }
                        return Ok((head, body));
                    }
                    Err(unanswered) => unanswered,
                },
                Err(unanswered) => unanswered,
            };
            match unanswered {
                Unanswered::Missed(miss) => attempts.recover(&miss)?,
                Unanswered::GivenUp(failure) => return Err(failure),
            }
        };
        attempts.back_off().await?;
    }
}

impl Attempts<'_> {
    async fn connect(&self, mut pick: EndpointPick) -> Result<PooledConnection, Unanswered> {
        let (exchange, tracker) = (self.exchange, self.exchange.tracker);
        if let Some(mut entry) = tracker.record.entry() {
            entry.note_id(self.request);
        }
        tracker.record.note_attempt(pick.address());
        if self.may_reuse {
            if self.destination.is_private
                && self.failed.is_empty()
                && let Some(own) = exchange.private_connections()
                && let Some(connection) = own.take(&self.destination.backend, &tracker.terms)
            {
                return Ok(connection);
            }
            pick = match pick.reuse(&tracker.terms) {
                Ok(connection) => return Ok(connection),
                Err(pick) => pick,
            };
        }
        Box::pin(open(exchange, pick)).await
    }

    /// It takes the body only once the request is on its way.
    async fn ask(&mut self, connection: &mut PooledConnection) -> Result<(ResponseHead, Body), Unanswered> {
        let (exchange, tracker, request) = (self.exchange, self.exchange.tracker, self.request);
        tracker.note(Event::Sending);
        tracker.hold_socket(!connection.is_multiplexed());
        if let Some(mut entry) = tracker.record.entry() {
            entry.endpoint = Some(connection.address());
        }
        if has_connection_bound_credentials(request) {
            connection.make_private();
        }

        std::future::poll_fn(|cx| connection.poll_ready(cx)).await;
        let body = self.body.as_ref().expect("it is put back before each attempt");
        let mut writer = connection.send_head(request, body).map_err(|error| match error {
            SendError::Closed(error) => missed(connection.address(), error, Setback::Unprocessed),
            SendError::Unfit(failure) => Unanswered::GivenUp(failure),
        })?;
        if writer.is_complete() {
            match exchange.wait(move |cx| writer.poll_flush(cx, || tracker.note(Event::Moved))).await {
                Ok(Ok(())) => tracker.note(Event::Sent),
                Ok(Err(_)) => return Err(judge_error(connection, Cause::Closed.into())),
                Err(failure) => return Err(judge_wait(exchange, connection, failure)),
            }
            if !connection.is_multiplexed() {
                expect_answer();
            }
        } else {
            let body = self.take_body(connection);
            exchange.start_upload(body, writer, self.destination.options.expects_continue);
        }

        let mut has_had_interim = false;
        connection.set_awaited(true);
        let waited = exchange.wait(|cx| poll_final(exchange, connection, request, &mut has_had_interim, cx)).await;
        connection.set_awaited(false);
        match waited {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => Err(judge_error(connection, error)),
            Err(failure) => Err(judge_wait(exchange, connection, failure)),
        }
    }

    /// A copy is kept only where it could be sent again: HTTP/1 has no way to say that a request was not processed.
    fn take_body(&mut self, connection: &PooledConnection) -> Body {
        let body = self.body.take().unwrap_or_default();
        let is_for_any_method = self.destination.retries.as_ref().is_some_and(|rules| rules.is_for_any_method);
        if self.replay.is_some()
            || !(connection.is_multiplexed() || self.request.method.is_idempotent() || is_for_any_method)
        {
            return body;
        }
        let (replay, body) = Replay::new(body, self.exchange.tracker.tenant());
        self.replay = Some(replay);
        body
    }

    /// Where to try next, or what to tell the client.
    #[cold]
    fn recover(&mut self, miss: &Miss) -> Result<EndpointPick, Failure> {
        let tracker = self.exchange.tracker;
        failures::count(tracker, &miss.error);
        let next = self.prepare_retry(miss);
        // A healthy backend closes connections too.
        let is_ordinary = matches!(miss.setback, Setback::Unprocessed | Setback::Stale);
        if next.is_none() || !is_ordinary {
            failures::warn(tracker, miss.endpoint, &miss.error);
        }
        next.ok_or(miss.failure)
    }

    fn prepare_retry(&mut self, miss: &Miss) -> Option<EndpointPick> {
        let permission = match &self.destination.retries {
            Some(_) if miss.failure == Failure::TotalTimeout => Permission::Denied,
            Some(rules) => self.ask_rules(rules, Outcome::Missed(miss.setback, miss.error.cause)),
            None => self.retries.after(miss.setback, self.request.method.is_idempotent()),
        };
        let pick = self.begin_again(permission, |attempts| attempts.pick_after(miss))?;
        // Where one pooled connection has gone stale, the next may have too.
        self.may_reuse =
            miss.error.cause != Cause::Closed || matches!(miss.setback, Setback::Unconnected | Setback::Broken);
        Some(pick)
    }

    #[inline]
    fn retry_after_status(&mut self, connection: &PooledConnection, status: StatusCode) -> Option<EndpointPick> {
        // Some servers say so as they close an idle connection, and that is no answer to this request.
        if status == StatusCode::REQUEST_TIMEOUT && connection.is_reused() && !connection.is_multiplexed() {
            let permission = self.retries.after(Setback::Stale, self.request.method.is_idempotent());
            self.may_reuse = false;
            return self.begin_again(permission, |attempts| attempts.destination.pick(&attempts.failed));
        }
        let permission = self.ask_rules(self.destination.retries.as_ref()?, Outcome::Status(status.as_u16()));
        self.begin_again(permission, |attempts| {
            attempts.failed.push(connection.address());
            attempts.destination.pick_again(&attempts.failed)
        })
    }

    async fn back_off(&self) -> Result<(), Failure> {
        let Some(rules) = &self.destination.retries else { return Ok(()) };
        self.exchange.tracker.note(Event::BackingOff);
        if rules.backoff.is_zero() {
            return Ok(());
        }
        Box::pin(async { self.exchange.with_timeout(Timer::default().sleep(rules.backoff)).await }).await
    }

    fn ask_rules(&mut self, rules: &RetryRules, outcome: Outcome) -> Permission {
        let elapsed = Instant::recent().since(self.exchange.tracker.deadlines().started());
        self.retries.after_by_rules(rules, outcome, &self.request.method, elapsed)
    }

    fn begin_again(
        &mut self,
        permission: Permission,
        pick: impl FnOnce(&mut Self) -> Option<EndpointPick>,
    ) -> Option<EndpointPick> {
        if permission == Permission::Denied || self.exchange.has_lost_client() {
            return None;
        }
        if self.body.is_none() {
            self.body = Some(self.replay.as_ref()?.rewind()?);
        }
        let pick = pick(self)?;
        let tenant = self.exchange.tracker.tenant();
        if permission == Permission::FromBudget && !tenant.retry_budget.borrow_mut().withdraw(Instant::recent()) {
            tenant.counts.borrow_mut().retries_over_budget += 1;
            return None;
        }
        tenant.counts.borrow_mut().retries += 1;
        self.exchange.forget_attempt();
        Some(pick)
    }

    fn pick_after(&mut self, miss: &Miss) -> Option<EndpointPick> {
        let destination = self.destination;
        if !matches!(miss.setback, Setback::Unprocessed | Setback::Stale) {
            self.failed.push(miss.endpoint);
        } else if miss.error.cause == Cause::RefusedStream {
            // It may be overloaded, but is still a better bet than one that is set aside.
            let other = destination.pick(&[&self.failed[..], &[miss.endpoint]].concat());
            if let Some(other) = other.filter(EndpointPick::is_fit) {
                return Some(other);
            }
        }
        destination.pick_again(&self.failed)
    }
}

async fn open(exchange: &Exchange<'_>, pick: EndpointPick) -> Result<PooledConnection, Unanswered> {
    let tracker = exchange.tracker;
    tracker.hold_socket(!pick.is_multiplexed());
    tracker.note(Event::Connecting);
    let error = match exchange.with_timeout(pick.connect(&tracker.terms)).await {
        Ok(Ok(connection)) => return Ok(connection),
        Ok(Err(error)) => error,
        Err(Failure::ConnectTimeout) => BackendError::of_connect_timeout(),
        Err(failure) => return Err(Unanswered::GivenUp(failure)),
    };
    pick.note_connect_error(&error);
    Err(missed(pick.address(), error, Setback::Unconnected))
}

fn missed(endpoint: SocketAddr, error: BackendError, setback: Setback) -> Unanswered {
    Unanswered::Missed(Box::new(Miss { endpoint, failure: error.cause.failure(), error, setback }))
}

/// For a request that has gone out, in whole or in part. It tells the endpoint what counts against it.
#[cold]
fn judge_error(connection: &PooledConnection, error: BackendError) -> Unanswered {
    let setback = match error.cause {
        Cause::GoAway | Cause::RefusedStream => Setback::Unprocessed,
        Cause::Closed if connection.is_reused() => Setback::Stale,
        Cause::Closed | Cause::StreamReset => Setback::Broken,
        _ => Setback::Final,
    };
    if error.cause != Cause::GoAway && setback != Setback::Stale {
        connection.note_no_answer();
    }
    missed(connection.address(), error, setback)
}

/// The same for a wait that the proxy has ended.
#[cold]
fn judge_wait(exchange: &Exchange<'_>, connection: &PooledConnection, failure: Failure) -> Unanswered {
    if !failure.is_timeout() || failure == Failure::BodyTimeout || exchange.waits_for_upload() {
        return Unanswered::GivenUp(failure);
    }
    connection.note_timeout();
    let is_silent = connection.note_no_answer();
    let setback = if is_silent && failure != Failure::TotalTimeout { Setback::Silent } else { Setback::Final };
    let error = BackendError::new(Cause::Timeout, failure.label());
    Unanswered::Missed(Box::new(Miss { endpoint: connection.address(), error, setback, failure }))
}

fn poll_final(
    exchange: &Exchange<'_>,
    connection: &mut PooledConnection,
    request: &RequestHead,
    has_had_interim: &mut bool,
    cx: &mut Context<'_>,
) -> Poll<Result<(ResponseHead, Body), BackendError>> {
    loop {
        // One read can hold hundreds of interim responses, so each counts against the turn.
        if *has_had_interim {
            ready!(poll_operation(cx, |_| Poll::Ready(())));
            *has_had_interim = false;
        }
        let (mut head, body) = ready!(connection.poll_response(&request.method, cx))?;
        hop::accept_response(&mut head, request)
            .map_err(|_| BackendError::new(Cause::Malformed, "it switched to a protocol that was not offered"))?;
        if !head.is_interim() {
            return Poll::Ready(Ok((head, body)));
        }
        exchange.pass_on_interim(head);
        *has_had_interim = true;
    }
}

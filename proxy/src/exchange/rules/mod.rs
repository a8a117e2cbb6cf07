//! The stages of a request whose route has guards or options. What each decides is in `evenkeel_core::evaluation`.

mod authorize;
mod buffering;
mod mirrors;
mod reshape;
mod subrequest;

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use evenkeel_config::Name;
use evenkeel_core::decide::Environment;
use evenkeel_core::evaluation::{Answering, Evaluation, Forwarded, GuardInputs};
use evenkeel_core::failure::Failure;
use evenkeel_core::features::balancing::{Preference, WORK_PER_ENDPOINT};
use evenkeel_core::features::error_pages::add_status;
use evenkeel_core::features::request_edits::copy_of;
use evenkeel_core::forwarded::ClientIdentity;
use evenkeel_core::head::RequestHead;
use evenkeel_core::policy::Policies;
use evenkeel_core::reply::Reply;
use evenkeel_core::rules::Rules;
use evenkeel_core::work::STEP_WORK;
use evenkeel_runtime::{Instant, spend};
use http::StatusCode;

use super::attempts::{self, Destination};
use super::routing::{CacheScope, Plan};
use super::state::Exchange;
use super::{Client, Response, fetch, respond};
use crate::backend::Backend;
use crate::body::Body;

struct Stages<'a> {
    exchange: &'a Exchange<'a>,
    client: &'a Client,
    policies: &'a Policies,
    rules: &'a Rules,
    evaluation: Evaluation,
    /// From just before the head is edited.
    answering: Option<Answering>,
}

pub(super) async fn answer(
    exchange: &Exchange<'_>,
    client: &Client,
    plan: Plan,
    (head, body): (&mut RequestHead, Body),
    identity: &ClientIdentity,
    (policies, rules): (&Policies, &Arc<Rules>),
) -> Response {
    spend(head.fields.work()).await;
    let mut evaluation = Evaluation::new(rules.clone(), *client.peer(), *identity, head);
    evaluation.note_session_backend(policies.session_backend.clone());
    if let Some(mut entry) = exchange.tracker.record.entry() {
        entry.client = evaluation.client().address;
    }
    exchange.tracker.limit_body(rules.options.max_body);
    let mut stages = Stages { exchange, client, policies, rules, evaluation, answering: None };
    let outcome = stages.run(plan, head, body).await;
    stages.finish(head, outcome).await
}

impl Stages<'_> {
    async fn run(&mut self, plan: Plan, head: &mut RequestHead, body: Body) -> Result<Response, Reply> {
        let tracker = self.exchange.tracker;
        self.check_certificate().await?;
        let inputs = GuardInputs {
            https_port: self.client.config.borrow().https_port(),
            body_length: body.remaining(),
            was_named: self.rules.certificate.is_some() && self.client.was_named_by(head),
        };
        self.evaluate(head, move |evaluation, head| evaluation.guard(head, &inputs)).await??;
        let client = self.evaluation.client().address;
        tracker.hold_in_flight(self.rules.limit(client, || tracker.tenant().quota.clients(), Instant::recent())?);
        let tally = self.evaluation.check_address()?;
        if !matches!(plan, Plan::Answer(_)) {
            tracker.check_limits(body.remaining().unwrap_or(0))?;
        }
        self.authorize(tally, head).await?;
        match plan {
            Plan::Forward { backend, cache } => Ok(self.forward(Some(backend), cache, head, body).await?),
            Plan::Fail(Failure::NoEndpoints) => Ok(self.forward(None, None, head, body).await?),
            Plan::Answer(head) => Ok(Response { head, body: Body::default(), is_metered: false }),
            Plan::Fail(failure) => Err(failure.into()),
            Plan::RefuseConnection => Err(Failure::TooManyConnections.into()),
        }
    }

    async fn forward(
        &mut self,
        own: Option<Rc<Backend>>,
        mut cache: Option<CacheScope>,
        head: &mut RequestHead,
        body: Body,
    ) -> Result<Response, Failure> {
        let options = &*self.rules.options;
        let canary = options.canary.as_ref().and_then(|canary| self.backend(&canary.backend));
        let has_canary = canary.is_some();
        let prepare = move |evaluation: &mut Evaluation, head: &RequestHead| {
            Ok::<_, Failure>((evaluation.forward(head, has_canary, SystemTime::now())?, evaluation.answering(head)?))
        };
        let (Forwarded { edits, is_for_canary, preference, mirrors }, mut answering) =
            self.evaluate(head, prepare).await??;

        let mut stand_in_edits = None;
        let backend = match (canary.filter(|_| is_for_canary), own.filter(|own| own.count() > 0)) {
            (Some(canary), _) => {
                if let Some((scope, config)) = cache.as_mut().zip(options.canary.as_ref()) {
                    scope.backend_name = config.backend.clone();
                }
                canary
            }
            (None, Some(own)) => own,
            (None, None) => {
                let pages = options.error_pages.as_ref().filter(|pages| pages.stands_in);
                let stand_in =
                    pages.and_then(|pages| self.backend(pages.backend.as_ref()?)).ok_or(Failure::NoEndpoints)?;
                stand_in_edits = answering.error_request.take();
                cache = None;
                stand_in
            }
        };
        let body = self.take_body(head, body).await?;
        let body = self.mirror(head, body, mirrors).await;

        let mut destination =
            fetch::prepare(self.exchange, self.client, backend, head, &body, &self.evaluation.client(), self.policies)
                .await?;
        // Only now, since `finish` takes this to mean that the head has been edited.
        self.answering = Some(answering);
        spend(edits.work(head)).await;
        edits.apply(head);
        if let Some(mut edits) = stand_in_edits {
            add_status(&mut edits, StatusCode::SERVICE_UNAVAILABLE, false);
            edits.apply(head);
        }
        destination.retries = options.retries.clone();
        if matches!(preference, Preference::Key { .. } | Preference::Session(_)) {
            spend(WORK_PER_ENDPOINT * destination.backend.count()).await;
        }
        let choice = preference.choose(destination.backend.config().addresses());
        destination.first_choice = match preference {
            Preference::InTurn => destination.backend.next_in_turn(),
            _ => choice.map(|choice| choice.address),
        };
        destination.is_bound = choice.is_some_and(|choice| choice.is_binding);

        let cache = cache.filter(|_| self.rules.may_cache());
        let mut response =
            fetch::fetch(self.exchange, self.client, destination, cache, head, body, self.policies).await?;
        let edits = &mut self.answering.get_or_insert_default().edits;
        edits.rewrite_references(&mut response.head.fields);
        let session = choice
            .zip(self.exchange.take_endpoint())
            .and_then(|(choice, endpoint)| preference.token_header(choice, endpoint));
        if let Some((name, value)) = session {
            edits.add(name, value, true);
        }
        Ok(response)
    }

    async fn finish(&mut self, head: &RequestHead, outcome: Result<Response, Reply>) -> Response {
        let is_edited = self.answering.is_some();
        let mut answering = match self.answering.take() {
            Some(answering) => answering,
            None => {
                self.evaluate(head, |evaluation, head| evaluation.answering(head)).await.flatten().unwrap_or_default()
            }
        };
        if answering.is_unlogged {
            self.exchange.tracker.record.skip_line();
        }
        let pages = self.rules.options.error_pages.as_deref();
        let status = match &outcome {
            Ok(response) => pages.filter(|pages| pages.intercepts).map(|_| response.head.status),
            Err(reply) => reply.has_no_text_of_its_own().then_some(reply.head.status),
        };
        let status = status.filter(|status| pages.is_some_and(|pages| pages.statuses.contains(&status.as_u16())));
        let mut response = outcome.unwrap_or_else(|reply| respond::to_reply(self.exchange, head, reply));
        if let Some((status, mut edits)) = status.zip(answering.error_request.take()) {
            drop(response);
            self.exchange.drop_backend();
            self.exchange.forget_attempt();
            add_status(&mut edits, status, true);
            let page = async {
                let backend = self
                    .backend(pages.and_then(|it| it.backend.as_ref()).ok_or(Failure::NoRoute)?)
                    .ok_or(Failure::NoEndpoints)?;
                let mut request = copy_of(head);
                if !is_edited {
                    self.evaluation.add_identity_headers(head, &mut edits);
                    fetch::edit(
                        self.exchange,
                        self.client,
                        &mut request,
                        false,
                        &self.evaluation.client(),
                        &Policies::default(),
                    )
                    .await?;
                }
                edits.apply(&mut request);
                attempts::forward(self.exchange, &Destination::new(backend), &request, Body::default()).await
            };
            response = Box::pin(page).await.unwrap_or_else(|failure| respond::to_failure(self.exchange, head, failure));
        }
        spend(answering.edits.work(&response.head)).await;
        answering.edits.apply(&mut response.head, SystemTime::now());
        reshape::compress_and_pace(self.exchange.tracker.tenant(), &self.rules.options, head, response)
    }

    /// Runs one stage, beside the worker if it could take long.
    async fn evaluate<T: Send + 'static>(
        &mut self,
        head: &RequestHead,
        stage: impl FnOnce(&mut Evaluation, &RequestHead) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let work = self.evaluation.work(head);
        if work <= STEP_WORK {
            spend(work).await;
            return Ok(stage(&mut self.evaluation, head));
        }
        spend(head.fields.work()).await;
        let (mut evaluation, head) = (self.evaluation.clone(), head.clone());
        let (outcome, evaluation) = Box::pin(self.offload(move || (stage(&mut evaluation, &head), evaluation))).await?;
        self.evaluation = evaluation;
        Ok(outcome)
    }

    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
        self.exchange.with_timeout(self.exchange.tracker.tenant().offload(work)).await?.ok_or(Failure::RuleTooCostly)
    }

    /// `None` unless it has an endpoint.
    fn backend(&self, name: &Name) -> Option<Rc<Backend>> {
        self.client.config.borrow().backend(name).filter(|backend| backend.count() > 0).cloned()
    }
}

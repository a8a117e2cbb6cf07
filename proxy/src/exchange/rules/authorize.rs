//! The checks that may have to wait: a client's certificate, its password, and the word of an auth service.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{BasicAuth, ExternalAuth};
use evenkeel_core::failure::Failure;
use evenkeel_core::features::access::{PasswordCheck, Tally, challenge, time_to_remember};
use evenkeel_core::head::{RequestHead, ResponseHead};
use evenkeel_core::reply::Reply;
use evenkeel_runtime::Instant;
use rustls::pki_types::UnixTime;

use super::Stages;
use crate::body::Body;
use crate::tenant::Remembered;

/// How long the verdict on a password or a certificate stands. A change to the route's Secret ends it at once.
const VERDICT_TIME: Duration = Duration::from_secs(60);

impl Stages<'_> {
    pub(super) async fn check_certificate(&mut self) -> Result<(), Failure> {
        let (Some(check), Some(session)) = (&self.rules.certificate, &self.client.tls) else { return Ok(()) };
        let Some(chain) = session.chain.clone() else { return Ok(()) };
        let earlier = session.report.borrow().clone();
        let report = match earlier.filter(|(digest, until, _)| *digest == check.digest && Instant::recent() < *until) {
            Some((.., report)) => report,
            None => {
                let job = check.clone();
                let report = Arc::new(Box::pin(self.offload(move || job.run(&chain, UnixTime::now()))).await?);
                session.report.replace(Some((check.digest, Instant::recent() + VERDICT_TIME, report.clone())));
                report
            }
        };
        self.evaluation.note_certificate(Some(report));
        Ok(())
    }

    pub(super) async fn authorize(&mut self, tally: Tally, head: &RequestHead) -> Result<(), Reply> {
        if self.rules.guards.basic.is_none() && self.rules.guards.external.is_none() {
            return tally.finish();
        }
        let Err(refusal) = Box::pin(self.ask_each(tally, head)).await else { return Ok(()) };
        Err(self.evaluate(head, |evaluation, head| evaluation.offer_sign_in(head, refusal)).await?)
    }

    async fn ask_each(&mut self, mut tally: Tally, head: &RequestHead) -> Result<(), Reply> {
        let guards = &self.rules.guards;
        if let Some(auth) = guards.basic.as_ref().filter(|_| tally.is_open()) {
            tally.note(if self.has_password(auth, head).await? { Ok(()) } else { Err(challenge(auth)) })?;
        }
        if let Some(auth) = guards.external.as_ref().filter(|_| tally.is_open()) {
            let answer = self.ask_service(auth, head).await?;
            tally.note(self.evaluation.note_auth(auth, &answer))?;
        }
        tally.finish()
    }

    async fn has_password(&self, auth: &BasicAuth, head: &RequestHead) -> Result<bool, Failure> {
        let Some(check) = PasswordCheck::of(auth, head) else { return Ok(false) };
        let (digest, verdicts) = (check.digest(), &self.exchange.tracker.tenant().verdicts);
        if let Some(Remembered::Password(is_right)) = verdicts.get(&digest) {
            return Ok(is_right);
        }
        let is_right = self.offload(|| check.run()).await?;
        verdicts.insert(digest, Remembered::Password(is_right), VERDICT_TIME);
        Ok(is_right)
    }

    async fn ask_service(&mut self, auth: &Arc<ExternalAuth>, head: &RequestHead) -> Result<Rc<ResponseHead>, Failure> {
        let config = auth.clone();
        let (edits, digest) =
            self.evaluate(head, move |evaluation, head| evaluation.auth_request(&config, head)).await??;
        let tenant = self.exchange.tracker.tenant();
        if let Some(Remembered::Answer(answer)) = digest.and_then(|digest| tenant.verdicts.get(&digest)) {
            return Ok(answer);
        }
        let answer =
            self.exchange.with_timeout(self.subrequest(&auth.request, head, edits).send(Body::default())).await?;
        let answer = Rc::new(answer.map_err(|_| Failure::AuthFailed)?);
        if let Some((digest, time)) = digest.zip(time_to_remember(auth, &answer)) {
            tenant.verdicts.insert(digest, Remembered::Answer(answer.clone()), time);
        }
        Ok(answer)
    }
}

//! Sends copies of a request to a route's mirrors. The request itself never waits for one.

use std::rc::Rc;

use bytes::Bytes;
use evenkeel_core::features::request_edits::RequestEdits;
use evenkeel_core::head::RequestHead;
use evenkeel_runtime::{spawn, spend};

use super::Stages;
use super::subrequest::Subrequest;
use crate::body::{Body, CopiedBody};
use crate::tenant::{LedgerEntry, Tenant};

/// A tenant's on one worker. Further requests are not mirrored.
const MAX_MIRRORS: usize = 256;

impl Stages<'_> {
    /// A mirror that wants the body gets its request once all of that has passed.
    pub(super) async fn mirror(&self, head: &RequestHead, body: Body, mirrors: Vec<(usize, RequestEdits)>) -> Body {
        let (tenant, mut waiting) = (self.exchange.tracker.tenant(), Vec::new());
        for (place, edits) in mirrors {
            let config = &self.rules.options.mirrors[place];
            spend(head.fields.work()).await;
            let mut request = self.subrequest(&config.request, head, edits);
            if config.is_edited {
                request.policies = self.policies.clone();
            }
            match config.has_body {
                true => waiting.push(request),
                false => send(tenant, request, Bytes::new()),
            }
        }
        if waiting.is_empty() {
            return body;
        }
        let owner = tenant.clone();
        CopiedBody::around(body, tenant, move |copy| {
            for request in waiting {
                send(&owner, request, copy.clone());
            }
        })
    }
}

fn send(tenant: &Rc<Tenant>, request: Subrequest, body: Bytes) {
    let Some(permit) = tenant.mirrors.permit(MAX_MIRRORS) else { return };
    let owner = tenant.clone();
    spawn(Some(&tenant.account), async move {
        let entry = LedgerEntry::default();
        entry.hold_memory(&owner, body.len() as u64);
        let _ = request.send(body.into()).await;
        drop(permit);
    });
}

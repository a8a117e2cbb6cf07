//! What one tenant's older routes leave of a listener's host to its newer ones, by their kind.

use std::collections::BTreeMap;

use evenkeel_config::{HostPattern, Name, PathMatch};

use crate::decode::{ObjectId, Problem, Reason};
use crate::route_object::RouteCandidate;

/// The oldest route on each listener.
#[derive(Default)]
pub(super) struct FirstRoutes<'a>(BTreeMap<Name, &'a ObjectId>);

impl<'a> FirstRoutes<'a> {
    /// Takes the candidate off the listeners on which the host is the other kind's, of HTTPRoute and GRPCRoute.
    /// Returns why it gets nothing on one of its listeners. Candidates must come oldest first.
    pub(super) fn narrow(
        &mut self,
        host: &HostPattern,
        id: &'a ObjectId,
        candidate: &mut RouteCandidate<'_>,
    ) -> Option<Problem> {
        // A gRPC host needs its challenges answered too.
        let conditions = candidate.route.conditions.as_mut().filter(|_| !candidate.is_listener_task)?;
        let mut problem = None;
        conditions.listeners.retain(|listener| {
            let first = *self.0.entry(listener.clone()).or_insert(id);
            if first.kind != id.kind {
                let why = format!("host {host} is not routed on listener {listener}, where the older {first} has it");
                problem = Some(Reason::RouteKindConflict.because(why));
            } else if first != id && candidate.route.matching == PathMatch::Connection {
                let why = format!("it gets no connections on listener {listener} while the older {first} is there");
                problem = Some(Problem {
                    fix: "give each route a listener or a hostname of its own",
                    ..Reason::PathTaken.because(why)
                });
            }
            first.kind == id.kind
        });
        problem
    }
}

//! The statuses of Gateway API's kinds, and of RoutePolicy, which has their form.

use evenkeel_compiler::decode::{GROUP, Kind, PolicyTarget, Problem, Reason};
use evenkeel_compiler::{AncestorStatus, GatewayStatus, ListenerStatus, ObjectStatus, ParentStatus};
use evenkeel_config::ListenPort;
use evenkeel_crds::ProxyCounts;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use super::conditions::{Stamp, describe_fallback};
use super::fleet::Fleet;
use super::gateway_features::FEATURES;
use super::publication::is_ip;

/// The API's limits.
const MAX_ADDRESSES: usize = 16;
const MAX_ANCESTORS: usize = 16;

/// All that a status depends on besides the compiler's verdict.
pub(super) struct GatewayStatusInputs<'a> {
    pub(super) controller: &'a str,
    pub(super) generation: Option<i64>,
    /// The generation that the proxies are given.
    pub(super) in_force: Option<i64>,
    pub(super) now: &'a Time,
    pub(super) proxies: ProxyCounts,
    pub(super) fleet: &'a Fleet,
    /// For Gateways with none of their own.
    pub(super) addresses: &'a [String],
}

/// A condition before it has its time: its type, whether it holds, its reason and its message.
type Draft = (&'static str, bool, String, String);

fn well(type_: &'static str) -> Draft {
    (type_, true, type_.to_owned(), String::new())
}

fn unwell(type_: &'static str, reason: &str, message: impl Into<String>) -> Draft {
    (type_, false, reason.to_owned(), message.into())
}

fn unless(type_: &'static str, problem: Option<&Problem>) -> Draft {
    match problem {
        None => well(type_),
        Some(Problem { reason: Reason::ServiceNotFound | Reason::PortNotFound, message, .. }) => {
            unwell(type_, "BackendNotFound", message)
        }
        Some(problem) => unwell(type_, &problem.reason.to_string(), problem.to_string()),
    }
}

fn acceptance(parent: &GatewayStatus, is_valid: impl Fn(&ListenerStatus) -> bool) -> Draft {
    let refused: Vec<_> = parent.listeners.iter().filter(|it| !is_valid(it)).map(|it| &*it.name).collect();
    match &parent.refusal {
        None if !refused.is_empty() => {
            let why = format!("these listeners are not accepted: {}", refused.join(", "));
            ("Accepted", refused.len() < parent.listeners.len(), "ListenersNotValid".to_owned(), why)
        }
        refusal => unless("Accepted", refusal.as_ref()),
    }
}

fn is_conflict(problem: &Problem) -> bool {
    matches!(problem.reason, Reason::HostnameConflict | Reason::ProtocolConflict)
}

/// One entry for each of `ours`, which come with their references. Other controllers' entries stay, and all keep their
/// order, or two controllers would write in turn for ever.
fn merged<T>(
    controller: &str,
    stored: &Value,
    key: &str,
    mut ours: Vec<(Value, T)>,
    conditions: impl Fn(T, &Value) -> Vec<Condition>,
) -> Vec<Value> {
    let entry = |(reference, it), stored: &Value| json!({key: reference, "controllerName": controller, "conditions": conditions(it, stored)});
    let mut entries = Vec::new();
    for stored in items(stored) {
        if stored["controllerName"] != controller {
            entries.push(stored.clone());
        } else if let Some(at) = ours.iter().position(|(reference, _)| *reference == stored[key]) {
            entries.push(entry(ours.remove(at), stored));
        }
    }
    entries.extend(ours.into_iter().map(|it| entry(it, &Value::Null)));
    entries
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl GatewayStatusInputs<'_> {
    /// `None` when the stored status is right. An object that is not ours loses only our entries among its parents.
    pub(super) fn patch(&self, kind: Kind, object_status: Option<&ObjectStatus>, stored: &Value) -> Option<Value> {
        let wanted = match object_status {
            Some(ObjectStatus::Class(refusal)) => json!({
                "conditions": self.stamp([unless("Accepted", refusal.as_ref())], stored),
                "supportedFeatures": FEATURES.map(|name| json!({"name": name})).to_vec(),
            }),
            Some(ObjectStatus::Gateway(set)) if kind == Kind::ListenerSet => self.listener_set(set, stored),
            Some(ObjectStatus::Gateway(gateway)) => self.gateway(gateway, stored),
            Some(ObjectStatus::Ancestors(ancestors)) => self.policy(kind, ancestors, stored),
            None if kind.is_attached_policy() => self.policy(kind, &[], stored),
            Some(ObjectStatus::Route { parents, unresolved }) => self.route(parents, unresolved.as_ref(), stored),
            None if kind.is_route() => self.route(&[], None, stored),
            Some(ObjectStatus::Policy { .. }) | None => return None,
        };
        let is_stored = wanted.as_object()?.iter().all(|(field, value)| match value {
            Value::Array(list) => list.iter().eq(items(&stored[field])),
            _ => *value == stored[field],
        });
        (!is_stored).then_some(wanted)
    }

    fn gateway(&self, gateway: &GatewayStatus, stored: &Value) -> Value {
        let addresses = gateway.own_addresses.as_deref().unwrap_or(self.addresses);
        let accepted = acceptance(gateway, |listener| listener.listen_port.is_ok());
        let mut usable = gateway.listeners.iter().filter(|it| it.listen_port.is_ok() && it.can_serve).peekable();
        let programmed = if gateway.refusal.is_some() {
            match usable.peek() {
                Some(_) => unwell("Programmed", "Invalid", describe_fallback(self.in_force)),
                None => unwell("Programmed", "Invalid", "it is not accepted, and none of its listeners serves"),
            }
        } else if usable.peek().is_none() {
            unwell("Programmed", "Invalid", "none of its listeners can serve")
        } else if gateway.unusable_address.is_some() {
            unless("Programmed", gateway.unusable_address.as_ref())
        } else if gateway.own_addresses.is_some() && addresses.is_empty() {
            unwell("Programmed", "AddressNotAssigned", "its Service has no address yet")
        } else {
            usable.map(|listener| self.programmed(listener)).find(|(_, holds, ..)| !holds).unwrap_or(well("Programmed"))
        };
        let address =
            |value: &String| json!({"type": if is_ip(value) { "IPAddress" } else { "Hostname" }, "value": value});
        let resolved = match gateway.listeners.iter().find(|it| it.unresolved.is_some()) {
            Some(listener) if gateway.unresolved.is_none() => {
                unwell("ResolvedRefs", "ListenersNotResolved", format!("see the listener {:?}", listener.name))
            }
            _ => unless("ResolvedRefs", gateway.unresolved.as_ref()),
        };
        let insecure = gateway.allows_insecure_clients.then(|| {
            (
                "InsecureFrontendValidationMode",
                true,
                "ConfigurationChanged".to_owned(),
                "clients with no valid certificate are served".to_owned(),
            )
        });
        let mut status = json!({
        "addresses": addresses.iter().take(MAX_ADDRESSES).map(address).collect::<Value>(),
        "conditions": self.stamp([accepted, programmed, resolved].into_iter().chain(insecure), stored),
        "listeners": self.listeners(gateway, stored),
        });
        // An older CRD drops this field, and it would be written again for ever.
        if gateway.attached_sets > 0 || !stored["attachedListenerSets"].is_null() {
            status["attachedListenerSets"] = json!(gateway.attached_sets);
        }
        status
    }

    fn listener_set(&self, set: &GatewayStatus, stored: &Value) -> Value {
        let is_usable = |listener: &ListenerStatus| listener.listen_port.is_ok() && listener.can_serve;
        let programmed = match acceptance(set, is_usable) {
            (_, false, reason, message) => unwell("Programmed", &reason, message),
            _ => {
                let mut usable = set.listeners.iter().filter(|it| is_usable(it)).map(|it| self.programmed(it));
                usable.find(|(_, holds, ..)| !holds).unwrap_or(well("Programmed"))
            }
        };
        json!({"conditions": self.stamp([acceptance(set, is_usable), programmed], stored), "listeners": self.listeners(set, stored)})
    }

    fn listeners(&self, parent: &GatewayStatus, stored: &Value) -> Value {
        let listener = |listener: &ListenerStatus| {
            let stored = items(&stored["listeners"]).find(|stored| stored["name"] == *listener.name);
            self.listener(listener, stored.unwrap_or(&Value::Null))
        };
        parent.listeners.iter().map(listener).collect()
    }

    fn listener(&self, listener: &ListenerStatus, stored: &Value) -> Value {
        let refusal = listener.listen_port.as_ref().err();
        let conflicted = match refusal.filter(|it| is_conflict(it)) {
            Some(conflict) => ("Conflicted", true, conflict.reason.to_string(), conflict.to_string()),
            None => unwell("Conflicted", "NoConflicts", ""),
        };
        let resolved = unless("ResolvedRefs", listener.unresolved.as_ref());
        json!({
            "name": listener.name,
            "attachedRoutes": listener.attached_routes,
            "supportedKinds": listener.kinds.iter().map(|kind| json!({"group": GROUP, "kind": kind.name()})).collect::<Value>(),
            "conditions": self.stamp([unless("Accepted", refusal), self.programmed(listener), resolved, conflicted], stored),
        })
    }

    fn programmed(&self, listener: &ListenerStatus) -> Draft {
        let ProxyCounts { ready, programmed } = self.proxies;
        let pending = |why: String| unwell("Programmed", "Pending", why);
        match &listener.listen_port {
            Err(problem) if is_conflict(problem) => unless("Programmed", Some(problem)),
            Err(_) => unwell("Programmed", "Invalid", "it is not accepted"),
            _ if !listener.can_serve => unwell("Programmed", "Invalid", "it has no valid certificate"),
            _ if ready == 0 => pending("no proxy is ready".to_owned()),
            _ if programmed < ready => pending("not every ready proxy runs this generation yet".to_owned()),
            Ok(ListenPort::Port(port) | ListenPort::UdpPort(port))
                if let Some(node) = self.fleet.node_without(*port) =>
            {
                pending(format!("the proxy on node {node} cannot open port {port}; its log says why"))
            }
            _ => well("Programmed"),
        }
    }

    fn route(&self, parents: &[ParentStatus], unresolved: Option<&Problem>, stored: &Value) -> Value {
        let conditions = |parent: &ParentStatus, stored: &Value| {
            let drafts = [unless("Accepted", parent.listeners.as_ref().err()), unless("ResolvedRefs", unresolved)];
            let shortfall = parent.shortfall.as_ref();
            let partly =
                shortfall.map(|it| ("PartiallyInvalid", true, it.reason.to_string(), format!("Dropped Rule: {it}")));
            self.stamp(drafts.into_iter().chain(partly), stored)
        };
        let ours = parents.iter().map(|parent| (parent.reference.to_json(), parent)).collect();
        json!({"parents": merged(self.controller, &stored["parents"], "parentRef", ours, conditions)})
    }

    fn policy(&self, kind: Kind, ancestors: &[AncestorStatus], stored: &Value) -> Value {
        let reference = |AncestorStatus { ancestor: PolicyTarget { id, section }, .. }: &AncestorStatus| {
            let mut reference =
                json!({"group": id.kind.resource().group, "kind": id.kind.name(), "name": id.name.name});
            // A RoutePolicy's are all in its own namespace.
            if kind != Kind::RoutePolicy {
                reference["namespace"] = json!(id.name.namespace);
            }
            if let Some(section) = section {
                reference["sectionName"] = json!(section);
            }
            reference
        };
        let conditions = |it: &AncestorStatus, stored: &Value| {
            self.stamp(
                [unless("Accepted", it.refusal.as_ref()), unless("ResolvedRefs", it.unresolved.as_ref())],
                stored,
            )
        };
        let ours = ancestors.iter().map(|ancestor| (reference(ancestor), ancestor)).collect();
        let mut entries = merged(self.controller, &stored["ancestors"], "ancestorRef", ours, conditions);
        entries.truncate(MAX_ANCESTORS);
        json!({"ancestors": entries})
    }

    /// `stored` is what holds the earlier conditions. Those of types that are not ours stay.
    fn stamp(&self, drafts: impl IntoIterator<Item = Draft>, stored: &Value) -> Vec<Condition> {
        const OURS: [&str; 6] = [
            "InsecureFrontendValidationMode",
            "Accepted",
            "Programmed",
            "ResolvedRefs",
            "Conflicted",
            "PartiallyInvalid",
        ];
        let stored = Vec::<Condition>::deserialize(&stored["conditions"]).unwrap_or_default();
        let stamp = Stamp { stored: &stored, generation: self.generation, now: self.now };
        let ours =
            drafts.into_iter().map(|(type_, holds, reason, message)| stamp.condition(type_, holds, &reason, &message));
        ours.chain(stored.iter().filter(|it| !OURS.contains(&it.type_.as_str())).cloned()).collect()
    }
}

//! The proxy pods: which are ready, where they are, and what each has acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use evenkeel_crds::ProxyCounts;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::DynamicObject;
use tokio::sync::oneshot;

use super::endpoints::{Node, Nodes};
use crate::objects::{ObjectName, Problem, Reason};

/// An Event for the DaemonSet.
type Warning = (ObjectReference, Problem);

/// Pods go by their UID, which is what a token proves.
#[derive(Default)]
pub(super) struct Fleet {
    pods: BTreeMap<ObjectName, Pod>,
    sessions: BTreeMap<String, Session>,
    /// Each pod is warned of once for each reason.
    warned: BTreeSet<(String, Reason)>,
}

#[derive(Clone, PartialEq)]
struct Pod {
    uid: String,
    is_ready: bool,
    is_leaving: bool,
    node_addresses: Vec<IpAddr>,
    /// The one that it is on, or is meant for.
    node: String,
    /// Why the scheduler cannot place it.
    unschedulable: Option<String>,
    owner: ObjectReference,
}

struct Session {
    /// It outlasts the connection: a proxy that is cut off still runs what it last applied.
    applied: u64,
    unopened_ports: BTreeSet<u16>,
    /// Dropping this ends the stream.
    _grant: oneshot::Sender<()>,
}

impl Fleet {
    /// Returns whether anything that matters has changed.
    pub(super) fn set_pod(&mut self, name: ObjectName, pod: Option<&DynamicObject>) -> bool {
        let new = pod.map(Pod::read);
        let old = match new.clone() {
            Some(pod) => self.pods.insert(name, pod),
            None => self.pods.remove(&name),
        };
        if let Some(gone) = old.as_ref().filter(|old| new.as_ref().is_none_or(|new| new.uid != old.uid)) {
            self.sessions.remove(&gone.uid);
            self.warned.retain(|(uid, _)| *uid != gone.uid);
        }
        old != new
    }

    /// A pod has one stream, which ends with the pod. `None` if it is not one of the DaemonSet's.
    pub(super) fn open_session(&mut self, uid: &str) -> Option<oneshot::Receiver<()>> {
        self.pods.values().find(|pod| pod.uid == uid)?;
        let (grant, revoked) = oneshot::channel();
        let (applied, unopened_ports) =
            self.sessions.remove(uid).map(|it| (it.applied, it.unopened_ports)).unwrap_or_default();
        self.sessions.insert(uid.to_owned(), Session { applied, unopened_ports, _grant: grant });
        Some(revoked)
    }

    pub(super) fn acknowledge(&mut self, uid: &str, revision: u64) {
        if let Some(session) = self.sessions.get_mut(uid) {
            session.applied = revision;
        }
    }

    /// Returns whether that is news.
    pub(super) fn note_unopened(&mut self, uid: &str, ports: BTreeSet<u16>) -> bool {
        self.sessions
            .get_mut(uid)
            .is_some_and(|it| std::mem::replace(&mut it.unopened_ports, ports) != it.unopened_ports)
    }

    /// One where a ready proxy cannot open the port.
    pub(super) fn node_without(&self, port: u16) -> Option<&str> {
        let lacks_it = |pod: &&Pod| self.sessions.get(&pod.uid).is_some_and(|it| it.unopened_ports.contains(&port));
        self.ready().find(lacks_it).map(|pod| pod.node.as_str())
    }

    pub(super) fn counts(&self, revision: u64) -> ProxyCounts {
        let has_it = |pod: &&Pod| self.sessions.get(&pod.uid).is_some_and(|session| session.applied >= revision);
        ProxyCounts { ready: self.ready().count() as i32, programmed: self.ready().filter(has_it).count() as i32 }
    }

    pub(super) fn addresses(&self) -> BTreeSet<IpAddr> {
        self.ready().flat_map(|pod| pod.node_addresses.iter().copied()).collect()
    }

    pub(super) fn nodes(&self) -> Nodes {
        let mut nodes = Nodes::new();
        for pod in self.ready() {
            let new = || Node { addresses: pod.node_addresses.clone(), is_leaving: true };
            nodes.entry(pod.node.clone()).or_insert_with(new).is_leaving &= pod.is_leaving;
        }
        nodes
    }

    /// Pods that cannot be scheduled beside the pod that they are to replace.
    pub(super) fn take_blocked_surges(&mut self) -> Vec<Warning> {
        let has_elder = |pod: &Pod| self.pods.values().any(|other| other.node == pod.node && other.is_ready);
        let blocked = self.pods.values().filter_map(|pod| {
            let why = pod.unschedulable.as_ref().filter(|_| has_elder(pod))?;
            self.warned.insert((pod.uid.clone(), Reason::SurgeBlocked)).then(|| {
                (pod.owner.clone(), Reason::SurgeBlocked.because(format!(
                "the rollout is stuck on node {}: an upgrade with no gap needs room for a second proxy pod, and with \
                 exclusive cores a second set of them. Make room, or set proxy.updateStrategy to StopThenStart. The \
                 scheduler says: {why}",
                pod.node,
            )))
            })
        });
        blocked.collect()
    }

    pub(super) fn rejection(&mut self, uid: &str, reason: &str) -> Option<Warning> {
        let (name, pod) = self.pods.iter().find(|(_, pod)| pod.uid == uid)?;
        let why =
            format!("pod {} keeps its last configuration, because it cannot honour the new one: {reason}", name.name);
        self.warned
            .insert((pod.uid.clone(), Reason::ConfigurationRejected))
            .then(|| (pod.owner.clone(), Reason::ConfigurationRejected.because(why)))
    }

    fn ready(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(|pod| pod.is_ready)
    }
}

impl Pod {
    fn read(pod: &DynamicObject) -> Self {
        let list = |field| pod.data["status"][field].as_array().into_iter().flatten();
        let is_unschedulable = |condition: &&serde_json::Value| {
            condition["type"] == "PodScheduled" && condition["reason"] == "Unschedulable"
        };
        // The DaemonSet controller names a pod's node in its affinity, and the scheduler then binds it.
        let meant_for = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
        let node = pod.data.pointer("/spec/nodeName").or_else(|| pod.data.pointer(meant_for));
        let owner = pod.metadata.owner_references.iter().flatten().next().cloned().unwrap_or_default();
        Self {
            node: node.and_then(|node| node.as_str()).unwrap_or_default().to_owned(),
            unschedulable: list("conditions")
                .find(is_unschedulable)
                .map(|condition| condition["message"].as_str().unwrap_or_default().to_owned()),
            owner: ObjectReference {
                api_version: Some(owner.api_version),
                kind: Some(owner.kind),
                name: Some(owner.name),
                uid: Some(owner.uid),
                namespace: pod.metadata.namespace.clone(),
                ..ObjectReference::default()
            },
            uid: pod.metadata.uid.clone().unwrap_or_default(),
            is_ready: list("conditions").any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
            is_leaving: pod.metadata.deletion_timestamp.is_some(),
            node_addresses: list("hostIPs").filter_map(|entry| entry["ip"].as_str()?.parse().ok()).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(fleet: &mut Fleet, name: &str, uid: &str, ready: &str) {
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        let pod = serde_json::from_value(json!({"metadata": {"uid": uid}, "status": status})).unwrap();
        fleet.set_pod(ObjectName::new("ns", name), Some(&pod));
    }

    #[test]
    fn a_ready_pod_counts_whether_or_not_it_is_connected() {
        let mut fleet = Fleet::default();
        set(&mut fleet, "heard", "1", "True");
        set(&mut fleet, "silent", "2", "True");
        set(&mut fleet, "starting", "3", "False");
        for uid in ["1", "3"] {
            drop(fleet.open_session(uid));
            fleet.acknowledge(uid, 5);
        }
        assert_eq!(fleet.counts(5), ProxyCounts { ready: 2, programmed: 1 });
        assert_eq!(fleet.counts(6), ProxyCounts { ready: 2, programmed: 0 });
    }

    #[test]
    fn a_node_serves_while_any_of_its_proxies_is_ready_and_is_leaving_when_all_of_those_are() {
        let (staying, starting, leaving) = ((true, false), (false, false), (true, true));
        for (pods, expected) in [
            ([staying, starting], Some(false)),
            ([leaving, staying], Some(false)),
            ([leaving, starting], Some(true)),
            ([starting; 2], None),
        ] {
            let mut fleet = Fleet::default();
            for (name, (is_ready, is_leaving)) in ["a", "b"].into_iter().zip(pods) {
                let status =
                    json!({"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]});
                let metadata = json!({"uid": name, "deletionTimestamp": is_leaving.then_some("2026-01-01T00:00:00Z")});
                let pod = json!({"metadata": metadata, "spec": {"nodeName": "node"}, "status": status});
                fleet.set_pod(ObjectName::new("ns", name), Some(&serde_json::from_value(pod).unwrap()));
            }
            assert_eq!(fleet.nodes().get("node").map(|node| node.is_leaving), expected, "{pods:?}");
        }
    }

    #[test]
    fn a_stream_belongs_to_a_known_pod_and_ends_with_it() {
        let mut fleet = Fleet::default();
        assert!(fleet.open_session("1").is_none());
        set(&mut fleet, "pod", "1", "True");
        let mut revoked = fleet.open_session("1").unwrap();
        fleet.acknowledge("1", 5);
        assert_eq!(revoked.try_recv(), Err(oneshot::error::TryRecvError::Empty));
        set(&mut fleet, "pod", "2", "True");
        assert_eq!(revoked.try_recv(), Err(oneshot::error::TryRecvError::Closed));
        assert_eq!(fleet.counts(5).programmed, 0);
    }
}

//! The proxy pods: which are ready, where they are, and what each has acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use evenkeel_compiler::decode::{ObjectName, Problem, Reason};
use evenkeel_crds::ProxyCounts;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::DynamicObject;
use tokio::sync::oneshot;

use super::draining::{RELEASED_OWNER_UID, ReplacedPod};
use super::endpoints::{Node, Nodes};
use super::events::Warning;

/// Of each reason. A fault that many pods have is the same in all.
const MAX_WARNINGS: usize = 8;

/// Pods go by their UID, which is what a token proves.
#[derive(Default)]
pub(super) struct Fleet {
    pods: BTreeMap<ObjectName, Pod>,
    sessions: BTreeMap<String, Session>,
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
    /// `None` once it has been released.
    daemon_set: Option<ObjectReference>,
}

#[derive(Default)]
struct Session {
    /// It outlasts the connection: a proxy that is cut off still runs what it last applied.
    applied: u64,
    unopened_ports: BTreeSet<u16>,
    missing_features: Vec<&'static str>,
    /// Why it has refused the latest configuration.
    rejection: Option<String>,
    /// Dropping this ends the stream.
    grant: Option<oneshot::Sender<()>>,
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
        }
        old != new
    }

    /// A pod has one stream, which ends with the pod. `None` if it is not one of the DaemonSet's.
    pub(super) fn open_session(
        &mut self,
        uid: &str,
        missing_features: Vec<&'static str>,
    ) -> Option<oneshot::Receiver<()>> {
        self.pods.values().find(|pod| pod.uid == uid)?;
        let (grant, revoked) = oneshot::channel();
        let session = self.sessions.entry(uid.to_owned()).or_default();
        session.grant = Some(grant);
        session.missing_features = missing_features;
        Some(revoked)
    }

    /// Returns whether there is news besides the revision.
    pub(super) fn acknowledge(&mut self, uid: &str, revision: u64, unopened_ports: BTreeSet<u16>) -> bool {
        let Some(session) = self.sessions.get_mut(uid) else { return false };
        let is_news = session.rejection.take().is_some() || session.unopened_ports != unopened_ports;
        session.applied = revision;
        session.unopened_ports = unopened_ports;
        is_news
    }

    /// Returns whether that is news.
    pub(super) fn note_rejection(&mut self, uid: &str, reason: String) -> bool {
        self.sessions.get_mut(uid).is_some_and(|session| session.rejection.replace(reason) != session.rejection)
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
        // The pod that a node is known by is one that stays, if it has one.
        let mut ready: Vec<_> = self.pods.iter().filter(|(_, pod)| pod.is_ready).collect();
        ready.sort_by_key(|(_, pod)| pod.is_leaving);
        for (name, pod) in ready {
            nodes.entry(pod.node.clone()).or_insert_with(|| Node {
                addresses: pod.node_addresses.clone(),
                is_leaving: pod.is_leaving,
                pod: ObjectReference {
                    kind: Some("Pod".to_owned()),
                    namespace: Some(name.namespace.to_string()),
                    name: Some(name.name.to_string()),
                    uid: Some(pod.uid.clone()),
                    ..ObjectReference::default()
                },
            });
        }
        nodes
    }

    pub(super) fn replaced_pods(&self) -> Vec<ReplacedPod> {
        let staying = self.pods.iter().filter(|(_, pod)| pod.is_ready && !pod.is_leaving);
        let by_node: BTreeMap<_, _> = staying.map(|(name, pod)| (&pod.node, (name, pod))).collect();
        let describe = |(name, pod): (&ObjectName, &Pod)| {
            let (successor_name, successor) = by_node.get(&pod.node)?;
            Some(ReplacedPod {
                name: name.name.to_string(),
                uid: pod.uid.clone(),
                successor: successor_name.name.to_string(),
                daemon_set: successor.daemon_set.as_ref()?.name.clone()?,
            })
        };
        self.pods.iter().filter(|(_, pod)| pod.is_leaving).filter_map(describe).collect()
    }

    pub(super) fn pods_without(&self, feature: &str) -> impl Iterator<Item = &str> {
        self.connected().filter(move |(_, session)| session.missing_features.contains(&feature)).map(|(pod, _)| pod)
    }

    /// The pods that have refused the latest configuration, with why.
    pub(super) fn rejections(&self) -> impl Iterator<Item = (&str, &str)> {
        self.connected().filter_map(|(pod, session)| Some((pod, session.rejection.as_deref()?)))
    }

    /// The DaemonSet, and all that is wrong with its pods.
    pub(super) fn warnings(&self) -> Option<(ObjectReference, Vec<Warning>)> {
        let daemon_set = self.pods.values().find_map(|pod| pod.daemon_set.as_ref())?;
        let rejections = self.rejections().map(|(pod, reason)| {
            let why = format!("pod {pod} keeps its last configuration, because it cannot honour the new one: {reason}");
            Reason::ConfigurationRejected.because(why)
        });
        let problems = self.blocked_surges().take(MAX_WARNINGS).chain(rejections.take(MAX_WARNINGS));
        Some((daemon_set.clone(), problems.map(|problem| Warning::from(&problem)).collect()))
    }

    /// Of pods that cannot be scheduled beside the pod that they are to replace.
    fn blocked_surges(&self) -> impl Iterator<Item = Problem> {
        self.pods.values().filter_map(|pod| {
            let why = pod.unschedulable.as_ref()?;
            self.ready().find(|other| other.node == pod.node)?;
            // One that was never placed has no streams, and takes no room.
            let mut placed = self.pods.values().filter(|other| other.node == pod.node && other.unschedulable.is_none());
            let is_draining = placed.any(|other| other.is_leaving);
            let remedy = if is_draining {
                "An older pod still keeps its streams there: wait for it, or make room"
            } else {
                "Make room, or set proxy.updateStrategy to StopThenStart"
            };
            Some(Reason::SurgeBlocked.because(format!(
                "the rollout is stuck on node {}: an upgrade with no gap needs room for a second proxy pod, and with \
                 exclusive cores a second set of them. {remedy}. The scheduler says: {why}",
                pod.node,
            )))
        })
    }

    /// The pods that have had a stream, by name.
    fn connected(&self) -> impl Iterator<Item = (&str, &Session)> {
        self.pods.iter().filter_map(|(name, pod)| Some((&*name.name, self.sessions.get(&pod.uid)?)))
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
        let mut owners = pod.metadata.owner_references.iter().flatten();
        let owner = owners.find(|owner| owner.kind == "DaemonSet" && owner.uid != RELEASED_OWNER_UID).cloned();
        Self {
            node: node.and_then(|node| node.as_str()).unwrap_or_default().to_owned(),
            unschedulable: list("conditions")
                .find(is_unschedulable)
                .map(|condition| condition["message"].as_str().unwrap_or_default().to_owned()),
            daemon_set: owner.map(|owner| ObjectReference {
                api_version: Some(owner.api_version),
                kind: Some(owner.kind),
                name: Some(owner.name),
                uid: Some(owner.uid),
                namespace: pod.metadata.namespace.clone(),
                ..ObjectReference::default()
            }),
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
            drop(fleet.open_session(uid, Vec::new()));
            fleet.acknowledge(uid, 5, BTreeSet::new());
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
    fn a_stopping_pod_counts_as_replaced_only_when_its_node_has_a_successor() {
        let pod = |node: &str, owner: &str, is_ready: bool, is_leaving: bool| {
            let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "proxy", "uid": owner});
            let deleted = is_leaving.then_some("2026-01-01T00:00:00Z");
            let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
            let metadata = json!({"uid": "1", "ownerReferences": [owner], "deletionTimestamp": deleted});
            serde_json::from_value(
                json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"conditions": [ready]}}),
            )
            .unwrap()
        };
        for (owner, other, is_replaced) in [
            ("set", pod("a", "set", true, false), true),
            ("set", pod("a", "set", false, false), false),
            ("set", pod("a", "set", true, true), false),
            ("set", pod("b", "set", true, false), false),
            (RELEASED_OWNER_UID, pod("a", "set", true, false), true),
        ] {
            let mut fleet = Fleet::default();
            fleet.set_pod(ObjectName::new("ns", "old"), Some(&pod("a", owner, true, true)));
            fleet.set_pod(ObjectName::new("ns", "other"), Some(&other));
            let names: Vec<_> = fleet.replaced_pods().into_iter().map(|pod| pod.name).collect();
            assert_eq!(names, Vec::from_iter(is_replaced.then_some("old")), "{other:?}");
            assert_eq!(fleet.warnings().unwrap().0.uid.unwrap(), "set");
        }
    }

    #[test]
    fn a_blocked_rollout_blames_an_older_pod_only_if_that_one_has_been_placed() {
        let ready = json!({"type": "Ready", "status": "True"});
        let unplaced = json!({"type": "PodScheduled", "reason": "Unschedulable", "message": "no room"});
        for (older, remedy) in [(&ready, "wait for it"), (&unplaced, "StopThenStart")] {
            let mut fleet = Fleet::default();
            for (name, condition) in [("serving", &ready), ("new", &unplaced), ("older", older)] {
                let deleted = (name == "older").then_some("2026-01-01T00:00:00Z");
                let metadata = json!({"uid": name, "deletionTimestamp": deleted});
                let pod =
                    json!({"metadata": metadata, "spec": {"nodeName": "a"}, "status": {"conditions": [condition]}});
                fleet.set_pod(ObjectName::new("ns", name), Some(&serde_json::from_value(pod).unwrap()));
            }
            let problem = fleet.blocked_surges().next().unwrap().to_string();
            assert!(problem.contains(remedy), "{problem}");
        }
    }

    #[test]
    fn a_stream_belongs_to_a_known_pod_and_ends_with_it() {
        let mut fleet = Fleet::default();
        assert!(fleet.open_session("1", Vec::new()).is_none());
        set(&mut fleet, "pod", "1", "True");
        let mut revoked = fleet.open_session("1", Vec::new()).unwrap();
        fleet.acknowledge("1", 5, BTreeSet::new());
        assert_eq!(revoked.try_recv(), Err(oneshot::error::TryRecvError::Empty));
        set(&mut fleet, "pod", "2", "True");
        assert_eq!(revoked.try_recv(), Err(oneshot::error::TryRecvError::Closed));
        assert_eq!(fleet.counts(5).programmed, 0);
    }
}

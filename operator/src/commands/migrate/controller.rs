//! A running ingress-nginx, as its Deployment or DaemonSet tells of it.

use std::collections::{BTreeMap, BTreeSet};

use evenkeel_compiler::decode::ObjectName;
use evenkeel_config::Name;
use serde_json::Value;

pub(super) const USUAL_CLASS: &str = "nginx";
pub(super) const USUAL_CONTROLLER: &str = "k8s.io/ingress-nginx";
const USUAL_PREFIX: &str = "nginx.ingress.kubernetes.io";
/// Its flags that take no value.
const SWITCHES: [&str; 5] = [
    "enable-ssl-passthrough",
    "watch-ingress-without-class",
    "ingress-class-by-name",
    "disable-svc-external-name",
    "disable-catch-all",
];

pub(super) struct Controller {
    /// With its kind.
    pub(super) title: String,
    flags: BTreeMap<String, String>,
    uses_node_ports: bool,
}

impl Controller {
    /// `None` for any other workload, and for anything that is no workload.
    pub(super) fn of(kind: &str, workload: &Value) -> Option<Self> {
        let pod = &workload["spec"]["template"]["spec"];
        let (container, words) = pod["containers"].as_array()?.iter().find_map(|container| {
            let lists = ["command", "args"].into_iter().filter_map(|field| container[field].as_array());
            let words: Vec<_> = lists.flatten().filter_map(Value::as_str).collect();
            words.iter().any(|word| word.ends_with("/nginx-ingress-controller")).then_some((container, words))
        })?;
        let namespace = workload["metadata"]["namespace"].as_str().unwrap_or("default").to_owned();
        let (mut flags, mut words) = (BTreeMap::new(), words.into_iter().peekable());
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--") else { continue };
            let (name, value) = flag.split_once('=').unwrap_or_else(|| {
                (flag, words.next_if(|next| !next.starts_with('-') && !SWITCHES.contains(&flag)).unwrap_or("true"))
            });
            flags.insert(name.to_owned(), expanded(value, container, &namespace));
        }
        let mut ports = container["ports"].as_array().into_iter().flatten();
        Some(Self {
            title: format!("{kind} {namespace}/{}", workload["metadata"]["name"].as_str()?),
            uses_node_ports: pod["hostNetwork"] == true || ports.any(|port| port["hostPort"].is_number()),
            flags,
        })
    }

    pub(super) fn object(&self, flag: &str) -> Option<ObjectName> {
        self.flags.get(flag)?.parse().ok()
    }

    pub(super) fn is_on(&self, flag: &str) -> bool {
        self.flags.get(flag).is_some_and(|value| evenkeel_compiler::decode::is_on(value))
    }

    /// `controllers` has the `spec.controller` of each IngressClass.
    pub(super) fn classes(&self, controllers: &BTreeMap<Name, String>) -> BTreeSet<Name> {
        let own = self.flags.get("controller-class").map_or(USUAL_CONTROLLER, String::as_str);
        let mut classes: BTreeSet<_> =
            controllers.iter().filter(|(_, it)| *it == own).map(|(it, _)| it.clone()).collect();
        // This one it serves by the old annotation, unless the name is another controller's.
        let by_annotation = Name::from(self.flags.get("ingress-class").map_or(USUAL_CLASS, String::as_str));
        if !controllers.contains_key(&by_annotation) || self.is_on("ingress-class-by-name") {
            classes.insert(by_annotation);
        }
        classes
    }

    /// With another prefix, none of the annotations that Evenkeel reads are the ones in force.
    pub(super) fn other_prefix(&self) -> Option<&str> {
        self.flags.get("annotations-prefix").map(String::as_str).filter(|prefix| *prefix != USUAL_PREFIX)
    }

    /// Why it may not be serving the Ingresses of a namespace.
    pub(super) fn may_pass_over(&self, namespace: &str) -> Option<&'static str> {
        let given = |flag: &str| self.flags.get(flag).filter(|value| !value.is_empty());
        let is_outside = given("watch-namespace").is_some_and(|watched| watched != namespace);
        is_outside
            .then_some("--watch-namespace")
            .or(given("watch-namespace-selector").map(|_| "--watch-namespace-selector"))
    }

    /// What it does that Evenkeel will not, and that belongs to no one Ingress.
    pub(super) fn notes(&self) -> Vec<String> {
        let by_flag = [
            (
                "disable-catch-all",
                "Evenkeel serves Ingresses with no host; otherHostnames: Deny in a TenantPolicy forbids them",
            ),
            (
                "default-backend-service",
                "a request for a host that no Ingress names gets Evenkeel's own 404, and not that Service's",
            ),
        ];
        let is_set = |flag: &str| self.flags.get(flag).is_some_and(|value| !value.is_empty() && value != "false");
        let notes =
            by_flag.into_iter().filter(|(flag, _)| is_set(flag)).map(|(flag, note)| format!("--{flag}: {note}"));
        let ports = "ingress-nginx has ports on the nodes. To run both on one node, give Evenkeel other proxy.ports";
        notes.chain(self.uses_node_ports.then(|| ports.to_owned())).collect()
    }
}

/// With the container's variables filled in, as the kubelet does.
fn expanded(argument: &str, container: &Value, namespace: &str) -> String {
    let mut text = argument.to_owned();
    for variable in container["env"].as_array().into_iter().flatten() {
        let is_namespace = variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.namespace";
        if let Some((name, value)) =
            variable["name"].as_str().zip(variable["value"].as_str().or(is_namespace.then_some(namespace)))
        {
            text = text.replace(&format!("$({name})"), value);
        }
    }
    // ingress-nginx does not start without this one.
    text.replace("$(POD_NAMESPACE)", namespace)
}

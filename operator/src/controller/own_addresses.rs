//! Keeps a Service for each Gateway that has an address of its own. They are in the proxies' namespace, and have the
//! DaemonSet's owner, so they go at uninstall.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::RangeInclusive;

use anyhow::Result;
use evenkeel_compiler::decode::{GATEWAY_OF_SERVICE, ObjectName, PortKey};
use evenkeel_compiler::{OwnAddress, OwnAddressRules, ServiceExtras};
use evenkeel_config::Name;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::Resource;
use kube::api::{DeleteParams, Patch};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::Arguments;
use super::api::{ApiServer, applying, call, call_optional, retry_delay};
use super::endpoints::LEADS_TO;

pub(super) type Work = BTreeMap<Name, OwnAddress>;

#[derive(clap::Args)]
#[group(id = "own_addresses")]
#[command(next_help_heading = "Gateways with an address of their own")]
pub(super) struct Options {
    /// Allow them, and lead their Services to these ports on the nodes.
    #[arg(long, value_name = "FIRST-LAST", value_parser = range)]
    gateway_host_ports: Option<RangeInclusive<u16>>,
    /// How many of those ports one tenant may have.
    #[arg(long, value_name = "N", default_value_t = 32, requires = "gateway_host_ports")]
    gateway_ports_per_tenant: usize,
    /// The type of their Services.
    #[arg(long, value_name = "TYPE", default_value = "LoadBalancer", value_parser = ["LoadBalancer", "ClusterIP"], requires = "gateway_host_ports")]
    gateway_service_type: String,
    /// For their Services. May be repeated.
    #[arg(long = "gateway-service-annotation", value_name = "KEY=VALUE", value_parser = pair, requires = "gateway_host_ports")]
    gateway_service_annotations: Vec<(String, String)>,
    /// An annotation that a Gateway may give its Service by spec.infrastructure; a trailing * matches a prefix. May be repeated.
    #[arg(long = "gateway-allowed-annotation", value_name = "KEY", requires = "gateway_host_ports")]
    gateway_allowed_annotations: Vec<String>,
    /// Addresses that a Gateway may ask for in spec.addresses. May be repeated.
    #[arg(long = "gateway-address-range", value_name = "CIDR", requires = "gateway_host_ports")]
    gateway_address_ranges: Vec<IpNet>,
}

fn range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let range = text.split_once('-').and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?));
    range
        .filter(|range| *range.start() > 0 && !range.is_empty())
        .ok_or("must be two ports in order, such as 20000-20999")
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("must be written KEY=VALUE")
}

impl Options {
    pub(super) fn are_allowed(&self) -> bool {
        self.gateway_host_ports.is_some()
    }

    fn has_load_balancers(&self) -> bool {
        self.gateway_service_type == "LoadBalancer"
    }

    pub(super) fn rules(&self, namespace: &str, prefix: &str) -> Option<OwnAddressRules> {
        Some(OwnAddressRules {
            namespace: namespace.into(),
            prefix: prefix.to_owned(),
            host_ports: self.gateway_host_ports.clone()?,
            ports_per_tenant: self.gateway_ports_per_tenant,
            static_addresses: self.gateway_address_ranges.clone(),
            addresses_per_gateway: if self.has_load_balancers() { 1 } else { usize::MAX },
            allowed_annotations: self.gateway_allowed_annotations.clone(),
        })
    }
}

pub(super) async fn maintain(api: &ApiServer, arguments: &Arguments, mut work: watch::Receiver<Work>) -> Infallible {
    // Each is applied once in a term even if its ports are right, since the chart's values may have changed.
    let (mut applied, mut failures) = (BTreeMap::new(), 0);
    loop {
        let (latest, mut failure) = (work.borrow_and_update().clone(), None);
        applied.retain(|name, _| latest.contains_key(name));
        for (name, address) in latest {
            let extras = if let OwnAddress::Wanted { extras, .. } = &address { Some(extras.clone()) } else { None };
            if matches!(address, OwnAddress::Wanted { is_in_place: true, .. }) && applied.get(&name) == Some(&extras) {
                continue;
            }
            match write(api, arguments, &name, &address).await {
                Ok(()) => drop(applied.insert(name, extras)),
                Err(error) => failure = Some(error.context(name)),
            }
        }
        api.health.set_task("keep a Gateway's Service", failure.as_ref());
        failures = if failure.is_some() { failures + 1 } else { 0 };
        tokio::select! {
            Ok(()) = work.changed() => {}
            () = tokio::time::sleep(retry_delay(failures)), if failures > 0 => {}
            else => std::future::pending().await,
        }
    }
}

async fn write(api: &ApiServer, arguments: &Arguments, name: &str, address: &OwnAddress) -> Result<()> {
    let services = api.local::<Service>();
    let OwnAddress::Wanted { gateway, ports, extras, .. } = address else {
        return call_optional(services.delete(name, &DeleteParams::default())).await.map(drop);
    };
    let owner = call(api.local::<ConfigMap>().get(&arguments.proxy_name())).await?;
    let mut service = manifest(arguments, name, gateway, ports, extras);
    service["metadata"]["ownerReferences"] = json!(Vec::from_iter(owner.owner_ref(&())));
    call(services.patch(name, &applying(), &Patch::Apply(service))).await.map(drop)
}

fn manifest(
    arguments: &Arguments,
    name: &str,
    gateway: &ObjectName,
    ports: &BTreeMap<PortKey, u16>,
    extras: &ServiceExtras,
) -> Value {
    let options = &arguments.own_addresses;
    let mut annotations = extras.annotations.clone();
    annotations.extend(options.gateway_service_annotations.iter().cloned());
    annotations.insert(GATEWAY_OF_SERVICE.to_owned(), format!("{} {gateway}", arguments.name_prefix));
    let ports = ports.iter().map(|(PortKey { number, is_udp }, target)| {
        let (prefix, protocol) = if *is_udp { ("udp", "UDP") } else { ("port", "TCP") };
        json!({"name": format!("{prefix}-{number}"), "port": number, "targetPort": target, "protocol": protocol})
    });
    let mut spec = json!({
        "type": options.gateway_service_type,
        "ports": ports.collect::<Value>(),
    });
    if options.has_load_balancers() {
        // So that the proxy sees the client's address.
        spec["externalTrafficPolicy"] = json!("Local");
        if let Some(address) = extras.addresses.first() {
            spec["loadBalancerIP"] = json!(address);
        }
    } else if !extras.addresses.is_empty() {
        spec["externalIPs"] = json!(extras.addresses);
    }
    let mut labels = extras.labels.clone();
    let own = [
        ("app.kubernetes.io/name", "evenkeel"),
        ("app.kubernetes.io/component", "gateway"),
        (LEADS_TO, &arguments.proxy_name()),
    ];
    labels.extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
}

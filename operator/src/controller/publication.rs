//! The addresses that go in the statuses of Ingresses, and of Gateways that have none of their own.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use evenkeel_compiler::decode::{Kind, ObjectId, ObjectName, addresses_of};
use evenkeel_config::host;
use k8s_openapi::api::core::v1::Service;
use kube::api::DynamicObject;

#[derive(Clone, clap::Args)]
#[group(id = "publication")]
#[command(next_help_heading = "Addresses in statuses")]
pub(super) struct Options {
    /// Whose addresses to give.
    #[arg(long, value_enum, default_value_t = Source::Nodes)]
    publish: Source,
    /// With `--publish service`.
    #[arg(long, value_name = "NAMESPACE/NAME")]
    publish_service: Option<ObjectName>,
    /// With `--publish fixed`. May be repeated.
    #[arg(long = "publish-address", value_name = "IP_OR_NAME", value_parser = address)]
    publish_addresses: Vec<String>,
    /// Give them in adopted Ingresses too, whose status is otherwise left to ingress-nginx.
    #[arg(long, requires = "adopted")]
    nginx_publish_status: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Source {
    /// Those of the nodes with a ready proxy.
    Nodes,
    Service,
    Fixed,
    /// Leave the addresses in Ingresses' statuses alone, and give Gateways none.
    None,
}

pub(super) struct Publication {
    options: Options,
    addresses: Vec<String>,
}

pub(super) fn is_ip(address: &str) -> bool {
    address.parse::<IpAddr>().is_ok()
}

fn address(text: &str) -> Result<String, &'static str> {
    match text.parse::<IpAddr>() {
        Ok(address) => Ok(address.to_string()),
        Err(_) => host::dns_name(text).map(String::from).ok_or("must be an IP address or a DNS name"),
    }
}

impl Options {
    pub(super) fn check(&self) -> Result<()> {
        let (has_service, has_addresses) = (self.publish_service.is_some(), !self.publish_addresses.is_empty());
        ensure!(
            has_service == (self.publish == Source::Service),
            "`--publish service` and --publish-service go together"
        );
        ensure!(
            has_addresses == (self.publish == Source::Fixed),
            "`--publish fixed` and --publish-address go together"
        );
        Ok(())
    }
}

/// The methods that take news return whether the addresses have changed.
impl Publication {
    pub(super) fn new(options: &Options) -> Self {
        Self { options: options.clone(), addresses: options.publish_addresses.clone() }
    }

    pub(super) fn covers_adopted(&self) -> bool {
        self.options.nginx_publish_status
    }

    /// Empty while there are none to give.
    pub(super) fn addresses(&self) -> &[String] {
        &self.addresses
    }

    pub(super) fn follow_nodes(&mut self, nodes: BTreeSet<IpAddr>) -> bool {
        self.options.publish == Source::Nodes && self.set(nodes.iter().map(IpAddr::to_string).collect())
    }

    pub(super) fn observe(&mut self, id: &ObjectId, object: &DynamicObject) -> bool {
        let is_followed = id.kind == Kind::Service && self.options.publish_service.as_ref() == Some(&id.name);
        let service = Some(object)
            .filter(|_| is_followed)
            .and_then(|it| serde_json::from_value::<Service>(serde_json::to_value(it).ok()?).ok());
        service.is_some_and(|service| self.set(addresses_of(&service)))
    }

    /// With none left the last stay, since DNS may be kept from them.
    fn set(&mut self, addresses: Vec<String>) -> bool {
        !addresses.is_empty() && std::mem::replace(&mut self.addresses, addresses) != self.addresses
    }
}

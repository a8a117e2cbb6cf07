//! All the ports of a proxy: its own, and those that open and close with the configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use anyhow::{Context, Result};
use evenkeel_config::{Config, Name};
use evenkeel_core::peer::PortId;

use super::Proxy;
use super::handover::Inherited;
use super::listeners::{Port, PortKind};
use crate::server::ListenerInfo;

pub(super) struct PortSet {
    pub(super) all: Vec<Port>,
    /// The version of the configured ports that `all` follows.
    version: u64,
}

impl PortSet {
    pub(super) fn open(own: Vec<Port>) -> Result<Self> {
        for port in &own {
            port.open().with_context(|| format!("cannot listen on {}", port.address))?;
            tracing::info!(address = %port.address, "serving {}", port.kind.name());
        }
        Ok(Self { all: own, version: 0 })
    }

    /// Opens and closes ports as the configuration says. One that cannot be opened is tried again at the next call.
    pub(super) async fn follow(&mut self, proxy: &Proxy, inherited: &mut Inherited, has_peers: bool) -> Result<()> {
        let version = *proxy.ports_wanted.borrow();
        if std::mem::replace(&mut self.version, version) == version && proxy.unopened_ports.borrow().is_empty() {
            return Ok(());
        }
        let mut wanted = wanted_ports(&proxy.config.borrow());
        for mut port in std::mem::take(&mut self.all) {
            if matches!(port.kind, PortKind::Configured(_) | PortKind::Udp(_)) {
                let Some((kind, _)) = wanted.remove(&(port.address.port(), port.kind.is_udp())) else {
                    port.is_accepting = false;
                    assign(proxy, &port).await?;
                    tracing::info!(address = %port.address, "closed a port");
                    continue;
                };
                if std::mem::replace(&mut port.kind, kind) != kind {
                    assign(proxy, &port).await?;
                }
            }
            self.all.push(port);
        }
        let mut unopened = BTreeSet::new();
        for ((number, _), (kind, hosts)) in wanted {
            match self.add(kind, SocketAddr::new(proxy.options.http.ip(), number), inherited, has_peers) {
                Ok(address) => tracing::info!(%address, "serving {hosts}"),
                Err(error) => {
                    if !proxy.unopened_ports.borrow().contains(&number) {
                        tracing::warn!(port = number, "cannot listen for {hosts}: {error:#}");
                    }
                    unopened.insert(number);
                }
            }
        }
        proxy.unopened_ports.replace(unopened);
        Ok(())
    }

    pub(super) fn version(&self) -> u64 {
        self.version
    }

    fn add(
        &mut self,
        kind: PortKind,
        address: SocketAddr,
        inherited: &mut Inherited,
        has_peers: bool,
    ) -> Result<SocketAddr> {
        let is_in_the_way =
            |other: &&Port| other.address.port() == address.port() && other.kind.is_udp() == kind.is_udp();
        if let Some(other) = self.all.iter().find(is_in_the_way) {
            anyhow::bail!("it is the proxy's {} port", other.kind.name());
        }
        let on_offer = inherited.len();
        let mut port = Port::new(kind, address, inherited, has_peers)?;
        port.open()?;
        port.is_private = has_peers && inherited.len() == on_offer;
        Ok(self.all.push_mut(port).address)
    }
}

/// By their numbers and whether they are UDP's, each with the name of its hosts.
fn wanted_ports(config: &Config) -> BTreeMap<(u16, bool), (PortKind, Name)> {
    let tcp = config.ports.iter().map(|(number, port)| {
        let (over_tls, port_id) = (port.over_tls, Some(PortId::new(*number, port)));
        (number, PortKind::Configured(ListenerInfo { over_tls, public_port: Some(port.public), port_id }), port)
    });
    let udp =
        config.udp_ports.iter().map(|(number, port)| (number, PortKind::Udp(PortId::of_udp(*number, port)), port));
    tcp.chain(udp).map(|(number, kind, port)| ((*number, kind.is_udp()), (kind, port.hosts.clone()))).collect()
}

/// Starts or stops accepting on a port.
pub(super) async fn assign(proxy: &Proxy, port: &Port) -> Result<()> {
    let share = |index, count| if port.is_accepting { port.share_of(index, count) } else { Ok(Vec::new()) };
    let public = &proxy.options.public_ports;
    let info = match port.kind {
        PortKind::Metrics => return Ok(proxy.metrics_port.set(share(0, 1)?.pop())?),
        PortKind::Health => return Ok(proxy.health_port.set(share(0, 1)?.pop())?),
        PortKind::Http => ListenerInfo { over_tls: false, public_port: public.http(), port_id: None },
        PortKind::Https => ListenerInfo { over_tls: true, public_port: public.https(), port_id: None },
        PortKind::Configured(info) => info,
        PortKind::Udp(id) => return assign_udp(proxy, port, id).await,
    };
    for (index, worker) in proxy.workers.iter().enumerate() {
        let (number, listeners) = (port.address.port(), share(index, proxy.workers.len())?);
        worker.ask(move |worker| worker.listen(number, listeners, info)).await.context("a worker has died")??;
    }
    if port.kind == PortKind::Http {
        tracing::info!(accepting = port.is_accepting, "new connections");
    }
    Ok(())
}

async fn assign_udp(proxy: &Proxy, port: &Port, id: PortId) -> Result<()> {
    for (index, worker) in proxy.workers.iter().enumerate() {
        let sockets = if port.is_accepting { port.share_of(index, proxy.workers.len())? } else { Vec::new() };
        worker.ask(move |worker| worker.listen_for_udp(id, sockets)).await.context("a worker has died")??;
    }
    Ok(())
}

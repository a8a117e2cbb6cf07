//! The proxies that share a node during an upgrade. They hold the same listeners, and agree on who accepts.
//!
//! Each listens on a Unix socket of its own in a private directory, and a newcomer calls all that it finds there.

mod directory;
mod link;
mod messages;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use futures_util::future::join_all;
use tokio::time::Instant;

pub use self::directory::make_private;
use self::directory::{Directory, HandoverListener, warn_of_silence};
use self::link::{Link, Packet};
pub(super) use self::messages::{Binding, Role, Status};
use self::messages::{Message, PROTOCOL_VERSION};
use super::listeners::Port;
use super::within;
use crate::net::tickets::SharedTicketKeys;
use crate::server::ExportedConnection;

pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);
/// A proxy that is silent for this long may be hung, so the others act as if it were gone.
const SILENCE: Duration = Duration::from_secs(3);
const GREETING_TIME: Duration = Duration::from_secs(10);
const MAX_PEERS: usize = 32;

#[derive(Default)]
pub(super) struct PeerProxies {
    listener: Option<HandoverListener>,
    all: Vec<PeerProxy>,
    /// Connections that could not be delivered.
    returned: Vec<ExportedConnection>,
}

struct PeerProxy {
    link: Link,
    status: Option<Status>,
    heard: Instant,
    /// What it was last told, and when.
    told: Option<(Status, Instant)>,
    /// It has the listeners, or they came from it.
    is_greeted: bool,
    /// It has yet to confirm that it knows of this proxy.
    owes_acknowledgement: bool,
}

/// What a newcomer is given.
#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    pub(super) ports: &'a [Port],
    pub(super) ticket_keys: &'a SharedTicketKeys,
}

pub(super) type Inherited = Vec<(Binding, OwnedFd)>;

impl PeerProxies {
    /// Calls every proxy that is there, and returns their listeners, each address from just one of them.
    pub(super) async fn join(directory: &Path, ticket_keys: &SharedTicketKeys) -> Result<(Self, Inherited)> {
        let directory =
            within(2 * GREETING_TIME, Directory::lock(directory)).await.context("another proxy is stuck joining")??;
        let (mut all, mut inherited) = (Vec::new(), Inherited::new());
        let greet = async |(socket, link): (PathBuf, Link)| {
            let greeted = within(GREETING_TIME, PeerProxy::greet(link, ticket_keys)).await;
            greeted.unwrap_or_else(|| {
                warn_of_silence(&socket);
                Ok(None)
            })
        };
        for greeted in join_all(directory.call_all()?.into_iter().map(greet)).await {
            let Some((peer, mut listeners)) = greeted? else { continue };
            listeners.retain(|(binding, _)| inherited.iter().all(|(known, _)| known != binding));
            inherited.extend(listeners);
            all.push(peer);
        }
        Ok((Self { listener: Some(directory.listen()?), all, returned: Vec::new() }, inherited))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// False once the others only see their last streams out.
    pub(super) fn hold_ports(&self) -> bool {
        self.all.iter().any(|peer| peer.status.as_ref().is_none_or(Status::holds_ports))
    }

    /// How many are stopping that joined later than the proxy with this status.
    pub(super) fn leaving_after(&self, own: &Status) -> usize {
        self.statuses().filter(|status| status.role == Role::Leaving && status.joined > own.joined).count()
    }

    pub(super) fn have_acknowledged(&self) -> bool {
        !self.all.iter().any(|peer| peer.owes_acknowledgement)
    }

    pub(super) fn statuses(&self) -> impl Iterator<Item = &Status> {
        self.all.iter().filter_map(PeerProxy::live_status)
    }

    pub(super) fn has_successor(&self) -> bool {
        self.statuses().any(|status| status.role != Role::Leaving)
    }

    /// Whether every connection that was handed over has left this process.
    pub(super) fn are_sent(&self) -> bool {
        self.returned.is_empty() && !self.all.iter().any(|peer| peer.link.has_exports())
    }

    /// Sends `own` if it is news or a heartbeat is due, and takes back what waits for a proxy that cannot have it.
    pub(super) fn tell(&mut self, own: &Status) {
        for peer in self.all.iter_mut().filter(|peer| peer.is_greeted) {
            let is_due =
                |(told, when): &(Status, Instant)| told != own || when.elapsed() >= HEARTBEAT && peer.link.is_flushed();
            if peer.told.as_ref().is_none_or(is_due) {
                peer.told = Some((own.clone(), Instant::now()));
                peer.link.queue(Message::Status(own.clone()).into());
            }
            if peer.live_status().is_none_or(|status| status.role == Role::Leaving) {
                self.returned.extend(peer.link.take_exports());
            }
        }
    }

    pub(super) fn hand_over(&mut self, exported: ExportedConnection) {
        let rank =
            |peer: &PeerProxy| peer.live_status().filter(|status| status.role != Role::Leaving).map(Status::rank);
        match self.all.iter_mut().filter(|peer| rank(peer).is_some()).max_by_key(|peer| rank(peer)) {
            Some(successor) => successor.link.queue(exported.into()),
            None => self.returned.push(exported),
        }
    }

    /// Ready when something has changed, with a connection if one has arrived or come back.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, offer: Offer<'_>) -> Poll<Option<ExportedConnection>> {
        while let Some(Poll::Ready(link)) = self.listener.as_ref().map(|listener| listener.poll_accept(cx)) {
            if self.all.len() < MAX_PEERS {
                self.all.push(PeerProxy::new(link));
            }
        }
        for index in 0..self.all.len() {
            match self.all[index].poll(cx, offer) {
                Poll::Pending => {}
                Poll::Ready(Ok(exported)) => return Poll::Ready(exported),
                Poll::Ready(Err(error)) => {
                    tracing::info!("another proxy on this node is gone: {error:#}");
                    self.returned.extend(self.all.swap_remove(index).link.take_exports());
                    return Poll::Ready(None);
                }
            }
        }
        self.returned.pop().map_or(Poll::Pending, |exported| Poll::Ready(Some(exported)))
    }
}

impl PeerProxy {
    fn new(link: Link) -> Self {
        Self { link, status: None, heard: Instant::now(), told: None, is_greeted: false, owes_acknowledgement: false }
    }

    /// `None` if it exits meanwhile.
    async fn greet(mut link: Link, ticket_keys: &SharedTicketKeys) -> Result<Option<(Self, Inherited)>> {
        link.queue(Message::Hello { protocol: PROTOCOL_VERSION, knows_udp: true, knows_ticket_keys: true }.into());
        let mut listeners = Inherited::new();
        loop {
            let Some(Packet { message, mut descriptors, .. }) = std::future::poll_fn(|cx| link.poll(cx)).await? else {
                return Ok(None);
            };
            match message {
                Message::Listener(binding) => {
                    listeners.push((binding, descriptors.pop().context("a listener did not arrive")?))
                }
                Message::TicketKeys(keys) => ticket_keys.update(|own| own.or(keys)),
                Message::Status(status) => {
                    let peer =
                        Self { status: Some(status), is_greeted: true, owes_acknowledgement: true, ..Self::new(link) };
                    return Ok(Some((peer, listeners)));
                }
                Message::Refused { reason } => bail!("the proxy that is running refuses: {reason:?}"),
                _ => bail!("the proxy that is running answered out of turn"),
            }
        }
    }

    fn live_status(&self) -> Option<&Status> {
        self.status.as_ref().filter(|_| self.heard.elapsed() < SILENCE)
    }

    fn poll(&mut self, cx: &mut Context<'_>, offer: Offer<'_>) -> Poll<Result<Option<ExportedConnection>>> {
        let packet = std::task::ready!(self.link.poll(cx))?.context("it has closed its socket")?;
        self.heard = Instant::now();
        Poll::Ready(self.answer(packet, offer))
    }

    fn answer(
        &mut self,
        Packet { message, bytes, descriptors }: Packet,
        offer: Offer<'_>,
    ) -> Result<Option<ExportedConnection>> {
        match message {
            Message::Hello { protocol: PROTOCOL_VERSION, knows_udp, knows_ticket_keys } if !self.is_greeted => {
                for port in offer.ports.iter().filter(|port| knows_udp || !port.kind.is_udp()) {
                    for socket in port.copies()? {
                        self.link.queue(Packet {
                            descriptors: vec![socket.into()],
                            ..Message::Listener(port.binding()).into()
                        });
                    }
                }
                if knows_ticket_keys {
                    self.link.queue(Message::TicketKeys(offer.ticket_keys.get()).into());
                }
                self.is_greeted = true;
            }
            Message::Hello { protocol, .. } => {
                let reason = format!("it speaks handover protocol {PROTOCOL_VERSION}, not {protocol}");
                self.link.queue(Message::Refused { reason }.into());
            }
            Message::Status(status) if self.is_greeted => {
                if self.status.replace(status).is_none() {
                    tracing::info!("another proxy on this node has taken the listeners");
                    self.link.queue(Message::Acknowledged.into());
                }
            }
            Message::Acknowledged => self.owes_acknowledgement = false,
            Message::Connection(record) if self.is_greeted => {
                return Ok(Some(ExportedConnection { record, bytes, descriptors }));
            }
            _ => bail!("it spoke out of turn"),
        }
        Ok(None)
    }
}

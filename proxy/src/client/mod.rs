//! A client's connection, from its accept to its close.

mod admission;
mod http1;
mod http2;
mod loan;
mod proxy_protocol;
mod tunnel;

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use evenkeel_config::{Name, Timeouts};
use evenkeel_runtime::{Deadline, Instant, Task, current_task};
use tokio::net::TcpStream;

use crate::headers::forwarded::Origin;
use crate::transport::Stream;
use crate::worker::{Counted, Tenant, deadline};

/// The most that a request or response head may hold.
pub(crate) const MAX_HEAD: usize = 64 << 10;
/// Also hyper's own limit for HTTP/1.
pub(crate) const MAX_FIELDS: usize = 100;
/// While draining, an idle connection gets this long for a request that may already be on its way.
const IDLE_WHILE_DRAINING: Duration = Duration::from_secs(1);
/// A connection that has waited this often without naming a tenant loses the newcomers' early turn.
const MAX_NEWCOMER_WAITS: u8 = 16;

/// All that there is to a connection between two requests. It belongs to no worker, and holds no buffer.
struct Connection {
    stream: Stream,
    peer: Peer,
    tenant: Option<Name>,
    idle_since: Instant,
}

const _: () = {
    const fn is_movable<T: Send + 'static>() {}
    is_movable::<Connection>();
};

#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub(crate) address: IpAddr,
    pub(crate) local: SocketAddr,
    pub(crate) over_tls: bool,
}

/// What a connection's requests share on the worker that serves it.
pub(crate) struct Client {
    pub(crate) payer: Payer,
    pub(crate) peer: Peer,
    pub(crate) origin: Origin,
}

/// Who is charged for a connection's own task, and whose connection timeouts apply.
pub(crate) struct Payer {
    pub(crate) worker: Counted,
    task: Task,
    tenant: RefCell<Option<Rc<Tenant>>>,
    newcomer_waits: Cell<u8>,
}

pub(crate) async fn serve(worker: Counted, socket: TcpStream, address: SocketAddr, over_tls: bool) {
    let payer = Payer { worker, task: current_task(), tenant: RefCell::default(), newcomer_waits: Cell::new(0) };
    // The large futures are boxed, so that an idle connection does not carry room for them.
    let Some(connection) = Box::pin(admission::admit(&payer, socket, address, over_tls)).await else { return };
    let client = Rc::new(Client { payer, peer: connection.peer, origin: Origin::new(connection.peer) });
    if let Some(connection) = http1::serve(&client, connection).await {
        Box::pin(http2::serve(client, connection)).await;
    }
}

impl Payer {
    fn tenant(&self) -> Rc<Tenant> {
        self.tenant.borrow().clone().unwrap_or_else(|| self.worker.tables().unrouted.clone())
    }

    fn charge_to(&self, tenant: &Rc<Tenant>) {
        self.task.charge_to(&tenant.account);
        self.tenant.replace(Some(tenant.clone()));
    }

    /// The deadline of a wait that is about to begin, or to go on.
    fn wait_until(&self, start: Instant, pick: fn(&Timeouts) -> Duration) -> Option<Deadline> {
        let tenant = self.tenant();
        self.newcomer_waits.update(|waits| waits.saturating_add(1));
        if self.newcomer_waits.get() == MAX_NEWCOMER_WAITS {
            self.task.charge_to(&tenant.account);
        }
        deadline(&tenant.timeouts(), start, pick)
    }

    fn idle_until(&self, since: Instant) -> Option<Deadline> {
        let drained = self.worker.is_draining().then(|| Deadline::new(since + IDLE_WHILE_DRAINING, Duration::ZERO));
        self.wait_until(since, |timeouts| timeouts.keep_alive).into_iter().chain(drained).min()
    }
}

//! A UDP port on one worker. One task reads what clients send, and each session has one for its backend's answers.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};
use std::task::Poll;
use std::time::Duration;

use evenkeel_core::deadlines::Event;
use evenkeel_core::direction::Direction;
use evenkeel_core::failure::Failure;
use evenkeel_core::peer::PortId;
use evenkeel_runtime::{Deadline, Instant, Task, Timer, spawn, spend, switch_account};
use lru::LruCache;

use super::Server;
use super::relayed::RelayedRoute;
use crate::backend::{BackendError, EndpointPick, failures};
use crate::net::pressure;
use crate::net::udp::{ConnectedSocket, Ends, ListeningSocket};
use crate::tenant::{BodyMeter, ConnectionPermit, Layer4, Permit, Tenant, Tracker};

/// A tenant's on one worker. Past this, a new one takes the place of the port's that has been silent longest.
const MAX_SESSIONS: usize = 4096;
/// Opening a socket, in the scheduler's units.
const SESSION_WORK: usize = 10_000;
/// Once its port has closed or gone to a successor, a session passes answers on for this long.
const LAST_ANSWERS: Duration = Duration::from_secs(2);
/// How often a busy session is held against the configuration. Nothing else would ever end it.
const CHECK_EVERY: Duration = Duration::from_secs(1);

struct Port {
    server: Rc<Server>,
    id: PortId,
    socket: Rc<ListeningSocket>,
    sessions: Rc<Sessions>,
}

type Sessions = RefCell<LruCache<Ends, Rc<Session>>>;

struct Session {
    backend: ConnectedSocket,
    pick: EndpointPick,
    tracker: Tracker,
    checked: Cell<Instant>,
    task: Cell<Option<Task>>,
    /// Given up at once when it makes way for another.
    permits: Cell<Option<(Permit, ConnectionPermit)>>,
}

/// A session's own task. It takes the session out of its port's table, however it ends.
struct SessionTask {
    session: Rc<Session>,
    ends: Ends,
    socket: Rc<ListeningSocket>,
    sessions: Weak<Sessions>,
}

pub(crate) async fn serve_udp(server: Rc<Server>, socket: ListeningSocket, id: PortId) {
    let port = Port { server, id, socket: Rc::new(socket), sessions: Rc::new(RefCell::new(LruCache::unbounded())) };
    loop {
        let Ok((ends, datagram)) = poll_fn(|cx| port.socket.poll_receive(cx)).await else { continue };
        let known = port.sessions.borrow_mut().get(&ends).cloned();
        let session = match known.filter(|session| port.keeps(ends, session)) {
            Some(session) => session,
            None if let Some(session) = port.begin_session(ends).await => session,
            None => continue,
        };
        switch_account(&session.tracker.tenant().account).await;
        pace(&session.tracker, Direction::Inward, datagram.len()).await;
        if let Err(error) = poll_fn(|cx| session.backend.poll_send(&datagram, cx)).await
            && session.judge(error)
        {
            port.sessions.borrow_mut().pop(&ends);
            session.end();
        }
    }
}

impl Port {
    /// Ends a session whose endpoint, route or tenant has gone, so that the datagram begins another.
    fn keeps(&self, ends: Ends, session: &Session) -> bool {
        if Instant::recent().since(session.checked.get()) < CHECK_EVERY {
            return true;
        }
        session.checked.set(Instant::recent());
        let config = self.server.config();
        let (matches, client) = (config.router.matches(Some(self.id), false, ""), ends.client.ip().to_canonical());
        let is_kept =
            RelayedRoute::still_leads(&config, &matches, (client, session.tracker.tenant()), session.pick.address());
        if !is_kept {
            self.sessions.borrow_mut().pop(&ends);
            session.end();
        }
        is_kept
    }

    async fn begin_session(&self, ends: Ends) -> Option<Rc<Session>> {
        let route = {
            let config = self.server.config();
            let matches = config.router.matches(Some(self.id), false, "");
            RelayedRoute::find(&config, &matches, ends.client.ip().to_canonical(), Layer4::Udp)
        };
        let tenant = route.as_ref().map_or_else(|| self.server.config().unrouted.clone(), |it| it.tenant().clone());
        switch_account(&tenant.account).await;
        let Some(route) = route else {
            tenant.note(Failure::NoRoute);
            return None;
        };
        spend(SESSION_WORK).await;
        let (tracker, backend) = route.admit()?;
        let opened = self.make_room(&tenant).and_then(|permits| {
            let pick = backend.pick(&[]).ok_or(Failure::NoEndpoints)?;
            tracker.record.note_attempt(pick.address());
            if self.id.is_at(ends.local, pick.address()) {
                return Err(Failure::LoopDetected);
            }
            let socket = ConnectedSocket::new(pick.address()).map_err(BackendError::of_connect);
            let socket = socket.inspect_err(|error| failures::note_connect_error(&tracker, &pick, error));
            Ok((socket.map_err(|error| error.cause.failure())?, pick, permits))
        });
        let (backend, pick, permits) = opened.inspect_err(|failure| tracker.note_failure(*failure)).ok()?;
        tracker.note(Event::Tunnelling);
        let session = Rc::new(Session {
            backend,
            pick,
            tracker,
            checked: Cell::new(Instant::recent()),
            task: Cell::new(None),
            permits: Cell::new(Some(permits)),
        });
        let (socket, sessions) = (self.socket.clone(), Rc::downgrade(&self.sessions));
        let answers = SessionTask { session: session.clone(), ends, socket, sessions };
        session.task.set(Some(spawn(Some(&tenant.account), answers.pass_on())));
        self.sessions.borrow_mut().put(ends, session.clone());
        Some(session)
    }

    fn make_room(&self, tenant: &Tenant) -> Result<(Permit, ConnectionPermit), Failure> {
        // To end a session would not make room then.
        if !pressure::may_accept() {
            return Err(Failure::TooManyConnections);
        }
        let permits = || {
            let on_worker = tenant.udp_sessions.permit(MAX_SESSIONS)?;
            Some((on_worker, tenant.quota.permit(&tenant.limits())?))
        };
        let in_place_of_oldest = || {
            let (_, oldest) = self.sessions.borrow_mut().pop_lru()?;
            oldest.tracker.note_failure(Failure::TooManyConnections);
            oldest.end();
            permits()
        };
        permits().or_else(in_place_of_oldest).ok_or(Failure::TooManyConnections)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        for task in self.sessions.borrow().iter().filter_map(|(_, session)| session.task.get()) {
            task.wake();
        }
    }
}

impl Session {
    /// From any task but its own.
    fn end(&self) {
        self.permits.take();
        if let Some(task) = self.task.take() {
            task.cancel();
        }
    }

    /// Returns whether the endpoint is of no use, so that the client's next datagram should go to another.
    fn judge(&self, error: io::Error) -> bool {
        if error.kind() == ErrorKind::WouldBlock || error.raw_os_error() == Some(libc::EMSGSIZE) {
            return false;
        }
        let error = BackendError::of_connect(error);
        failures::note_connect_error(&self.tracker, &self.pick, &error);
        self.tracker.note_failure(error.cause.failure());
        true
    }
}

impl SessionTask {
    async fn pass_on(self) {
        let (session, tracker) = (&self.session, &self.session.tracker);
        tracker.enter_ledger(true);
        let (mut timer, mut last_until) = (Timer::default(), None);
        loop {
            let answer = poll_fn(|cx| {
                if self.sessions.strong_count() == 0 {
                    let until = || Deadline::new(Instant::recent() + LAST_ANSWERS, Duration::from_millis(100));
                    if timer.has_expired(*last_until.get_or_insert_with(until)) {
                        return Poll::Ready(None);
                    }
                }
                match session.backend.poll_receive(cx) {
                    Poll::Ready(answer) => Poll::Ready(Some(answer)),
                    // This is the ordinary end of a session, and no failure.
                    Poll::Pending => tracker.poll_timeout().map(|_| None),
                }
            });
            match answer.await {
                Some(Ok(datagram)) => {
                    session.pick.note_reached();
                    pace(tracker, Direction::Outward, datagram.len()).await;
                    let _ = poll_fn(|cx| self.socket.poll_send(self.ends, &datagram, cx)).await;
                }
                Some(Err(error)) => {
                    if session.judge(error) {
                        return;
                    }
                }
                None => return,
            }
        }
    }
}

impl Drop for SessionTask {
    fn drop(&mut self) {
        self.session.task.set(None);
        self.session.tracker.leave_ledger();
        let Some(sessions) = self.sessions.upgrade() else { return };
        let mut sessions = sessions.borrow_mut();
        if sessions.peek(&self.ends).is_some_and(|listed| Rc::ptr_eq(listed, &self.session)) {
            sessions.pop(&self.ends);
        }
    }
}

/// Waits until the tenant's bandwidth has room for all of a datagram. Meanwhile the kernel drops those that do not fit.
async fn pace(tracker: &Tracker, direction: Direction, mut bytes: usize) {
    let mut meter = BodyMeter::new(direction, None);
    tracker.note(Event::Moved);
    while bytes > 0 {
        bytes -= poll_fn(|_| meter.poll_pass(tracker, bytes)).await;
    }
}

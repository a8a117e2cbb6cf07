//! Which of a thread's sockets are ready, from an edge-triggered epoll.
//!
//! A general runtime's driver takes a lock, and swaps a waker, at each look at a socket. Here one thread does all.

use std::cell::RefCell;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll, Waker};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use slab::Slab;

/// Events that one look at the sockets takes.
const MAX_EVENTS: usize = 1024;
const BROKEN: EventFlags = EventFlags::ERR.union(EventFlags::HUP);

thread_local! {
    static REACTOR: RefCell<Option<Reactor>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// There is something to read, if only the end.
    Read,
    Write,
    /// The peer has reset the connection, however many bytes are waiting to be read.
    Reset,
}

/// A descriptor that this thread watches until it is closed. One task at a time may wait for each [`Interest`].
///
/// It may be carried to another thread and back, but not used there.
pub struct Registration {
    token: u64,
    not_shared: PhantomData<std::cell::Cell<()>>,
}

struct Reactor {
    epoll: OwnedFd,
    sources: Slab<Source>,
    registered: u32,
    events: Vec<Event>,
}

struct Source {
    /// Its place and a serial number, since a copy of a closed descriptor in another process keeps its events coming.
    token: u64,
    ready: EventFlags,
    /// A waker stays after it has been woken, since the same task is likely to wait again.
    wakers: [Waker; Interest::ALL.len()],
    is_waiting: [bool; Interest::ALL.len()],
}

impl Interest {
    const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Reset];

    #[inline]
    fn events(self) -> EventFlags {
        match self {
            Self::Read => EventFlags::IN | EventFlags::RDHUP | BROKEN,
            Self::Write => EventFlags::OUT | BROKEN,
            Self::Reset => BROKEN,
        }
    }
}

impl Registration {
    /// It counts as readable and writable until it is found not to be, which saves a look at the sockets.
    pub fn new(descriptor: impl AsFd) -> io::Result<Self> {
        with_reactor(|reactor| {
            reactor.registered = reactor.registered.wrapping_add(1);
            let token = u64::from(reactor.registered) << 32 | reactor.sources.vacant_key() as u64;
            let events = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
            epoll::add(&reactor.epoll, descriptor, EventData::new_u64(token), events)?;
            let (wakers, ready) = (Interest::ALL.map(|_| Waker::noop().clone()), EventFlags::IN | EventFlags::OUT);
            reactor.sources.insert(Source { token, ready, wakers, is_waiting: Default::default() });
            Ok(Self { token, not_shared: PhantomData })
        })
    }

    /// For a descriptor that stays open, here or in a copy.
    pub fn end(self, descriptor: impl AsFd) {
        REACTOR.with_borrow(|reactor| reactor.as_ref().map(|reactor| epoll::delete(&reactor.epoll, descriptor)));
    }

    /// Makes no system call.
    #[inline]
    pub fn poll_ready(&self, interest: Interest, cx: &mut Context<'_>) -> Poll<()> {
        with_reactor(|reactor| {
            let source = &mut reactor.sources[place_of(self.token)];
            if source.ready.intersects(interest.events()) {
                return Poll::Ready(());
            }
            source.wakers[interest as usize].clone_from(cx.waker());
            source.is_waiting[interest as usize] = true;
            Poll::Pending
        })
    }

    /// For when it is known without a call, as after a short read. Its end, or an error, is still to be found.
    #[inline]
    pub fn note_not_ready(&self, interest: Interest) {
        let passing = interest.events() & (EventFlags::IN | EventFlags::OUT);
        with_reactor(|reactor| reactor.sources[place_of(self.token)].ready.remove(passing));
    }

    /// Calls `operation` once the descriptor is ready, and waits if that would block.
    #[inline]
    pub fn poll_io<T>(
        &self,
        interest: Interest,
        cx: &mut Context<'_>,
        mut operation: impl FnMut() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        std::task::ready!(self.poll_ready(interest, cx));
        match operation() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                // Whatever was last seen has passed, an error too, and any change brings a new event.
                with_reactor(|reactor| reactor.sources[place_of(self.token)].ready.remove(interest.events()));
                self.poll_ready(interest, cx).map(|()| Err(error))
            }
            outcome => Poll::Ready(outcome),
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // The wakers are dropped once the reactor is free again.
        let _source = REACTOR.try_with(|reactor| {
            let mut reactor = reactor.borrow_mut();
            let sources = &mut reactor.as_mut()?.sources;
            let is_own = sources.get(place_of(self.token))?.token == self.token;
            is_own.then(|| sources.remove(place_of(self.token)))
        });
    }
}

pub(crate) fn start() -> io::Result<()> {
    let epoll = epoll::create(CreateFlags::CLOEXEC)?;
    REACTOR.set(Some(Reactor { epoll, sources: Slab::new(), registered: 0, events: Vec::with_capacity(MAX_EVENTS) }));
    Ok(())
}

pub(crate) fn stop() {
    drop(REACTOR.take());
}

/// Wakes the tasks whose sockets have become ready. With `may_sleep`, it waits until there is some event.
pub(crate) fn look(may_sleep: bool) {
    with_reactor(|Reactor { epoll, sources, events, .. }| {
        let no_time = Timespec::default();
        // It fails only if a signal interrupts it.
        let _ = epoll::wait(&*epoll, spare_capacity(events), (!may_sleep).then_some(&no_time));
        for Event { flags, data, .. } in events.drain(..) {
            let Some(source) = sources.get_mut(place_of(data.u64())).filter(|source| source.token == data.u64()) else {
                continue;
            };
            source.ready |= flags;
            for interest in Interest::ALL {
                if flags.intersects(interest.events()) && std::mem::take(&mut source.is_waiting[interest as usize]) {
                    source.wakers[interest as usize].wake_by_ref();
                }
            }
        }
    });
}

fn place_of(token: u64) -> usize {
    token as u32 as usize
}

#[inline]
fn with_reactor<T>(action: impl FnOnce(&mut Reactor) -> T) -> T {
    REACTOR.with_borrow_mut(|reactor| action(reactor.as_mut().expect("this thread has no executor")))
}

//! One fetch that many requests share. Its body passes through a window in memory on its way to disk.
//!
//! The backend is read at the pace of the disk, or with no disk at that of the fastest reader. A reader that falls out
//! of the window reads the file, and if there is none it is told so and must fetch for itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::entry::{BLOCK, Draft, StoredBody, file_size};
use crate::tenant_cache::{MAX_SMALL, Permit};
use crate::{Body, Head, Key, Object, TenantCache};

const WINDOW: u64 = MAX_SMALL;
/// Past this, a tenant's misses go to the backend each for itself.
const MAX_FLIGHTS: usize = 4096;
/// Each piece of a body wakes all its readers in one step. The next request starts another fetch to be shared.
const MAX_READERS: usize = 2048;
/// After an answer that could not be shared, requests for its key do not wait for each other for this long.
const SOLO_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Flights {
    open: Mutex<HashMap<Key, Flight>>,
    /// By a part of the key, so that it is bounded.
    solo: Mutex<HashMap<u8, (Key, Instant)>>,
}

#[derive(Clone, Default)]
struct Flight {
    state: watch::Sender<State>,
    /// How far the fastest reader has got.
    demand: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    outcome: Option<Outcome>,
    window: BytesMut,
    /// Where in the body the window begins.
    start: u64,
    /// With how much of the body it holds.
    file: Option<(Arc<StoredBody>, u64)>,
    ending: Option<Ending>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Whole,
    BrokenOff,
    /// Through no fault of the backend's.
    GivenUp,
}

pub enum FetchRole {
    Lead(Lead),
    Follow(Reader),
}

#[derive(Clone)]
pub enum Outcome {
    /// Its body is on its way, with this length if the backend has stated one.
    Streaming(Arc<Head>, Option<u64>),
    Revalidated(Arc<Object>),
    /// The answer is not for sharing, or there was none.
    Declined,
    /// The leader has left, so another should lead.
    Abandoned,
}

/// The request that does the fetch.
pub struct Lead {
    flight: Flight,
    permit: Permit,
}

/// The leader's end of a body.
pub struct Fill {
    lead: Lead,
    head: Arc<Head>,
    stated_length: Option<u64>,
    length: u64,
    draft: Option<Draft>,
    is_storing: bool,
}

pub struct Reader {
    state: watch::Receiver<State>,
    demand: watch::Sender<u64>,
    is_leaders: bool,
}

pub enum Piece {
    Bytes(Bytes),
    /// With how much of the body the file holds.
    OnDisk(Arc<StoredBody>, u64),
    End,
    /// The window has moved on and there is no file, or the fetch was given up.
    Missed,
    /// The backend broke off.
    Broken,
}

impl Flights {
    /// Those who have joined stay, and nobody else joins.
    pub(crate) fn close_fetch(&self, key: Key) {
        let _flight = self.open.lock().remove(&key);
    }

    fn is_solo(&self, key: Key) -> bool {
        self.solo.lock().get(&key.0[0]).is_some_and(|(solo, until)| *solo == key && Instant::now() < *until)
    }
}

impl TenantCache {
    pub fn join_fetch(self: &Arc<Self>, key: Key) -> FetchRole {
        let mut open = self.flights.open.lock();
        if let Some(flight) = open.get(&key).filter(|flight| flight.state.receiver_count() < MAX_READERS) {
            return FetchRole::Follow(flight.reader());
        }
        let lead = self.lead_alone(key);
        if (open.len() < MAX_FLIGHTS || open.contains_key(&key)) && !self.flights.is_solo(key) {
            open.insert(key, lead.flight.clone());
        }
        FetchRole::Lead(lead)
    }

    /// Its answer may be stored, but nobody waits for it.
    pub fn lead_alone(self: &Arc<Self>, key: Key) -> Lead {
        Lead { flight: Flight::default(), permit: self.permit(key) }
    }
}

impl Flight {
    fn reader(&self) -> Reader {
        Reader { state: self.state.subscribe(), demand: self.demand.clone(), is_leaders: false }
    }
}

impl Lead {
    /// Whether others can join it.
    pub fn is_open(&self) -> bool {
        self.is(self.permit.cache.flights.open.lock().get(&self.permit.key))
    }

    fn is(&self, flight: Option<&Flight>) -> bool {
        flight.is_some_and(|flight| flight.state.same_channel(&self.flight.state))
    }

    pub fn can_store(&self, length: Option<u64>) -> bool {
        length.unwrap_or(0) <= self.permit.cache.max_object.load(Relaxed)
    }

    pub fn decline(self) {
        if self.flight.state.receiver_count() > 0 {
            let key = self.permit.key;
            self.permit.cache.flights.solo.lock().insert(key.0[0], (key, Instant::now() + SOLO_TIME));
        }
        self.announce(Outcome::Declined);
    }

    /// The stored body has a new head.
    pub fn revalidated(self, object: &Arc<Object>) {
        self.announce(Outcome::Revalidated(object.clone()));
        match object.body {
            Body::Memory(_) => self.permit.store(object, ()),
            // To copy a large body is worth it only if that spares the backend a request. The flight stays open until
            // the copy is done, so that there is only one.
            Body::Disk { .. } if self.is_open() && object.head.time_to_live(object.head.received) > 0 => {
                self.permit.clone().store(object, self)
            }
            Body::Disk { .. } => {}
        }
    }

    pub fn begin(self, head: Arc<Head>, length: Option<u64>) -> (Fill, Reader) {
        self.announce(Outcome::Streaming(head.clone(), length));
        let reader = Reader { is_leaders: true, ..self.flight.reader() };
        (Fill { lead: self, head, stated_length: length, length: 0, draft: None, is_storing: true }, reader)
    }

    fn announce(&self, outcome: Outcome) {
        self.flight.state.send_modify(|state| state.outcome = Some(outcome));
    }

    fn close(&self) {
        let mut open = self.permit.cache.flights.open.lock();
        if self.is(open.get(&self.permit.key)) {
            open.remove(&self.permit.key);
        }
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.close();
        self.flight.state.send_modify(|state| {
            state.outcome.get_or_insert(Outcome::Abandoned);
            state.ending.get_or_insert(Ending::GivenUp);
        });
    }
}

impl Fill {
    /// Whether nothing that is known so far will keep it from being stored.
    pub fn expects_to_store(&self) -> bool {
        let permit = &self.lead.permit;
        let size = file_size(&self.head, self.stated_length.unwrap_or(0));
        let is_small = self.stated_length.is_some_and(|length| length <= MAX_SMALL);
        permit.holds() && (is_small || permit.cache.disk.as_ref().is_none_or(|disk| disk.can_take(size)))
    }

    /// `is_last` when the stated length is reached. A client that has it all may ask again at once, and must find it.
    pub fn push(&mut self, bytes: &[u8], is_last: bool) {
        self.length += bytes.len() as u64;
        if !self.lead.can_store(Some(self.length)) {
            self.stop_storing();
        }
        if is_last && self.is_storing && self.length <= MAX_SMALL {
            let body = Body::Memory([&self.lead.flight.state.borrow().window[..], bytes].concat().into());
            self.lead.permit.store(&Arc::new(Object::new(self.head.clone(), body)), ());
            self.stop_storing();
        }
        let demand = *self.lead.flight.demand.borrow();
        self.lead.flight.state.send_modify(|state| {
            let on_disk = state.file.as_ref().map_or(0, |(_, length)| *length);
            let needed_from =
                self.length.saturating_sub(WINDOW).min(if self.is_storing { on_disk } else { on_disk.max(demand) });
            state.window.extend_from_slice(bytes);
            state.window.advance(needed_from.saturating_sub(state.start) as usize);
            state.start = state.start.max(needed_from);
            state.ending = is_last.then_some(Ending::Whole);
        });
    }

    pub fn note_broken_off(&self) {
        self.lead.flight.state.send_modify(|state| state.ending = Some(Ending::BrokenOff));
    }

    /// Writes out what has gathered, and at the end publishes the file. If this is cancelled, the storing ends.
    pub async fn write(&mut self) {
        let (written, is_whole) =
            (self.draft.as_ref().map_or(0, |draft| draft.length), self.lead.flight.state.borrow().ending.is_some());
        if !self.is_storing || !is_whole && self.length - written <= WINDOW {
            return;
        }
        let end = if is_whole { self.length } else { self.length / BLOCK * BLOCK };
        let bytes = {
            let state = self.lead.flight.state.borrow();
            state.window[(written - state.start) as usize..(end - state.start) as usize].to_vec()
        };
        let (draft, head, permit) = (self.draft.take(), self.head.clone(), self.lead.permit.clone());
        let length = self.stated_length.unwrap_or(0);
        self.is_storing = false;
        let job = self.lead.permit.cache.disk.as_ref().and_then(|disk| {
            disk.run(bytes.len(), move |disk| {
                let mut draft = draft.map_or_else(|| Draft::create(disk, permit.key, &head, length), Ok)?;
                draft.append(&bytes)?;
                if !is_whole {
                    return Ok(Some(draft));
                }
                permit.publish(draft)?;
                permit.forget_memory();
                Ok(None)
            })
        });
        if let Some(job) = job
            && let Ok(Some(Some(draft))) = job.await
        {
            self.lead.flight.state.send_modify(|state| state.file = Some((draft.body.clone(), draft.length)));
            (self.draft, self.is_storing) = (Some(draft), true);
        }
    }

    /// With nothing being stored, waits until the fastest reader is within the window.
    pub async fn keep_pace(&mut self) {
        if !self.is_storing {
            self.stop_storing();
            let _ = self.lead.flight.demand.subscribe().wait_for(|demand| demand + WINDOW >= self.length).await;
        }
    }

    /// Returns when the last reader has left.
    pub fn deserted(&self) -> impl Future<Output = ()> + use<> {
        let state = self.lead.flight.state.clone();
        async move { state.closed().await }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn is_storing(&self) -> bool {
        self.is_storing
    }

    fn stop_storing(&mut self) {
        (self.draft, self.is_storing) = (None, false);
        self.lead.close();
    }
}

impl Reader {
    pub async fn outcome(&mut self) -> Outcome {
        let state = self.state.wait_for(|state| state.outcome.is_some()).await;
        state.ok().and_then(|state| state.outcome.clone()).unwrap_or(Outcome::Abandoned)
    }

    pub fn is_leaders(&self) -> bool {
        self.is_leaders
    }

    /// Waits until it is known whether all of the body can be had, at any pace.
    pub async fn is_all_kept(&mut self) -> bool {
        let has_gap = |state: &State| state.start > state.file.as_ref().map_or(0, |(_, length)| *length);
        let state = self.state.wait_for(|state| state.ending.is_some() || has_gap(state)).await;
        state.is_ok_and(|state| state.ending == Some(Ending::Whole) && !has_gap(&state))
    }

    /// What comes at `position` in the body.
    pub async fn piece(&mut self, position: u64) -> Piece {
        self.demand.send_if_modified(|demand| position > std::mem::replace(demand, position.max(*demand)));
        let has_more = |state: &State| position < state.start + state.window.len() as u64;
        let Ok(state) = self.state.wait_for(|state| has_more(state) || state.ending.is_some()).await else {
            return Piece::Broken;
        };
        match (position.checked_sub(state.start), &state.file) {
            (Some(offset), _) if has_more(&state) => {
                let rest = &state.window[offset as usize..];
                Piece::Bytes(Bytes::copy_from_slice(&rest[..rest.len().min(BLOCK as usize)]))
            }
            (Some(_), _) if state.ending == Some(Ending::Whole) => Piece::End,
            (Some(_), _) if state.ending == Some(Ending::BrokenOff) => Piece::Broken,
            (None, Some((file, length))) if position < *length => Piece::OnDisk(file.clone(), *length),
            _ => Piece::Missed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_is_divided_between_fetches() {
        let cache = TenantCache::new("a".into(), None, &Arc::default());
        let roles: Vec<_> = (0..3 * (MAX_READERS + 1)).map(|_| cache.join_fetch(Key::default())).collect();
        assert_eq!(roles.iter().filter(|role| matches!(role, FetchRole::Lead(_))).count(), 3);
    }
}

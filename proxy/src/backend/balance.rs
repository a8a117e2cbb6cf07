//! Chooses the endpoint for a request, in a time that does not grow with the number of endpoints.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;

use super::endpoint::Endpoint;

/// How many endpoints one pick looks through when its first two will not do.
const WINDOW: usize = 32;
const REMEMBERED: usize = 8;

/// It holds only indexes, and checks each before use, so the endpoints may change at any time.
#[derive(Default)]
pub(super) struct Balancer {
    /// Where the next look through a long list begins.
    cursor: Cell<usize>,
    /// Fit ones that earlier looks have found, for when they are too few to be in every window.
    remembered: [Cell<u32>; REMEMBERED],
}

impl Balancer {
    /// The less loaded of two random endpoints. Those set aside are used only when no other is found.
    pub(super) fn pick(
        &self,
        count: usize,
        endpoint: impl Fn(usize) -> Rc<Endpoint>,
        tried: &[SocketAddr],
    ) -> Option<Rc<Endpoint>> {
        let is_untried = |endpoint: &Endpoint| !tried.contains(&endpoint.address);
        let is_fit = |endpoint: &Endpoint| is_untried(endpoint) && !endpoint.is_set_aside();
        let mut pair = two_below(count)?.map(&endpoint);
        if !pair.iter().all(|one| is_fit(one)) {
            let mut found = self.search(count, |index| is_fit(&endpoint(index)));
            if found.is_empty() {
                found = self.window(count).filter(|index| is_untried(&endpoint(*index))).collect();
            }
            pair = two_below(found.len())?.map(|at| endpoint(found[at]));
        }
        pair.into_iter().min_by_key(|endpoint| endpoint.in_flight.get())
    }

    fn search(&self, count: usize, is_fit: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut found: Vec<_> = self.window(count).filter(|index| is_fit(*index)).collect();
        let mut unremembered = 0..found.len();
        for place in &self.remembered {
            let index = place.get() as usize;
            if index < count && !found.contains(&index) && is_fit(index) {
                found.push(index);
            } else if let Some(at) = unremembered.next() {
                place.set(found[at] as u32);
            }
        }
        found
    }

    /// All of a short list, or the next part of a long one.
    fn window(&self, count: usize) -> impl Iterator<Item = usize> {
        let start = self.cursor.get() % count;
        self.cursor.set(start + WINDOW);
        (start..start + count.min(WINDOW)).map(move |index| index % count)
    }
}

/// Two different numbers, unless there is only one.
fn two_below(count: usize) -> Option<[usize; 2]> {
    if count < 2 {
        return (count == 1).then_some([0, 0]);
    }
    let first = fastrand::usize(..count);
    Some([first, (first + fastrand::usize(1..count)) % count])
}

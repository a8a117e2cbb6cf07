//! Chooses the endpoint for a request, in a time that does not grow with the number of endpoints.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;

use evenkeel_core::health::Fitness;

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
    /// The less loaded of two random endpoints, which are fit ones if any can be found.
    #[inline]
    pub(super) fn pick(
        &self,
        count: usize,
        endpoint: impl Fn(usize) -> Rc<Endpoint>,
        tried: &[SocketAddr],
    ) -> Option<Rc<Endpoint>> {
        let fitness = |endpoint: &Endpoint| (!tried.contains(&endpoint.address)).then(|| endpoint.fitness());
        let mut pair = two_below(count)?.map(&endpoint);
        if pair.iter().any(|one| fitness(one) != Some(Fitness::Fit)) {
            pair = self.search(count, |index| fitness(&endpoint(index)), tried.is_empty())?.map(&endpoint);
        }
        pair.into_iter().min_by_key(|endpoint| endpoint.in_flight.get())
    }

    /// Two to choose between, of which the first wins a tie. `fitness` is `None` for those that must not be chosen.
    #[cold]
    fn search(&self, count: usize, fitness: impl Fn(usize) -> Option<Fitness>, is_first: bool) -> Option<[usize; 2]> {
        let (mut fit, mut suspect, mut unreachable) = (Vec::new(), Vec::new(), Vec::new());
        for index in self.window(count) {
            match fitness(index) {
                Some(Fitness::Fit) => fit.push(index),
                Some(Fitness::Suspect) => suspect.push(index),
                Some(Fitness::Unreachable) => unreachable.push(index),
                None => {}
            }
        }
        self.recall(&mut fit, |index| index < count && fitness(index) == Some(Fitness::Fit));
        // When most are suspect, a slow URL is the likelier cause, and the few that are left must not get all the load.
        if is_first && !fit.is_empty() && suspect.len() > fit.len() {
            return Some([fastrand::choice(fit)?, fastrand::choice(suspect)?]);
        }
        let best = [fit, suspect, unreachable].into_iter().find(|some| !some.is_empty())?;
        Some(two_below(best.len())?.map(|at| best[at]))
    }

    /// Adds to `fit` the remembered ones that still are, and remembers some of `fit` in place of the others.
    fn recall(&self, fit: &mut Vec<usize>, is_fit: impl Fn(usize) -> bool) {
        let mut in_window = 0..fit.len();
        for place in &self.remembered {
            let index = place.get() as usize;
            if !fit.contains(&index) && is_fit(index) {
                fit.push(index);
            } else if let Some(at) = in_window.next() {
                place.set(fit[at] as u32);
            }
        }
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn one_fit_endpoint_among_ten_thousand_is_found_and_then_kept_at_a_small_cost_for_each_pick() {
        let (balancer, looks) = (Balancer::default(), Cell::new(0));
        let fitness = |index| {
            looks.update(|looks| looks + 1);
            Some(if index == 7777 { Fitness::Fit } else { Fitness::Unreachable })
        };
        for round in 0..1000 {
            let pair = balancer.search(10_000, fitness, true);
            assert!(looks.take() <= WINDOW + REMEMBERED);
            assert!(round < 10_000 / WINDOW || pair == Some([7777; 2]), "{round}: {pair:?}");
        }
    }

    #[test]
    fn suspects_come_before_the_unreachable_and_share_the_load_when_they_are_the_most() {
        use Fitness::*;
        fastrand::seed(1);
        for (endpoints, is_first, expected) in [
            (&[Fit, Suspect, Unreachable][..], true, &[0][..]),
            (&[Unreachable, Suspect, Unreachable], true, &[1]),
            (&[Unreachable, Unreachable], true, &[0, 1]),
            (&[Fit, Suspect, Suspect], true, &[0, 1, 2]),
            (&[Fit, Suspect, Suspect], false, &[0]),
        ] {
            let balancer = Balancer::default();
            let pairs = (0..50).map(|_| balancer.search(endpoints.len(), |index| Some(endpoints[index]), is_first));
            let seen: BTreeSet<_> = pairs.flat_map(Option::unwrap).collect();
            assert_eq!(Vec::from_iter(seen), expected, "{endpoints:?}");
        }
    }
}

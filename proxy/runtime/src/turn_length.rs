//! How long a turn may last. Short turns cost throughput, so a worker has them only while tenants share it.

use std::rc::{Rc, Weak};
use std::time::Duration;

use crate::{Account, Instant};

pub(crate) const LONG_TURN: Duration = Duration::from_micros(100);
/// A request may wait for one on its way in and for another on its way out, and itself takes about as long as both.
const SHORT_TURN: Duration = Duration::from_micros(40);
/// How long a worker counts as shared after it has gone from one tenant to another.
const SHARED_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct TurnLength {
    last_tenant: Option<Weak<Account>>,
    shared_until: Instant,
}

impl TurnLength {
    /// For the start of each turn but the newcomers'.
    pub(crate) fn note_turn(&mut self, tenant: &Rc<Account>, now: Instant) {
        let is_same = self.last_tenant.as_ref().is_some_and(|last| last.as_ptr() == Rc::as_ptr(tenant));
        if !is_same && self.last_tenant.replace(Rc::downgrade(tenant)).is_some() {
            self.shared_until = now + SHARED_FOR;
        }
    }

    pub(crate) fn at(&self, now: Instant) -> Duration {
        if now < self.shared_until { SHORT_TURN } else { LONG_TURN }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Budget;

    #[test]
    fn turns_are_short_until_a_second_after_the_last_change_of_tenant() {
        let [busy, quiet] = [(); 2].map(|()| Account::new(Budget { weight: 100, polls_per_turn: 128 }));
        let mut length = TurnLength::default();
        for (millis, tenant, expected) in [
            (0, &busy, LONG_TURN),
            (1, &busy, LONG_TURN),
            (2, &quiet, SHORT_TURN),
            (3, &busy, SHORT_TURN),
            (1002, &busy, SHORT_TURN),
            (1003, &busy, LONG_TURN),
            (5000, &quiet, SHORT_TURN),
        ] {
            let now = Instant::default() + Duration::from_millis(millis);
            length.note_turn(tenant, now);
            assert_eq!(length.at(now), expected, "at {millis} ms");
        }
    }
}

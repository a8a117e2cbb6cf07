//! The keys that encrypt TLS session tickets. Proxies that have the same keys resume each other's sessions.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub type TicketKey = [u8; 32];

/// Each key goes by the number of the period in which it encrypts. It decrypts for one more period, and is then
/// forgotten. The next period's key is made early, so that every proxy has it in time, even one whose clock is ahead.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TicketKeys(BTreeMap<u64, TicketKey>);

impl TicketKeys {
    pub const PERIOD: Duration = Duration::from_hours(6);

    /// The key for new tickets, with its number.
    pub fn current(&self, now: SystemTime) -> Option<(u64, &TicketKey)> {
        let period = period_at(now);
        Some((period, self.0.get(&period)?))
    }

    pub fn get(&self, number: u64, now: SystemTime) -> Option<&TicketKey> {
        self.0.get(&number).filter(|_| is_valid(number, now))
    }

    /// Forgets the keys that have expired, and makes those that are missing.
    pub fn renewed(mut self, now: SystemTime, make_key: impl Fn() -> TicketKey) -> Self {
        self.0.retain(|number, _| is_valid(*number, now));
        for number in [period_at(now), period_at(now) + 1] {
            self.0.entry(number).or_insert_with(&make_key);
        }
        self
    }

    /// Where both have a key for a period, this one's stays.
    pub fn or(self, mut others: Self) -> Self {
        others.0.extend(self.0);
        others
    }
}

impl fmt::Debug for TicketKeys {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.0.keys()).finish()
    }
}

fn period_at(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() / TicketKeys::PERIOD.as_secs()
}

fn is_valid(number: u64, now: SystemTime) -> bool {
    number.abs_diff(period_at(now)) <= 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(period: u32) -> SystemTime {
        SystemTime::UNIX_EPOCH + TicketKeys::PERIOD * period
    }

    #[test]
    fn a_key_is_made_a_period_early_and_forgotten_a_period_late() {
        let first = TicketKeys::default().renewed(at(10), || [1; 32]);
        assert_eq!(first.clone().renewed(at(10), || [9; 32]), first);

        let second = first.renewed(at(11), || [2; 32]);
        assert_eq!(second.current(at(11)), Some((11, &[1; 32])));
        assert_eq!(second.current(at(12)), Some((12, &[2; 32])));
        assert!(second.get(10, at(11)).is_some() && second.get(10, at(12)).is_none());
        assert_eq!(format!("{:?}", second.renewed(at(12), || [3; 32])), "[11, 12, 13]");
    }

    #[test]
    fn other_keys_only_fill_gaps() {
        let own = TicketKeys::default().renewed(at(11), || [1; 32]);
        let both = own.or(TicketKeys::default().renewed(at(10), || [2; 32]));
        assert_eq!([10, 11, 12].map(|number| both.get(number, at(11)).unwrap()[0]), [2, 1, 1]);
    }
}

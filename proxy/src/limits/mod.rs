//! What keeps a tenant from taking more than CPU time: its own limits, and its share of what the node runs short of.

mod ledger;
mod pacer;
mod quota;
pub(crate) mod scarcity;

pub(crate) use self::ledger::{Held, Holding, Ledger, Resource, Stage};
pub(crate) use self::pacer::{Direction, Pacer};
pub(crate) use self::quota::{Quota, Seat};

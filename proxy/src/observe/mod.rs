//! What the workers record about traffic.

mod access_log;
mod counts;

pub(crate) use self::access_log::{AccessLog, Entry};
pub(crate) use self::counts::{CacheResult, Counts, Shed, Traffic};

//! The commands for people.

mod access;
pub(crate) mod await_rollout;
pub(crate) mod check;
pub(crate) mod clear_status;
mod cluster;
pub(crate) mod explain;
pub(crate) mod migrate;
pub(crate) mod run;
pub(crate) mod top;

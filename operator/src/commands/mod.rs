//! The commands for people.

mod access;
pub(crate) mod check;
mod cluster;
pub(crate) mod explain;
pub(crate) mod migrate;
pub(crate) mod run;
pub(crate) mod top;

//! One file for each thing that a route can do: its behaviour, and its text for `evenkeel explain`.

pub mod access;
pub(crate) mod addresses;
pub mod balancing;
pub mod certificate;
pub mod client_limits;
pub mod compression;
pub(crate) mod cors;
pub mod error_pages;
pub(crate) mod forwarding;
pub(crate) mod headers;
pub(crate) mod mirror;
pub mod redirect;
pub mod request_edits;
pub mod response_edits;
pub(crate) mod rewrite;
pub(crate) mod script;

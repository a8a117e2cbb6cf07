//! What the proxy decides about a request. There is no socket here, no clock and no task: bytes and times come in as
//! arguments, so all of it is tested without waiting, and `evenkeel explain` runs the very code that serves traffic.
//!
//! A request is parsed by [`http1`] into a [`head`], and routed by [`decide`]. [`edit`] makes it the backend's request
//! and makes the backend's response the client's, under the route's [`policy`]. Where that has guards or
//! options, an [`evaluation`] takes the request through them. [`deadlines`] says when it has taken
//! too long, and [`failure`] how the proxy answers then.

pub mod buffer;
pub mod cause;
pub mod cluster_limits;
pub mod deadlines;
pub mod decide;
pub mod direction;
pub mod edit;
mod escape;
pub mod evaluation;
pub mod explain;
pub mod failure;
pub mod features;
pub mod forwarded;
pub mod head;
pub mod health;
pub mod hop;
pub mod http1;
pub mod http2;
mod loops;
pub mod name_set;
pub mod peer;
pub mod policy;
mod pool;
pub mod proxy_protocol;
pub mod rate;
pub mod regexes;
pub mod relayed;
pub mod reply;
pub mod retry;
pub mod router;
pub mod rules;
#[cfg(test)]
mod tests;
pub mod trace_context;
mod variables;
pub mod work;

/// Frees the buffers that the calling thread keeps for reuse.
pub fn free_spare_buffers() {
    buffer::free_spare();
    head::free_spare();
}

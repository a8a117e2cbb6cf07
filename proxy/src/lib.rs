//! The Evenkeel proxy: pinned workers that serve traffic, and a control side that configures and watches them.
//!
//! [`Proxy`] is the control side. Everything under `worker`, `client`, `exchange` and `backend` runs on a worker
//! thread, where nothing may block.

mod backend;
mod client;
mod control;
mod exchange;
mod failure;
mod headers;
mod limits;
mod observe;
mod recycler;
mod router;
mod tls;
mod trace;
mod transport;
mod worker;

pub use control::feed::{Operator, follow_operator};
pub use control::handover::make_private;
pub use control::logging::start_logging;
pub use control::options::{CacheOptions, Options, PublicPorts, Succession};
pub use control::probes::{Probe, answer_probes, probe, read_metrics};
pub use control::side_ports::SidePort;
pub use control::{Proxy, termination};
pub use recycler::Recycler;
pub use tls::{check_authorities, check_key_pair};
pub use trace::{Outcome, Trace, Tracer};

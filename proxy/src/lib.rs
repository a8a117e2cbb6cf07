//! The Evenkeel proxy: pinned workers that serve traffic, and a control side that configures and watches them.
//!
//! [`Proxy`] is the control side. All the other modules run on a worker thread, where nothing may block. What they
//! decide without a socket is in `evenkeel_core`.

// These are layers, lowest first. Each imports only lower ones, and a test holds them to that.

mod sys;

mod net;

mod tenant;

mod body;

mod backend;

mod worker_config;

mod relay;

mod exchange;

mod server;

mod worker;

mod control;

pub use control::feed::{Operator, follow_operator};
pub use control::handover::make_private;
pub use control::logging::start_logging;
pub use control::options::{CacheOptions, ClientTls, Options, PublicPorts, Succession};
pub use control::probes::{Probe, answer_probes, probe, read_metrics};
pub use control::side_ports::SidePort;
pub use control::{Proxy, termination};

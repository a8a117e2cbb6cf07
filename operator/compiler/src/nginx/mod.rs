//! ingress-nginx's annotations and ConfigMap, as data for the proxy.
//!
//! `translate` works on one Ingress. What depends on the other Ingresses of a host is left to `hosts`.

mod access;
mod annotations;
mod backend;
mod config;
mod config_keys;
mod headers;
mod host_wide;
mod passthrough;
pub(crate) mod paths;
mod policy;
mod reader;
mod snippet;
mod subrequests;
mod template;
mod translate;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use evenkeel_config::{HostPattern, Script, Step};

pub use self::annotations::{ANNOTATIONS, Support, support_of};
pub(crate) use self::backend::CanaryRules;
pub(crate) use self::config::ConfigSummary;
pub use self::config_keys::{HONOURED_KEYS, INHERITED_KEYS, NEEDLESS_KEYS, is_telemetry_key};
pub(crate) use self::host_wide::{Alias, HostSnippet, HostWide};
pub(crate) use self::policy::slash_redirect;
pub(crate) use self::reader::Inputs;
pub(crate) use self::translate::translate;
use crate::backends::{BackendId, BackendOptions};
use crate::decode::ObjectId;

/// What an Ingress asks for beyond its rules.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Translation {
    /// It is of a class of ingress-nginx's, and has its defaults.
    pub(crate) is_adopted: bool,
    pub(crate) has_guards: bool,
    /// It redirects to HTTPS even where its host is under no `tls`.
    pub(crate) forces_https: bool,
    /// Where it has paths read as regular expressions.
    pub(crate) regex_hosts: BTreeSet<HostPattern>,
    pub(crate) host_wide: HostWide,
    pub(crate) aliases: BTreeMap<HostPattern, Alias>,
    pub(crate) canary: Option<CanaryRules>,
    /// For the backends of its rules.
    pub(crate) backend_options: Option<Arc<BackendOptions>>,
    /// Those that get subrequests and errors, each with the field that names it.
    pub(crate) backends: Vec<(BackendId, String)>,
    /// The Secrets and ConfigMaps that it was made from, or lacked.
    pub(crate) references: BTreeSet<ObjectId>,
    /// About what it takes of a proxy's configuration, besides its rules.
    pub(crate) extra_bytes: usize,
}

pub(crate) fn script_of(step: Step) -> Script {
    Script { steps: vec![step], ..Script::default() }
}

pub(crate) fn append(script: &mut Script, more: &Script) {
    script.steps.extend_from_slice(&more.steps);
    script.headers.extend_from_slice(&more.headers);
    script.expiry = more.expiry.or(script.expiry);
    script.is_unlogged |= more.is_unlogged;
}

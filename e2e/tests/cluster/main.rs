//! Evenkeel on the kind cluster, through helm, kubectl and the nodes' ports. The tests run one at a time.

mod api;
mod cache;
mod certificate_issuing;
mod chart;
mod cluster;
mod daemonset;
mod gateways;
mod installs;
mod isolation;
mod long_drain;
mod nginx;
mod outages;
mod retuning;
mod rollouts;
mod stream;
mod tenancy;
mod traffic;
mod upgrade;
mod walkthrough;

use evenkeel_e2e::client::{Client, Protocol, assert_alive, get, tcp};
use evenkeel_e2e::manifests::{Edit, ingress, object, policy, profile};
use evenkeel_e2e::{command, eventually, patiently, until};
use serde_json::{Value, json};

use self::cluster::*;

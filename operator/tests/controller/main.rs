//! `evenkeel operator`, installed from the chart on a real API server that can be made to misbehave. It needs no kind.

mod applied;
mod claims;
mod events;
mod faults;
mod front;
mod installation;
mod installs;
mod last_good;
mod manual;
mod nginx;
mod proxy;
mod release;
mod secrets;
mod skew;
mod statuses;

use std::net::SocketAddr;

use evenkeel_e2e::manifests::*;
use evenkeel_e2e::{eventually, until};
use serde_json::{Value, json};

use self::front::{Effect, Fault};
use self::installation::Installation;

/// No request is ever sent to one.
fn pod(number: u8) -> SocketAddr {
    ([192, 0, 2, number], 8080).into()
}

/// Null if the object has no condition of that type.
fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.into_iter().find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

fn says(condition: &Value, status: &str, text: &str) -> bool {
    condition["status"] == status && condition["message"].as_str().is_some_and(|message| message.contains(text))
}

//! As many matches as a host may have, and a request that has to be tried against every condition of each.

use std::io;

use evenkeel_e2e::manifests::{Edit, gateway, http_route, listener};
use serde_json::{Value, json};

use crate::canned;
use crate::target::Target;

/// With these, a tenant has 4,864 of the 5,000 routes that it may have on a host.
const NESTED_PREFIXES: usize = 19;
const MATCHES_EACH_PREFIX: usize = 256;
/// Of headers, and again of parameters.
const CONDITIONS: usize = 16;
/// Gateway API allows no more.
const MATCHES_EACH_RULE: usize = 64;

/// The matches redirect, so that it can be seen that they are in force.
pub(super) async fn apply(target: &Target) -> io::Result<()> {
    let mut objects = vec![gateway("noisy/edge", &[listener("http", 80).with("hostname", json!(target.host))])];
    for depth in 1..=NESTED_PREFIXES {
        let matches: Vec<_> = (0..MATCHES_EACH_PREFIX).map(|number| one_match(depth, number)).collect();
        for (part, matches) in matches.chunks(MATCHES_EACH_RULE).enumerate() {
            let redirect = json!({"type": "RequestRedirect", "requestRedirect": {"hostname": "elsewhere.test"}});
            let rule = json!({"matches": matches, "filters": [redirect]});
            objects.push(http_route(&format!("noisy/costly-{depth}-{part}"), "noisy/edge", &[target.host], &[rule]));
        }
    }
    target.apply("matches", &objects)?;
    for depth in 1..=NESTED_PREFIXES {
        let last_match = request_with(target.host, depth, "", &format!("{depth}-{}", MATCHES_EACH_PREFIX - 1));
        target.until_answered(&last_match, "302").await?;
    }
    Ok(())
}

/// It fails each match only at the last condition, and ends at the host's plain route.
pub(super) fn request(host: &str) -> String {
    let named: String = (0..4000).map(|number| format!("x{number}=&")).collect();
    request_with(host, NESTED_PREFIXES, &(named + &"&".repeat(30_000)), "none")
}

fn one_match(depth: usize, number: usize) -> Value {
    let pair = |name: String| json!({"name": name, "value": "v"});
    let headers: Vec<_> = (0..CONDITIONS).map(|index| pair(format!("h{index}"))).collect();
    let mut parameters: Vec<_> = (1..CONDITIONS).map(|index| pair(format!("p{index}"))).collect();
    parameters.push(json!({"name": "z", "value": format!("{depth}-{number}")}));
    json!({"path": {"value": "/a".repeat(depth)}, "headers": headers, "queryParams": parameters})
}

fn request_with(host: &str, depth: usize, filler: &str, last_value: &str) -> String {
    let parameters: String = (1..CONDITIONS).map(|index| format!("p{index}=v&")).collect();
    let headers: String = (0..CONDITIONS).map(|index| format!("\r\nh{index}: v")).collect();
    let target = format!("{}?{filler}{parameters}z={last_value}", "/a".repeat(depth));
    canned::request(host, &target, 40).replace("\r\n\r\n", &(headers + "\r\n\r\n"))
}

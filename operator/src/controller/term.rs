//! One term as leader: all the tasks that it runs. Dropping it stops them at once.

use std::convert::Infallible;

use anyhow::Result;
use evenkeel_compiler::Compiler;
use kube::Client;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};

use super::api::ApiServer;
use super::authentication::Authenticator;
use super::events::Events;
use super::health::Health;
use super::inputs::Inputs;
use super::last_good::{self, LastGood};
use super::leader::{self, Outputs};
use super::server::{Channels, Server};
use super::{
    Arguments, claims, daemonset, draining, endpoints, gateway_classes, identity, operator_status, own_addresses,
    shares,
};

const REQUESTS: usize = 256;
/// A second's worth from a thousand nodes.
const REPORTS: usize = 4096;

pub(super) async fn lead(
    client: &Client,
    arguments: &Arguments,
    listener: &TcpListener,
    epoch: u64,
) -> Result<Infallible> {
    let api = &ApiServer { client: client.clone(), health: Health::default(), namespace: arguments.namespace.clone() };
    let (leader, requests) = mpsc::channel(REQUESTS);
    let keys = identity::Keys::default();
    let ((reports, received), (exceeded, excesses)) = (mpsc::channel(REPORTS), mpsc::channel(1));
    let allocations = watch::Sender::new(None);
    let channels =
        Channels { leader, reports, allocations: allocations.subscribe(), ticket_keys: keys.tickets.subscribe() };
    let server =
        Server { tls: keys.tls.subscribe(), authenticator: Authenticator::new(api, arguments), channels, epoch };
    let outputs = Outputs {
        claims: watch::Sender::default(),
        cluster_limits: watch::Sender::default(),
        last_good: watch::Sender::default(),
        own_addresses: watch::Sender::default(),
        nodes: watch::Sender::default(),
        replaced_pods: watch::Sender::default(),
        progress: watch::Sender::default(),
        events: Events::default(),
    };
    let compile = async {
        let (mut claims, stored) = tokio::join!(
            api.until_it_works("read the claims on hostnames", || claims::load(client, arguments)),
            api.until_it_works("read the last good versions of objects", || last_good::store::load(api, arguments)),
        );
        outputs.claims.send_replace(claims.texts());
        let compiler = Compiler::new(arguments.rules(), claims.claims());
        let inputs = Inputs::new(compiler, api, LastGood::new(stored), arguments);
        leader::run(api, arguments, (inputs, claims), &outputs, requests, excesses).await
    };
    tokio::select! {
        never = identity::maintain(api, arguments, &keys) => match never {},
        never = claims::maintain(api, arguments, outputs.claims.subscribe()) => match never {},
        never = last_good::store::maintain(api, arguments, outputs.last_good.subscribe()) => match never {},
        never = daemonset::maintain(api, arguments) => match never {},
        never = draining::maintain(api, outputs.replaced_pods.subscribe()) => match never {},
        never = own_addresses::maintain(api, arguments, outputs.own_addresses.subscribe()) => match never {},
        never = gateway_classes::maintain(api, arguments, outputs.progress.subscribe()) => match never {},
        never = shares::maintain(received, outputs.cluster_limits.subscribe(), &allocations, exceeded) => match never {},
        never = endpoints::maintain(api, arguments, outputs.nodes.subscribe()) => match never {},
        never = operator_status::maintain(api, arguments, &outputs.events, outputs.progress.subscribe()) => match never {},
        never = outputs.events.maintain(api, &arguments.pod_name, arguments.event_lifetime()) => match never {},
        never = server.serve(listener) => match never {},
        failure = compile => failure,
    }
}

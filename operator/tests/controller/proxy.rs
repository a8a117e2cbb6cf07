//! Follows the operator's real stream as a proxy would, and keeps what it is sent for a test to look at.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use evenkeel_config::features::TICKET_KEYS;
use evenkeel_config::stream::{ALPN, Channel, FromOperator, OPERATOR_SERVER_NAME};
use evenkeel_config::{Config, Host, HostKey, HostPattern};
use evenkeel_e2e::certificates::{handshake, trusting};
use evenkeel_e2e::client::Protocol;
use tokio::net::TcpStream;
use tokio::sync::broadcast;
use tokio::task::JoinSet;

use super::*;

pub(crate) struct Proxy {
    /// Each configuration that it has run, with its leader's epoch.
    history: Arc<Mutex<Vec<(u64, Config)>>>,
    reports: broadcast::Sender<Value>,
    _task: JoinSet<()>,
}

/// What a proxy's pod is given.
#[derive(Clone)]
pub(crate) struct Credentials {
    pub(crate) operator: SocketAddr,
    pub(crate) certificate: String,
    pub(crate) token: String,
}

impl Proxy {
    /// With no `features`, it greets as the first release does.
    pub(crate) fn start(credentials: Credentials, features: Option<Vec<&'static str>>) -> Self {
        let (history, mut task) = (Arc::<Mutex<_>>::default(), JoinSet::new());
        let reports = broadcast::Sender::new(16);
        let (kept, mut unsent) = (history.clone(), reports.subscribe());
        task.spawn(async move {
            loop {
                let _ = follow(&credentials, features.as_deref(), &kept, &mut unsent).await;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        Self { history, reports, _task: task }
    }

    pub(crate) fn report_over(&self, tenant: &str, limit: &str) {
        let tenants = json!([[tenant, {"exceeded": [limit]}]]);
        self.reports
            .send(json!({"Usage": {"ended": Duration::ZERO, "span": Duration::ZERO, "tenants": tenants}}))
            .unwrap();
    }

    /// 0 before its first configuration.
    pub(crate) fn epoch(&self) -> u64 {
        self.history.lock().unwrap().last().map_or(0, |(epoch, _)| *epoch)
    }

    pub(crate) fn config(&self) -> Config {
        self.history.lock().unwrap().last().map(|(_, config)| config.clone()).unwrap_or_default()
    }

    pub(crate) fn history(&self) -> Vec<Config> {
        self.history.lock().unwrap().iter().map(|(_, config)| config.clone()).collect()
    }

    pub(crate) fn clear_history(&self) {
        let mut history = self.history.lock().unwrap();
        let earlier = history.len().saturating_sub(1);
        history.drain(..earlier);
    }

    pub(crate) async fn until(&self, what: &str, check: impl Fn(&Config) -> bool) {
        until(what, async || check(&self.config())).await;
    }
}

pub(crate) fn host<'a>(config: &'a Config, name: &str) -> Option<&'a Host> {
    config.hosts.get(&HostKey::main(HostPattern::Exact(name.into()))).map(AsRef::as_ref)
}

/// The objects whose routes serve a host.
pub(crate) fn sources(config: &Config, name: &str) -> Vec<String> {
    host(config, name).into_iter().flat_map(Host::targets).map(|target| target.source.to_string()).collect()
}

pub(crate) fn has_endpoint(config: &Config, address: SocketAddr) -> bool {
    config.backends.values().any(|backend| backend.endpoints.contains(&address))
}

async fn follow(
    pod: &Credentials,
    features: Option<&[&str]>,
    history: &Mutex<Vec<(u64, Config)>>,
    reports: &mut broadcast::Receiver<Value>,
) -> Result<()> {
    let mut tls = Arc::unwrap_or_clone(trusting(&pod.certificate, Protocol::Http1));
    tls.alpn_protocols = Vec::from_iter(features.map(|_| ALPN.to_vec()));
    let socket = handshake(tls.into(), TcpStream::connect(pod.operator).await?, OPERATOR_SERVER_NAME).await?;
    let mut hello = json!({"Hello": {"protocol": 1, "token": pod.token}});
    if socket.get_ref().1.alpn_protocol().is_some() {
        hello["Hello"]["features"] = json!(features);
        hello["Hello"]["fromALaterRelease"] = json!(true);
    }
    let mut stream = Channel::to_operator(socket);
    stream.send(&hello).await?;
    let FromOperator::Welcome { epoch, .. } = stream.receive().await? else { bail!("it is not welcome") };
    let mut config = Config::default();
    loop {
        let message = tokio::select! {
            message = stream.receive() => message?,
            Ok(report) = reports.recv() => {
                stream.send(&report).await?;
                continue;
            }
        };
        match message {
            FromOperator::Change(change) => drop(config.apply(&change)),
            FromOperator::Commit { revision } => {
                history.lock().unwrap().push((epoch, config.clone()));
                stream.send(&json!({"Applied": {"revision": revision}})).await?;
            }
            FromOperator::Shares(_) => {}
            FromOperator::TicketKeys(_) if features.is_some_and(|features| features.contains(&TICKET_KEYS)) => {}
            _ => bail!("a greeting in mid-stream"),
        }
    }
}

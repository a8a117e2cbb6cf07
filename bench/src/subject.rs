//! Starts each proxy on the same two sites.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use evenkeel_e2e::certificates::{Authority, Pair, trusting_with};
use evenkeel_e2e::client::Protocol;
use evenkeel_e2e::control_plane::free_addresses;
use evenkeel_e2e::manifests::{self, Edit};
use rustls::ClientConfig;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::canned;
use crate::machine::{self, Cores};
use crate::target::Target;

pub(crate) const NOISY: &str = "noisy.test";
/// The origin that CORS allows.
pub(crate) const CALLER: &str = "https://app.test";
/// It protects nothing. Making one of 8,192 bits can take a minute.
const LARGE_KEY: &str = include_str!("rsa-8192.pem");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Evenkeel,
    /// Both hosts are one tenant's, so the scheduler has nothing to separate.
    EvenkeelOneTenant,
    /// On two cores, with `maxWorkers: 1` for each tenant.
    EvenkeelWorkerEach,
    /// Another build of Evenkeel.
    Baseline,
    HaProxy,
    /// With `option splice-auto` on its TCP port.
    HaProxySplicing,
    Nginx,
    /// With `aio threads`.
    NginxThreads,
    Traefik,
    Envoy,
}

/// What the noisy tenant has besides its site.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extras<'a> {
    /// The directory of its cache.
    pub(crate) cache: Option<&'a Path>,
    pub(crate) has_large_key: bool,
    /// Evenkeel serves the class `nginx`, with the ConfigMap `nginx/config`.
    pub(crate) adopts: bool,
    /// It has a TCP port, and in Evenkeel a UDP one, that lead to its origin.
    pub(crate) relays: bool,
    /// Its origin speaks gRPC.
    pub(crate) speaks_grpc: bool,
    /// Under `/api` it has a regex rewrite, an allow list, CORS and HSTS. HAProxy has not.
    pub(crate) has_rules: bool,
}

pub(crate) struct Lab {
    pub(crate) evenkeel: PathBuf,
    pub(crate) baseline: Option<PathBuf>,
    pub(crate) cores: Cores,
    pair: Pair,
    large_pair: Pair,
    client_tls: Arc<ClientConfig>,
}

pub(crate) struct Subject {
    pub(crate) noisy: Target,
    pub(crate) metrics: SocketAddr,
    /// Whoever sends the traffic serves these.
    pub(crate) noisy_origin: TcpListener,
    pub(crate) quiet_origin: TcpListener,
    sites: Vec<Value>,
    process: Child,
    directory: TempDir,
    serving: JoinSet<std::io::Result<()>>,
}

impl Lab {
    pub(crate) fn new(evenkeel: &Path, baseline: Option<&Path>, cores: Cores) -> Result<Self> {
        // With RSA a handshake costs the proxy far more than the client, as it must for one core to flood another.
        let (authority, key) = (Authority::default(), rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?);
        // The one key exchange that all the peers have, so that each does the same work.
        let provider = CryptoProvider { kx_groups: vec![aws_lc_rs::kx_group::X25519], ..aws_lc_rs::default_provider() };
        let mut client_tls = trusting_with(provider, &authority.pem(), Protocol::Http1);
        client_tls.resumption = rustls::client::Resumption::disabled();
        let pair = authority.issue_for_key(NOISY, &key.serialize_pem());
        let large_pair = authority.issue_for_key(NOISY, LARGE_KEY);
        let baseline = baseline.map(Path::canonicalize).transpose()?;
        Ok(Self {
            evenkeel: evenkeel.canonicalize()?,
            baseline,
            cores,
            pair,
            large_pair,
            client_tls: client_tls.into(),
        })
    }

    pub(crate) async fn start(&self, kind: Kind) -> Result<Subject> {
        self.start_with(kind, Extras::default()).await
    }

    /// With its origins served on the calling thread.
    pub(crate) async fn serving(&self, kind: Kind) -> Result<Subject> {
        self.serving_with(kind, Extras::default()).await
    }

    pub(crate) async fn serving_with(&self, kind: Kind, extras: Extras<'_>) -> Result<Subject> {
        let mut subject = self.start_with(kind, extras).await?;
        subject.serve_origins()?;
        if extras.speaks_grpc {
            return Ok(subject);
        }
        // Traefik opens its ports before it has its routes.
        let request = canned::request(NOISY, "/", 1);
        let answers = async || canned::fetch_small(&mut canned::connect(subject.noisy.http).await?, &request).await;
        evenkeel_e2e::until("it answers", async || answers().await.is_ok()).await;
        Ok(subject)
    }

    pub(crate) async fn all_serving(&self, kinds: &[Kind], extras: Extras<'_>) -> Result<Vec<Subject>> {
        let mut subjects = Vec::new();
        for kind in kinds {
            subjects.push(self.serving_with(*kind, extras).await?);
        }
        Ok(subjects)
    }

    /// With a directory, the noisy tenant has a cache there.
    pub(crate) async fn start_caching(&self, kind: Kind, cache: Option<&Path>) -> Result<Subject> {
        self.start_with(kind, Extras { cache, ..Extras::default() }).await
    }

    pub(crate) async fn start_with(&self, kind: Kind, extras: Extras<'_>) -> Result<Subject> {
        let Extras { cache, has_large_key, adopts, relays, speaks_grpc, has_rules } = extras;
        let adoption = if adopts || has_rules { "--nginx-class nginx --nginx-config nginx/config " } else { "" };
        let pair = if has_large_key { &self.large_pair } else { &self.pair };
        let [zone, usage, option] = cache.map(Path::display).map_or_else(Default::default, |path| {
            [
                format!(
                    "proxy_cache_path {path} levels=2 keys_zone=all:50m max_size=10g inactive=1d use_temp_path=off;"
                ),
                format!(
                    "proxy_cache all; proxy_cache_key $request_uri; sendfile on; tcp_nopush on; open_file_cache max=10000; {}",
                    if kind == Kind::NginxThreads { "aio threads; aio_write on;" } else { "" }
                ),
                format!("--cache-dir {path} "),
            ]
        });
        let (directory, noisy_origin, quiet_origin) = (tempfile::tempdir()?, canned::listener()?, canned::listener()?);
        let (noisy, quiet) = (noisy_origin.local_addr()?, quiet_origin.local_addr()?);
        let [http, https, metrics, relay] = free_addresses()?;
        let ports =
            if relays { format!("--gateway-port {0} --gateway-udp-port {0} ", relay.port()) } else { String::new() };
        let (config, pem) = (directory.path().join("config.yaml"), directory.path().join("pair.pem"));
        std::fs::write(&pem, format!("{}{}", pair.certificate, pair.key))?;
        let more = directory.path().join("more");
        std::fs::create_dir(&more)?;
        let fill = |template: &str| {
            let addresses = [("HTTPS", https), ("HTTP", http), ("NOISY", noisy), ("QUIET", quiet), ("RELAY", relay)];
            let template = template
                .replace("@DIRECTORY", &directory.path().to_string_lossy())
                .replace("@CACHE_ZONE", &zone)
                .replace("@CACHE_USE", &usage)
                .replace("@PASS", if speaks_grpc { "grpc_pass grpc" } else { "proxy_pass http" })
                .replace("@PROTOCOL", if speaks_grpc { "proto h2" } else { "" })
                .replace("@RULES", if has_rules { include_str!("nginx-rules.conf") } else { "" })
                .replace("@SPLICE", if kind == Kind::HaProxySplicing { "option splice-auto" } else { "" });
            addresses.iter().fold(template, |text, (name, address)| {
                text.replace(&format!("@{name}_PORT"), &address.port().to_string())
                    .replace(&format!("@{name}"), &address.to_string())
            })
        };

        let mut sites = [manifests::site("noisy", noisy), manifests::site("quiet", quiet)].concat();
        sites[0] = manifests::with_tls(sites[0].clone(), "tls").annotated("evenkeel.io/ssl-redirect", "false");
        sites.push(manifests::secret("noisy/tls", pair));
        if speaks_grpc {
            sites[1] = manifests::service("noisy/web", "kubernetes.io/h2c");
        }
        if has_rules {
            sites.extend(objects_with_rules());
        }
        if relays {
            sites.extend(relay_objects(relay.port(), noisy));
        }
        if kind == Kind::EvenkeelOneTenant {
            sites.push(manifests::policy("both", json!({"namespaces": ["noisy", "quiet"]})));
        }
        if cache.is_some() {
            sites.push(manifests::policy("noisy", json!({"namespaces": ["noisy"], "cache": {"sizePerNode": "10Gi"}})));
        }
        if kind == Kind::EvenkeelWorkerEach {
            sites.push(manifests::policy("default", json!({"budget": {"maxWorkers": 1}})));
        }
        let (program, options, text) = match kind {
            Kind::HaProxy | Kind::HaProxySplicing => {
                (Path::new("haproxy"), "-f".to_owned(), fill(include_str!("haproxy.cfg")))
            }
            Kind::Nginx | Kind::NginxThreads => {
                (Path::new("nginx"), "-e stderr -c".to_owned(), fill(include_str!("nginx.conf")))
            }
            Kind::Traefik => (Path::new("traefik"), "--configFile".to_owned(), fill(include_str!("traefik.yaml"))),
            Kind::Envoy => (
                Path::new("envoy"),
                "--concurrency 1 --disable-hot-restart --log-level error -c".to_owned(),
                fill(include_str!("envoy.yaml")),
            ),
            _ => (
                self.baseline.as_deref().filter(|_| kind == Kind::Baseline).unwrap_or(&self.evenkeel),
                format!(
                    "run --http {http} --https {https} --metrics {metrics} {option}{adoption}{ports}-f {} -f",
                    more.display()
                ),
                manifests::list(&sites),
            ),
        };
        std::fs::write(&config, text)?;
        let mut command = Command::new(program);
        command.args(options.split(' ')).arg(config).env("EVENKEEL_LOG", "warn");
        let process = self.cores.spawn_on_last(if kind == Kind::EvenkeelWorkerEach { 2 } else { 1 }, &mut command)?;

        let noisy = Target { host: NOISY, http, https, relay, tls: self.client_tls.clone(), manifests: more };
        let mut subject =
            Subject { noisy, metrics, noisy_origin, quiet_origin, sites, process, directory, serving: JoinSet::new() };
        while canned::connect(http).await.is_err() {
            ensure!(subject.process.try_wait()?.is_none(), "{program:?} has exited");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(subject)
    }
}

/// The same as `nginx-rules.conf`.
fn objects_with_rules() -> [Value; 2] {
    let annotations = [
        ("rewrite-target", "/$2"),
        ("whitelist-source-range", "10.0.0.0/8,127.0.0.0/8"),
        ("enable-cors", "true"),
        ("cors-allow-origin", CALLER),
    ];
    let ingress = manifests::adopted("noisy/api", NOISY, &[("/api(/|$)(.*)", "web")], &annotations);
    [manifests::with_tls(ingress, "tls"), manifests::config_map("nginx/config", &[("disable-access-log", "true")])]
}

fn relay_objects(port: u16, origin: SocketAddr) -> [Value; 5] {
    let listeners =
        [("TCP", "tcp"), ("UDP", "udp")].map(|(protocol, name)| manifests::listener_speaking(protocol, name, port));
    [
        manifests::gateway("noisy/edge", &listeners),
        manifests::layer_4_route("TCPRoute", "noisy/tcp", "noisy/edge", "web"),
        manifests::layer_4_route("UDPRoute", "noisy/udp", "noisy/edge", "udp"),
        manifests::udp_service("noisy/udp"),
        manifests::slice("noisy/udp", origin),
    ]
}

impl Subject {
    /// On the calling thread.
    pub(crate) fn serve_quiet_origin(&mut self) -> Result<()> {
        self.serving.spawn(canned::serve(self.quiet_origin.try_clone()?));
        Ok(())
    }

    pub(crate) fn serve_origins(&mut self) -> Result<()> {
        self.serving.spawn(canned::serve(self.noisy_origin.try_clone()?));
        self.serve_quiet_origin()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.id()
    }

    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        machine::cpu_time(self.process.id())
    }

    /// Evenkeel only.
    pub(crate) fn set_more_objects(&self, objects: &[Value]) -> Result<()> {
        Ok(std::fs::write(
            self.directory.path().join("config.yaml"),
            manifests::list(&[&self.sites, objects].concat()),
        )?)
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Kind {
    /// Those that isolation is compared with.
    pub(crate) const PEERS: [Self; 2] = [Self::HaProxy, Self::Nginx];

    pub(crate) fn is_installed(self) -> bool {
        let path = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&path).any(|directory| directory.join(self.to_string().to_lowercase()).is_file())
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Self::Evenkeel => "Evenkeel",
            Self::EvenkeelOneTenant => "Evenkeel, one tenant",
            Self::EvenkeelWorkerEach => "Evenkeel, a worker each",
            Self::Baseline => "Baseline",
            Self::HaProxy => "HAProxy",
            Self::HaProxySplicing => "HAProxy, splicing",
            Self::Nginx => "nginx",
            Self::NginxThreads => "nginx, aio threads",
            Self::Traefik => "Traefik",
            Self::Envoy => "Envoy",
        })
    }
}

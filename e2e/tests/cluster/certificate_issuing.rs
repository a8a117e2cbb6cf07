//! cert-manager gets certificates from Let's Encrypt's Pebble, by challenges that go through the proxies.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use evenkeel_e2e::certificates::{Authority, handshake, trusting};
use evenkeel_e2e::control_plane::{Process, free_addresses};
use evenkeel_e2e::manifests::{gateway, http_route, listener, rule, secure_listener, with_tls};

use super::*;

const GATEWAY_HOST: &str = "app.shared.test";

/// Pebble, a DNS server that gives one node's address for every name, and cert-manager. They run beside the test.
struct Acme {
    _processes: [Process; 3],
    directory: tempfile::TempDir,
    server: SocketAddr,
    management: SocketAddr,
    authority: Authority,
}

impl Acme {
    async fn start(built: &Path, node: &Proxy) -> Self {
        let (directory, authority) = (tempfile::tempdir().unwrap(), Authority::default());
        let ([server, management, dns, dns_management], pair) =
            (free_addresses().unwrap(), authority.issue("localhost"));
        let config = json!({"pebble": {
            "listenAddress": server,
            "managementListenAddress": management,
            "certificate": "tls.crt",
            "privateKey": "tls.key",
            "httpPort": 80,
            "retryAfter": {"authz": 1, "order": 1},
        }});
        let kubeconfig = kubectl("config view --raw").await;
        for (name, text) in [
            ("pebble.json", config.to_string()),
            ("tls.crt", pair.certificate),
            ("tls.key", pair.key),
            ("kubeconfig", kubeconfig),
        ] {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        let launch = |command: &mut Command| {
            Ok(command.env("PEBBLE_VA_NOSLEEP", "1").env("PEBBLE_WFE_NONCEREJECT", "0").spawn()?)
        };
        let start = |program, arguments: String| {
            Process::start(&launch, directory.path(), &built.join(program), &arguments).unwrap()
        };
        let only_dns = "-http01= -https01= -tlsalpn01= -doh= -defaultIPv6=";
        let processes = [
            start(
                "pebble-challtestsrv",
                format!("{only_dns} -defaultIPv4 {} -dnsserver {dns} -management {dns_management}", node.address),
            ),
            start("pebble", format!("-config pebble.json -dnsserver {dns}")),
            start("controller", format!("-nameserver {dns} -solver-image localhost/acme-solver:built")),
        ];
        until("Pebble listens", async || tokio::net::TcpStream::connect(server).await.is_ok()).await;
        Self { _processes: processes, directory, server, management, authority }
    }

    fn issuer(&self, name: &str, solver: Value) -> Value {
        let acme = json!({
            "server": format!("https://localhost:{}/dir", self.server.port()),
            "caBundle": BASE64_STANDARD.encode(self.authority.pem()),
            "privateKeySecretRef": {"name": format!("acme-{name}")},
            "solvers": [{"http01": solver}],
        });
        object("cert-manager.io/v1", "ClusterIssuer", name).with("spec/acme", acme)
    }

    /// Returns when every proxy serves the host with a certificate from Pebble.
    async fn until_served(&self, host: &str) {
        let tls = self.authority.connect(self.management, "localhost", Protocol::Http1).await.unwrap();
        let root = Client::over(tls, "localhost", Protocol::Http1).await.get("/roots/0").await.text();
        for proxy in proxies().await {
            let connect =
                async || handshake(trusting(&root, Protocol::Http1), tcp(proxy.https()).await, host).await.ok();
            let tls = eventually(&format!("{host} has its certificate"), connect).await;
            assert_eq!(Client::over(tls, host, Protocol::Http1).await.get("/").await.seen()["origin"], "web");
        }
    }
}

impl Drop for Acme {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", std::fs::read_to_string(self.directory.path().join("controller.log")).unwrap_or_default());
        }
    }
}

#[tokio::test]
#[ignore = "it takes minutes to build cert-manager, so `make certificate-test` runs it"]
async fn cert_manager_issues_certificates_for_an_ingress_and_for_a_shared_gateway() {
    let built = run(&format!("{REPOSITORY}/e2e/scripts/cert-manager load")).await;
    let crds = format!("--filename {built}/crds --filename {}", gateway_crds().await);
    kubectl(&format!("apply --server-side {crds}")).await;
    kubectl("wait --for=condition=Established crd --all").await;
    site("issued").await;
    let acme = Acme::start(Path::new(&built), &proxies().await[0]).await;
    let on_gateway =
        json!({"parentRefs": [{"kind": "Gateway", "namespace": "platform", "name": "shared", "sectionName": "http"}]});
    apply(&[
        acme.issuer("by-ingress", json!({"ingress": {"ingressClassName": "evenkeel"}})),
        acme.issuer("by-gateway", json!({"gatewayHTTPRoute": on_gateway})),
    ])
    .await;
    kubectl("wait clusterissuers --all --for=condition=Ready --timeout=90s").await;

    // The challenge must not be stopped by a guard on the rest of the host.
    let route = with_tls(ingress("issued/web", "issued.test", &[("/", "web")]), "tls")
        .annotated("cert-manager.io/cluster-issuer", "by-ingress");
    apply(&[route.clone().annotated("nginx.ingress.kubernetes.io/allowlist-source-range", "192.0.2.0/24")]).await;
    kubectl("wait secret/tls --namespace issued --for=create --timeout=90s").await;
    apply(&[route]).await;
    acme.until_served("issued.test").await;

    // One tenant has the name, and the challenge's route is made in the namespace of the Gateway's owner.
    let listeners = [listener("http", 80), secure_listener("https", 443, "app")];
    let listeners = listeners.map(|listener| listener.with("hostname", json!(GATEWAY_HOST)));
    let shared = gateway("platform/shared", &listeners);
    let route = http_route("issued/app", "platform/shared", &[GATEWAY_HOST], &[rule("/", "web")]);
    apply(&[object("v1", "Namespace", "platform"), shared.clone(), route]).await;
    until_answered(GATEWAY_HOST, "/", 200).await;
    apply(&[shared.annotated("cert-manager.io/cluster-issuer", "by-gateway")]).await;
    acme.until_served(GATEWAY_HOST).await;

    // While cert-manager still runs, since its challenges have finalizers.
    kubectl("delete namespace issued platform --timeout=90s").await;
    kubectl(&format!("delete {crds}")).await;
    kubectl("delete secret acme-by-ingress acme-by-gateway --namespace default").await;
}

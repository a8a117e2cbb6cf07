//! A stand-in for the API server on loopback: it lists objects, and reaches pods' metrics by proxy and by exec.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use evenkeel_e2e::client::get;
use futures_util::SinkExt;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::*;

#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) objects: Vec<Value>,
    /// Each pod's real metrics port. A pod that has none never answers.
    pub(crate) pods: BTreeMap<&'static str, SocketAddr>,
    /// Any path with one of these in it.
    pub(crate) forbidden: Vec<&'static str>,
    /// The one version of Gateway API that is installed, if any is.
    pub(crate) gateway_version: Option<&'static str>,
}

pub(crate) struct ApiServer {
    kubeconfig: NamedTempFile,
    paths: Arc<Mutex<Vec<String>>>,
}

impl Cluster {
    pub(crate) async fn serve(self) -> ApiServer {
        let (listener, kubeconfig) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), NamedTempFile::new().unwrap());
        let text = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        std::fs::write(&kubeconfig, text.to_string()).unwrap();
        let server = ApiServer { kubeconfig, paths: Arc::default() };
        let (cluster, paths) = (Arc::new(self), server.paths.clone());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (cluster, paths) = (cluster.clone(), paths.clone());
                let service = service_fn(move |request: Request<Incoming>| {
                    paths.lock().unwrap().push(request.uri().path().to_owned());
                    let cluster = cluster.clone();
                    async move { Ok::<_, Infallible>(cluster.answer(request).await) }
                });
                tokio::spawn(Builder::new().serve_connection(TokioIo::new(socket), service).with_upgrades());
            }
        });
        server
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<String> {
        let path = request.uri().path().to_owned();
        if self.forbidden.iter().any(|part| path.contains(part)) {
            return status(403, &format!("{path} is forbidden\u{1b}[2J"));
        }
        match path.split('/').collect::<Vec<_>>()[..] {
            [.., pod, "proxy", "metrics"] => Response::new(self.metrics(pod.strip_suffix(":9145").unwrap()).await),
            [.., pod, "exec"] => exec(request, self.metrics(pod).await),
            [.., "configmaps", name] => match self.objects.iter().find(|object| object["metadata"]["name"] == name) {
                Some(map) => Response::new(map.to_string()),
                None => status(404, "not found"),
            },
            [.., "hostnameclaimsets", _] => status(404, "not found"),
            [.., namespace, "secrets", name] => {
                let is_it = |object: &&Value| {
                    object["kind"] == "Secret" && object["metadata"] == json!({"namespace": namespace, "name": name})
                };
                let found = self.objects.iter().find(is_it);
                found.map_or_else(|| status(404, "not found"), |secret| Response::new(secret.to_string()))
            }
            [.., "namespaces", namespace, plural] => self.list(plural, Some(namespace), &request),
            [.., plural] => self.list(plural, None, &request),
            [] => status(404, "not found"),
        }
    }

    /// One object to a page, where the caller asks for pages.
    fn list(&self, plural: &str, namespace: Option<&str>, request: &Request<Incoming>) -> Response<String> {
        let of_gateway_api = request.uri().path().strip_prefix("/apis/gateway.networking.k8s.io/");
        if of_gateway_api.is_some_and(|rest| rest.split('/').next() != self.gateway_version) {
            return status(404, "not found");
        }
        let is_listed = |object: &&Value| {
            let kind = object["kind"].as_str().unwrap().to_lowercase();
            [format!("{kind}s"), format!("{kind}es"), kind.replace("policy", "policies")].contains(&plural.to_owned())
                && namespace.is_none_or(|namespace| object["metadata"]["namespace"] == namespace)
        };
        let (mut items, mut metadata) = (self.objects.iter().filter(is_listed).collect::<Vec<_>>(), json!({}));
        let query = request.uri().query().unwrap_or_default();
        if query.contains("limit=") {
            let page = query.split('&').find_map(|pair| pair.strip_prefix("continue=")?.parse().ok()).unwrap_or(0);
            metadata["continue"] = json!((page + 1 < items.len()).then(|| (page + 1).to_string()));
            items = items.into_iter().skip(page).take(1).collect();
        }
        Response::new(json!({"metadata": metadata, "items": items}).to_string())
    }

    async fn metrics(&self, pod: &str) -> String {
        match self.pods.get(pod) {
            Some(address) => get(*address, "metrics", "/metrics").await.text(),
            None => std::future::pending().await,
        }
    }
}

impl ApiServer {
    pub(crate) async fn evenkeel(&self, arguments: &[&str]) -> Ran {
        let mut command = program(arguments);
        command.env("KUBECONFIG", self.kubeconfig.path());
        finish(command, "").await
    }

    pub(crate) fn count(&self, path_ending: &str) -> usize {
        self.paths.lock().unwrap().iter().filter(|path| path.ends_with(path_ending)).count()
    }
}

fn status(code: u16, message: &str) -> Response<String> {
    let reason = if code == 404 { "NotFound" } else { "Forbidden" };
    let body = json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message});
    Response::builder().status(code).body(body.to_string()).unwrap()
}

/// Each message begins with the number of its stream, and standard output is 1.
fn exec(request: Request<Incoming>, output: String) -> Response<String> {
    assert!(request.uri().query().unwrap().contains("command=%2Fbin%2Fevenkeel-proxy&command=metrics"));
    let key = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
    tokio::spawn(async move {
        let socket = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
        let mut socket = WebSocketStream::from_raw_socket(socket, Role::Server, None).await;
        for chunk in output.as_bytes().chunks(4096) {
            socket.send([&[1], chunk].concat().into()).await.unwrap();
        }
        socket.send(b"\x03{\"status\":\"Success\"}".to_vec().into()).await.unwrap();
    });
    let response = Response::builder().status(101).header("upgrade", "websocket").header("connection", "Upgrade");
    let response = response.header("sec-websocket-accept", key).header("sec-websocket-protocol", "v4.channel.k8s.io");
    response.body(String::new()).unwrap()
}

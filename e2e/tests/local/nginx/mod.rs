//! Ingresses written for ingress-nginx, with its annotations and its ConfigMap.

mod access;
mod backends;
mod balancing;
mod certificates;
mod defaults;
mod differential;
mod external_auth;
mod paths;
mod responses;
mod sign_in;
mod snippets;
mod support;
mod tenancy;

use evenkeel_e2e::manifests::{adopted, config_map, object, service, slice, with_nginx, with_tls};

use super::*;

const ADOPTING: &[&str] = &["--nginx-class=nginx", "--nginx-config=nginx/config"];
/// Makes `X-Forwarded-For` the client's address.
const BEHIND_BALANCER: (&str, &str) = ("use-forwarded-headers", "true");

type Pairs<'a> = &'a [(&'a str, &'a str)];

/// It is stopped when the test ends.
struct Program(std::process::Child);

impl Drop for Program {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// One path of `a.test`, which leads to the Service `web`.
fn at(name: &str, path: &str, annotations: Pairs<'_>) -> Value {
    adopted(name, "a.test", &[(path, "web")], annotations)
}

fn typed(ingress: Value, path_type: &str) -> Value {
    ingress.with("spec/rules/0/http/paths/0/pathType", json!(path_type))
}

fn config(keys: Pairs<'_>) -> Value {
    config_map("nginx/config", keys)
}

fn opaque(name: &str, data: Value) -> Value {
    object("v1", "Secret", name).with("stringData", data)
}

fn pods(name: &str, addresses: &[SocketAddr]) -> Vec<Value> {
    [service(name, "http")].into_iter().chain(addresses.iter().map(|address| slice(name, *address))).collect()
}

/// With the Services `a/web` and `b/web` and an empty ConfigMap, unless `objects` has its own.
fn around(origin: SocketAddr, objects: &[Value]) -> Vec<Value> {
    [&[config(&[])], &pods("a/web", &[origin])[..], &pods("b/web", &[origin]), objects].concat()
}

async fn serving_from(origin: SocketAddr, objects: &[Value]) -> Run {
    start_with(&around(origin, objects), ADOPTING).await
}

async fn serving(objects: &[Value]) -> (Run, Origin) {
    let origin = Origin::start("web").await;
    (serving_from(origin.address, objects).await, origin)
}

/// All of `a.test`, with these annotations.
async fn annotated(annotations: Pairs<'_>) -> (Run, Origin) {
    serving(&[at("a/web", "/", annotations)]).await
}

async fn send(run: &Run, method: &str, target: &str, headers: Pairs<'_>, body: &str) -> Reply {
    let mut client = run.connect("a.test", Protocol::Http1).await;
    let request =
        headers.iter().fold(client.request(target).method(method), |it, (name, value)| it.header(*name, *value));
    client.send(request, full(body.to_owned())).await.unwrap()
}

async fn ask(run: &Run, target: &str, headers: Pairs<'_>) -> Reply {
    send(run, "GET", target, headers, "").await
}

async fn statuses_of<const N: usize>(run: &Run, host: &str, targets: [&str; N]) -> [u16; N] {
    let mut statuses = [0; N];
    for (status, target) in statuses.iter_mut().zip(targets) {
        *status = run.get(host, target).await.status();
    }
    statuses
}

fn redirect_of(reply: &Reply) -> (u16, &str) {
    (reply.status(), reply.header("location"))
}

#[track_caller]
fn assert_logged(run: &Run, text: &str) {
    assert!(run.log().contains(text), "no {text:?} in {}", run.log());
}

//! Kubernetes objects, briefly.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::certificates::Pair;

pub trait Edit {
    /// Sets the field at a path such as `spec/budget/weight`, making what is missing on the way.
    fn with(self, path: &str, value: Value) -> Self;
    fn annotated(self, key: &str, value: &str) -> Self;
}

impl Edit for Value {
    fn with(mut self, path: &str, value: Value) -> Self {
        let field = path.split('/').fold(&mut self, |parent, step| match step.parse::<usize>() {
            Ok(index) => &mut parent[index],
            Err(_) => &mut parent[step],
        });
        *field = value;
        self
    }

    fn annotated(mut self, key: &str, value: &str) -> Self {
        self["metadata"]["annotations"][key] = value.into();
        self
    }
}

/// `name` is `NAMESPACE/NAME`, or just a name.
pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    let metadata = match name.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": name}),
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

pub fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

pub fn policy(name: &str, spec: Value) -> Value {
    object("evenkeel.io/v1alpha1", "TenantPolicy", name).with("spec", spec)
}

pub fn profile(name: &str, spec: Value) -> Value {
    object("evenkeel.io/v1alpha1", "TimeoutProfile", name).with("spec", spec)
}

pub fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

/// Each path is a prefix, with the Service that it leads to.
pub fn ingress(name: &str, host: &str, paths: &[(&str, &str)]) -> Value {
    let path =
        |(path, service): &(&str, &str)| json!({"path": path, "pathType": "Prefix", "backend": backend(service)});
    let rule = json!({"host": host, "http": {"paths": paths.iter().map(path).collect::<Value>()}});
    object("networking.k8s.io/v1", "Ingress", name)
        .with("spec", json!({"ingressClassName": "evenkeel", "rules": [rule]}))
}

/// The annotations' names have no prefix.
pub fn with_nginx(ingress: Value, annotations: &[(&str, &str)]) -> Value {
    annotations
        .iter()
        .fold(ingress, |it, (name, value)| it.annotated(&format!("nginx.ingress.kubernetes.io/{name}"), value))
}

/// An Ingress of the class `nginx`.
pub fn adopted(name: &str, host: &str, paths: &[(&str, &str)], annotations: &[(&str, &str)]) -> Value {
    with_nginx(ingress(name, host, paths).with("spec/ingressClassName", json!("nginx")), annotations)
}

pub fn config_map(name: &str, data: &[(&str, &str)]) -> Value {
    object("v1", "ConfigMap", name).with("data", data.iter().copied().collect())
}

pub fn with_tls(ingress: Value, secret: &str) -> Value {
    let host = ingress["spec"]["rules"][0]["host"].clone();
    ingress.with("spec/tls", json!([{"hosts": [host], "secretName": secret}]))
}

pub fn secret(name: &str, pair: &Pair) -> Value {
    let data = json!({"tls.crt": pair.certificate, "tls.key": pair.key});
    object("v1", "Secret", name).with("type", json!("kubernetes.io/tls")).with("stringData", data)
}

pub fn service(name: &str, app_protocol: &str) -> Value {
    object("v1", "Service", name).with("spec/ports", json!([{"name": "web", "port": 80, "appProtocol": app_protocol}]))
}

pub fn slice(service: &str, address: SocketAddr) -> Value {
    let suffix = address.to_string().replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    object("discovery.k8s.io/v1", "EndpointSlice", &format!("{service}-{suffix}"))
        .with("metadata/labels", json!({"kubernetes.io/service-name": service.rsplit('/').next()}))
        .with("addressType", json!(if address.is_ipv4() { "IPv4" } else { "IPv6" }))
        .with("ports", json!([{"name": "web", "port": address.port()}]))
        .with("endpoints", json!([{"addresses": [address.ip()]}]))
}

/// All of `NAMESPACE.test` goes to `address`. The Ingress comes first, then the Service, then its slice.
pub fn site(namespace: &str, address: SocketAddr) -> Vec<Value> {
    let name = format!("{namespace}/web");
    vec![ingress(&name, &format!("{namespace}.test"), &[("/", "web")]), service(&name, "http"), slice(&name, address)]
}

pub fn gateway_api(kind: &str, name: &str, spec: Value) -> Value {
    object("gateway.networking.k8s.io/v1", kind, name).with("spec", spec)
}

pub fn gateway(name: &str, listeners: &[Value]) -> Value {
    gateway_api("Gateway", name, json!({"gatewayClassName": "evenkeel", "listeners": listeners}))
}

/// For plain HTTP, any hostname and every namespace.
pub fn listener(name: &str, port: u16) -> Value {
    json!({"name": name, "port": port, "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "All"}}})
}

pub fn secure_listener(name: &str, port: u16, secret: &str) -> Value {
    listener(name, port).with("protocol", json!("HTTPS")).with("tls/certificateRefs", json!([{"name": secret}]))
}

pub fn http_route(name: &str, gateway: &str, hostnames: &[&str], rules: &[Value]) -> Value {
    let parent = object("", "", gateway)["metadata"].take();
    gateway_api("HTTPRoute", name, json!({"parentRefs": [parent], "hostnames": hostnames, "rules": rules}))
}

pub fn rule(prefix: &str, service: &str) -> Value {
    json!({"matches": [{"path": {"value": prefix}}], "backendRefs": [{"name": service, "port": 80}]})
}

pub fn listener_speaking(protocol: &str, name: &str, port: u16) -> Value {
    listener(name, port).with("protocol", json!(protocol))
}

/// A TLSRoute, a TCPRoute or a UDPRoute to port 80 of a Service.
pub fn layer_4_route(kind: &str, name: &str, gateway: &str, service: &str) -> Value {
    let parent = object("", "", gateway)["metadata"].take();
    gateway_api(
        kind,
        name,
        json!({"parentRefs": [parent], "rules": [{"backendRefs": [{"name": service, "port": 80}]}]}),
    )
}

pub fn udp_service(name: &str) -> Value {
    object("v1", "Service", name).with("spec/ports", json!([{"name": "web", "port": 80, "protocol": "UDP"}]))
}

pub fn route_policy(name: &str, (kind, target): (&str, &str), spec: Value) -> Value {
    object("evenkeel.io/v1alpha1", "RoutePolicy", name)
        .with("spec", spec)
        .with("spec/targetRefs", json!([{"kind": kind, "name": target}]))
}

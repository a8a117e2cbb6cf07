//! The same paths on Evenkeel and on a real nginx, configured as ingress-nginx configures it, must give the same
//! backend the same target.

use std::process::Command;

use tokio::net::UnixStream;

use super::*;

/// A path, its type, and its Ingress's annotations.
type Path = (&'static str, &'static str, Pairs<'static>);

const REGEX: Pairs<'_> = &[("use-regex", "true")];
const PLAIN: [Path; 8] = [
    ("/", "Prefix", &[]),
    ("/a", "Prefix", &[]),
    ("/a/b", "Exact", &[]),
    ("/a/b/", "Prefix", &[]),
    ("/ab", "ImplementationSpecific", &[]),
    ("/b/", "ImplementationSpecific", &[]),
    ("/c.d", "Prefix", &[]),
    ("/c", "Prefix", &[("configuration-snippet", "rewrite ^/c/(a.*)$ /$1 break; rewrite ^/c/b(.*) /new$1 permanent;")]),
];
const PATTERNS: [Path; 12] = [
    ("/a(/|$)(.*)", "ImplementationSpecific", &[("rewrite-target", "/$2")]),
    ("/a/(.*)", "Prefix", &[("rewrite-target", "/x/$1")]),
    ("/b/(.*)", "Prefix", &[("rewrite-target", "/find?q=$1")]),
    ("/b/(a)?(.*)", "Prefix", &[("rewrite-target", "/$2/$1?")]),
    ("/c/(.*)", "Prefix", &[("rewrite-target", "https://new.test/$1")]),
    ("/(a|ab)(.*)", "Prefix", &[("rewrite-target", "/$1-$2")]),
    ("/b", "Prefix", &[("rewrite-target", "/")]),
    ("/(?<rest>[bc].*)", "Prefix", &[("rewrite-target", "/named/$rest")]),
    ("/[ab]+$", "Prefix", REGEX),
    ("/(?!a).", "Prefix", REGEX),
    ("/.*\\.d$", "ImplementationSpecific", REGEX),
    ("/./b", "Exact", REGEX),
];
const SEGMENTS: [&str; 20] = [
    "a", "a", "b", "b", "c", "A", "B", "ab", "abc", "c.d", "cxd", "%61", "a%20b", "a+b", "%25", "%3F", "%23x",
    "%C3%A9", "a&b=c", "a%2Fb",
];
const QUERIES: [&str; 5] = ["", "", "", "?k=v", "?k=%2F+%20&l"];

struct Nginx {
    _process: Program,
    directory: tempfile::TempDir,
}

impl Nginx {
    async fn start(servers: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let here = directory.path().display();
        let buffers =
            ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"].map(|it| format!("{it}_temp_path {here};")).concat();
        let servers = servers.replace("LISTEN", &format!("listen unix:{here}/socket;"));
        let text = format!(
            "user root; daemon off; master_process off; pid {here}/pid; events {{}} http {{ access_log off; {buffers} {servers} }}"
        );
        std::fs::write(directory.path().join("conf"), text).unwrap();
        let process = Command::new("nginx")
            .args(["-e", "stderr", "-c", &format!("{here}/conf")])
            .spawn()
            .expect("nginx is installed");
        let nginx = Self { _process: Program(process), directory };
        until("nginx listens", async || UnixStream::connect(nginx.directory.path().join("socket")).await.is_ok()).await;
        nginx
    }

    async fn exchange(&self, request: &str) -> String {
        let mut socket = UnixStream::connect(self.directory.path().join("socket")).await.unwrap();
        socket.write_all(request.as_bytes()).await.unwrap();
        raw::until_closed(&mut socket).await
    }
}

fn value_of(annotations: Pairs<'static>, name: &str) -> Option<&'static str> {
    annotations.iter().find(|(key, _)| *key == name).map(|(_, value)| *value)
}

fn server(host: &str, paths: &[Path], origin: SocketAddr) -> String {
    let is_regex =
        |annotations| ["use-regex", "rewrite-target"].iter().any(|name| value_of(annotations, name).is_some());
    let mut locations = Vec::new();
    for (number, (path, path_type, annotations)) in paths.iter().enumerate() {
        let rewrite = value_of(annotations, "rewrite-target").map(|to| format!("rewrite \"(?i){path}\" {to} break;"));
        let snippet = value_of(annotations, "configuration-snippet").unwrap_or_default();
        let body = format!(
            "{snippet} {} proxy_set_header Host rule{number}; proxy_pass http://{origin};",
            rewrite.unwrap_or_default()
        );
        let is_split = *path_type == "Prefix" && !path.ends_with('/') && !is_regex(annotations);
        locations.extend(is_split.then(|| (format!("{path}/"), false, body.clone())));
        locations.push((path.to_string(), is_split || *path_type == "Exact", body));
    }
    if !paths.iter().any(|(path, ..)| *path == "/") {
        locations.push(("/".to_owned(), false, "return 404;".to_owned()));
    }
    locations.sort_by_key(|(path, ..)| std::cmp::Reverse((path.len(), path.clone())));
    let has_regexes = paths.iter().any(|(.., annotations)| is_regex(annotations));
    let written = locations.iter().map(|(path, is_exact, body)| match (has_regexes, is_exact) {
        (true, _) => format!("location ~* \"^{path}\" {{ {body} }}\n"),
        (false, true) => format!("location = {path} {{ {body} }}\n"),
        (false, false) => format!("location {path} {{ {body} }}\n"),
    });
    format!("server {{ LISTEN server_name {host}; port_in_redirect off; {} }}\n", written.collect::<String>())
}

/// The status, and the redirect or else the rule and the target that the backend saw.
fn outcome(response: &str) -> String {
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    let location =
        head.lines().find_map(|line| line.split_once(": ").filter(|(name, _)| name.eq_ignore_ascii_case("location")));
    let seen: Value = serde_json::from_str(body).unwrap_or_default();
    format!("{} {:?} {} {}", &head[9..12], location.map(|(_, value)| value), seen["headers"]["host"], seen["target"])
}

#[tokio::test]
async fn order_rewriting_and_escaping_are_nginxs() {
    let (origin, mut random) = (Origin::start("web").await, fastrand::Rng::with_seed(7));
    let hosts: Vec<_> = (0..40)
        .map(|number| {
            let patterns = random.choose_multiple(PATTERNS, number % 4);
            (format!("h{number}.test"), [random.choose_multiple(PLAIN, 4), patterns].concat())
        })
        .collect();
    let nginx =
        Nginx::start(&hosts.iter().map(|(host, paths)| server(host, paths, origin.address)).collect::<String>()).await;
    let ingresses = hosts.iter().flat_map(|(host, paths)| {
        paths.iter().enumerate().map(move |(number, (path, path_type, annotations))| {
            let ingress = typed(adopted(&format!("a/{host}-{number}"), host, &[(path, "web")], annotations), path_type);
            with_nginx(ingress, &[("upstream-vhost", &format!("rule{number}"))])
        })
    });
    let run = serving_from(origin.address, &ingresses.collect::<Vec<_>>()).await;

    let (mut differences, mut kinds) = (Vec::new(), std::collections::BTreeSet::new());
    for (host, paths) in &hosts {
        for _ in 0..60 {
            let path: String =
                (0..random.usize(1..4)).map(|_| format!("/{}", random.choice(SEGMENTS).unwrap())).collect();
            let target =
                format!("{path}{}{}", if random.u8(..4) == 0 { "/" } else { "" }, random.choice(QUERIES).unwrap());
            let request = format!("GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
            let (theirs, ours) =
                (outcome(&nginx.exchange(&request).await), outcome(&raw::exchange(run.http, &request).await));
            kinds.insert(theirs[..3].to_owned());
            if theirs != ours {
                differences.push(format!("{target}\n  nginx {theirs}\n  ours  {ours}\n  {paths:?}"));
            }
        }
    }
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(12)].join("\n")
    );
    assert_eq!(Vec::from_iter(kinds), ["200", "301", "302", "404"]);
}

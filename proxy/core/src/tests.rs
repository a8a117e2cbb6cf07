//! A request's way through `decide` and `edit`, with no socket.

use std::sync::Arc;

use evenkeel_config::{
    Action, Backend, Config, HeaderEdit, Host, HostKey, HostPattern, PathEdit, RoutePolicy, Settings, Site, Target,
};

use crate::decide::{Environment, Verdict, decide_at_once};
use crate::edit::{Editor, StripSets};
use crate::explain::DryRun;
use crate::failure::Failure;
use crate::forwarded::{Forwarder, Trust};
use crate::head::RequestHead;
use crate::http1::RequestParser;
use crate::peer::Peer;

const BALANCER: &str = "10.0.0.1";
const STRANGER: &str = "192.0.2.1";

/// All of `a.test` goes to one backend, and 10.0.0.0/8 is trusted.
#[derive(Default)]
struct Scene {
    policy: Option<RoutePolicy>,
    trusted_headers: &'static [&'static str],
}

impl Scene {
    /// The request as the backend gets it. In `head`, `|` stands for a line's end.
    fn forward(&self, from: &str, head: &str) -> Result<RequestHead, Failure> {
        let policy = self.policy.clone().map(Arc::new);
        let target = Target { action: Action::Forward("web".into()), policy, ..Target::refusing("a/web".into()) };
        let sites = [Site { fallback: Some(target), ..Site::new("a".into()) }].into();
        let mut config = Config::default();
        let host = Host { claimant: Some("a".into()), sites, ..Host::default() };
        config.hosts.insert(HostKey::main(HostPattern::Exact("a.test".into())), Arc::new(host));
        config.backends.insert("web".into(), Arc::new(Backend::default()));
        let trust = Trust::new(Arc::new(Settings {
            trusted_peers: vec!["10.0.0.0/8".parse().unwrap()],
            trusted_headers: self.trusted_headers.iter().map(ToString::to_string).collect(),
            ..Settings::default()
        }));
        let peer = Peer {
            address: from.parse().unwrap(),
            port: 0,
            local: "10.9.9.9:80".parse().unwrap(),
            over_tls: false,
            port_id: None,
        };
        let text = format!("{head}||").replace('|', "\r\n");
        let mut head = RequestParser::default().parse(text.as_bytes()).unwrap().unwrap().head;

        let environment = DryRun::new(&config, false);
        let decision = decide_at_once(&environment, &peer, &mut head);
        assert!(matches!(decision.verdict?, Verdict::Forward { .. }));
        let none = StripSets::new(&Default::default());
        let editor = Editor { trust: &trust, for_all: &environment.globals().strip, of_tenant: &none };
        let client = trust.identify(&peer, &head.fields);
        editor.edit_request(&mut head, true, &Forwarder::new(peer), &client, &decision.policies)?;
        Ok(head)
    }

    /// The values of `name` that the backend gets, for a request with these fields.
    fn field(&self, from: &str, fields: &str, name: &str) -> String {
        let head = self.forward(from, &format!("GET / HTTP/1.1|Host: a.test|{fields}")).unwrap();
        head.fields.get_all(name).map(String::from_utf8_lossy).collect::<Vec<_>>().join("|")
    }
}

#[test]
fn a_target_is_forwarded_as_it_came_but_for_its_dot_segments() {
    for (target, expected) in [
        ("/a/../b?c=/../{\"d\"}", Ok("/b?c=/../{\"d\"}")),
        ("/a#b?c", Ok("/a#b?c")),
        ("HTTP://a.test?q", Ok("/?q")),
        ("/public#/../admin", Err(Failure::BadPath)),
        ("/public#/..%2fadmin", Err(Failure::BadPath)),
        ("*", Err(Failure::BadPath)),
        ("a/b", Err(Failure::BadPath)),
        ("http://user@a.test/", Err(Failure::BadHost)),
        ("http://b.test/", Err(Failure::NoRoute)),
    ] {
        let head = Scene::default().forward(STRANGER, &format!("GET {target} HTTP/1.1|Host: a.test"));
        assert_eq!(head.as_ref().map(RequestHead::target).map_err(|it| *it), expected.map(str::as_bytes), "{target}");
    }
}

#[test]
fn the_client_is_the_nearest_hop_that_is_not_trusted() {
    for (from, chain, expected) in [
        (STRANGER, "203.0.113.9", STRANGER),
        (BALANCER, "198.51.100.1, 203.0.113.9, 10.1.1.1", "203.0.113.9"),
        (BALANCER, "198.51.100.1|X-Forwarded-For: 203.0.113.9:50412", "203.0.113.9"),
        (BALANCER, "[2001:db8::9]:443", "2001:db8::9"),
        (BALANCER, "[2001:db8::9]", "2001:db8::9"),
        (BALANCER, "::ffff:203.0.113.9", "203.0.113.9"),
        (BALANCER, "203.0.113.9, unknown, 10.1.1.1", "10.1.1.1"),
        (BALANCER, "", BALANCER),
    ] {
        let fields = format!("X-Real-IP: 6.6.6.6|X-Forwarded-For: {chain}");
        assert_eq!(Scene::default().field(from, &fields, "x-real-ip"), expected, "{chain}");
    }
}

#[test]
fn a_balancer_is_believed_for_the_listed_headers_alone_and_in_their_proper_spelling() {
    let usual = Scene::default();
    let for_host = Scene { trusted_headers: &["x-forwarded-host"], ..Scene::default() };
    for (scene, from, fields, name, expected) in [
        (&usual, BALANCER, "X-Forwarded-Host: evil", "x-forwarded-host", "a.test"),
        (&usual, BALANCER, "Forwarded: for=6.6.6.6", "forwarded", ""),
        (&usual, BALANCER, "X-Forwarded-Port: 666", "x-forwarded-port", "80"),
        (&usual, BALANCER, "X-Forwarded-Proto: https", "x-forwarded-port", "443"),
        (&usual, BALANCER, "X-Scheme: https", "x-scheme", "https"),
        (&usual, BALANCER, "X_Scheme: https", "x_scheme", ""),
        (&usual, BALANCER, "Proxy: evil", "proxy", ""),
        (&usual, STRANGER, "X-Scheme: https", "x-scheme", ""),
        (&for_host, BALANCER, "X-Forwarded-Host: outer", "x-forwarded-host", "outer"),
        (&for_host, BALANCER, "X-Forwarded-Proto: https", "x-forwarded-proto", "http"),
        (&for_host, STRANGER, "X-Forwarded-Host: outer", "x-forwarded-host", "a.test"),
    ] {
        assert_eq!(scene.field(from, fields, name), expected, "{from} {fields}");
    }
}

#[test]
fn an_upgrade_is_passed_on_unless_it_would_carry_more_http() {
    for (offer, expected) in [
        ("SPDY/3.1", "SPDY/3.1"),
        ("H2C, websocket", "websocket"),
        ("h2c-14, h2, HTTP/2.0, TLS/1.2", ""),
        ("websocket h2c", ""),
    ] {
        assert_eq!(
            Scene::default().field(STRANGER, &format!("Connection: Upgrade|Upgrade: {offer}"), "upgrade"),
            expected
        );
    }
    assert_eq!(Scene::default().field(STRANGER, "Upgrade: websocket", "upgrade"), "");
}

#[test]
fn a_policy_comes_after_the_proxys_own_edits_and_cannot_split_a_head() {
    let set = |name: &str, value: &str| HeaderEdit::Set(name.to_owned(), value.to_owned());
    let policy = RoutePolicy {
        request: vec![set("x-real-ip", "route"), set("x-bad", "a\r\nb: c"), set("host", "ignored")],
        host: Some("inner.test".to_owned()),
        path: Some(PathEdit::Prefix { segments: 1, with: "/v2".to_owned() }),
        ..RoutePolicy::default()
    };
    let scene = Scene { policy: Some(policy), ..Scene::default() };
    let values = ["x-real-ip", "x-bad", "host", "x-forwarded-host"].map(|name| scene.field(STRANGER, "A: b", name));
    assert_eq!(values, ["route", "", "inner.test", "a.test"]);
    assert_eq!(scene.forward(STRANGER, "GET /shop/cart?a HTTP/1.1|Host: a.test").unwrap().target(), b"/v2/cart?a");
}

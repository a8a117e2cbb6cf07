//! Which Ingresses are adopted, and the defaults that come with that.

use super::*;

fn of_class(host: &str, class: Value) -> Value {
    adopted(&format!("a/{host}"), host, &[("/", "web")], &[]).with("spec/ingressClassName", class)
}

#[tokio::test]
async fn a_class_is_adopted_by_field_by_annotation_and_as_the_default() {
    let mut objects = vec![
        of_class("field.test", json!("nginx")),
        of_class("old.test", Value::Null).annotated("kubernetes.io/ingress.class", "nginx"),
        of_class("none.test", Value::Null),
        of_class("other.test", json!("internal")).annotated("kubernetes.io/ingress.class", "nginx"),
    ];
    let (run, origin) = serving(&objects).await;
    for (host, expected) in [("field.test", 200), ("old.test", 200), ("none.test", 404), ("other.test", 404)] {
        assert_eq!(run.get(host, "/").await.status(), expected, "{host}");
    }
    let class =
        object("networking.k8s.io/v1", "IngressClass", "nginx").with("spec/controller", json!("k8s.io/ingress-nginx"));
    objects.push(class.annotated("ingressclass.kubernetes.io/is-default-class", "true"));
    run.reload(&around(origin.address, &objects)).await;
    assert_eq!(run.get("none.test", "/").await.status(), 200);
    assert_eq!(statuses_of(&run, "unknown.test", ["/healthz", "/"]).await, [200, 404]);
}

#[tokio::test]
async fn annotations_work_on_evenkeels_own_class_and_its_defaults_stay() {
    let annotations = [("upstream-vhost", "inside")];
    let own = |ingress: Value| ingress.with("spec/ingressClassName", json!("evenkeel"));
    let objects = [
        at("a/adopted", "/adopted", &annotations),
        own(at("a/own", "/own", &annotations)),
        own(at("a/regex", "/x/.*", &[("use-regex", "true")])),
        config(&[("hide-headers", "x-hidden")]),
    ];
    let (run, _origin) = serving(&objects).await;
    for (path, expected, hidden) in
        [("/adopted", json!(["inside", "http", null]), ""), ("/own", json!(["inside", null, "1"]), "set")]
    {
        let reply = ask(&run, &format!("{path}?header=x-hidden"), &[("a_b", "1")]).await;
        let seen = reply.seen();
        assert_eq!(json!(["host", "x-scheme", "a_b"].map(|name| &seen["headers"][name])), expected, "{path}");
        assert_eq!(reply.header("x-hidden"), hidden);
    }
    assert_eq!(send(&run, "POST", "/own?sink", &[], &"x".repeat(2 << 20)).await.status(), 200);
    assert_eq!(statuses_of(&run, "a.test", ["/ADOPTED", "/OWN", "/X/1"]).await, [200, 404, 200]);
}

#[tokio::test]
async fn forwarding_headers_follow_the_config_map_live() {
    let given =
        [("x-forwarded-for", "192.0.2.1, 10.0.0.1"), ("x-forwarded-proto", "https"), ("cf-connecting-ip", "192.0.2.9")];
    let (run, origin) = annotated(&[]).await;
    let trusted = ("proxy-real-ip-cidr", "127.0.0.0/8,10.0.0.0/8");
    for (keys, expected) in [
        (&[][..], ["127.0.0.1", "127.0.0.1", "http"]),
        (&[BEHIND_BALANCER, trusted], ["192.0.2.1", "192.0.2.1", "https"]),
        (
            &[BEHIND_BALANCER, trusted, ("compute-full-forwarded-for", "true")],
            ["192.0.2.1", "192.0.2.1, 10.0.0.1, 127.0.0.1", "https"],
        ),
        (
            &[("enable-real-ip", "true"), ("forwarded-for-header", "CF-Connecting-IP")],
            ["192.0.2.9", "192.0.2.9", "http"],
        ),
    ] {
        run.reload(&around(
            origin.address,
            &[at("a/web", "/", &[]), config(keys), opaque("a/changed", json!({"to": "reload"}))],
        ))
        .await;
        let seen = ask(&run, "/", &given).await.seen();
        assert_eq!(
            ["x-real-ip", "x-forwarded-for", "x-forwarded-proto"].map(|name| &seen["headers"][name]),
            expected,
            "{keys:?}"
        );
    }
}

#[tokio::test]
async fn the_proxy_protocol_gives_the_clients_address() {
    let (run, _origin) = serving(&[
        at("a/web", "/", &[("allowlist-source-range", "192.0.2.1")]),
        config(&[("use-proxy-protocol", "true")]),
    ])
    .await;
    for (address, expected) in [("192.0.2.1", "200"), ("192.0.2.2", "403")] {
        let request = format!(
            "PROXY TCP4 {address} 10.0.0.1 1234 80\r\nGET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n"
        );
        assert_eq!(statuses(&raw::exchange(run.http, request).await)[0], expected);
    }
}

#[tokio::test]
async fn adopted_ingresses_wait_for_the_config_map_and_outlive_it() {
    let origin = Origin::start("web").await;
    let without =
        [&pods("a/web", &[origin.address])[..], &[at("a/web", "/", &[]), of_class("own.test", json!("evenkeel"))]]
            .concat();
    let run = start_with(&without, ADOPTING).await;
    assert_eq!([run.get("a.test", "/").await.status(), run.get("own.test", "/").await.status()], [503, 200]);
    assert_logged(&run, "there is no ConfigMap nginx/config");
    run.reload(&[&without[..], &[config(&[("denylist-source-range", "127.0.0.1"), ("made-up", "1")])]].concat()).await;
    assert_logged(&run, "made-up has no effect");
    run.reload(&without).await;
    assert_eq!(run.get("a.test", "/").await.status(), 403);
    assert_logged(&run, "it has been deleted");
}

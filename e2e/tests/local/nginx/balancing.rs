//! Which pod gets a request: in turn, by key, by cookie, and by canary.

use std::collections::BTreeSet;

use super::*;

async fn origins(count: usize) -> Vec<Origin> {
    futures_util::future::join_all((0..count).map(async |number| Origin::start(&number.to_string()).await)).await
}

fn spread(origins: &[Origin], annotations: Pairs<'_>) -> Vec<Value> {
    let addresses: Vec<_> = origins.iter().map(|origin| origin.address).collect();
    [pods("a/many", &addresses), vec![adopted("a/web", "a.test", &[("/", "many")], annotations), config(&[])]].concat()
}

async fn pod(run: &Run, headers: Pairs<'_>) -> String {
    ask(run, "/", headers).await.seen()["origin"].as_str().unwrap().to_owned()
}

async fn pods_of(run: &Run, headers: Pairs<'_>) -> BTreeSet<String> {
    let mut pods = BTreeSet::new();
    for _ in 0..60 {
        pods.insert(pod(run, headers).await);
    }
    pods
}

/// A new session's cookie, and its pod.
async fn session(run: &Run) -> (String, String) {
    let reply = run.get("a.test", "/").await;
    (
        reply.header("set-cookie").split(';').next().unwrap().to_owned(),
        reply.seen()["origin"].as_str().unwrap().to_owned(),
    )
}

#[tokio::test]
async fn an_endpoint_that_was_set_aside_gets_its_turns_back() {
    let (origin, (socket, address)) = (Origin::start("steady").await, refusing());
    let route = adopted("a/web", "a.test", &[("/", "many")], &[]);
    let run =
        start_with(&[pods("a/many", &[origin.address, address]), vec![route, config(&[])]].concat(), ADOPTING).await;
    assert_eq!(pods_of(&run, &[]).await, ["steady".to_owned()].into());
    let returned = Scripted(socket.listen(1).unwrap());
    tokio::select! {
        _ = returned.request() => {}
        () = until("it has a trial", async || pod(&run, &[]).await.is_empty()) => {}
    }
}

#[tokio::test]
async fn endpoints_take_turns() {
    let origins = origins(3).await;
    let own_class = |mut objects: Vec<Value>| {
        objects[4] = objects[4].clone().with("spec/ingressClassName", json!("evenkeel"));
        objects
    };
    for objects in [spread(&origins, &[]), own_class(spread(&origins, &[("load-balance", "round_robin")]))] {
        let run = start_with(&objects, ADOPTING).await;
        for _ in 0..10 {
            assert_eq!(BTreeSet::from([pod(&run, &[]).await, pod(&run, &[]).await, pod(&run, &[]).await]).len(), 3);
        }
    }
}

#[tokio::test]
async fn a_key_has_one_pod_or_one_subset_on_every_node() {
    let origins = origins(6).await;
    let by_user = ("upstream-hash-by", "$http_x_user");
    for (annotations, size) in [
        (&[by_user][..], 1),
        (&[by_user, ("upstream-hash-by-subset", "true"), ("upstream-hash-by-subset-size", "2")], 2),
    ] {
        let objects = spread(&origins, annotations);
        let (one, other) = (start_with(&objects, ADOPTING).await, start_with(&objects, ADOPTING).await);
        let of_ann = pods_of(&one, &[("x-user", "ann")]).await;
        assert_eq!((of_ann.len(), &of_ann), (size, &pods_of(&other, &[("x-user", "ann")]).await));
        let mut of_all = BTreeSet::new();
        for user in 0..40 {
            of_all.insert(pod(&one, &[("x-user", &user.to_string())]).await);
        }
        assert!(of_all.len() > size);
    }
}

#[tokio::test]
async fn a_session_keeps_its_pod_on_another_node_and_if_persistent_among_more_pods() {
    let origins = origins(8).await;
    for (mode, moves) in [("persistent", false), ("balanced", true)] {
        let annotations = [("affinity", "cookie"), ("affinity-mode", mode)];
        let (one, other) = (
            start_with(&spread(&origins[..2], &annotations), ADOPTING).await,
            start_with(&spread(&origins[..2], &annotations), ADOPTING).await,
        );
        let mut sessions = Vec::new();
        for _ in 0..30 {
            let (cookie, first) = session(&one).await;
            assert!(cookie.starts_with("INGRESSCOOKIE=") && !cookie.contains("127.0"), "{cookie}");
            assert_eq!(pod(&other, &[("cookie", &cookie)]).await, first);
            sessions.push((cookie, first));
        }
        one.reload(&spread(&origins, &annotations)).await;
        let mut has_moved = false;
        for (cookie, first) in &sessions {
            has_moved |= pod(&one, &[("cookie", cookie)]).await != *first;
        }
        assert_eq!(has_moved, moves, "{mode}");
    }
}

#[tokio::test]
async fn the_cookie_has_the_attributes_given() {
    let (run, _origin) = annotated(&[
        ("affinity", "cookie"),
        ("session-cookie-name", "route"),
        ("session-cookie-path", "/app"),
        ("session-cookie-domain", "a.test"),
        ("session-cookie-expires", "3600"),
        ("session-cookie-max-age", "7200"),
        ("session-cookie-secure", "true"),
        ("session-cookie-samesite", "None"),
        ("session-cookie-conditional-samesite-none", "true"),
    ])
    .await;
    let cookie = run.get("a.test", "/").await.header("set-cookie").to_owned();
    for part in [
        "route=",
        "; Path=/app",
        "; Domain=a.test",
        "; Expires=",
        "; Max-Age=7200",
        "; Secure",
        "; HttpOnly",
        "; SameSite=None",
    ] {
        assert!(cookie.contains(part), "no {part} in {cookie}");
    }
    let old = ask(&run, "/", &[("user-agent", "Mozilla/5.0 Chrome/55.0")]).await;
    assert!(old.header("set-cookie").starts_with("route=") && !old.header("set-cookie").contains("SameSite"));
}

#[tokio::test]
async fn a_session_leaves_a_failing_pod_only_if_it_may() {
    for (may_move, expected) in [("true", 200), ("false", 502)] {
        let (failing, working) = (Scripted::start().await, Origin::start("working").await);
        let annotations =
            [("affinity", "cookie"), ("affinity-mode", "persistent"), ("session-cookie-change-on-failure", may_move)];
        let with_pods = |addresses| {
            [pods("a/many", addresses), vec![adopted("a/web", "a.test", &[("/", "many")], &annotations), config(&[])]]
                .concat()
        };
        let both = [failing.address(), working.address];
        let run = start_with(&with_pods(&both[..1]), ADOPTING).await;
        let (first, _) = tokio::join!(
            run.get("a.test", "/"),
            failing.answer("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        );
        let cookie = first.header("set-cookie").split_once(';').unwrap().0;
        run.reload(&with_pods(&both)).await;
        tokio::spawn(async move {
            loop {
                failing.request().await;
            }
        });
        assert_eq!(ask(&run, "/", &[("cookie", cookie)]).await.status(), expected);
    }
}

async fn with_canary(main: Pairs<'_>, canary: Pairs<'_>) -> (Run, [Origin; 2]) {
    let next = Origin::start("next").await;
    let canary = with_nginx(adopted("a/canary", "a.test", &[("/", "next")], canary), &[("canary", "true")]);
    let (run, origin) =
        serving(&[&[at("a/web", "/", main), canary], &pods("a/next", &[next.address])[..]].concat()).await;
    (run, [origin, next])
}

#[tokio::test]
async fn a_canary_goes_by_header_then_cookie_then_weight() {
    let by_header = ("canary-by-header", "X-Canary");
    let all = [by_header, ("canary-by-cookie", "beta"), ("canary-weight", "100")];
    for (annotations, headers, expected) in [
        (&all[..], &[][..], &["next"][..]),
        (&all, &[("cookie", "beta=never")], &["web"]),
        (&all, &[("cookie", "beta=never"), ("x-canary", "always")], &["next"]),
        (&all, &[("x-canary", "never")], &["web"]),
        (&[by_header], &[("x-canary", "maybe")], &["web"]),
        (&[by_header, ("canary-by-header-value", "yes")], &[("x-canary", "yes")], &["next"]),
        (&[by_header, ("canary-by-header-value", "yes")], &[("x-canary", "always")], &["web"]),
        (&[by_header, ("canary-by-header-pattern", "^v[23]")], &[("x-canary", "v2.1")], &["next"]),
        (&[("canary-weight", "100"), ("canary-weight-total", "200")], &[], &["next", "web"]),
    ] {
        let (run, _origins) = with_canary(&[], annotations).await;
        assert_eq!(Vec::from_iter(pods_of(&run, headers).await), expected, "{annotations:?} {headers:?}");
    }
}

#[tokio::test]
async fn a_canary_has_its_main_ingresss_guards_and_protocol() {
    let main = [("backend-protocol", "GRPC"), ("configuration-snippet", "if ($arg_key != 1) { return 403; }")];
    let (run, _origins) = with_canary(&main, &[("canary-weight", "100")]).await;
    let seen = run.get("a.test", "/?key=1").await.seen();
    assert_eq!([&seen["origin"], &seen["version"]], ["next", "HTTP/2.0"]);
    assert_eq!(run.get("a.test", "/").await.status(), 403);
}

#[tokio::test]
async fn a_session_stays_on_its_side_of_a_canary_unless_the_old_way_is_asked_for() {
    for (behaviour, has_cookie) in [("sticky", true), ("legacy", false)] {
        let canary = [("canary-by-header", "x-canary"), ("affinity-canary-behavior", behaviour)];
        let (run, _origins) = with_canary(&[("affinity", "cookie")], &canary).await;
        let reply = ask(&run, "/", &[("x-canary", "always")]).await;
        let cookie = reply.header("set-cookie").split(';').next().unwrap();
        assert_eq!((!cookie.is_empty(), pod(&run, &[("cookie", cookie)]).await == "next"), (has_cookie, has_cookie));
    }
}

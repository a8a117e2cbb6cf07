//! The shapes of snippet that real Ingresses have.

use super::*;

#[tokio::test]
async fn a_paths_snippet_sets_headers_and_lifetimes() {
    let snippet = r#"
        more_set_headers "X-Trace: $req_id";
        add_header Referrer-Policy "same-origin" always;
        add_header X-Good 1;
        proxy_hide_header X-Powered-By;
        proxy_set_header Upgrade $http_upgrade;  # as users write it
        set $team "$namespace-$arg_team";
        proxy_set_header X-Team $team;
        if ($request_uri ~* \.(css|png)) { expires 7d; add_header Cache-Control "public"; }
    "#;
    let (run, _origin) = annotated(&[("configuration-snippet", snippet)]).await;
    let reply = run.get("a.test", "/?team=7&header=x-powered-by").await;
    let sent = &reply.seen()["headers"];
    assert_eq!([&sent["x-request-id"], &sent["x-team"]], [reply.header("x-trace"), "a-7"]);
    assert_eq!(
        ["referrer-policy", "x-good", "x-powered-by", "expires"].map(|it| reply.header(it)),
        ["same-origin", "1", "", ""]
    );
    let error = run.get("a.test", "/?status=500").await;
    assert_eq!(["referrer-policy", "x-good"].map(|it| error.header(it)), ["same-origin", ""]);
    let style = run.get("a.test", "/a.CSS").await;
    assert_eq!(Vec::from_iter(style.0.headers().get_all("cache-control")), ["max-age=604800", "public"]);
}

#[tokio::test]
async fn a_hosts_snippet_has_locations_and_conditions_for_all_of_its_paths() {
    let snippet = r#"
        location ~* \.(sql|ini)$ { deny all; access_log off; }
        location = /about { return 302 https://www.example/about; }
        location = /robots.txt { default_type text/plain; return 200 "User-agent: *\nDisallow: /\n"; }
        if ($host ~* ^old\.) { return 301 https://new.example$request_uri; }
        add_header X-Frame-Options DENY;
        large_client_header_buffers 4 16k; client_max_body_size 0;
    "#;
    let objects = [
        at("a/web", "/app", &[("server-snippet", snippet), ("server-alias", "old.test")]),
        at("a/sibling", "/sibling", &[]),
    ];
    let (run, _origin) = serving(&objects).await;
    let targets = ["/app/dump.SQL", "/sibling/php.ini", "/sibling/php%2Eini", "/app/x", "/about/us"];
    assert_eq!(statuses_of(&run, "a.test", targets).await, [403, 403, 403, 200, 404]);
    assert_eq!(redirect_of(&run.get("a.test", "/about").await), (302, "https://www.example/about"));
    assert_eq!(run.get("a.test", "/robots.txt").await.text(), "User-agent: *\nDisallow: /\n");
    assert_eq!(run.get("a.test", "/sibling").await.header("x-frame-options"), "DENY");
    assert_eq!(redirect_of(&run.get("old.test", "/any?x").await), (301, "https://new.example/any?x"));
}

#[tokio::test]
async fn a_clients_text_stays_text() {
    let snippet = r#"add_header X-Path $uri; if ($arg_go) { return 302 https://a.test$uri; }"#;
    let (run, _origin) = annotated(&[("configuration-snippet", snippet)]).await;
    for target in ["/%0d%0aSet-Cookie:%20x=1", "/%0d%0aSet-Cookie:%20x=1?go=1"] {
        let answer =
            raw::exchange(run.http, format!("GET {target} HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n"))
                .await;
        assert!(!answer.contains("\nSet-Cookie"), "{answer}");
    }
    assert_eq!(run.get("a.test", "/$host").await.header("x-path"), "/$host");
}

#[tokio::test]
async fn what_is_outside_the_subset_closes_as_far_as_it_would_reach() {
    for (name, expected) in [("configuration-snippet", [503, 200]), ("server-snippet", [503, 503])] {
        let objects = [
            at("a/web", "/app", &[(name, "add_header A b; proxy_pass http://elsewhere;")]),
            at("a/sibling", "/sibling", &[]),
        ];
        let (run, _origin) = serving(&objects).await;
        assert_eq!(statuses_of(&run, "a.test", ["/app", "/sibling"]).await, expected);
        assert_logged(&run, "proxy_pass: Evenkeel does not have this directive");
    }
}

#[tokio::test]
async fn the_config_map_can_forbid_snippets_and_have_its_own() {
    let keys = [
        ("allow-snippet-annotations", "false"),
        ("server-snippet", "location /metrics { return 404; }"),
        ("location-snippet", "add_header X-Shared 1;"),
        ("block-user-agents", "~*bot, curl/7.0"),
    ];
    let (run, _origin) = serving(&[
        at("a/web", "/", &[]),
        at("a/own", "/own", &[("configuration-snippet", "expires 1h;")]),
        config(&keys),
    ])
    .await;
    assert_eq!(statuses_of(&run, "a.test", ["/own", "/metrics"]).await, [503, 404]);
    assert_eq!(run.get("a.test", "/").await.header("x-shared"), "1");
    for (agent, expected) in [("BadBot/1", 403), ("CURL/7.0", 403), ("curl/7x0", 200)] {
        assert_eq!(ask(&run, "/", &[("user-agent", agent)]).await.status(), expected, "{agent}");
    }
}

#[tokio::test]
async fn an_annotation_with_a_word_that_the_config_map_blocks_closes_its_ingress() {
    let objects = [
        at("a/web", "/", &[("configuration-snippet", "expires 1h;")]),
        at("a/blocked", "/blocked", &[("configuration-snippet", "return 200;")]),
        config(&[("annotation-value-word-blocklist", "load_module, return")]),
    ];
    let (run, _origin) = serving(&objects).await;
    assert_eq!(statuses_of(&run, "a.test", ["/", "/blocked"]).await, [200, 503]);
}

//! Regular expressions, rewriting, redirects and aliases.

use super::*;

#[tokio::test]
async fn a_sub_path_is_taken_off_and_the_backend_is_told_of_it() {
    let annotations = [
        ("use-regex", "true"),
        ("rewrite-target", "/$2"),
        ("x-forwarded-prefix", "/grafana"),
        ("upstream-vhost", "grafana.internal"),
    ];
    let (run, _origin) = serving(&[at("a/web", "/grafana(/|$)(.*)", &annotations)]).await;
    for (target, expected) in
        [("/grafana", "/"), ("/GRAFANA/d/1?from=now", "/d/1?from=now"), ("/grafana/a%20b", "/a%20b")]
    {
        let seen = run.get("a.test", target).await.seen();
        assert_eq!(seen["target"], expected);
        assert_eq!(
            [&seen["headers"]["x-forwarded-prefix"], &seen["headers"]["host"]],
            ["/grafana", "grafana.internal"]
        );
    }
    assert_eq!(run.get("a.test", "/grafanas").await.status(), 404);
}

#[tokio::test]
async fn lookahead_works_and_a_match_that_runs_away_is_refused() {
    let regex = [("use-regex", "true")];
    let objects = [at("a/web", "/(?!private)", &regex), at("a/slow", "/private/(a+)+(?=b)\\1c", &regex)];
    let (run, _origin) = serving(&objects).await;
    assert_eq!(statuses_of(&run, "a.test", ["/public", "/private"]).await, [200, 404]);
    let reply = run.get("a.test", &format!("/private/{}", "a".repeat(60))).await;
    assert!(reply.status() >= 400 && reply.status() != 404, "{reply:?}");
}

#[tokio::test]
async fn a_path_that_is_no_regular_expression_is_left_out_and_the_rest_are_served() {
    let (run, _origin) =
        serving(&[adopted("a/web", "a.test", &[("/a(", "web"), ("/b", "web")], &[("use-regex", "true")])]).await;
    assert_eq!(statuses_of(&run, "a.test", ["/a(", "/B"]).await, [404, 200]);
    assert_logged(&run, "cannot be used as a regular expression");
}

#[tokio::test]
async fn a_path_is_read_as_ingress_nginx_reads_it() {
    let objects = [
        at("a/slash", "/docs/", &[]),
        typed(at("a/loose", "/api", &[]), "ImplementationSpecific"),
        at("a/prefix", "/shop", &[]),
        adopted("a/wild", "*.test", &[("/", "web")], &[]),
    ];
    let (run, _origin) = serving(&objects).await;
    assert_eq!(redirect_of(&run.get("a.test", "/docs?page=2").await), (301, "http://a.test/docs/?page=2"));
    let targets = ["/docs/", "/apiv2", "/shop", "/shopping", "/other"];
    assert_eq!(statuses_of(&run, "a.test", targets).await, [200, 200, 200, 404, 404]);
    assert_eq!(run.get("b.test", "/other").await.status(), 200);
}

#[tokio::test]
async fn redirects_have_their_codes_and_their_variables() {
    let objects = [
        at("a/root", "/app", &[("app-root", "/app/start")]),
        at("a/moved", "/moved", &[("permanent-redirect", "https://new.test$request_uri")]),
        at("a/kept", "/kept", &[("permanent-redirect", "https://new.test"), ("permanent-redirect-code", "308")]),
        at("a/away", "/away", &[("temporal-redirect", "https://new.test"), ("permanent-redirect", "https://no.test")]),
        at("a/brief", "/brief", &[("temporal-redirect", "/app"), ("temporal-redirect-code", "307")]),
        at("a/near", "/near", &[("temporal-redirect", "/app"), ("relative-redirects", "true")]),
        at("a/whole", "/whole/(.*)", &[("rewrite-target", "https://new.test/$1")]),
    ];
    let (run, _origin) = serving(&objects).await;
    for (target, expected) in [
        ("/", (302, "http://a.test/app/start")),
        ("/moved/x?y=1", (301, "https://new.test/moved/x?y=1")),
        ("/kept/x", (308, "https://new.test")),
        ("/away", (302, "https://new.test")),
        ("/brief", (307, "http://a.test/app")),
        ("/near", (302, "/app")),
        ("/whole/x?y=1", (302, "https://new.test/x?y=1")),
    ] {
        assert_eq!(redirect_of(&run.get("a.test", target).await), expected, "{target}");
    }
}

#[tokio::test]
async fn https_is_asked_for_by_tls_or_by_force_and_never_of_a_challenge() {
    let challenge = "/.well-known/acme-challenge/token";
    let on = |host: &str, path: &str, annotations: Pairs<'_>| {
        adopted(&format!("a/{host}-{}", path.len()), host, &[(path, "web")], annotations)
    };
    let objects = [
        with_tls(on("a.test", "/", &[]), "absent"),
        on("a.test", "/open", &[("ssl-redirect", "false")]),
        on("a.test", "/slashed", &[("preserve-trailing-slash", "true")]),
        on("a.test", challenge, &[]),
        on("plain.test", "/", &[]),
        on("forced.test", "/", &[("force-ssl-redirect", "true")]),
        on("forced.test", "/port", &[("force-ssl-redirect", "true"), ("use-port-in-redirects", "true")]),
        config(&[BEHIND_BALANCER]),
    ];
    let (run, _origin) = serving(&objects).await;
    let with_port = format!("https://forced.test:{}/port", run.https.port());
    for (host, target, expected) in [
        ("a.test", "/x/", (308, "https://a.test/x")),
        ("a.test", "/slashed/", (308, "https://a.test/slashed/")),
        ("a.test", "/open", (200, "")),
        ("a.test", challenge, (200, "")),
        ("plain.test", "/", (200, "")),
        ("forced.test", "/x?y", (308, "https://forced.test/x?y")),
        ("forced.test", "/port", (308, &with_port)),
    ] {
        assert_eq!(redirect_of(&run.get(host, target).await), expected, "{host}{target}");
    }
    assert_eq!(ask(&run, "/x", &[("x-forwarded-proto", "https")]).await.status(), 200);
}

#[tokio::test]
async fn an_alias_has_all_of_its_hosts_paths_and_guards_until_it_has_rules_of_its_own() {
    let mut objects = vec![
        at("a/web", "/", &[("server-alias", "alias.test, *.alias.test"), ("from-to-www-redirect", "true")]),
        at("a/admin", "/admin", &[("allowlist-source-range", "10.0.0.0/8")]),
    ];
    let (run, origin) = serving(&objects).await;
    for host in ["alias.test", "x.alias.test"] {
        assert_eq!(statuses_of(&run, host, ["/", "/admin"]).await, [200, 403], "{host}");
    }
    assert_eq!(redirect_of(&run.get("www.a.test", "/x?y").await), (308, "http://a.test/x?y"));

    objects[1] = adopted("a/admin", "alias.test", &[("/own", "web")], &[]);
    run.reload(&around(origin.address, &objects)).await;
    assert_eq!(statuses_of(&run, "alias.test", ["/", "/own"]).await, [404, 200]);
    assert_eq!(run.get("x.alias.test", "/admin").await.status(), 200);
}

#[tokio::test]
async fn the_rest_of_a_host_has_the_annotations_of_its_first_ingress() {
    let bare = |host: &str, annotations| {
        adopted(&format!("a/{host}"), host, &[], annotations).with("spec/rules", json!([{"host": host}]))
    };
    let moved = [("permanent-redirect", "https://new.test$request_uri")];
    let objects = [
        bare("old.test", &moved),
        bare("own.test", &moved).with("spec/ingressClassName", json!("evenkeel")),
        at("a/web", "/app", &[("configuration-snippet", "rewrite ^/$ /app redirect;")]),
        adopted("a/forced", "forced.test", &[("/app", "web")], &[("force-ssl-redirect", "true")]),
        typed(adopted("a/root", "regex.test", &[("/", "web")], &[]), "Exact"),
        adopted("a/regex", "regex.test", &[("/x.*", "web")], &[("use-regex", "true")]),
    ];
    let (run, _origin) = serving(&objects).await;
    for (host, target, expected) in [
        ("old.test", "/x", (301, "https://new.test/x")),
        ("own.test", "/x", (301, "https://new.test/x")),
        ("a.test", "/", (302, "http://a.test/app")),
        ("a.test", "/other", (404, "")),
        ("forced.test", "/other", (308, "https://forced.test/other")),
        ("regex.test", "/other", (200, "")),
    ] {
        assert_eq!(redirect_of(&run.get(host, target).await), expected, "{host}{target}");
    }
}

#[tokio::test]
async fn any_tls_section_is_for_all_of_an_ingresss_hosts() {
    let authority = Authority::default();
    let pair = authority.issue("a.test");
    let ingress = at("a/web", "/", &[]).with("spec/tls", json!([{"hosts": ["listed.test"], "secretName": "tls"}]));
    let (run, _origin) = serving(&[ingress, manifests::secret("a/tls", &pair)]).await;
    assert_eq!(run.get("a.test", "/").await.status(), 308);
    assert!(pair.is_presented_on(&authority.connect(run.https, "a.test", Protocol::Http1).await.unwrap()));
}

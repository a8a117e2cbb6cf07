//! Addresses, passwords and limits for each client.

use super::*;

/// Each is for the password "sesame".
const HTPASSWD: &str = "\u{feff}apr:$apr1$5asP2IxV$MP.G7Msa8xHXo3RHMjnSb.\r\n# a comment\r\n\r\n\
    bcrypt:$2y$04$abcdefghijklmnopqrstuuinwY/tkBVrn3xrxQI/TgnMHhkvl85RW\r\n\
    sha:{SHA}CEo1Ae3vaEXy8eQZjsOiuBz1xrw=\r\n\
    sha512:$6$saltsalt$g3uPFdehVnKoLXdidvSAg1zlVgYomPr0X/xgdXSBn2LuxZUOGgYW4IULZkguZ77fzYteIur49AGHmF9iek6Sf1\r\n\
    broken:$9$x\r\n";

fn credentials(user: &str, password: &str) -> String {
    use base64::Engine;
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}")))
}

async fn signed_in(run: &Run, user: &str, password: &str) -> Reply {
    ask(run, "/", &[("authorization", &credentials(user, password))]).await
}

async fn from(run: &Run, address: &str, target: &str) -> u16 {
    ask(run, target, &[("x-forwarded-for", address)]).await.status()
}

#[tokio::test]
async fn address_lists_admit_and_refuse_and_the_deny_list_comes_first() {
    let objects = [
        at(
            "a/allow",
            "/allow",
            &[("allowlist-source-range", "10.0.0.0/8, 2001:db8::1"), ("denylist-source-range", "10.9.0.0/16")],
        ),
        at("a/white", "/white", &[("whitelist-source-range", "192.0.2.0/24")]),
        at("a/default", "/default", &[]),
        config(&[BEHIND_BALANCER, ("whitelist-source-range", "10.0.0.0/8"), ("block-cidrs", "10.6.6.6")]),
    ];
    let (run, _origin) = serving(&objects).await;
    for (address, expected) in [
        ("10.1.1.1", [200, 403, 200]),
        ("10.9.1.1", [403, 403, 200]),
        ("10.6.6.6", [403, 403, 403]),
        ("192.0.2.7", [403, 200, 403]),
        ("2001:db8::1", [200, 403, 403]),
    ] {
        let got = [
            from(&run, address, "/allow").await,
            from(&run, address, "/white").await,
            from(&run, address, "/default").await,
        ];
        assert_eq!(got, expected, "{address}");
    }
}

#[tokio::test]
async fn a_path_that_only_looks_like_a_pattern_closes_its_host_unless_all_of_that_is_guarded() {
    let list = [("allowlist-source-range", "127.0.0.0/8")];
    for (on_the_rest, expected) in [(&list[..], 200), (&[], 503)] {
        let (run, _origin) = serving(&[at("a/admin", "/admin/*", &list), at("a/web", "/", on_the_rest)]).await;
        assert_eq!(statuses_of(&run, "a.test", ["/", "/admin/users"]).await, [expected; 2]);
    }
}

#[tokio::test]
async fn a_stranger_cannot_name_its_own_address() {
    let list = at("a/web", "/", &[("allowlist-source-range", "10.0.0.0/8")]);
    for keys in [&[][..], &[BEHIND_BALANCER, ("proxy-real-ip-cidr", "192.0.2.0/24")]] {
        let (run, _origin) = serving(&[list.clone(), config(keys)]).await;
        assert_eq!(from(&run, "10.1.1.1", "/").await, 403);
    }
}

#[tokio::test]
async fn each_common_hash_lets_its_user_in_and_no_password_reaches_the_backend() {
    let annotations = [("auth-type", "basic"), ("auth-secret", "users"), ("auth-realm", "Staff only")];
    let (run, _origin) = serving(&[at("a/web", "/", &annotations), opaque("a/users", json!({"auth": HTPASSWD}))]).await;
    let reply = run.get("a.test", "/").await;
    assert_eq!((reply.status(), reply.header("www-authenticate")), (401, "Basic realm=\"Staff only\""));
    for user in ["apr", "bcrypt", "sha", "sha512"] {
        assert_eq!(signed_in(&run, user, "sesame").await.seen()["headers"]["authorization"], Value::Null, "{user}");
        assert_eq!(signed_in(&run, user, "Sesame").await.status(), 401, "{user}");
    }
    for user in ["broken", "nobody"] {
        assert_eq!(signed_in(&run, user, "sesame").await.status(), 401);
    }
    assert_logged(&run, "1 users who cannot sign in");
}

#[tokio::test]
async fn a_password_that_is_changed_or_deleted_stops_working_at_once() {
    let ingress =
        at("a/web", "/", &[("auth-type", "basic"), ("auth-secret", "a/users"), ("auth-secret-type", "auth-map")]);
    let with_password = |hash| [ingress.clone(), opaque("a/users", json!({"ann": hash}))];
    let (run, origin) = serving(&with_password("$apr1$5asP2IxV$MP.G7Msa8xHXo3RHMjnSb.")).await;
    assert_eq!(signed_in(&run, "ann", "sesame").await.status(), 200);
    run.reload(&around(origin.address, &with_password("{PLAIN}other"))).await;
    assert_eq!(
        [signed_in(&run, "ann", "sesame").await.status(), signed_in(&run, "ann", "other").await.status()],
        [401, 200]
    );
    run.reload(&around(origin.address, &[ingress])).await;
    assert_eq!(signed_in(&run, "ann", "other").await.status(), 503);
    assert_logged(&run, "there is no Secret a/users");
}

#[tokio::test]
async fn with_satisfy_any_one_guard_is_enough() {
    for (satisfy, expected) in [("any", [200, 200, 401]), ("all", [401, 403, 403])] {
        let annotations = [
            ("satisfy", satisfy),
            ("auth-type", "basic"),
            ("auth-secret", "users"),
            ("allowlist-source-range", "10.0.0.0/8"),
        ];
        let users = opaque("a/users", json!({"auth": HTPASSWD}));
        let (run, _origin) = serving(&[at("a/web", "/", &annotations), users, config(&[BEHIND_BALANCER])]).await;
        let got = [
            from(&run, "10.1.1.1", "/").await,
            signed_in(&run, "sha", "sesame").await.status(),
            from(&run, "192.0.2.1", "/").await,
        ];
        assert_eq!(got, expected, "{satisfy}");
    }
}

#[tokio::test]
async fn a_rate_limit_is_for_each_client_and_spares_those_that_are_listed() {
    let slow = [("limit-rpm", "1"), ("limit-burst-multiplier", "2")];
    let objects = [
        at("a/allow", "/allow", &[&slow[..], &[("limit-allowlist", "10.0.0.3")]].concat()),
        at("a/white", "/white", &[&slow[..], &[("limit-whitelist", "10.0.0.3")]].concat()),
        at("a/second", "/second", &[("limit-rps", "1"), ("limit-burst-multiplier", "1")]),
        config(&[BEHIND_BALANCER]),
    ];
    let (run, _origin) = serving(&objects).await;
    for target in ["/allow", "/white"] {
        for (address, last) in [("10.0.0.1", 503), ("10.0.0.2", 503), ("10.0.0.3", 200)] {
            for expected in [200, 200, 200, last] {
                assert_eq!(from(&run, address, target).await, expected, "{address} {target}");
            }
        }
    }
    until("it is over its rate", async || from(&run, "10.0.0.1", "/second").await == 503).await;
}

#[tokio::test]
async fn a_client_has_only_so_many_requests_at_once() {
    let (run, origin) =
        serving(&[at("a/web", "/", &[("limit-connections", "1")]), config(&[("limit-conn-status-code", "429")])]).await;
    let held = sent(run.http, HANGING).await;
    until("the first is with the backend", async || origin.delayed() == 1).await;
    assert_eq!(run.get("a.test", "/").await.status(), 429);
    drop(held);
    until("its place is free", async || run.get("a.test", "/").await.status() == 200).await;
}

#[tokio::test]
async fn a_guard_with_a_wrong_value_closes_its_paths_and_says_why() {
    let users = [opaque("a/users", json!({"auth": HTPASSWD})), opaque("b/users", json!({"auth": HTPASSWD}))];
    for (annotations, why) in [
        (&[("allowlist-source-range", "10.0.0.0/8;")][..], "must be an address or a range"),
        (&[("denylist-source-range", "office")], "must be an address or a range"),
        (&[("auth-type", "digest"), ("auth-secret", "users")], "is not a scheme that Evenkeel has"),
        (&[("auth-type", "basic")], "it needs auth-secret"),
        (&[("auth-type", "basic"), ("auth-secret", "b/users")], "Secret b/users is not in the Ingress's namespace"),
        (&[("auth-url", "sso.test/check")], "must be a URL"),
        (&[("auth-url", "http://$http_x_host/check")], "must be a fixed name"),
        (&[("auth-url", "http://sso.test$http_x_host")], "must be a fixed name"),
        (&[("auth-url", "http://sso.test@other.test/")], "must be a fixed name"),
        (&[("backend-protocol", "AUTO_HTTP")], "use HTTP or HTTPS"),
        (&[("rewrite-target", "/$unknown")], "no variable $unknown"),
    ] {
        let (run, _origin) =
            serving(&[&[at("a/web", "/", &[]), at("a/admin", "/admin", annotations)], &users[..]].concat()).await;
        assert_eq!(statuses_of(&run, "a.test", ["/", "/admin"]).await, [200, 503], "{annotations:?}");
        assert_logged(&run, why);
    }
}

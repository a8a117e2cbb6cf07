//! What is done to a response on its way back.

use evenkeel_e2e::command;

use super::*;

#[tokio::test]
async fn cors_answers_a_preflight_before_any_guard_and_only_for_the_origins_given() {
    let annotations = [
        ("enable-cors", "true"),
        ("cors-allow-origin", "https://app.test, https://*.partner.test, https://path.test/x"),
        ("cors-allow-methods", "GET, PUT"),
        ("cors-allow-headers", "X-Token"),
        ("cors-expose-headers", "X-Page"),
        ("cors-allow-credentials", "false"),
        ("cors-max-age", "60"),
        ("denylist-source-range", "127.0.0.0/8"),
    ];
    let (run, _origin) = serving(&[at("a/web", "/", &annotations), at("a/any", "/any", &annotations[..1])]).await;
    let told = |reply: &Reply| {
        ["allow-origin", "allow-methods", "allow-headers", "expose-headers", "allow-credentials", "max-age"]
            .map(|name| reply.header(&format!("access-control-{name}")).to_owned())
    };
    for origin in ["https://app.test", "https://x.partner.test"] {
        let reply = send(&run, "OPTIONS", "/", &[("origin", origin)], "").await;
        assert_eq!(
            (reply.status(), told(&reply)),
            (204, [origin, "GET, PUT", "X-Token", "X-Page", "", "60"].map(String::from))
        );
    }
    for origin in ["https://app.test.evil.test", "https://x.y.partner.test", "http://app.test", "https://path.test"] {
        assert_eq!(told(&send(&run, "OPTIONS", "/", &[("origin", origin)], "").await), [""; 6], "{origin}");
    }
    let usual = told(&ask(&run, "/any", &[("origin", "https://else.test")]).await);
    assert_eq!([&usual[0], &usual[4], &usual[5]], ["*", "true", "1728000"]);
}

#[tokio::test]
async fn a_backends_redirects_and_cookies_are_rewritten() {
    let backend = Scripted::start().await;
    let annotations = [
        ("proxy-redirect-from", "http://inside:8080/"),
        ("proxy-redirect-to", "https://$host/app/"),
        ("proxy-cookie-domain", "inside a.test"),
        ("proxy-cookie-path", "/ /app/"),
    ];
    let run = serving_from(backend.address(), &[at("a/web", "/", &annotations)]).await;
    let response = "HTTP/1.1 302 Found\r\nLocation: http://inside:8080/login\r\n\
                    Set-Cookie: id=1; Domain=inside; Path=/x\r\nContent-Length: 0\r\n\r\n";
    let (reply, _socket) = tokio::join!(run.get("a.test", "/"), backend.answer(response));
    assert_eq!(
        [reply.header("location"), reply.header("set-cookie")],
        ["https://a.test/app/login", "id=1; Domain=a.test; Path=/app/x"]
    );
}

#[tokio::test]
async fn headers_come_from_config_maps_and_follow_them() {
    let keys = [
        ("add-headers", "nginx/added"),
        ("proxy-set-headers", "nginx/sent"),
        ("hide-headers", "X-Powered-By"),
        ("global-allowed-response-headers", "X-Price"),
    ];
    let objects = |own: Pairs<'_>| {
        let shared =
            [config_map("nginx/added", &[("X-Host", "$host")]), config_map("nginx/sent", &[("X-Team", "$namespace")])];
        [&shared[..], &[at("a/web", "/", &[("custom-headers", "a/own")]), config_map("a/own", own), config(&keys)]]
            .concat()
    };
    let (run, origin) = serving(&objects(&[("X-Price", "$5")])).await;
    let reply = run.get("a.test", "/?header=x-powered-by&header=server").await;
    assert_eq!(
        ["x-host", "x-price", "x-powered-by", "server"].map(|name| reply.header(name)),
        ["a.test", "$5", "", ""]
    );
    assert_eq!(reply.seen()["headers"]["x-team"], "a");
    run.reload(&around(origin.address, &objects(&[("X-Other", "1")]))).await;
    assert_eq!(run.get("a.test", "/").await.status(), 503);
    assert_logged(&run, "not in global-allowed-response-headers");
}

#[tokio::test]
async fn a_response_is_compressed_as_the_client_and_the_config_map_allow() {
    let (backend, text) = (Scripted::start().await, "all work and no play ".repeat(20_000));
    let keys = [("use-gzip", "true"), ("enable-brotli", "true"), ("gzip-types", "text/css")];
    let run = serving_from(backend.address(), &[at("a/web", "/", &[]), config(&keys)]).await;
    for (accepted, media_type, length, coding) in [
        ("gzip", "text/html; charset=utf-8", text.len(), "gzip"),
        ("gzip, br", "application/json", text.len(), "br"),
        ("gzip", "application/json", text.len(), ""),
        ("gzip", "text/css", 100, ""),
        ("gzip;q=0", "text/css", text.len(), ""),
    ] {
        let (body, url, accepted) =
            (&text[..length], format!("http://{}/", run.http), format!("accept-encoding: {accepted}"));
        let response = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        let options = [
            "-sS",
            "--noproxy",
            "*",
            "--compressed",
            "-H",
            "host: a.test",
            "-H",
            &accepted,
            "-w",
            "|%header{content-encoding}",
            &url,
        ];
        let (got, _socket) = tokio::join!(command("curl", &options, ""), backend.answer(&response));
        assert!(got.unwrap() == format!("{body}|{coding}"), "{accepted} {media_type}");
    }
}

#[tokio::test]
async fn a_download_is_paced_after_its_first_bytes() {
    let annotations = [("limit-rate", "100"), ("limit-rate-after", "100000"), ("proxy-buffering", "on")];
    let slow = [("limit-rate", "100"), ("proxy-buffering", "on")];
    let (run, _origin) =
        serving(&[at("a/web", "/", &annotations), at("a/off", "/off", &slow[..1]), at("a/slow", "/slow", &slow)]).await;
    // At that rate these would outlast the test's patience.
    for path in ["/", "/off"] {
        assert_eq!(run.get("a.test", &format!("{path}?bytes=20000000")).await.0.body().len(), 20_000_000);
    }
    let start = std::time::Instant::now();
    assert_eq!(run.get("a.test", "/slow?bytes=307200").await.0.body().len(), 307_200);
    assert!(start.elapsed().as_secs() >= 1);
}

#[tokio::test]
async fn an_ingress_can_keep_out_of_the_access_log() {
    let origin = Origin::start("web").await;
    let objects = [at("a/web", "/", &[]), at("a/quiet", "/quiet", &[("enable-access-log", "false")])];
    let (log, mut command) = (tempfile::NamedTempFile::new().unwrap(), std::process::Command::new(EVENKEEL));
    command.stdout(log.reopen().unwrap());
    let manifest = manifests::list(&around(origin.address, &objects));
    let run = Run::launch(command, manifest.as_bytes(), &[ADOPTING, &["--access-log"]].concat()).await;
    assert_eq!(statuses_of(&run, "a.test", ["/quiet/unseen", "/seen"]).await, [200, 200]);
    let logged = || std::fs::read_to_string(&log).unwrap();
    until("the second is logged", async || logged().contains("/seen")).await;
    assert!(!logged().contains("/unseen"));
}

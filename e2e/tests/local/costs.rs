//! However costly a tenant's routes and requests are, it keeps a worker only briefly, and it pays.
//!
//! These judge by the work that the proxy counts, which does not depend on the machine.

use evenkeel_e2e::client::Client;
use evenkeel_e2e::manifests::{gateway, http_route, listener, rule};
use evenkeel_e2e::{command, threads};
use fastrand::Rng;

use super::*;

/// A turn's 100,000 units, and the largest piece that can begin just before they are spent.
const MAX_RUN_WORK: f64 = 300_000.0;
const MAX_HEAD: usize = 60_000;

/// All routes need these, so a request that has them is tried against every condition but the last.
struct Conditions {
    depth: usize,
    headers: Vec<(String, String)>,
    parameters: Vec<(String, String)>,
}

/// Half of the time it is the bound itself.
fn up_to(random: &mut Rng, bound: usize) -> usize {
    if random.bool() { bound } else { random.usize(1..=bound) }
}

impl Conditions {
    fn new(random: &mut Rng) -> Self {
        let mut pairs = |most| {
            let (name, value) = ("n".repeat(up_to(random, 12)), "v".repeat(up_to(random, 12)));
            (0..up_to(random, most)).map(|index| (format!("{name}{index}"), value.clone())).collect()
        };
        Self { headers: pairs(16), parameters: pairs(15), depth: up_to(random, 10) }
    }

    fn routes(&self, random: &mut Rng) -> Vec<Value> {
        let list =
            |pairs: &[(String, String)]| Vec::from_iter(pairs.iter().map(|it| json!({"name": it.0, "value": it.1})));
        let (mut routes, per_path) = (Vec::new(), up_to(random, 255));
        for depth in 1..=self.depth {
            let one = |number: usize| {
                let parameters = [list(&self.parameters), vec![json!({"name": "z", "value": number.to_string()})]];
                let path = json!({"value": "/a".repeat(depth)});
                json!({"path": path, "headers": list(&self.headers), "queryParams": parameters.concat()})
            };
            for (part, matches) in Vec::from_iter((0..per_path).map(one)).chunks(64).enumerate() {
                let rule = rule("/", "web").with("matches", json!(matches));
                routes.push(http_route(&format!("a/r{depth}-{part}"), "a/edge", &["a.test"], &[rule]));
            }
        }
        routes
    }

    /// With its head filled up in one of the ways that cost the most.
    fn request(&self, random: &mut Rng) -> (String, Vec<(String, String)>) {
        let (mut path, mut query, mut fields) = ("/a".repeat(self.depth), String::new(), self.headers.clone());
        let size = up_to(random, MAX_HEAD);
        let fill = |piece: &str| piece.repeat(size / piece.len());
        match random.usize(..7) {
            0 => query = fill("&"),
            1 => query = (0..size / 7).map(|number| format!("x{number}=&")).collect(),
            2 => query = fill("%41") + "&",
            3 => path += &fill("/b"),
            4 => path += &fill("/b/%2e%2e"),
            5 => fields.extend((0..950).map(|number| (format!("f{number}"), "v".repeat(size / 1400)))),
            _ => fields.push(("x-forwarded-for".to_owned(), fill("127.0.0.1,") + "127.0.0.1")),
        }
        query.extend(self.parameters.iter().map(|(name, value)| format!("{name}={value}&")));
        (format!("{path}?{query}z=none"), fields)
    }
}

async fn longest_run(run: &Run, tenant: &str) -> f64 {
    run.metric("evenkeel_tenant_longest_run_work", &[tenant]).await
}

#[tokio::test]
async fn random_costly_routes_and_requests_never_keep_a_worker_for_more_than_a_few_turns_work() {
    let backend = Scripted::start().await;
    let base = [site("a", backend.address()), site("b", backend.address())].concat();
    let run = start_with(&base, TRUSTING).await;
    for seed in 0..6 {
        let random = &mut Rng::with_seed(seed);
        let conditions = Conditions::new(random);
        let edge = gateway("a/edge", &[listener("http", 80)]);
        run.reload(&[base.clone(), vec![edge], conditions.routes(random)].concat()).await;
        for protocol in BOTH.repeat(6) {
            let (target, fields) = conditions.request(random);
            let mut client = run.connect("a.test", protocol).await;
            let request =
                fields.iter().fold(client.request(&target), |request, (name, value)| request.header(name, value));
            let answer = backend.answer("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
            let reply = tokio::select! {
                reply = client.send(request, full("")) => reply.unwrap(),
                () = async { let _open = answer.await; std::future::pending().await } => unreachable!(),
            };
            // HTTP/2 counts 32 bytes more for each field.
            assert!(reply.status() == 204 || protocol == Protocol::Http2 && reply.status() == 431, "{reply:?}");
            for tenant in ["namespace/a", "unrouted"] {
                let work = longest_run(&run, tenant).await;
                assert!(work <= MAX_RUN_WORK, "seed {seed}, {protocol:?}, {tenant}: {work} for {target:.80}");
            }
        }
    }
    assert!(longest_run(&run, "namespace/a").await >= 50_000.0, "the work was not counted");
    assert!(run.metric("evenkeel_tenant_longest_run_seconds", &["namespace/a"]).await > 0.0);
    assert_eq!(longest_run(&run, "namespace/b").await, 0.0);
}

#[tokio::test]
async fn a_long_head_is_parsed_on_its_own_tenants_time_on_a_new_connection_and_on_one_that_tenants_share() {
    let origin = Origin::start("a").await;
    let run = start(&two_tenants(&origin, json!({}))).await;
    let long = "v".repeat(MAX_HEAD);
    let mut shared = run.connect("b.test", Protocol::Http1).await;
    for mut client in [None, Some(run.connect("a.test", Protocol::Http1).await)] {
        shared.host = "b.test".to_owned();
        assert_eq!(shared.get("/").await.status(), 200);
        shared.host = "a.test".to_owned();
        let client: &mut Client = client.as_mut().unwrap_or(&mut shared);
        let request = client.request("/?size=1").header("x-long", &long);
        assert_eq!(client.send(request, full("")).await.unwrap().status(), 200);
    }
    assert!(longest_run(&run, "policy/a").await >= MAX_HEAD as f64 / 2.0);
    for other in ["namespace/b", "unrouted"] {
        assert!(longest_run(&run, other).await < 10_000.0, "{other}");
    }
}

#[tokio::test]
async fn a_signature_by_a_large_key_is_made_beside_the_worker_and_billed_though_its_client_has_gone() {
    let (origin, authority) = (Origin::start("a").await, Authority::default());
    let key = command("openssl", &["genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:3072"], "").await;
    let mut objects = secured(site("a", origin.address), &authority);
    objects.push(manifests::secret("a/tls", &authority.issue_for_key("a.test", &key.unwrap())));
    let run = start(&objects).await;
    let at_start = threads::cpu_seconds(run.pid(), "offload-0");
    for _ in 0..20 {
        let (config, name) = (trusting(&authority.pem(), Protocol::Http1), "a.test".try_into().unwrap());
        let mut hello = Vec::new();
        rustls::ClientConnection::new(config, name).unwrap().write_tls(&mut hello).unwrap();
        drop(sent(run.https, hello).await);
    }
    let failures = async || run.metric("evenkeel_tenant_failures_total", &["namespace/a"]).await;
    until("every handshake has failed", async || failures().await == 20.0).await;
    let offloaded = threads::cpu_seconds(run.pid(), "offload-0") - at_start;
    assert!(offloaded > 0.0);
    assert!(run.metric("evenkeel_tenant_cpu_seconds_total", &["namespace/a"]).await > 0.9 * offloaded);
}

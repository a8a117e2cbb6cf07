//! The operator and a proxy on a real API server, with thousands of routes.

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use evenkeel_e2e::client::{Client, Protocol, assert_alive, tcp};
use evenkeel_e2e::control_plane::{ControlPlane, POD_ADDRESS, Process, free_addresses};
use evenkeel_e2e::manifests::{Edit, ingress, object, policy, site};
use evenkeel_e2e::origin::Origin;
use evenkeel_e2e::threads::{peak_memory, resident_memory};
use evenkeel_e2e::{eventually, until};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::machine::coarse_cpu_time;
use crate::report::{Report, heading, percentile};
use crate::simulated::Fleet;
use crate::subject::Lab;

const ROUTES_EACH: usize = 5;
const SAMPLES: usize = 300;
const SIMULATED: usize = 500;
const RELOADS: usize = 10_000;
const IDLE_SPAN: Duration = Duration::from_secs(10);
const COLUMNS: [&str; 6] = [
    "Ingresses",
    "New route p50 / p99 ms",
    "CPU ms a change: operator / proxy",
    "MiB: operator / proxy",
    "Idle CPU: operator / proxy",
    "Idle writes",
];

struct Row {
    p99: f64,
    /// Of a change, in both programs.
    cost: f64,
    memory: [f64; 2],
}

struct Installation {
    /// The operator, then the proxy.
    programs: [Process; 2],
    plane: ControlPlane,
    origin: Origin,
    http: SocketAddr,
    stream: SocketAddr,
    certificate: String,
    client: Client,
    tenants: usize,
}

pub(crate) async fn measure(lab: &Lab, report: &mut Report) -> Result<()> {
    let mut system = Installation::start(lab).await?;
    heading(&COLUMNS);
    let (small, medium) =
        (Row::measure(&mut system, 100, report).await?, Row::measure(&mut system, 1000, report).await?);
    let [operator, proxy] = medium.memory;
    report.target(
        operator <= 100.0 && proxy <= 30.0,
        format!("the operator holds {operator:.0} MiB and the proxy {proxy:.0}"),
    );
    report.target(medium.p99 <= 50.0, format!("a new route serves in {:.1} ms at p99", medium.p99));
    let costs = [small.cost, medium.cost];
    report.target(costs[1] <= 1.5 * costs[0], format!("the cost of a change grows with the routes: {costs:.2?} ms"));
    reload_many_times(&mut system, report).await?;
    feed_many_proxies(&mut system).await?;

    heading(&COLUMNS);
    let large = Row::measure(&mut system, 10_000, report).await?;
    report.target(
        large.memory.iter().zip(medium.memory).all(|(large, medium)| *large <= 10.0 * medium),
        format!("memory grows faster than the routes: from {:.0?} to {:.0?} MiB", medium.memory, large.memory),
    );
    Ok(())
}

impl Row {
    async fn measure(system: &mut Installation, tenants: usize, report: &mut Report) -> Result<Self> {
        system.grow(tenants).await?;
        let (writes, idle) = system.rest().await?;
        let (before, mut times) = (system.cpu_times()?, Vec::new());
        for sample in 0..SAMPLES {
            let host = format!("new-{tenants}-{sample}.test");
            let route = ingress(&format!("t{}/new-{sample}", sample % tenants), &host, &[("/", "web")]);
            times.push(system.time_to_serve(&route, &host, "/").await?.as_secs_f64() * 1000.0);
            sleep(Duration::from_millis(20)).await;
            system.plane.send("DELETE", &route, "", Value::Null).await?;
            sleep(Duration::from_millis(20)).await;
        }
        let after = system.cpu_times()?;
        let cost =
            [0, 1].map(|program| (after[program] - before[program]).as_secs_f64() * 1000.0 / (2 * SAMPLES) as f64);
        times.sort_by(f64::total_cmp);
        let ([p50, p99], memory) =
            ([50, 99].map(|percent| percentile(&times, percent)), system.memory(resident_memory));
        println!(
            "| {} | {p50:.1} / {p99:.1} | {:.2} / {:.2} | {:.0} / {:.0} | {:.1}% / {:.1}% | {writes} |",
            tenants * ROUTES_EACH,
            cost[0],
            cost[1],
            memory[0],
            memory[1],
            idle[0] * 100.0,
            idle[1] * 100.0,
        );
        report.target(p50 <= 10.0, format!("among {tenants} tenants, a new route serves in {p50:.1} ms"));
        report.target(
            writes == 0.0 && idle.iter().all(|share| *share < 0.01),
            format!("{tenants} tenants at rest: {writes} writes, CPU {idle:?}"),
        );
        Ok(Self { p99, cost: cost[0] + cost[1], memory })
    }
}

async fn reload_many_times(system: &mut Installation, report: &mut Report) -> Result<()> {
    let (mut streams, mut sizes) = (Vec::new(), Vec::new());
    for reload in 1..=RELOADS {
        let path = format!("/{reload}");
        system.time_to_serve(&ingress("t0/churn", "churn.test", &[(&path, "web")]), "churn.test", &path).await?;
        // Each would keep a table of its own alive, if streams did that.
        if reload % 500 == 1 {
            let mut client = Client::over(tcp(system.http).await, "churn.test", Protocol::Http1).await;
            streams.push((client.download(&format!("{path}?drip=100000&every=1000")).await, client));
        }
        if reload == RELOADS / 10 || reload == RELOADS {
            sizes.push(system.memory(resident_memory));
        }
    }
    for (events, _) in &mut streams {
        assert_alive(events).await;
    }
    heading(&["Reloads, with streams open", "MiB: operator / proxy"]);
    for (reloads, [operator, proxy]) in [RELOADS / 10, RELOADS].iter().zip(&sizes) {
        println!("| {reloads} | {operator:.1} / {proxy:.1} |");
    }
    report.target(
        (0..2).all(|program| sizes[1][program] <= 1.1 * sizes[0][program]),
        format!("memory grows with reloads: {sizes:.1?}"),
    );
    Ok(())
}

async fn feed_many_proxies(system: &mut Installation) -> Result<()> {
    let mut tokens = Vec::new();
    for number in 1..=SIMULATED {
        tokens.push(system.plane.add_proxy_pod(number).await?);
    }
    let (start, cpu) = (Instant::now(), system.cpu_times()?[0]);
    let fleet = Fleet::connect(system.stream, &system.certificate, tokens).await?;
    let (loaded, cpu) = (start.elapsed(), system.cpu_times()?[0] - cpu);
    let mut times = Vec::new();
    for change in 0..21 {
        let before = fleet.updates();
        system.plane.apply(&ingress("t0/churn", "churn.test", &[(&format!("/fleet-{change}"), "web")])).await?;
        let start = Instant::now();
        fleet.until_updates(before + SIMULATED).await?;
        times.push(start.elapsed().as_secs_f64() * 1000.0);
        sleep(Duration::from_millis(200)).await;
    }
    heading(&[
        "Simulated proxies",
        "All have the whole configuration, s",
        "Operator's CPU for that, s",
        "A change reaches all, ms",
        "Operator's peak MiB",
    ]);
    let (change, peak) = (crate::report::median(times), system.memory(peak_memory)[0]);
    println!("| {SIMULATED} | {:.1} | {:.1} | {change:.0} | {peak:.0} |", loaded.as_secs_f64(), cpu.as_secs_f64());
    for number in 1..=SIMULATED {
        let pod = object("v1", "Pod", &format!("system/proxy-{number}"));
        system.plane.send("DELETE", &pod, "", json!({"gracePeriodSeconds": 0})).await?;
    }
    Ok(())
}

impl Installation {
    async fn start(lab: &Lab) -> Result<Self> {
        ensure!(
            std::net::TcpListener::bind((POD_ADDRESS, 0)).is_ok(),
            "this part needs the network that scripts/bench sets up"
        );
        let origin = Origin::start_on("web", &format!("{POD_ADDRESS}:0"), None).await;
        let on_any_core = &|command: &mut Command| lab.cores.spawn_on_last(lab.cores.for_proxy() + 1, command);
        let mut plane = ControlPlane::start(on_any_core, "").await?;
        let pod = json!({"metadata": {"labels": {"app": "none"}}, "spec": {"containers": [{"name": "none", "image": "none"}]}});
        let daemon_set = object("apps/v1", "DaemonSet", "system/evenkeel-proxy")
            .with("spec", json!({"selector": {"matchLabels": {"app": "none"}}, "template": pod}));
        let published = object("v1", "ConfigMap", "system/evenkeel-operator");
        for object in [
            &object("v1", "Namespace", "system"),
            &object("v1", "ServiceAccount", "system/evenkeel-proxy"),
            &object("v1", "Secret", "system/evenkeel-operator"),
            &object("v1", "ConfigMap", "system/evenkeel-claims"),
            &object("v1", "ConfigMap", "system/evenkeel-proxy")
                .with("data", json!({"daemonset.json": daemon_set.to_string()})),
            &published,
            &object("networking.k8s.io/v1", "IngressClass", "evenkeel")
                .with("spec/controller", json!("evenkeel.io/controller")),
            &policy("default", json!({"limits": {"requestsPerSecond": 100_000, "connections": 1000}})),
        ] {
            plane.apply(object).await?;
        }
        let (directory, [http, stream, metrics]) = (plane.directory.path().to_owned(), free_addresses()?);
        let options = format!(
            r#"operator --namespace system --pod-name bench --ingress-class evenkeel --tracing-endpoint http://{}
               --namespace-selector {{"matchLabels":{{"edge":"public"}}}} --stream-port {} --metrics-port {}"#,
            origin.address,
            stream.port(),
            metrics.port()
        );
        let operator = Process::start(on_any_core, &directory, &lab.evenkeel, &options)?;
        let certificate = eventually("the operator has a certificate", async || {
            Some(plane.send("GET", &published, "", Value::Null).await.ok()?["data"]["tls.crt"].as_str()?.to_owned())
        })
        .await;
        std::fs::write(directory.join("operator.crt"), &certificate)?;
        std::fs::write(directory.join("token"), plane.add_proxy_pod(0).await?)?;
        let options = format!(
            "serve --operator {stream} --operator-certificate operator.crt --token token --http {http} --probe-socket probes --state-file state"
        );
        let proxy = Process::start(on_any_core, &directory, &lab.evenkeel.with_file_name("evenkeel-proxy"), &options)?;
        until("the proxy listens", async || tokio::net::TcpStream::connect(http).await.is_ok()).await;
        let client = Client::over(tcp(http).await, "", Protocol::Http1).await;
        Ok(Self { programs: [operator, proxy], plane, origin, http, stream, certificate, client, tenants: 0 })
    }

    async fn grow(&mut self, tenants: usize) -> Result<()> {
        for tenant in std::mem::replace(&mut self.tenants, tenants)..tenants {
            let name = format!("t{tenant}");
            let more = (1..ROUTES_EACH)
                .map(|route| ingress(&format!("{name}/web-{route}"), &format!("{route}.{name}.test"), &[("/", "web")]));
            let namespace = object("v1", "Namespace", &name).with("metadata/labels/edge", json!("public"));
            let tuning = json!({"namespaces": [name], "budget": {"weight": 200}, "enforcement": "DryRun"});
            let own_policy = (tenant % 10 == 0).then(|| policy(&name, tuning));
            for object in [namespace].into_iter().chain(own_policy).chain(site(&name, self.origin.address)).chain(more)
            {
                self.plane.apply(&object).await?;
            }
        }
        self.client = Client::over(tcp(self.http).await, "", Protocol::Http1).await;
        Ok(())
    }

    /// Waits for the statuses to be written. Then gives the writes, and each program's share of a core, while idle.
    async fn rest(&mut self) -> Result<(f64, [f64; 2])> {
        let mut writes = -1.0;
        for waited in 0.. {
            ensure!(waited < 600, "the writes do not stop");
            sleep(Duration::from_secs(3)).await;
            if std::mem::replace(&mut writes, self.plane.writes().await?) == writes {
                break;
            }
        }
        let before = self.cpu_times()?;
        sleep(IDLE_SPAN).await;
        let after = self.cpu_times()?;
        Ok((
            self.plane.writes().await? - writes,
            [0, 1].map(|program| (after[program] - before[program]).div_duration_f64(IDLE_SPAN)),
        ))
    }

    /// From the return of the apply.
    async fn time_to_serve(&mut self, route: &Value, host: &str, path: &str) -> Result<Duration> {
        self.plane.apply(route).await?;
        let start = Instant::now();
        host.clone_into(&mut self.client.host);
        loop {
            match self.client.try_get(path).await?.status() {
                200 => return Ok(start.elapsed()),
                status => {
                    ensure!(status == 404 && start.elapsed() < IDLE_SPAN, "{host}{path} is answered with {status}")
                }
            }
            sleep(Duration::from_micros(1)).await;
        }
    }

    fn cpu_times(&self) -> Result<[Duration; 2]> {
        Ok([coarse_cpu_time(self.programs[0].pid())?, coarse_cpu_time(self.programs[1].pid())?])
    }

    /// In MiB.
    fn memory(&self, size: fn(u32) -> usize) -> [f64; 2] {
        self.programs.each_ref().map(|program| size(program.pid()) as f64 / f64::from(1 << 20))
    }
}

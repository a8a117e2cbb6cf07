//! The dashboard and the alerts against a real Prometheus, which scrapes a real proxy.

use std::net::SocketAddr;
use std::process::{Child, Command};

use evenkeel_e2e::client::{get, tcp};
use evenkeel_e2e::manifests::{ingress, list, policy, site};
use evenkeel_e2e::origin::Origin;
use evenkeel_e2e::run::Run;
use evenkeel_e2e::{eventually, until};
use futures_util::future::join_all;
use tempfile::TempDir;

use super::*;

struct Prometheus {
    address: SocketAddr,
    process: Child,
    directory: TempDir,
}

impl Prometheus {
    async fn scraping(target: SocketAddr) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let job = json!({"job_name": "evenkeel", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]});
        std::fs::write(directory.path().join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string()).unwrap();
        let process = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"])
            .current_dir(&directory)
            .stderr(std::fs::File::create(directory.path().join("log")).unwrap())
            .spawn()
            .expect("prometheus, which `make check` installs");
        let mut prometheus = Self { address: target, process, directory };
        prometheus.address = eventually("Prometheus is ready", async || {
            let log = std::fs::read_to_string(prometheus.directory.path().join("log")).unwrap();
            let line = log.lines().find(|line| line.contains("\"Listening on\"") && log.contains("Server is ready"))?;
            line.split_once("address=")?.1.split(' ').next()?.parse().ok()
        })
        .await;
        prometheus
    }

    async fn query(&self, expression: &str) -> Vec<Value> {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let reply = get(self.address, "localhost", &format!("/api/v1/query?query={encoded}")).await.text();
        let reply: Value = serde_json::from_str(&reply).unwrap();
        reply["data"]["result"].as_array().unwrap_or_else(|| panic!("{expression}: {reply}")).clone()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Each piece of `text` that lies between `open` and `close`.
fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| Some(rest.split_once(close)?.0))
}

fn number(series: &Value) -> f64 {
    series["value"][1].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn every_panel_has_data_and_every_alerts_metric_exists() {
    let origin = Origin::start("shop").await;
    let tuning = json!({"namespaces": ["shop"], "cache": {"sizePerNode": "1Mi"}});
    let broken = ingress("shop/broken", "broken.test", &[("/", "missing")]);
    let mut objects = [vec![policy("shop", tuning), broken], site("shop", origin.address)].concat();
    // With few descriptors, a few silent connections are enough to have some shed.
    let mut limited = Command::new("prlimit");
    limited.args(["--nofile=256", env!("CARGO_BIN_EXE_evenkeel")]);
    let run = Run::launch(limited, list(&objects).as_bytes(), &[]).await;
    let prometheus = Prometheus::scraping(run.metrics).await;

    let dashboard = std::fs::read_to_string(format!("{CHART}/monitoring/dashboard.json")).unwrap();
    let panels = serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].take();
    for panel in panels.as_array().unwrap().iter().filter(|panel| panel["type"] != "row") {
        let (title, mut highest) = (panel["title"].as_str().unwrap(), 0.0);
        for target in panel["targets"].as_array().unwrap() {
            // As Grafana would, with "All" chosen.
            let expression = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
            let expression = expression.replace("$instance", ".+").replace("$tenant", ".+");
            let series = eventually(&format!("the panel {title} has data"), async || {
                let _silent = join_all((0..60).map(|_| tcp(run.http))).await;
                run.get("shop.test", "/?bytes=1000&max-age=600").await;
                run.get("broken.test", "/").await;
                objects[0]["spec"]["budget"]["weight"] = json!(fastrand::u16(1..1000));
                run.reload(&objects).await;
                let series = prometheus.query(&expression).await;
                highest = series.iter().map(number).fold(highest, f64::max);
                // This run gives these nothing to count.
                let is_live = highest > 0.0 || ["Connections", "Disk errors"].contains(&title);
                (is_live && !series.is_empty()).then_some(series)
            })
            .await;
            for label in between(target["legendFormat"].as_str().unwrap(), "{{", "}}") {
                assert!(series.iter().all(|series| series["metric"][label].is_string()), "{title} has no {label}");
            }
        }
    }
    for source in between(&dashboard, "label_values(", ")") {
        let (metric, label) = source.split_once(", ").unwrap();
        assert!(!prometheus.query(&format!("{metric}{{{label}!=''}}")).await.is_empty(), "{source}");
    }

    // Their own tests feed the alerts invented series, and so cannot notice a renamed metric.
    let alerts = std::fs::read_to_string(format!("{CHART}/monitoring/alerts.yaml")).unwrap();
    let words = alerts.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    // Only an operator in a cluster has these. The controller's tests look for them there.
    let is_the_leaders = |word: &str| ["evenkeel_operator_serving", "evenkeel_operator_watch_stale"].contains(&word);
    for metric in words.filter(|word| word.starts_with("evenkeel_") && !is_the_leaders(word)) {
        until(&format!("{metric} is scraped"), async || !prometheus.query(metric).await.is_empty()).await;
    }
}

#[tokio::test]
async fn the_manuals_query_follows_a_namespace_into_the_tenant_that_adopts_it() {
    let origin = Origin::start("shop").await;
    let mut objects = [site("shop", origin.address), site("blog", origin.address)].concat();
    let run = Run::start(env!("CARGO_BIN_EXE_evenkeel").as_ref(), list(&objects).as_bytes(), &[]).await;
    let prometheus = Prometheus::scraping(run.metrics).await;
    let page = std::fs::read_to_string(format!("{CHART}/../../docs/monitoring.md")).unwrap();
    let query = between(&page, "```promql\n", "```").next().unwrap();
    for tenant in ["namespace/shop", "policy/team"] {
        until(&format!("it gives the traffic of {tenant}"), async || {
            run.get("shop.test", "/").await;
            run.get("blog.test", "/").await;
            let series = prometheus.query(query).await;
            matches!(&series[..], [only] if only["metric"] == json!({"namespace": "shop", "tenant": tenant}) && number(only) > 0.0)
        })
        .await;
        if tenant != "policy/team" {
            objects.push(policy("team", json!({"namespaces": ["shop"]})));
            run.reload(&objects).await;
        }
    }
}

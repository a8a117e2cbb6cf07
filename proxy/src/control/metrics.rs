//! The proxy's metrics. Each scrape builds them afresh from the workers' counts, so a label goes when its object does.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use evenkeel_cache::Statistics;
use evenkeel_config::Name;
use evenkeel_config::usage::Limit;
use evenkeel_core::cause::Cause;
use evenkeel_core::failure::Failure;
use evenkeel_runtime::{Histogram, TurnEnd};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use rustix::time::{ClockId, clock_gettime};

use super::Proxy;
use crate::net::pressure;
use crate::tenant::{CacheResult, Counts, Layer4, Shed, Traffic};
use crate::worker::{TenantReport, Worker, WorkerReport};
use crate::worker_config::UNROUTED;

const NAMES_IN_A_STEP: usize = 128;

type Labels = Vec<(&'static str, String)>;

type Samples = Vec<(Labels, Sample)>;

#[derive(Debug)]
enum Sample {
    Count(u64),
    Seconds(f64),
    Gauge(i64),
    GaugeOfSeconds(f64),
    /// Boxed, or each of the many other samples would take its room.
    Histogram(Box<Histogram>),
}

/// Each metric's help and samples, by name.
#[derive(Debug, Default)]
struct Sheet(BTreeMap<String, (&'static str, Samples)>);

pub(super) async fn gather(proxy: &Proxy) -> Result<String> {
    let reports = proxy.ask_all(|worker| worker.report()).await?;
    let mut sheet = Sheet::default();
    sheet.add("sockets", "Open to clients and backends", vec![], Sample::Gauge(pressure::open_sockets() as i64));
    let capacity = Sample::Gauge(pressure::socket_capacity() as i64);
    sheet.add("sockets_limit", "What the limit on open files leaves for them", vec![], capacity);
    // `top` divides by this, since the time that a scrape takes to reach it varies.
    let clock = Duration::try_from(clock_gettime(ClockId::Monotonic))?.as_secs_f64();
    sheet.add("clock_seconds", "The node's monotonic clock at this scrape", vec![], Sample::Seconds(clock));

    if proxy.config.borrow().settings.collector.is_some() {
        for (result, count) in [("sent", &proxy.exported_spans.sent), ("failed", &proxy.exported_spans.failed)] {
            let help = "Spans, by whether the collector took them";
            sheet.add("exported_spans", help, vec![("result", result.to_owned())], Sample::Count(count.get()));
        }
    }

    let (cores, exclusive) = (proxy.pinned_cores(), proxy.has_exclusive_cores());
    for (index, report) in reports.iter().enumerate() {
        sheet.add_worker(index, cores.get(index), exclusive, report);
    }
    let tenants: Vec<_> = proxy.config.borrow().tenants.keys().cloned().chain([UNROUTED.into()]).collect();
    for (name, parts) in ask_about(proxy, tenants, Worker::report_tenant).await? {
        let mut parts = parts.into_iter();
        let Some(mut sum) = parts.next() else { continue };
        for part in parts {
            sum.usage += &part.usage;
            sum.counts += &part.counts;
        }
        sheet.add_tenant(&name, &sum);
    }
    let sources = proxy.config.borrow().sources.clone();
    for (name, parts) in ask_about(proxy, sources.keys().cloned().collect(), Worker::report_source).await? {
        let (source, mut sum) = (&sources[&name], Traffic::default());
        for part in &parts {
            sum += part;
        }
        let labels = [("tenant", &source.tenant), ("namespace", &source.namespace), ("route", &source.name)];
        sheet.add_traffic("route", &labels.map(|(label, value)| (label, value.to_string())).into(), &sum);
    }

    let (mut registry, mut output) = (Registry::with_prefix("evenkeel"), String::new());
    registry.register_collector(Box::new(sheet));
    text::encode_registry(&mut output, &registry)?;
    text::encode(&mut output, &proxy.more_metrics.borrow())?;
    Ok(output)
}

/// Each name with the workers' answers. They are asked about a few at a time, with turns in between.
async fn ask_about<T: Send + 'static>(
    proxy: &Proxy,
    names: Vec<Name>,
    question: fn(&Worker, &Name) -> Option<T>,
) -> Result<BTreeMap<Name, Vec<T>>> {
    let mut answers = BTreeMap::<_, Vec<_>>::new();
    for step in names.chunks(NAMES_IN_A_STEP) {
        let asked = Arc::<[Name]>::from(step);
        let ask = move |worker: &Worker| Vec::from_iter(asked.iter().map(|name| question(worker, name)));
        for of_worker in proxy.ask_all(ask).await? {
            for (name, answer) in step.iter().zip(of_worker) {
                answers.entry(name.clone()).or_default().extend(answer);
            }
        }
    }
    Ok(answers)
}

fn with(labels: &Labels, label: &'static str, value: &str) -> Labels {
    labels.iter().cloned().chain([(label, value.to_owned())]).collect()
}

impl Sheet {
    fn add(&mut self, name: &str, help: &'static str, labels: Labels, sample: Sample) {
        self.0.entry(name.to_owned()).or_insert((help, Vec::new())).1.push((labels, sample));
    }

    fn add_worker(&mut self, index: usize, core: Option<&usize>, exclusive: bool, report: &WorkerReport) {
        let worker = vec![("worker", index.to_string())];
        let info = with(&worker, "core", &core.map(usize::to_string).unwrap_or_default());
        let info = with(&info, "exclusive", &exclusive.to_string());
        self.add("worker_info", "Its core, and whether the pod has its cores to itself", info, Sample::Gauge(1));
        for (name, help, sample) in [
            ("worker_busy_seconds", "Time with work to do", Sample::Seconds(report.load.busy.as_secs_f64())),
            ("worker_requests", "Requests begun", Sample::Count(report.requests)),
            ("worker_connections", "Open client connections", Sample::Gauge(report.connections as i64)),
            ("worker_blocked_seconds", "Between two looks at the sockets", Sample::Histogram(report.load.steps.into())),
        ] {
            self.add(name, help, worker.clone(), sample);
        }
    }

    fn add_tenant(&mut self, name: &Name, TenantReport { weight, quota, cache, usage, counts }: &TenantReport) {
        let tenant = vec![("tenant", name.to_string())];
        let (run_time, run_work) = (usage.longest_run.time.as_secs_f64(), usage.longest_run.work as i64);
        for (name, help, sample) in [
            ("tenant_longest_run_seconds", "Its longest recent run on a worker", Sample::GaugeOfSeconds(run_time)),
            ("tenant_longest_run_work", "The most work counted in one such run", Sample::Gauge(run_work)),
            ("tenant_weight", "The weight in force", Sample::Gauge((*weight).into())),
            ("tenant_cpu_seconds", "Worker time charged to it", Sample::Seconds(usage.time.as_secs_f64())),
            ("tenant_wait_seconds", "Time spent waiting for a turn", Sample::Seconds(usage.waited.as_secs_f64())),
            ("tenant_connections", "Open client connections", Sample::Gauge(quota.connections().into())),
            ("tenant_in_flight_requests", "Requests in progress", Sample::Gauge(quota.in_flight().into())),
            ("tenant_dropped_log_lines", "Access log lines with no room", Sample::Count(counts.dropped_log_lines)),
        ] {
            self.add(name, help, tenant.clone(), sample);
        }
        for (end, label) in [(TurnEnd::Idle, "idle"), (TurnEnd::Polls, "polls"), (TurnEnd::Time, "time")] {
            let turns = Sample::Count(usage.turns(end));
            self.add("tenant_turns", "Turns taken, by what ended them", with(&tenant, "end", label), turns);
        }
        for (failure, count) in Failure::ALL.iter().zip(counts.failures.0).filter(|(_, count)| *count > 0) {
            let help = "Requests that the proxy answered itself with an error, or cut short";
            self.add("tenant_failures", help, with(&tenant, "reason", failure.label()), Sample::Count(count));
        }
        for (cause, count) in Cause::ALL.iter().zip(counts.backend_errors).filter(|(_, count)| *count > 0) {
            let help = "Attempts at a backend that failed, whether or not another followed";
            self.add("tenant_backend_errors", help, with(&tenant, "cause", cause.label()), Sample::Count(count));
        }
        for (protocol, count) in Layer4::ALL.iter().zip(counts.relays).filter(|(_, count)| *count > 0) {
            let help = "Connections and UDP sessions that its routes have taken whole";
            self.add("tenant_relays", help, with(&tenant, "protocol", protocol.label()), Sample::Count(count));
        }
        for (result, count) in [("sent", counts.retries), ("over_budget", counts.retries_over_budget)] {
            if count > 0 {
                let help = "Further attempts at a backend, and those that the budget denied";
                self.add("tenant_retries", help, with(&tenant, "result", result), Sample::Count(count));
            }
        }
        for (reason, count) in Shed::ALL.iter().zip(counts.shed).filter(|(_, count)| *count > 0) {
            let help = "Connections and exchanges ended to make room";
            self.add("tenant_shed", help, with(&tenant, "reason", reason.label()), Sample::Count(count));
        }
        for (is_dry_run, enforcement) in [(false, "Enforce"), (true, "DryRun")] {
            for limit in Limit::ALL {
                let count = quota.usage.times_over(limit, is_dry_run);
                if count > 0 {
                    let help = "Requests, connections and streams that were over a limit";
                    let labels = with(&with(&tenant, "limit", limit.field()), "enforcement", enforcement);
                    self.add("tenant_over_limit", help, labels, Sample::Count(count));
                }
            }
        }
        if counts.dropped_spans > 0 {
            self.add("tenant_dropped_spans", "Spans with no room", tenant.clone(), Sample::Count(counts.dropped_spans));
        }
        self.add_traffic("tenant", &tenant, &counts.traffic);
        if let Some(cache) = cache {
            self.add_cache(&tenant, &cache.statistics(), counts);
        }
    }

    fn add_cache(&mut self, tenant: &Labels, statistics: &Statistics, counts: &Counts) {
        for (result, count) in CacheResult::LABELS.into_iter().zip(counts.cache) {
            self.add(
                "cache_requests",
                "By what the cache did for them",
                with(tenant, "result", result),
                Sample::Count(count),
            );
        }
        for (tier, bytes) in [("disk", statistics.disk_bytes), ("memory", statistics.memory_bytes)] {
            self.add("cache_bytes", "Room in use", with(tenant, "tier", tier), Sample::Gauge(bytes as i64));
        }
        for (name, help, sample) in [
            ("cache_entries", "Responses on disk", Sample::Gauge(statistics.entries as i64)),
            ("cache_evictions", "Removed from disk to make room", Sample::Count(statistics.evictions)),
            (
                "cache_errors",
                "Disk operations that failed, were refused or took too long",
                Sample::Count(statistics.errors),
            ),
        ] {
            self.add(name, help, tenant.clone(), sample);
        }
    }

    fn add_traffic(&mut self, scope: &str, labels: &Labels, traffic: &Traffic) {
        for (class, count) in ["1xx", "2xx", "3xx", "4xx", "5xx"].into_iter().zip(traffic.responses) {
            let name = format!("{scope}_requests");
            self.add(&name, "Responses, by status class", with(labels, "class", class), Sample::Count(count));
        }
        for (direction, count) in [("in", traffic.bytes.inward), ("out", traffic.bytes.outward)] {
            let name = format!("{scope}_bytes");
            self.add(&name, "Of bodies and tunnels", with(labels, "direction", direction), Sample::Count(count));
        }
        // Most of a large cluster's tenants are idle on any one node, and a histogram is many series.
        if traffic.responses != [0; 5] {
            let (name, latency) = (format!("{scope}_latency_seconds"), Sample::Histogram(traffic.latency.into()));
            self.add(&name, "From a request's head to its response's", labels.clone(), latency);
        }
    }
}

impl Collector for Sheet {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, (help, samples)) in &self.0 {
            let kind = match samples[0].1 {
                Sample::Count(_) | Sample::Seconds(_) => MetricType::Counter,
                Sample::Gauge(_) | Sample::GaugeOfSeconds(_) => MetricType::Gauge,
                Sample::Histogram(_) => MetricType::Histogram,
            };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, sample) in samples {
                let mut series = family.encode_family(labels)?;
                match sample {
                    Sample::Count(count) => series.encode_counter::<Labels, _, u64>(count, None),
                    Sample::Seconds(seconds) => series.encode_counter::<Labels, _, u64>(seconds, None),
                    Sample::Gauge(value) => series.encode_gauge(value),
                    Sample::GaugeOfSeconds(seconds) => series.encode_gauge(seconds),
                    Sample::Histogram(histogram) => {
                        let buckets = histogram.buckets();
                        let buckets: Vec<_> = buckets
                            .map(|(bound, count)| (bound.map_or(f64::INFINITY, |bound| bound.as_secs_f64()), count))
                            .collect();
                        let count = buckets.iter().map(|(_, count)| count).sum();
                        series.encode_histogram::<Labels>(histogram.sum().as_secs_f64(), count, &buckets, None)
                    }
                }?;
            }
        }
        Ok(())
    }
}

//! The metrics port. Workers count in plain cells, and a scrape asks each for a copy.

use std::convert::Infallible;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use evenkeel_runtime::TurnEnd;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, StatusCode};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Proxy, sleep, within};
use crate::failure::Failure;

const MAX_SCRAPES: usize = 16;
const SCRAPE_TIME: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labelled<M> = Family<Vec<(&'static str, String)>, M>;

pub(super) async fn serve(proxy: &Proxy) -> Infallible {
    let Some(listener) = &proxy.metrics else { return std::future::pending().await };
    let mut scrapes = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if scrapes.len() < MAX_SCRAPES => match accepted {
                Ok((socket, _)) => {
                    let service = service_fn(|request| answer(proxy, request));
                    let scrape = Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
                    scrapes.push(within(SCRAPE_TIME, scrape));
                }
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
            Some(_) = scrapes.next() => {}
        }
    }
}

async fn answer<B>(proxy: &Proxy, request: Request<B>) -> anyhow::Result<Response<String>> {
    if request.method() != Method::GET || request.uri().path() != "/metrics" {
        return Ok(Response::builder().status(StatusCode::NOT_FOUND).body("try GET /metrics\n".to_owned())?);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &gather(proxy).await?)?;
    Ok(Response::builder().header(CONTENT_TYPE, OPEN_METRICS).body(text)?)
}

async fn gather(proxy: &Proxy) -> anyhow::Result<Registry> {
    let reports = proxy.ask_all(|worker| worker.report()).await?;
    let mut registry = Registry::with_prefix("evenkeel");

    let workers = Labelled::<Gauge>::default();
    let (cores, exclusive) = (proxy.pinned_cores(), proxy.has_exclusive_cores());
    for worker in 0..reports.len() {
        let core = cores.get(worker).map(usize::to_string).unwrap_or_default();
        workers
            .get_or_create(&vec![("worker", worker.to_string()), ("core", core), ("exclusive", exclusive.to_string())])
            .set(1);
    }
    registry.register("worker_info", "Each worker's core, and whether the pod has its cores to itself", workers);

    let (weights, time) = (Labelled::<Gauge>::default(), Labelled::<Counter<f64, AtomicU64>>::default());
    let (turns, failures) = (Labelled::<Counter>::default(), Labelled::<Counter>::default());
    for report in reports.iter().flatten() {
        let tenant = || ("tenant", report.name.to_string());
        weights.get_or_create(&vec![tenant()]).set(report.weight.into());
        time.get_or_create(&vec![tenant()]).inc_by(report.usage.time.as_secs_f64());
        for end in TurnEnd::ALL {
            let reason = match end {
                TurnEnd::Idle => "idle",
                TurnEnd::Polls => "polls",
                TurnEnd::Time => "time",
            };
            turns.get_or_create(&vec![tenant(), ("end", reason.to_owned())]).inc_by(report.usage.turns(end));
        }
        for (failure, count) in Failure::ALL.iter().zip(report.failures).filter(|(_, count)| *count > 0) {
            failures.get_or_create(&vec![tenant(), ("reason", failure.label().to_owned())]).inc_by(count);
        }
    }
    registry.register("tenant_weight", "The weight in force", weights);
    registry.register("tenant_cpu_seconds", "Worker time charged to the tenant", time);
    registry.register("tenant_turns", "Turns taken, by what ended them", turns);
    registry.register(
        "tenant_failures",
        "Requests that the proxy answered itself with an error, or cut short",
        failures,
    );
    Ok(registry)
}

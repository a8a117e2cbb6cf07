//! A read-only HTTP port for Prometheus.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, StatusCode};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::{sleep, within};

const MAX_SCRAPES: usize = 16;
const SCRAPE_TIME: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers `GET /metrics` with what `gather` returns, in the OpenMetrics text format.
pub async fn serve_metrics(listener: &TcpListener, gather: impl AsyncFn() -> Result<String>) -> Infallible {
    let mut scrapes = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if scrapes.len() < MAX_SCRAPES => match accepted {
                Ok((socket, _)) => {
                    let service = service_fn(|request| answer(request, &gather));
                    let scrape = Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
                    scrapes.push(within(SCRAPE_TIME, scrape));
                }
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
            Some(_) = scrapes.next() => {}
        }
    }
}

async fn answer<B>(request: Request<B>, gather: &impl AsyncFn() -> Result<String>) -> Result<Response<String>> {
    if request.method() != Method::GET || request.uri().path() != "/metrics" {
        return Ok(Response::builder().status(StatusCode::NOT_FOUND).body("try GET /metrics\n".to_owned())?);
    }
    Ok(Response::builder().header(CONTENT_TYPE, OPEN_METRICS).body(gather().await?)?)
}

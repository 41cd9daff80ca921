//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio_util::sync::CancellationToken;

use super::{tasks::Liveness, tls::Resolver};
use crate::server::observe::metrics::METRICS;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn router(
    resolver: Arc<Resolver>,
    gateway_started: Option<CancellationToken>,
    draining: CancellationToken,
    liveness: Arc<Liveness>,
) -> Router {
    let healthz = move || {
        std::future::ready(match liveness.failure() {
            Some(failure) => (StatusCode::SERVICE_UNAVAILABLE, format!("{failure}\n")),
            None => (StatusCode::OK, "ok\n".into()),
        })
    };
    // The webhooks need only a certificate. hostgate loads its own after it has put the CA in the caBundle.
    let readyz = move || {
        std::future::ready(match (draining.is_cancelled(), resolver.has_live_certificate()) {
            (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
            (false, false) => (StatusCode::SERVICE_UNAVAILABLE, "no serving certificate; see the log\n"),
            (false, true) if gateway_started.as_ref().is_some_and(|started| !started.is_cancelled()) => {
                (StatusCode::SERVICE_UNAVAILABLE, "the gateway is starting\n")
            }
            (false, true) => (StatusCode::OK, "ok\n"),
        })
    };
    Router::new()
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .route("/metrics", get(async || ([(CONTENT_TYPE, OPEN_METRICS)], METRICS.encode())))
}

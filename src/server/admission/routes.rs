//! The HTTP side of the webhooks.

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    extract::Request,
    http::{
        HeaderValue, StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER},
    },
    response::{IntoResponse, Response},
    routing::post,
};
use prometheus_client::metrics::{counter::Counter, histogram::Histogram};
use strum::IntoEnumIterator;

use super::{
    body::{self, Budget, Limits, Rejection},
    review::{Answer, Webhook},
    verdict::{Refusal, Verdict},
};
use crate::{k8s::clock, server::observe::metrics::METRICS};

/// The four webhooks, to be served over TLS. They bring their own limits on a review's size and time.
///
/// ```
/// use axum::{Router, routing::get};
///
/// let app: Router = Router::new().route("/mine", get(async || "ok")).merge(hostgate::admission::router());
/// ```
pub fn router<State: Clone + Send + Sync + 'static>() -> Router<State> {
    let budget = Arc::new(Budget::default());
    Webhook::iter().fold(Router::new(), |router, webhook| {
        let route = Arc::new(Route::new(webhook, budget.clone()));
        let path = format!("/{}", route.name);
        router.route(&path, post(move |request: Request| async move { route.handle(request).await }))
    })
}

struct Route {
    webhook: Webhook,
    name: &'static str,
    budget: Arc<Budget>,
    seconds: Histogram,
    allowed: Counter,
    patched: Counter,
    refused: Counter,
    malformed: Counter,
}

impl Route {
    fn new(webhook: Webhook, budget: Arc<Budget>) -> Self {
        let name = webhook.into();
        let [allowed, patched, refused, malformed] =
            ["allowed", "patched", "refused", "malformed"].map(|outcome| METRICS.reviews(name, outcome));
        Self {
            webhook,
            name,
            budget,
            seconds: METRICS.review_seconds(name),
            allowed,
            patched,
            refused,
            malformed,
        }
    }

    async fn handle(&self, request: Request) -> Response {
        let started = Instant::now();
        let outcome =
            body::read(request, Limits::of(self.webhook), &self.budget, started).await.and_then(|bytes| {
                self.webhook.answer(&bytes, clock::now()).map_err(|fault| (StatusCode::BAD_REQUEST, fault))
            });
        self.record(&outcome);
        let response = match outcome.map(|answer| answer.encode()) {
            Ok(Ok(json)) => {
                ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], json).into_response()
            }
            Ok(Err(error)) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
            // With this header, the API server tries again by itself.
            Err((code @ StatusCode::TOO_MANY_REQUESTS, why)) => {
                (code, [(RETRY_AFTER, "1")], why).into_response()
            }
            Err(rejection) => rejection.into_response(),
        };
        self.seconds.observe(started.elapsed().as_secs_f64());
        response
    }

    fn record(&self, outcome: &Result<Answer, Rejection>) {
        let counter = match outcome.as_ref().map(|answer| &answer.verdict) {
            Ok(Verdict::Admit { patch, .. }) if patch.is_empty() => &self.allowed,
            Ok(Verdict::Admit { .. }) => &self.patched,
            Ok(Verdict::Refuse(Refusal::Malformed(_))) | Err(_) => &self.malformed,
            Ok(Verdict::Refuse(_)) => &self.refused,
        };
        counter.inc();
        // Anyone can send reviews, so they must not fill the log.
        tracing::debug!(webhook = self.name, ?outcome, "review");
    }
}

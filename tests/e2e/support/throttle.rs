//! Stands before the real API server, and answers chosen requests as an overloaded one does.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use kube::{Client, Config, config::Kubeconfig};
use serde_json::{Value, json};
use testbed::{Installation, RUNTIME, free_port};
use tokio::{net::TcpListener, task::JoinHandle};

#[derive(Default)]
struct State {
    words: String,
    /// The `Retry-After` of each refusal that is left.
    refusals: Vec<u64>,
    /// The method, path and query of each request, and when it came.
    requests: Vec<(String, Instant)>,
}

pub struct Throttle {
    /// The file of a kubeconfig that leads here.
    pub kubeconfig: String,
    state: Arc<Mutex<State>>,
    task: JoinHandle<()>,
}

impl Throttle {
    /// Requests are passed on as the user of this kubeconfig file.
    pub fn start(hostgate: &Installation, kubeconfig: &str) -> Self {
        let (sandbox, port, state) = (&hostgate.plane.sandbox, free_port(), Arc::<Mutex<State>>::default());
        let mut config: Value = serde_json::from_str(&sandbox.read(kubeconfig)).unwrap();
        let real: Kubeconfig = serde_json::from_value(config.clone()).unwrap();
        let client = RUNTIME.block_on(async {
            let mut real = Config::from_custom_kubeconfig(real, &Default::default()).await.unwrap();
            (real.proxy_url, real.default_retry) = (None, false);
            Client::try_from(real).unwrap()
        });
        let shared = state.clone();
        let router = Router::new().fallback(move |request| answer(request, client.clone(), shared.clone()));
        let listener = RUNTIME.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
        let task = RUNTIME.spawn(async { axum::serve(listener, router).await.unwrap() });
        config["clusters"][0]["cluster"] = json!({"server": format!("http://127.0.0.1:{port}")});
        config["users"][0]["user"] = json!({});
        Self { kubeconfig: sandbox.write(&sandbox.fresh("throttle"), config.to_string()), state, task }
    }

    /// Forgets all requests so far. The next `times` with these words get a 429.
    pub fn refuse(&self, words: &str, times: usize, retry_after: u64) {
        *self.state.lock().unwrap() =
            State { words: words.into(), refusals: vec![retry_after; times], requests: Vec::new() };
    }

    /// When the requests with these words came.
    pub fn arrivals(&self, words: &str) -> Vec<Instant> {
        let state = self.state.lock().unwrap();
        state.requests.iter().filter(|(line, _)| line.contains(words)).map(|(_, at)| *at).collect()
    }

    /// The time between the first two of them, once they have come.
    pub fn first_pause(&self, words: &str) -> Duration {
        testbed::eventually("it is sent again", || {
            self.arrivals(words).first_chunk().map(|[first, second]| *second - *first)
        })
    }
}

impl Drop for Throttle {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn answer(request: Request, client: Client, state: Arc<Mutex<State>>) -> Response {
    let (mut head, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let line = format!("{} {}", head.method, head.uri);
    let refusal = {
        let mut state = state.lock().unwrap();
        state.requests.push((line.clone(), Instant::now()));
        if line.contains(&state.words) { state.refusals.pop() } else { None }
    };
    if let Some(seconds) = refusal {
        let headers = [("retry-after", seconds.to_string())];
        return (StatusCode::TOO_MANY_REQUESTS, headers, "Too many requests, please try again later.\n")
            .into_response();
    }
    head.headers.remove("host");
    let response = client.send(Request::from_parts(head, body.into())).await;
    response.map_or_else(|_| StatusCode::BAD_GATEWAY.into_response(), |response| response.map(Body::new))
}

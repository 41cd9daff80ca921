//! Stands between a replica and the real API server, so that its writes and watches can be delayed, or cut off.

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::Request,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use serde_json::json;
use tokio::{
    net::TcpListener,
    sync::{Mutex, watch},
    task::JoinHandle,
};

use crate::{Api, Installation, RUNTIME, Server, eventually, free_port};

#[derive(Default)]
struct State {
    writes_left: usize,
    writes: Vec<String>,
    attempts: Vec<String>,
    is_stalled: bool,
    /// The next write whose path has these words is taken into `late_write`, and never answered.
    holds: Option<&'static str>,
    late_write: Option<Request<Bytes>>,
    /// Each write holds a clone until it is answered or given up.
    in_flight: Arc<()>,
    /// The path and query of each read.
    reads: Vec<String>,
    /// Reads with these words in their path and query fail.
    failing_reads: Option<String>,
    watches: watch::Sender<Watches>,
}

/// Each change of it cuts the watches that are open, unless they are held.
#[derive(Default)]
struct Watches {
    are_held: bool,
}

pub struct Tripwire {
    state: Arc<Mutex<State>>,
    task: JoinHandle<()>,
    pub server: Server,
}

impl Installation {
    /// A replica that runs the controllers, and never learns that its write number `writes` has landed.
    pub fn doomed_replica(&self, writes: usize) -> Tripwire {
        self.replica_behind(State { writes_left: writes, ..State::default() }, "")
    }

    /// A replica that runs the controllers, and whose writes hang until `resume`.
    pub fn stalled_replica(&self) -> Tripwire {
        self.replica_behind(State { writes_left: usize::MAX, is_stalled: true, ..State::default() }, "")
    }

    /// A replica that runs the controllers, and whose first write of a Host stays on its way until `take_late_write`.
    pub fn replica_with_a_late_write(&self) -> Tripwire {
        self.replica_behind(State { writes_left: usize::MAX, holds: Some("/hosts"), ..State::default() }, "")
    }

    /// A replica that runs the controllers with these flags, and whose watches can be disturbed.
    pub fn observed_replica(&self, flags: &str) -> Tripwire {
        self.replica_behind(State { writes_left: usize::MAX, ..State::default() }, flags)
    }

    /// A replica that runs the controllers, and whose reads with these words in their path and query fail until
    /// `resume`.
    pub fn replica_that_cannot_read(&self, words: &str) -> Tripwire {
        let failing_reads = Some(words.into());
        self.replica_behind(State { writes_left: usize::MAX, failing_reads, ..State::default() }, "")
    }

    fn replica_behind(&self, state: State, flags: &str) -> Tripwire {
        let state = Arc::new(Mutex::new(state));
        let (account, shared, port) = (self.account.clone(), state.clone(), free_port());
        let router = Router::new().fallback(move |request| forward(request, account.clone(), shared.clone()));
        let listener = RUNTIME.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
        let task = RUNTIME.spawn(async { axum::serve(listener, router).await.unwrap() });

        let mut config = self.plane.kubeconfig(&json!({}));
        config["clusters"][0]["cluster"] = json!({ "server": format!("http://127.0.0.1:{port}") });
        let file = self.plane.sandbox.write(&self.plane.sandbox.fresh("tripwire"), config.to_string());
        let server =
            self.launch(free_port(), &format!("--kubeconfig={file} --leader-elect=false {flags}"), |task| {
                task
            });
        Tripwire { state, task, server }
    }

    /// Gives the Lease to nobody for a day, so that replicas that elect a leader serve only the webhooks.
    pub fn hold_the_lease(&self) {
        let spec = json!({ "holderIdentity": "testbed", "leaseDurationSeconds": 86_400 });
        let lease = json!({ "metadata": { "name": "hostgate" }, "spec": spec });
        self.plane
            .admin
            .create("/apis/coordination.k8s.io/v1/namespaces/hostgate-system/leases", &lease)
            .ok();
    }
}

impl Tripwire {
    /// The method and path of each write that has landed.
    pub fn writes(&self) -> Vec<String> {
        self.state.blocking_lock().writes.clone()
    }

    /// Whether it has sent a write to this path.
    pub fn has_tried(&self, path: &str) -> bool {
        self.state.blocking_lock().attempts.iter().any(|attempt| attempt.ends_with(path))
    }

    /// How many reads have had these words in their path and query.
    pub fn reads_of(&self, words: &str) -> usize {
        self.state.blocking_lock().reads.iter().filter(|read| read.contains(words)).count()
    }

    /// Breaks the watches that are open, as a reset of their connections does.
    pub fn cut_watches(&self) {
        self.state.blocking_lock().watches.send_modify(|_| {});
    }

    /// From now on no watch delivers anything, or ends.
    pub fn hold_watches(&self) {
        self.state.blocking_lock().watches.send_modify(|watches| watches.are_held = true);
    }

    pub fn has_writes_in_flight(&self) -> bool {
        Arc::strong_count(&self.state.blocking_lock().in_flight) > 1
    }

    pub fn resume(&self) {
        let mut state = self.state.blocking_lock();
        state.is_stalled = false;
        state.failing_reads = None;
    }

    /// Waits for that write and ends the replica. The result delivers the write, and returns its status code.
    #[track_caller]
    pub fn take_late_write(self, account: &Api) -> impl FnOnce() -> u16 + use<> {
        let write = eventually("it writes a Host", || self.state.blocking_lock().late_write.take());
        let client = account.0.clone();
        move || RUNTIME.block_on(client.send(write.map(Into::into))).unwrap().status().as_u16()
    }

    pub fn has_tripped(&self) -> bool {
        self.state.blocking_lock().writes_left == 0
    }
}

impl Drop for Tripwire {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn forward(request: Request, account: Api, state: Arc<Mutex<State>>) -> Response {
    let (mut head, body) = request.into_parts();
    head.headers.remove("host");
    let write = format!("{} {}", head.method, head.uri.path());
    let is_read = head.method == Method::GET || write.ends_with("/selfsubjectreviews");
    let target = head.uri.to_string();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let is_meant = |words: &mut &str| !is_read && write.contains(*words) && !write.ends_with("/status");
    if state.lock().await.holds.take_if(is_meant).is_some() {
        state.lock().await.late_write = Some(Request::from_parts(head, body));
        return std::future::pending().await;
    }
    let answer =
        async { account.0.send(Request::from_parts(head, body.into())).await.unwrap().map(Body::new) };
    // A gateway makes these whatever its hosts do.
    let upkeep = ["/selfsubjectreviews", "/hostgate-system/leases/hostgate-", "/configmaps/hostgate-gateway"];
    if is_read || upkeep.iter().any(|words| target.contains(words)) {
        state.lock().await.reads.push(target.clone());
        if state.lock().await.failing_reads.as_ref().is_some_and(|words| target.contains(words)) {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        let watches = state.lock().await.watches.subscribe();
        let response = answer.await;
        return if target.contains("watch=true") {
            response.map(|body| disturbed(body, watches))
        } else {
            response
        };
    }
    let _in_flight = state.lock().await.in_flight.clone();
    state.lock().await.attempts.push(write.clone());
    while state.lock().await.is_stalled {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    let mut state = state.lock().await;
    if state.writes_left > 0 {
        let response = answer.await;
        if response.status().is_success() {
            state.writes_left -= 1;
            state.writes.push(write);
        }
        if state.writes_left > 0 {
            return response;
        }
    }
    drop(state);
    std::future::pending().await
}

fn disturbed(events: Body, mut watches: watch::Receiver<Watches>) -> Body {
    let state = watches.clone();
    let disturbance = async move {
        if !watches.borrow().are_held {
            let _ = watches.changed().await;
        }
    };
    let end = futures::stream::once(async move {
        if state.borrow().are_held {
            std::future::pending::<()>().await;
        }
        state.has_changed().unwrap_or(true).then(|| Err(axum::Error::new("cut")))
    });
    Body::from_stream(
        events.into_data_stream().take_until(disturbance).chain(end.filter_map(async |end| end)),
    )
}

//! Threads for whatever waits for the TPM, whose calls block.
//!
//! Not `spawn_blocking`: a runtime waits for those tasks when it ends, so a stuck TPM would delay the exit.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{Request, Response};
use kube::{Client, client::Body};
use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use crate::agent::error::{AgentError, Kind};

/// With a fast TPM, this lets a renewal finish in one round.
const BRIEF_WAIT: Duration = Duration::from_secs(1);

/// How long to wait for a task.
#[derive(Clone, Copy)]
pub enum Patience {
    UntilDone,
    /// Only in the task's first moments, since reports can go on without it.
    Brief,
}

/// A thread with a runtime of its own. It ends once this is dropped and it no longer blocks.
struct Thread {
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Thread {
    async fn start() -> Result<Self> {
        let (started, thread) = oneshot::channel();
        let run = move || {
            let Ok(runtime) = Builder::new_current_thread().enable_all().build() else { return };
            let (stop, stopped) = oneshot::channel();
            // If nobody takes it, it is dropped, which stops the thread.
            drop(started.send(Self { runtime: runtime.handle().clone(), _stop: stop }));
            let _ = runtime.block_on(stopped);
        };
        let failure = "cannot start a thread for the TPM";
        std::thread::Builder::new().name("tpm".into()).spawn(run).context(failure)?;
        thread.await.context(failure)
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.runtime.spawn(work))
    }
}

/// Work that may block, and that goes on while nobody waits for it. Dropping it cancels the work at its next `await`.
struct Task<T> {
    outcome: AbortOnDropHandle<Result<T, AgentError>>,
    started: Instant,
    _thread: Thread,
}

/// Tasks that a later round may come back for, each under what it is for.
pub struct Tasks<K, T>(Vec<(K, Task<T>)>);

impl<K, T> Default for Tasks<K, T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: PartialEq, T: Send + 'static> Tasks<K, T> {
    /// Starts `work` unless there is a task for `key`. While that is under way, the failure is [`Kind::Waiting`].
    pub async fn run(
        &mut self,
        key: K,
        patience: Patience,
        work: impl Future<Output = Result<T, AgentError>> + Send + 'static,
    ) -> Result<T, AgentError> {
        let mut task = match self.0.iter().position(|(begun, _)| *begun == key) {
            Some(place) => self.0.swap_remove(place).1,
            None => {
                let thread = Thread::start().await?;
                Task { outcome: thread.spawn(work), started: Instant::now(), _thread: thread }
            }
        };
        let outcome = match patience {
            Patience::UntilDone => Ok((&mut task.outcome).await),
            Patience::Brief => timeout_at(task.started + BRIEF_WAIT, &mut task.outcome).await,
        };
        let Ok(outcome) = outcome else {
            self.0.push((key, task));
            return Err(Kind::Waiting.because("the exchange with the TPM and the server is still under way"));
        };
        outcome.map_err(|error| Kind::Transient.because(error.to_string()))?
    }

    /// Cancels the others.
    pub fn retain(&mut self, is_wanted: impl Fn(&K) -> bool) {
        self.0.retain(|(key, _)| is_wanted(key));
    }
}

/// Runs `work` on a thread of its own.
pub async fn run<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T> {
    let thread = Thread::start().await?;
    Ok(thread.spawn(work).await?)
}

/// The same client on a thread of its own, since rustls signs in the middle of a handshake, and cannot await.
pub async fn on_own_thread(client: Client) -> Result<Client> {
    let (thread, namespace) = (Thread::start().await?, client.default_namespace().to_owned());
    let service = tower::service_fn(move |request: Request<Body>| {
        let client = client.clone();
        let response = thread.spawn(async move {
            // Read to the end here, so that the connection is free before the next request looks for one.
            let (head, body) = client.send(request).await?.into_parts();
            Ok::<_, BoxError>(Response::from_parts(head, Body::from(body.collect_bytes().await?)))
        });
        async { response.await? }
    });
    Ok(Client::new(service, namespace))
}

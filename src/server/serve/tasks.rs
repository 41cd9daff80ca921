//! Runs each controller as a task with a heartbeat, and notices one that panics or hangs.
//!
//! Each wait for an answer has a time limit, so a task can hang only by holding its thread.
//!
//! The tasks share one thread, so the caches never change in the middle of a decision. The webhooks, the probes,
//! the Lease and the watchdog here run on other threads, where no controller can hold them up.

use std::{
    future::poll_fn,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

const BEAT_EVERY: Duration = Duration::from_secs(1);
/// Beats are counted, and not seconds, so that a paused process is not taken for a hung one.
const MAX_MISSED_BEATS: u32 = 30;

#[derive(Default)]
struct Heartbeat {
    task: &'static str,
    missed: AtomicU32,
    /// Its code is on the thread. Of all the tasks that a hang stops, that marks the one to blame.
    is_running: AtomicBool,
}

/// Whether every task is alive, which `/healthz` shows. A failure is final: only a restart mends it.
#[derive(Default)]
pub struct Liveness {
    heartbeats: Mutex<Vec<Weak<Heartbeat>>>,
    failure: OnceLock<String>,
    pub failed: CancellationToken,
}

impl Liveness {
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub async fn watch_heartbeats(self: Arc<Self>) {
        while self.failure().is_none() {
            sleep(BEAT_EVERY).await;
            self.expect_a_beat();
        }
    }

    fn expect_a_beat(&self) {
        let mut known = self.heartbeats.lock();
        known.retain(|heartbeat| heartbeat.strong_count() > 0);
        let all = known.iter().filter_map(Weak::upgrade);
        let stopped = all.filter(|heartbeat| heartbeat.missed.fetch_add(1, Relaxed) >= MAX_MISSED_BEATS);
        if let Some(stopped) = stopped.max_by_key(|heartbeat| heartbeat.missed.load(Relaxed)) {
            let mut all = known.iter().filter_map(Weak::upgrade);
            let culprit = all.find(|heartbeat| heartbeat.is_running.load(Relaxed)).unwrap_or(stopped);
            self.fail(culprit.task, "hangs");
        }
    }

    fn fail(&self, task: &str, how: &str) {
        let failure = self.failure.get_or_init(|| format!("the task {task} {how}"));
        self.failed.cancel();
        tracing::error!("{failure}; this replica leads no more, and must be restarted");
    }
}

/// Tasks that all stop when this is dropped. It must be used inside a `LocalSet`.
pub struct Tasks {
    running: JoinSet<()>,
    liveness: Arc<Liveness>,
}

impl Tasks {
    pub fn new(liveness: &Arc<Liveness>) -> Self {
        Self { running: JoinSet::new(), liveness: liveness.clone() }
    }

    /// `work` must run for ever.
    pub fn spawn(&mut self, task: &'static str, work: impl Future<Output = ()> + 'static) {
        let heartbeat = Arc::new(Heartbeat { task, ..Heartbeat::default() });
        let liveness = self.liveness.clone();
        liveness.heartbeats.lock().push(Arc::downgrade(&heartbeat));
        let work = Box::pin(work.instrument(tracing::info_span!("task", name = task)));
        self.running.spawn_local(async move {
            let mut work = pin!(AssertUnwindSafe(work).catch_unwind());
            let work = poll_fn(|context| {
                heartbeat.is_running.store(true, Relaxed);
                let progress = work.as_mut().poll(context);
                heartbeat.is_running.store(false, Relaxed);
                progress
            });
            let beat = async {
                loop {
                    sleep(BEAT_EVERY).await;
                    heartbeat.missed.store(0, Relaxed);
                }
            };
            tokio::select! {
                outcome = work => liveness.fail(task, if outcome.is_ok() { "has ended" } else { "has panicked" }),
                () = beat => {}
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::task::LocalSet;

    use super::*;

    async fn failure_beside_an_idle_task(
        liveness: Arc<Liveness>,
        work: impl Future<Output = ()> + 'static,
    ) -> String {
        let run = async {
            let mut tasks = Tasks::new(&liveness);
            tasks.spawn("gate", work);
            tasks.spawn("idle", pending());
            liveness.failed.cancelled().await;
        };
        LocalSet::new().run_until(run).await;
        liveness.failure().unwrap().into()
    }

    #[tokio::test]
    async fn a_task_that_panics_ends_or_holds_the_thread_is_named() {
        assert_eq!(
            failure_beside_an_idle_task(Arc::default(), async { panic!() }).await,
            "the task gate has panicked"
        );
        assert_eq!(failure_beside_an_idle_task(Arc::default(), async {}).await, "the task gate has ended");

        let liveness = Arc::new(Liveness::default());
        let watchdog = liveness.clone();
        let hang = async move { (0..=MAX_MISSED_BEATS).for_each(|_| watchdog.expect_a_beat()) };
        assert_eq!(failure_beside_an_idle_task(liveness, hang).await, "the task gate hangs");
    }
}

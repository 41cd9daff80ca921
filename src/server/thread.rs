//! A thread with a runtime of its own, for work that must not hold up the webhooks.

use std::{future::poll_fn, pin::pin, time::Duration};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};
use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};
use tokio_util::task::AbortOnDropHandle;

/// It ends when this is dropped.
pub struct Thread {
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Thread {
    pub fn start(name: &str, niceness: i32) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel::<()>());
        let run = move || {
            // Only Linux has a priority for each thread.
            if cfg!(target_os = "linux") {
                let _ = rustix::process::nice(niceness);
            }
            let _ = runtime.block_on(stopped);
        };
        std::thread::Builder::new().name(name.into()).spawn(run).context("cannot start a thread")?;
        Ok(Self { runtime: handle, _stop: stop })
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.runtime.spawn(work))
    }
}

/// After each step of `work`, the thread sleeps twice as long as it has computed. Whatever its priority, the kernel
/// would let it finish a time slice of milliseconds while a review waits.
pub async fn with_pauses<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        let before = cpu_time();
        let progress = work.as_mut().poll(context);
        std::thread::sleep(cpu_time().saturating_sub(before) * 2);
        progress
    })
    .await
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

//! The thread for TLS handshakes. Anyone can make one cost CPU, so it gives way to the webhooks and the links.

use std::{future::poll_fn, pin::pin, sync::Arc};

use anyhow::{Context, Result};
use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};
use tokio_util::task::AbortOnDropHandle;

const NICENESS: i32 = 10;
/// Beyond this many, a newcomer would only make the others wait until their boxes give up.
const MAX_WAITING: usize = 64;

pub struct Handshakes {
    runtime: Handle,
    /// Each handshake holds a copy until the thread has come to it.
    waiting: Arc<()>,
    _stop: oneshot::Sender<()>,
}

impl Handshakes {
    pub fn start() -> Result<Self> {
        let runtime = Builder::new_current_thread().build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel::<()>());
        let run = move || {
            // Only Linux has a priority for each thread.
            if cfg!(target_os = "linux") {
                let _ = rustix::process::nice(NICENESS);
            }
            let _ = runtime.block_on(stopped);
        };
        std::thread::Builder::new().name("handshakes".into()).spawn(run).context("cannot start a thread")?;
        Ok(Self { runtime: handle, waiting: Arc::default(), _stop: stop })
    }

    pub fn is_behind(&self) -> bool {
        Arc::strong_count(&self.waiting) > MAX_WAITING
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        handshake: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        let waiting = self.waiting.clone();
        AbortOnDropHandle::new(self.runtime.spawn(async move {
            drop(waiting);
            let mut handshake = pin!(handshake);
            poll_fn(|context| {
                // Whatever its priority, the kernel would let it finish a time slice of milliseconds.
                std::thread::yield_now();
                handshake.as_mut().poll(context)
            })
            .await
        }))
    }
}

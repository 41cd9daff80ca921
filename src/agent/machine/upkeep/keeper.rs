//! When the next round of upkeep runs. It needs no Host, so it also runs while the management cluster is out of reach.

use std::time::Duration;

use tokio::{
    sync::{Mutex, Notify, watch},
    time::{Instant, timeout},
};

use super::{
    context::Context,
    round::{Round, round},
};
use crate::k8s::backoff::Backoff;

const LOOK_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Keeper {
    /// Held while a round runs.
    turn: Mutex<()>,
    is_due: Notify,
    /// No upgrade or renewal can get further at once.
    rests: watch::Sender<bool>,
}

impl Keeper {
    /// For ever. A round begins only if it `is_wanted`, and is dropped once it is `called_off`.
    pub async fn run<Ended: Future<Output = ()>>(
        &self,
        context: &Context<'_>,
        is_wanted: impl Fn() -> bool,
        called_off: impl Fn() -> Ended,
    ) {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_mins(5));
        let mut failing_since: Option<Instant> = None;
        loop {
            let mut outcome = Round::Rested;
            if is_wanted() {
                let _turn = self.turn().await;
                self.rests.send_replace(false);
                tokio::select! {
                    ended = round(context, failing_since.map_or(Duration::ZERO, |since| since.elapsed())) => outcome = ended,
                    () = called_off() => {}
                }
            }
            self.rests.send_replace(outcome != Round::Advanced);
            let has_failed = matches!(outcome, Round::Failed | Round::FailedToPrepare);
            failing_since = has_failed.then(|| failing_since.unwrap_or_else(Instant::now));
            let pause = match outcome {
                Round::FailedToPrepare => backoff.next(),
                Round::Failed => backoff.next().min(LOOK_EVERY),
                Round::Advanced => Duration::ZERO,
                Round::Rested => LOOK_EVERY,
            };
            if timeout(pause, self.is_due.notified()).await.is_ok() || !has_failed {
                backoff.reset();
            }
        }
    }

    pub fn wake(&self) {
        self.is_due.notify_one();
    }

    /// While this is held, no round starts.
    pub async fn turn(&self) -> impl Sized {
        self.turn.lock().await
    }

    pub async fn until_at_rest(&self) {
        let _ = self.rests.subscribe().wait_for(|rests| *rests).await;
    }
}

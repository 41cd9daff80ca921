//! Why a connection gets no tunnel, or loses it.

use crate::server::observe::metrics::METRICS;

/// These are counted and not logged, since any Pod can cause them.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumIter)]
pub enum Refusal {
    /// It did not say in time which Cluster it is for.
    Greeting,
    UnknownName,
    /// No control-plane box has taken it.
    Unreachable,
    /// It had to make room for another.
    Evicted,
    /// Its reader held the most, when too much was held.
    Stalled,
}

impl Refusal {
    pub fn count(self) {
        METRICS.tunnel_refusals(self.into()).inc();
    }
}

//! A Host's life. `life` has its phases and every change between them, and `state` says whether it is fit for use.

pub mod claims;
pub mod clean;
pub mod handover;
pub mod life;
pub mod ready;
pub mod reset;
pub mod revoke;
pub mod state;
pub mod unbind;

use std::time::Duration;

use crate::{
    api::host::Host,
    k8s::{
        cache::{Cache, Subscription},
        clock,
    },
};

/// Calls `wake` with the old and the new Host, for each change but a heartbeat.
///
/// A Host that falls silent is such a change too, since the controller here then writes its condition.
pub fn on_news(
    cache: &Cache<Host>,
    timeout: Duration,
    wake: impl Fn(&Host) + Send + Sync + 'static,
) -> Subscription {
    cache.subscribe(move |old, new| {
        if old.zip(new).is_none_or(|(old, new)| state::is_news(old, new, clock::now(), timeout)) {
            old.into_iter().chain(new).for_each(&wake);
        }
    })
}

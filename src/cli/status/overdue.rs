//! It is hostgate that marks a Host as silent. While it is down, the commands must not take that for good news.

use std::time::Duration;

use jiff::Timestamp;

use crate::api::host::{Host, READY};

/// As the defaults of `--host-timeout` and `--interval` have it.
const SHORTEST_SILENCE: Duration = Duration::from_mins(2);
const MISSED_REPORTS: u32 = 4;

/// The Host, marked as silent if it has missed several of its reports.
pub fn marked(mut host: Host, now: Timestamp) -> Host {
    let interval =
        host.agent().and_then(|agent| agent.interval_seconds).map(|it| Duration::from_secs(it.into()));
    let silence = host.received_at().and_then(|time| Duration::try_from(now.duration_since(time)).ok());
    let limit = interval.map(|interval| interval.saturating_mul(MISSED_REPORTS).max(SHORTEST_SILENCE));
    if silence.zip(limit).is_some_and(|(silence, limit)| silence > limit) {
        let ready = host.status.conditions.iter_mut().filter(|condition| condition.kind == READY);
        ready.for_each(|condition| condition.status = "False".into());
    }
    host
}

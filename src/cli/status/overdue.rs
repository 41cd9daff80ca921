//! It is hostgate that marks a Host as silent. While it is down, the commands must not take that for good news.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;

use crate::{
    api::host::{Host, READY},
    k8s::clock,
    store::gateway,
};

/// As the defaults of `--host-timeout` and `--interval` have it.
const SHORTEST_SILENCE: Duration = Duration::from_mins(2);
const MISSED_REPORTS: u32 = 4;

pub struct OverdueRule {
    now: Timestamp,
    /// When the gateway last said that it runs.
    gateway_confirmed: Option<Timestamp>,
}

impl OverdueRule {
    pub async fn read(client: &Client) -> Result<Self> {
        let (now, published) = tokio::join!(clock::synced_now(client), gateway::published(client));
        let now = now?;
        let published = match published {
            // It has never started, so it holds no link.
            Err(error) if !error.is::<kube::Error>() => None,
            published => published?,
        };
        Ok(Self { now, gateway_confirmed: published.map(|gateway| gateway.confirmed_at) })
    }

    /// The Host, marked as silent if it has missed several of its reports, or if nothing can hold its link.
    pub fn marked(&self, mut host: Host) -> Host {
        if self.is_overdue(&host) {
            let ready = host.status.conditions.iter_mut().filter(|condition| condition.kind == READY);
            ready.for_each(|condition| condition.status = "False".into());
        }
        host
    }

    fn is_overdue(&self, host: &Host) -> bool {
        let is_over = |since: Timestamp, limit: Duration| {
            Duration::try_from(self.now.duration_since(since)).is_ok_and(|silence| silence > limit)
        };
        let Some(agent) = host.agent() else { return false };
        if agent.is_linked {
            return self.gateway_confirmed.is_none_or(|time| is_over(time, SHORTEST_SILENCE));
        }
        let interval = agent.interval_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        let limit = interval.map(|interval| interval.saturating_mul(MISSED_REPORTS).max(SHORTEST_SILENCE));
        host.received_at().zip(limit).is_some_and(|(time, limit)| is_over(time, limit))
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::json;

    use super::*;
    use crate::api::fixtures::{host, now};

    #[test]
    fn a_linked_host_is_overdue_with_the_gateway_and_any_other_by_its_report() {
        let ago = |seconds| now() - SignedDuration::from_secs(seconds);
        for (is_linked, reported, confirmed, expected) in [
            (false, 120, None, false),
            (false, 121, Some(0), true),
            (true, 86_400, Some(120), false),
            (true, 0, Some(121), true),
            (true, 0, None, true),
        ] {
            let agent = json!({"isLinked": is_linked, "intervalSeconds": 30});
            let host =
                host("box", json!({"status": {"report": {"receivedAt": ago(reported), "agent": agent}}}));
            let rule = OverdueRule { now: now(), gateway_confirmed: confirmed.map(ago) };
            assert_eq!(rule.is_overdue(&host), expected, "{is_linked} {reported} {confirmed:?}");
        }
    }
}

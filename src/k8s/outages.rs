//! The times at which hostgate could not reach the API server. Reports fail then too, so silence proves nothing.

use std::{ops::Range, time::Duration};

use jiff::Timestamp;

/// Older ones are forgotten, and so count as time in which a report could have arrived.
const REMEMBERED: usize = 64;

/// Oldest first. One that is not over ends at the end of time.
#[derive(Clone, Debug)]
pub struct Outages(Vec<Range<Timestamp>>);

impl Default for Outages {
    /// All time before the start is one.
    fn default() -> Self {
        Self(vec![Range { start: Timestamp::MIN, end: Timestamp::MAX }])
    }
}

impl Outages {
    pub fn begin(&mut self, now: Timestamp) {
        if self.0.last().is_none_or(|last| last.end != Timestamp::MAX) {
            self.0.drain(..self.0.len().saturating_sub(REMEMBERED - 1));
            self.0.push(now..Timestamp::MAX);
        }
    }

    pub fn end(&mut self, now: Timestamp) {
        if let Some(last) = self.0.last_mut() {
            last.end = last.end.min(now);
        }
    }

    /// How much of `span` lies outside every outage.
    pub fn uptime(&self, span: Range<Timestamp>) -> Duration {
        let length =
            |start, end: Timestamp| Duration::try_from(end.duration_since(start)).unwrap_or_default();
        let lost = self.0.iter().map(|outage| length(outage.start.max(span.start), outage.end.min(span.end)));
        length(span.start, span.end).saturating_sub(lost.sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_outages_cost_only_their_own_length() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut outages = Outages::default();
        assert_eq!(outages.uptime(at(0)..at(100)), Duration::ZERO);
        outages.end(at(100));
        for start in [105, 110] {
            outages.begin(at(start));
            outages.end(at(start + 1));
        }
        outages.begin(at(115));
        outages.begin(at(116));
        assert_eq!([0, 108].map(|from| outages.uptime(at(from)..at(120)).as_secs()), [13, 6]);
    }
}

//! Token buckets, each kept as the time at which it is full again.

use std::{collections::HashMap, hash::Hash, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub struct Rate {
    /// So many may come at once.
    pub burst: u32,
    /// After that, one in each such time.
    pub every: Duration,
}

impl Rate {
    /// Takes `count` from a bucket, and returns how long they must wait. `None` if that is longer than `patience`.
    pub fn take(
        self,
        full_at: &mut Instant,
        count: u32,
        now: Instant,
        patience: Duration,
    ) -> Option<Duration> {
        let then = now.max(*full_at) + self.every * count;
        let wait = (then - now).saturating_sub(self.every * self.burst);
        (wait <= patience).then(|| {
            *full_at = then;
            wait
        })
    }
}

/// A bucket for each caller.
pub struct RateLimiter<K>(Mutex<HashMap<K, Instant>>);

impl<K> Default for RateLimiter<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq> RateLimiter<K> {
    pub fn take(&self, caller: K, rate: Rate, now: Instant, patience: Duration) -> Option<Duration> {
        let mut buckets = self.0.lock();
        // A full bucket is as good as none, so those go before the map grows.
        if buckets.len() == buckets.capacity() {
            buckets.retain(|_, full_at| *full_at > now);
            let kept = buckets.len();
            buckets.reserve(kept);
        }
        rate.take(buckets.entry(caller).or_insert(now), 1, now, patience)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_gets_its_burst_then_waits_and_then_is_refused_at_no_cost_to_others() {
        let (limiter, now, second) = (RateLimiter::default(), Instant::now(), Duration::from_secs(1));
        let take = |caller, at| limiter.take(caller, Rate { burst: 2, every: second }, at, second);
        assert_eq!(
            [0; 5].map(|_| take("a", now)),
            [Some(Duration::ZERO), Some(Duration::ZERO), Some(second), None, None]
        );
        assert_eq!(take("b", now), Some(Duration::ZERO));
        assert_eq!(take("a", now + second * 2), Some(Duration::ZERO));
    }
}

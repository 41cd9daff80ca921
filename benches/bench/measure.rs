//! Taking samples in turn, and showing them.

use std::{
    ops::RangeBounds,
    sync::mpsc::{Receiver, channel},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use serde_json::Value;
use testbed::{Api, RUNTIME, Watch};

pub struct Samples(Vec<f64>);

impl Samples {
    pub fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share).round() as usize]
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl From<Vec<f64>> for Samples {
    fn from(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        Self(samples)
    }
}

/// One sample of each arm in every round, in a new order each time. The first tenth of the rounds warms up.
pub fn interleaved<const ARMS: usize>(
    rounds: usize,
    mut sample: impl FnMut(usize) -> f64,
) -> [Samples; ARMS] {
    let (mut samples, mut dice) = ([const { Vec::new() }; ARMS], fastrand::Rng::with_seed(1));
    let mut order: [usize; ARMS] = std::array::from_fn(|arm| arm);
    for _ in 0..rounds + rounds / 10 {
        dice.shuffle(&mut order);
        order.iter().for_each(|arm| samples[*arm].push(sample(*arm)));
    }
    samples.map(|mut taken| taken.split_off(rounds / 10).into())
}

/// A size that an environment variable may change, for a quick try.
pub fn setting(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |value| value.parse().unwrap())
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1000.0
}

/// Runs `call` on each item, 32 at a time.
pub fn for_each<T>(items: impl IntoIterator<Item = T>, call: impl AsyncFn(T)) {
    RUNTIME.block_on(stream::iter(items).for_each_concurrent(32, |item| call(item)));
}

/// The changes to a collection that `matter`, as they are seen.
pub struct Arrivals {
    changes: Receiver<()>,
    _watch: Watch,
}

impl Arrivals {
    pub fn of(api: &Api, path: &str, matter: fn(&Value) -> bool) -> Self {
        let (sender, changes) = channel();
        Self { changes, _watch: api.watch(path, move |object| _ = matter(&object).then(|| sender.send(()))) }
    }

    pub fn wait_for(&self, count: usize) {
        (0..count).for_each(|_| self.changes.recv_timeout(Duration::from_secs(120)).unwrap());
    }
}

pub fn show(what: &str, figure: String) {
    println!("  {what:<52} {figure}");
}

pub fn judge(what: &str, figure: f64, target: impl RangeBounds<f64> + std::fmt::Debug) {
    show(
        what,
        format!(
            "{figure:.2}  (target {target:?}: {})",
            if target.contains(&figure) { "met" } else { "MISSED" }
        ),
    );
}

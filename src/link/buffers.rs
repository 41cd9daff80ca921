//! Bounds the bytes that wait for stalled readers. Each stream has its window; this is the limit on all together.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::pipe::{LINK_WINDOW, Observer};

const MAX_IN_ALL: usize = 128 << 20;
/// Stalled streams must never use up a link's window, which the other streams and the reports need too.
const MAX_OF_A_SITE: usize = LINK_WINDOW as usize / 4 * 3;
/// Bytes are counted in these, so that a stream whose reader keeps up takes no lock.
const BLOCK: usize = 32 << 10;

pub struct Buffers<Site> {
    /// By the number of the stream. Those that hold nothing are left out.
    held: Mutex<HashMap<u64, Held<Site>>>,
    streams_so_far: AtomicU64,
}

struct Held<Site> {
    site: Site,
    bytes: usize,
    cut: CancellationToken,
}

/// That of one stream.
pub struct Buffer<'a, Site> {
    all: &'a Buffers<Site>,
    number: u64,
    site: Site,
    bytes: AtomicUsize,
    /// Cancelled when too much is held, and this stream holds the most.
    pub cut: CancellationToken,
}

impl<Site> Default for Buffers<Site> {
    fn default() -> Self {
        Self { held: Mutex::default(), streams_so_far: AtomicU64::default() }
    }
}

impl<Site> Buffers<Site> {
    pub fn add(&self, site: Site) -> Buffer<'_, Site> {
        let number = self.streams_so_far.fetch_add(1, Relaxed);
        Buffer { all: self, number, site, bytes: AtomicUsize::default(), cut: CancellationToken::new() }
    }
}

impl<Site: Clone + PartialEq> Observer for Buffer<'_, Site> {
    fn holds(&self, bytes: usize) {
        let bytes = bytes / BLOCK * BLOCK;
        if self.bytes.swap(bytes, Relaxed) == bytes {
            return;
        }
        let mut all = self.all.held.lock();
        if bytes == 0 {
            all.remove(&self.number);
            return;
        }
        all.insert(self.number, Held { site: self.site.clone(), bytes, cut: self.cut.clone() });
        for (only, limit) in [(Some(&self.site), MAX_OF_A_SITE), (None, MAX_IN_ALL)] {
            let counted = || all.iter().filter(|(_, held)| only.is_none_or(|site| held.site == *site));
            if counted().map(|(_, held)| held.bytes).sum::<usize>() > limit
                && let Some(largest) = counted().max_by_key(|(_, held)| held.bytes).map(|(number, _)| *number)
            {
                all.remove(&largest).inspect(|held| held.cut.cancel());
            }
        }
    }
}

impl<Site> Drop for Buffer<'_, Site> {
    fn drop(&mut self) {
        self.all.held.lock().remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(streams: &[(&str, usize)]) -> Vec<bool> {
        let all = Buffers::default();
        let buffers = Vec::from_iter(streams.iter().map(|(site, _)| all.add(*site)));
        buffers.iter().zip(streams).for_each(|(buffer, (_, mebibytes))| buffer.holds(mebibytes << 20));
        buffers.iter().map(|buffer| buffer.cut.is_cancelled()).collect()
    }

    #[test]
    fn over_a_sites_limit_or_that_of_all_the_largest_holder_is_cut() {
        assert_eq!(cut(&[("x", 47), ("y", 40), ("y", 8)]), [false, false, false]);
        assert_eq!(cut(&[("x", 47), ("y", 40), ("y", 9)]), [false, true, false]);
        assert_eq!(cut(&[("x", 47), ("y", 40), ("z", 40), ("w", 2)]), [true, false, false, false]);
    }
}

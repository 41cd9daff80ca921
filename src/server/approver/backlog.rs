//! The approver's backlog, by sender. Senders take turns, so a flood delays only its own requests.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::record::Signed;
use crate::{
    api::csr::Requester,
    k8s::{
        backoff::Backoff,
        queue::{Key, retry_delays},
    },
};

const BATCH: usize = 32;

/// CSRs have no namespace.
impl Key for Requester {
    fn namespace(&self) -> &str {
        ""
    }
}

/// Work on one CSR. It holds no copy of the request, which can be large and is read live anyway.
pub struct Job {
    pub csr: String,
    /// A certificate to record; without one, the request is to be judged.
    pub signed: Option<Signed>,
    /// An Event has said that it waits for a person.
    pub is_announced: bool,
    /// It is from before this approver started.
    pub is_backlog: bool,
    pub delays: Backoff,
    due: Instant,
}

#[derive(Default)]
pub struct Backlog(Mutex<HashMap<Requester, HashMap<String, Job>>>);

impl Backlog {
    pub fn add(&self, sender: &Requester, csr: String, signed: Option<Signed>, is_backlog: bool) {
        let job =
            Job { csr, signed, is_announced: false, is_backlog, delays: retry_delays(), due: Instant::now() };
        self.0.lock().entry(sender.clone()).or_default().insert(job.csr.clone(), job);
    }

    /// Removes and returns the jobs that have been due the longest.
    pub fn take(&self, sender: &Requester) -> Vec<Job> {
        let mut senders = self.0.lock();
        let Some(jobs) = senders.get_mut(sender) else { return Vec::new() };
        let now = Instant::now();
        let mut due: Vec<(Instant, &str)> =
            jobs.values().filter(|job| job.due <= now).map(|job| (job.due, job.csr.as_str())).collect();
        due.sort_unstable();
        let names: Vec<String> = due.into_iter().take(BATCH).map(|(_, name)| name.to_owned()).collect();
        names.iter().filter_map(|name| jobs.remove(name)).collect()
    }

    /// A newer job for the same CSR wins.
    pub fn put_back(&self, sender: &Requester, job: Job, delay: Duration) {
        let job = Job { due: Instant::now() + delay, ..job };
        self.0.lock().entry(sender.clone()).or_default().entry(job.csr.clone()).or_insert(job);
    }

    /// How long until the sender has work; `None` if it is empty, and then it is forgotten.
    pub fn next_due(&self, sender: &Requester) -> Option<Duration> {
        let mut senders = self.0.lock();
        let due = senders.get(sender)?.values().map(|job| job.due).min();
        if due.is_none() {
            senders.remove(sender);
        }
        Some(due?.saturating_duration_since(Instant::now()))
    }
}

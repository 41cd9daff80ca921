//! The Hosts that the API server has refused to change, as a policy can. They are passed over for a while.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    api::{subject::ObjectKey, text::printable},
    k8s::error,
};

pub const PASSED_OVER_FOR: Duration = Duration::from_secs(30);
const REMEMBERED_FOR: Duration = Duration::from_mins(10);

/// When each was last refused, and why.
#[derive(Default)]
pub struct Refusals(Mutex<BTreeMap<ObjectKey, (Instant, String)>>);

impl Refusals {
    /// Returns whether the error is a refusal. A lost race or an outage says nothing about one Host.
    pub fn note(&self, host: ObjectKey, error: &anyhow::Error) -> bool {
        let refusal =
            error::status(error.as_ref()).filter(|status| matches!(status.code, 400 | 403 | 422 | 500));
        let mut all = self.0.lock();
        all.retain(|_, (time, _)| time.elapsed() < REMEMBERED_FOR);
        refusal.map(|status| all.insert(host, (Instant::now(), printable(&status.message, 300)))).is_some()
    }

    /// The names of those to pass over now, and why.
    pub fn in_namespace(&self, namespace: &str) -> BTreeMap<String, String> {
        let all = self.0.lock();
        let own =
            all.range(ObjectKey::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        let recent = own.filter(|(_, (time, _))| time.elapsed() < PASSED_OVER_FOR);
        recent.map(|(key, (_, why))| (key.name.clone(), why.clone())).collect()
    }

    pub fn has_refused(&self, host: &ObjectKey) -> bool {
        self.0.lock().contains_key(host)
    }
}

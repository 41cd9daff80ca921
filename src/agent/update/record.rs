//! `update.json`: what has become of the last order. Every later release must read it, since it is the next to.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    api::update::{UpdateOrder, UpdateProgress, UpdateState},
    crypto::private_file::write_private,
};

/// A binary that takes the box down each time is no better than one that crashes.
const MAX_INTERRUPTIONS: u32 = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    #[serde(flatten)]
    pub order: UpdateOrder,
    pub phase: Phase,
    /// The old agent has a link, so the new one must get one too.
    #[serde(default)]
    pub needs_a_link: bool,
    #[serde(default)]
    pub interruptions: u32,
    #[serde(default)]
    pub timeouts: u32,
    /// During a trial: a bootstrap has made its success file.
    #[serde(default)]
    pub saw_a_success: bool,
    /// During a trial: the state folder's files from before it, in base64.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub saved: BTreeMap<PathBuf, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// The binary is to be fetched, and then tried.
    Wanted,
    /// The agent has started anew, to try it.
    Due,
    Trying,
    /// It had no report accepted in time. The old agent's first report shows whether the gateway was there.
    TimedOut {
        why: String,
        was_trying: bool,
    },
    RolledBack {
        why: String,
    },
    Done,
}

impl Record {
    pub fn new(order: UpdateOrder) -> Self {
        Self {
            order,
            phase: Phase::Wanted,
            needs_a_link: false,
            interruptions: 0,
            timeouts: 0,
            saw_a_success: false,
            saved: BTreeMap::new(),
        }
    }

    pub fn path(state_dir: &Path) -> PathBuf {
        state_dir.join("update.json")
    }

    pub fn read(state_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(Self::path(state_dir)).ok()?).ok()
    }

    pub fn write(&self, state_dir: &Path) -> Result<()> {
        write_private(&Self::path(state_dir), &serde_json::to_vec(self)?)
    }

    pub fn note_an_interruption(&mut self) {
        self.interruptions += 1;
        self.phase = if self.interruptions < MAX_INTERRUPTIONS {
            Phase::Wanted
        } else {
            Phase::RolledBack { why: format!("the box went down in each of {MAX_INTERRUPTIONS} tries") }
        };
    }

    /// `is_accepted` is how the old agent's own report has gone.
    pub fn note_a_report(&mut self, is_accepted: bool) {
        let Phase::TimedOut { why, was_trying } = &self.phase else { return };
        self.timeouts += u32::from(is_accepted);
        // For one that was trying, the gateway may have come back only just now.
        let is_at_fault = is_accepted && (!was_trying || self.timeouts > 1);
        self.phase = if is_at_fault { Phase::RolledBack { why: why.clone() } } else { Phase::Wanted };
    }

    pub fn progress(&self) -> UpdateProgress {
        let (state, message) = match &self.phase {
            Phase::Wanted | Phase::Due | Phase::TimedOut { .. } => (UpdateState::Updating, None),
            Phase::Trying => (UpdateState::Trying, None),
            Phase::RolledBack { why } => (UpdateState::UpdateRolledBack, Some(why.clone())),
            Phase::Done => (UpdateState::Updated, None),
        };
        UpdateProgress { id: self.order.id.clone(), state, message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record() -> Record {
        Record::new(UpdateOrder { id: "1".into(), digest: "d".into() })
    }

    #[test]
    fn a_timeout_counts_only_if_the_gateway_was_there() {
        let after = |was_trying, reports: &[bool]| {
            let mut record = record();
            for is_accepted in reports {
                record.phase = Phase::TimedOut { why: String::new(), was_trying };
                record.note_a_report(*is_accepted);
            }
            record.progress().state
        };
        assert_eq!(after(false, &[true]), UpdateState::UpdateRolledBack);
        assert_eq!(after(true, &[false; 9]), UpdateState::Updating);
        assert_eq!(after(true, &[false, true]), UpdateState::Updating);
        assert_eq!(after(true, &[true, false, true]), UpdateState::UpdateRolledBack);
    }

    #[test]
    fn a_trial_that_is_cut_short_is_repeated_but_not_for_ever() {
        let mut record = record();
        let states = [(); 5].map(|()| {
            record.note_an_interruption();
            record.progress().state
        });
        assert_eq!(states[3..], [UpdateState::Updating, UpdateState::UpdateRolledBack]);
    }

    #[test]
    fn the_record_that_this_release_leaves_for_the_next_is_read() {
        let left = r#"{"id": "1", "digest": "d", "phase": "Done", "needsALink": true, "aLaterField": 1}"#;
        let read: Record = serde_json::from_str(left).unwrap();
        assert_eq!(read, Record { phase: Phase::Done, needs_a_link: true, ..record() });
    }
}

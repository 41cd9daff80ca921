//! Status conditions, in the shape of Kubernetes' `metav1.Condition`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub message: String,
    #[serde(default, deserialize_with = "super::time::optional", skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Timestamp>,
    /// Only on a Cluster. `kubectl wait` passes over a condition of an earlier generation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: String) -> Self {
        let status = if holds { "True" } else { "False" };
        Self {
            kind: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            last_transition_time: None,
            observed_generation: None,
        }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    /// The condition to write in place of `old`, or `None` if it would say the same.
    pub fn replacing(mut self, old: Option<&Self>, now: Timestamp) -> Option<Self> {
        let since = old.filter(|old| old.status == self.status).and_then(|old| old.last_transition_time);
        self.last_transition_time = since.or(Timestamp::from_second(now.as_second()).ok());
        (old != Some(&self)).then_some(self)
    }
}

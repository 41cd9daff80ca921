//! What the checks find.

use anyhow::Result;

use crate::k8s::error::explain;

const NAMED: usize = 20;

pub enum Finding<'a> {
    Passed(&'a str),
    Skipped(&'a str),
    Warning { problem: &'a str, fix: &'a str },
    Failure { problem: &'a str, fix: &'a str },
}

/// Passes each finding on at once, since some checks take seconds.
pub struct Findings<'a>(pub &'a mut dyn FnMut(Finding<'_>) -> Result<()>);

impl Findings<'_> {
    /// `Ok` says what holds, and `Err` what does not. Returns whether the check passed.
    pub fn check(&mut self, outcome: Result<impl AsRef<str>>, fix: &str) -> Result<bool> {
        match &outcome {
            Ok(holds) => self.0(Finding::Passed(holds.as_ref()))?,
            Err(error) => self.0(Finding::Failure { problem: &explain(error), fix })?,
        }
        Ok(outcome.is_ok())
    }

    pub fn warn(&mut self, problem: &str, fix: &str) -> Result<()> {
        self.0(Finding::Warning { problem, fix })
    }
}

/// The first few of these Hosts.
pub fn listed(names: &[String]) -> String {
    let rest = (names.len() > NAMED).then(|| "and the others in `hostgate host list -A -o wide`".to_owned());
    Vec::from_iter(names.iter().take(NAMED).cloned().chain(rest)).join(", ")
}

//! The results of a command that acts on objects: a line for each as it is done, or one JSON list at the end.

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use serde::Serialize;

use super::output::{Format, json, print, progress, remark, say};
use crate::api::subject::ObjectKey;

/// What became of one object.
#[derive(Serialize)]
pub struct Done {
    /// A word for programs.
    result: &'static str,
    message: String,
    warnings: Vec<String>,
}

impl Done {
    pub fn new(result: &'static str, message: String) -> Self {
        Self { result, message, warnings: Vec::new() }
    }

    pub fn warning(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.warnings.extend(warnings);
        self
    }
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    key: ObjectKey,
    #[serde(flatten)]
    done: Done,
}

pub struct Results<'a> {
    format: &'a Format,
    entries: Vec<Entry>,
    failures: usize,
    bar: ProgressBar,
}

impl<'a> Results<'a> {
    pub fn new(format: &'a Format, expected: usize) -> Self {
        let bar = if expected > 1 { progress(expected) } else { ProgressBar::hidden() };
        Self { format, entries: Vec::new(), failures: 0, bar }
    }

    /// The result of a command for one object, whose failure is the command's.
    pub fn only(format: &'a Format, key: &ObjectKey, done: Done) -> Result<()> {
        let mut results = Self::new(format, 1);
        results.add(key, Ok(done))?;
        results.finish("")
    }

    /// A failure is shown, and the others go on.
    pub fn add(&mut self, key: &ObjectKey, outcome: Result<Done>) -> Result<()> {
        let has_failed = outcome.is_err();
        let done =
            outcome.unwrap_or_else(|error| Done::new("failed", super::rights::explain_to_a_person(&error)));
        self.bar.suspend(|| {
            done.warnings.iter().for_each(|warning| remark(&format!("warning: {warning}")));
            if has_failed {
                remark(&format!("error: {}", done.message));
            } else if !self.format.is_json() {
                say(&done.message)?;
            }
            anyhow::Ok(())
        })?;
        self.bar.inc(1);
        self.failures += usize::from(has_failed);
        self.entries.push(Entry { key: key.clone(), done });
        Ok(())
    }

    /// `failed` follows the number of failures, if there are any.
    pub fn finish(self, failed: &str) -> Result<()> {
        self.bar.finish_and_clear();
        if self.format.is_json() {
            print(&json(&self.entries)?)?;
        }
        ensure!(self.failures == 0, "{} {failed}", self.failures);
        Ok(())
    }
}

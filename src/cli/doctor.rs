//! `hostgate doctor`.

use anyhow::{Result, ensure};

use super::{output::say, target::Target};
use crate::doctor::{self, Finding};

pub async fn run(target: &Target) -> Result<()> {
    let mut failures = 0;
    let mut show = |finding: Finding<'_>| {
        let (level, text, fix) = match finding {
            Finding::Passed(text) => ("ok", text, None),
            Finding::Skipped(text) => ("skip", text, None),
            Finding::Warning { problem, fix } => ("warn", problem, Some(fix)),
            Finding::Failure { problem, fix } => {
                failures += 1;
                ("FAIL", problem, Some(fix))
            }
        };
        say(&format!("{level:6}{text}"))?;
        fix.map_or(Ok(()), |fix| say(&format!("      fix: {fix}")))
    };
    doctor::examine(&target.config().await?, &mut show).await?;
    ensure!(failures == 0, "{failures} check(s) failed");
    Ok(())
}

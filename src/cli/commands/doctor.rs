//! `hostgate doctor`.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cli::{
    doctor::{self, findings::Finding},
    output::{Format, json, print, say},
    target::Target,
};

pub async fn run(format: &Format, target: &Target) -> Result<()> {
    let (mut failures, mut findings) = (0, Vec::new());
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
        if format.is_json() {
            findings.push(json!({ "result": level.to_lowercase(), "message": text, "fix": fix }));
            return Ok(());
        }
        say(&format!("{level:6}{text}"))?;
        fix.map_or(Ok(()), |fix| say(&format!("      fix: {fix}")))
    };
    doctor::examine(&target.config().await?, &mut show).await?;
    if format.is_json() {
        print(&json(&findings)?)?;
    }
    ensure!(failures == 0, "{failures} check(s) failed");
    Ok(())
}

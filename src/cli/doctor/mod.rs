//! `hostgate doctor`. It tries things for real, with a token and CSRs of its own that it deletes afterwards.

mod access;
mod rights;
mod webhooks;

use anyhow::{Result, ensure};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::Api;

use super::{output::say, target::Target};
use crate::k8s::{client::connect, error::explain};

/// Prints each finding as it is made.
#[derive(Default)]
struct Findings {
    failures: usize,
}

impl Findings {
    /// `Ok` says what holds, and `Err` what does not.
    fn check(&mut self, outcome: Result<impl AsRef<str>>, fix: &str) -> Result<bool> {
        match &outcome {
            Ok(holds) => say(&format!("ok    {}", holds.as_ref()))?,
            Err(error) => {
                self.failures += 1;
                say(&format!("FAIL  {}", explain(error)))?;
                say(&format!("      fix: {fix}"))?;
            }
        }
        Ok(outcome.is_ok())
    }

    fn warn(&self, finding: &str, fix: &str) -> Result<()> {
        say(&format!("warn  {finding}"))?;
        say(&format!("      fix: {fix}"))
    }
}

pub async fn run(target: &Target) -> Result<()> {
    let config = target.config().await?;
    let client = connect(config.clone())?;
    let mut findings = Findings::default();
    let version = client
        .apiserver_version()
        .await
        .map(|version| format!("the API server answers ({})", version.git_version));
    if findings.check(version.map_err(Into::into), "check --kubeconfig, and the network")? {
        webhooks::check(&client, &mut findings).await?;
        if Api::<ClusterRole>::all(client.clone()).get_opt("hostgate-approver").await?.is_some() {
            access::check(&client, &config, &mut findings).await?;
            rights::check(&client, &mut findings).await?;
        } else {
            say("skip  SecureAccess is not installed, so tokens and certificates are not checked")?;
        }
    }
    ensure!(findings.failures == 0, "{} check(s) failed", findings.failures);
    Ok(())
}

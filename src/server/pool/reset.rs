//! Freeing a Host's name for a re-imaged or replaced machine.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::{Api, Client};
use serde_json::json;

use crate::{
    api::{Plan, Role, host::Host, subject::ObjectKey},
    server::pool::life::{self, Transition},
    store::{gateway, hosts},
};

#[derive(Clone, Copy)]
pub struct Options {
    pub role: Option<Role>,
    pub unrevoke: bool,
    pub pin: Option<Pin>,
}

/// What becomes of a Host's pin to a TPM. It stays unless it is to be forgotten.
#[derive(Clone, Copy, PartialEq)]
pub enum Pin {
    Keep,
    Forget,
}

/// A reset that is allowed, and has changed nothing yet.
pub struct Reset<'a> {
    client: &'a Client,
    key: &'a ObjectKey,
    options: Options,
    siblings: Vec<Host>,
    /// Without `SecureAccess`, no token admits anything.
    pub needs_a_token: bool,
    /// The Host is to lose a pin, so its token should give it a new one.
    pub is_for_a_new_tpm: bool,
}

impl<'a> Reset<'a> {
    pub async fn check(client: &'a Client, key: &'a ObjectKey, options: Options) -> Result<Self> {
        let host = hosts::require(client, key).await?;
        let mut siblings = hosts::list(client, Some(&key.namespace)).await?;
        siblings.retain(|other| other.name() != key.name && other.cluster_name() == host.cluster_name());
        // Someone who may not look gets a token, which at worst is of no use.
        let approver = Api::<ClusterRole>::all(client.clone()).get_opt("hostgate-approver").await;
        let needs_a_token =
            host.spec.identity.is_some() || !matches!(approver, Ok(None)) || gateway::is_on(client).await;
        let is_for_a_new_tpm = host.spec.tpm.is_some() && options.pin == Some(Pin::Forget);
        cleared(host, &siblings, options)?;
        Ok(Self { client, key, options, siblings, needs_a_token, is_for_a_new_tpm })
    }

    /// Clears the identity. Requests made up to `void_until`, by the API server's clock, will be denied.
    pub async fn clear_identity(&self, void_until: Option<Timestamp>) -> Result<()> {
        let reset = |host| {
            let mut host = cleared(host, &self.siblings, self.options)?;
            host.spec.reset_at = void_until.or(host.spec.reset_at);
            Ok(host)
        };
        hosts::edit(self.client, self.key, reset).await.map(drop)
    }

    /// Forgets what the old machine said, and returns once a new one can ask.
    pub async fn finish(&self) -> Result<()> {
        let forget = hosts::patch_status(
            self.client,
            self.key,
            json!({
                "report": null, "lastDenial": null, "bootstrap": null, "planSecret": null, "handover": null,
                "displacedAgents": null, "clonedAt": null,
            }),
        );
        forget.await.context("the identity is cleared, but not the last report; run the reset again")?;
        // A CSR's time has whole seconds.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(())
    }
}

fn cleared(mut host: Host, siblings: &[Host], Options { role, unrevoke, pin }: Options) -> Result<Host> {
    let name = host.name();
    ensure!(
        unrevoke || !host.is_revoked(),
        "the Host {name} is revoked; to lift the ban as well, add --unrevoke"
    );
    // The pinned TPM may be in the very box that was stolen.
    ensure!(
        !unrevoke || host.spec.tpm.is_none() || pin.is_some(),
        "the Host {name} is pinned to a TPM; add --keep-tpm to let that same box back in, or --forget-tpm for another"
    );
    match (role, host.plan()) {
        (None, _) if host.is_initial() && siblings.iter().any(|other| other.plan().is_some()) => bail!(
            "{name} is the initial Host of several, and its plan would start a new cluster; \
             add --role member to join the others, or --role initial to start again"
        ),
        (Some(Role::Initial), _)
            if siblings.iter().any(|other| other.is_initial() && !other.is_revoked()) =>
        {
            bail!("another Host is the initial one, and there is only one; use --role member")
        }
        (Some(_), None) => bail!("the Host {name} has no plan, so no role to set; leave out --role"),
        (Some(role), Some(plan)) => {
            let cluster = host.cluster_name().unwrap_or_default();
            let plan = Plan::new(cluster, &plan.cluster_uid, role, plan.version.as_deref());
            let is_verified = host.spec.unverified_version != Some(true);
            host = life::apply(&host, Transition::Plan { plan, is_verified })?;
        }
        (None, _) => {}
    }
    host.spec.identity = None;
    host.spec.revoked = None;
    host.spec.tpm.take_if(|_| pin == Some(Pin::Forget));
    Ok(host)
}

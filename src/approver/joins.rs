//! The joins that the API server still has a CSR for, and their approval by a person.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use tokio::time::{sleep, timeout};

use super::csr::inspect::inspect;

use crate::{
    api::{
        csr::{self, Csr, Requester, Stage},
        names::SIGNER,
        subject::ObjectKey,
    },
    k8s::watch,
};

pub struct Join {
    pub csr: Csr,
    pub host: ObjectKey,
    pub key: String,
    pub token_id: String,
    /// Pending, and with nothing in it that would make its certificate more than a host's.
    pub may_be_approved: bool,
}

/// Oldest first.
pub async fn list(client: &Client) -> Result<Vec<Join>> {
    let params = ListParams::default().fields(&format!("spec.signerName={SIGNER}"));
    let mut csrs: Vec<Csr> =
        watch::list(&Api::all(client.clone()), params).await.context("cannot list CSRs")?;
    csrs.sort_by_key(|csr| csr.metadata.creation_timestamp.clone());
    let join = |csr: Csr| {
        let requester = Requester::of(&csr, false)?;
        let token_id = requester.token_id()?.to_owned();
        let (applicant, request) = inspect(&csr, &requester, Duration::MAX);
        let may_be_approved = request.is_ok() && Stage::of(&csr) == Stage::Pending;
        Some(Join { host: applicant.host?, key: applicant.key?, token_id, may_be_approved, csr })
    };
    Ok(csrs.into_iter().filter_map(join).collect())
}

pub enum Pending {
    None,
    OneKey(Vec<Join>),
    /// One of them may be an impostor, so a person must choose.
    SeveralKeys(Vec<Join>),
}

pub async fn pending_for(client: &Client, host: &ObjectKey) -> Result<Pending> {
    let mut joins = list(client).await?;
    joins.retain(|join| join.may_be_approved && join.host == *host);
    Ok(match joins.iter().map(|join| &join.key).collect::<BTreeSet<_>>().len() {
        0 => Pending::None,
        1 => Pending::OneKey(joins),
        _ => Pending::SeveralKeys(joins),
    })
}

/// Approves as a person, which does not lift hostgate's own checks. Returns whether hostgate has answered in time.
pub async fn approve(client: &Client, join: &Join) -> Result<bool> {
    let (api, name) = (Api::<Csr>::all(client.clone()), join.csr.name_any());
    let approved = csr::with_condition(
        join.csr.clone(),
        "Approved",
        true,
        "ApprovedManually",
        "by `hostgate host approve`",
    );
    api.replace_subresource("approval", &name, &PostParams::default(), &approved)
        .await
        .context("cannot approve")?;
    let admission = async {
        loop {
            match Stage::of(&api.get(&name).await?) {
                Stage::Refused { reason, message } => {
                    bail!("hostgate did not admit the host ({reason}): {message}")
                }
                Stage::Admitted(_) => return Ok(true),
                Stage::Pending | Stage::ApprovedByOther => sleep(Duration::from_millis(50)).await,
            }
        }
    };
    timeout(Duration::from_secs(10), admission).await.unwrap_or(Ok(false))
}

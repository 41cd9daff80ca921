//! The joins that the API server still has a CSR for.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::{Api, Client, api::ListParams};

use crate::{
    api::{
        csr::{Csr, Requester, Stage},
        names::SIGNER,
        subject::ObjectKey,
    },
    approver::csr::inspect::inspect,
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

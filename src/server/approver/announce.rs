//! Makes a verdict known: on the CSR, on the Host, in the audit log and in the metrics.

use anyhow::{Context, Result};
use kube::{Api, Client, Resource, ResourceExt, api::PostParams};
use serde_json::json;
use strum::IntoEnumIterator;

use super::{csr::inspect::Applicant, history, tpm::evidence::Evidence};
use crate::{
    api::{
        audit::action::Action,
        csr::{self, Approval, Csr, Requester, Stage},
        denial::{Denial, Reason},
        host::LastDenial,
        manual_approval,
        subject::ObjectKey,
        text::printable,
    },
    k8s::{
        clock,
        error::explain,
        events::{self, EventType},
    },
    server::observe::{audit, metrics::METRICS},
    store::hosts,
};

/// A counter that starts at zero shows its first verdict as an increase.
pub fn zero_the_counters() {
    Approval::iter().for_each(|reason| _ = METRICS.verdicts("approved", reason.into()));
    Reason::iter().for_each(|reason| _ = METRICS.verdicts("denied", reason.into()));
}

/// A CSR as it was judged.
pub struct Case<'a> {
    pub client: &'a Client,
    pub csr: Csr,
    pub requester: &'a Requester,
    pub applicant: Applicant,
    /// What it has proved of a TPM.
    pub proof: Option<Box<Evidence>>,
}

impl Case<'_> {
    pub async fn approve(self) -> Result<()> {
        let (reason, message) = match self.requester.token_id() {
            Some(id) => (Approval::Joined, format!("hostgate admitted this host by the token {id}")),
            None => (Approval::Renewed, "hostgate renewed this host's certificate".into()),
        };
        self.write(true, reason.into(), &message).await
    }

    /// `token_namespace` is the namespace of the sender's token, if it has one that can be read.
    pub async fn deny(self, denial: Denial, token_namespace: Option<&str>) -> Result<()> {
        // A sender leaves no mark on Hosts that are none of its business.
        let is_concerned = |host: &&ObjectKey| match self.requester {
            Requester::Token(_) | Requester::JoinToken(_) => token_namespace == Some(host.namespace.as_str()),
            Requester::Host(_) | Requester::GatewayHost(_) => self.requester.username() == host.common_name(),
            Requester::ByohToken(_) | Requester::Foreign(_) => false,
        };
        if let Some(host) = self.applicant.host.as_ref().filter(is_concerned) {
            self.note_on_host(host, &denial).await;
        }
        self.write(false, denial.reason.into(), &denial.message).await
    }

    /// Kubernetes has only `Denied` to close a request with, but this counts as no denial anywhere.
    pub async fn challenge(self, evidence: &Evidence, has_host: bool) -> Result<()> {
        let noted = history::with_note(self.csr, has_host);
        let challenged =
            csr::with_condition(noted, "Denied", true, csr::CHALLENGED, &evidence.challenge()?.message());
        replace_conditions(self.client, &challenged).await.context("cannot write the challenge")
    }

    /// The request with what must outlast its wait for a person; `None` if it has that already.
    pub fn prepared_to_wait(&self, has_host: bool) -> Option<Csr> {
        let mut prepared = history::with_note(self.csr.clone(), has_host);
        if let Some(proof) =
            self.proof.as_ref().filter(|_| csr::condition(&self.csr, csr::ATTESTED).is_none())
        {
            prepared = csr::with_condition(prepared, csr::ATTESTED, true, "Proved", &proof.receipt());
        }
        (prepared != self.csr).then_some(prepared)
    }

    pub async fn save(&self, prepared: &Csr) -> Result<()> {
        replace_conditions(self.client, prepared).await.context("cannot prepare the request for its wait")
    }

    pub async fn ask_for_a_person(&self) {
        let Applicant { host: Some(ObjectKey { namespace, name }), key: Some(key) } = &self.applicant else {
            return;
        };
        let message = format!(
            "the key {key} waits to join as {namespace}/{name}; compare it with the one that the host logs, then run \
             `hostgate host approve -n {namespace} {name} --key {key}`",
        );
        events::publish(
            self.client,
            self.csr.object_ref(&()),
            EventType::Normal,
            "AwaitingApproval",
            &message,
        )
        .await;
    }

    async fn note_on_host(&self, host: &ObjectKey, denial: &Denial) {
        let last = LastDenial {
            time: clock::now(),
            reason: <&str>::from(denial.reason).into(),
            message: denial.message.clone(),
            request: printable(&self.csr.name_any(), 253),
        };
        match hosts::patch_status(self.client, host, json!({ "lastDenial": last })).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(error) => tracing::warn!(%host, error = explain(&error.into()), "cannot note a denial"),
            Ok(_) => {}
        }
    }

    async fn write(self, is_approval: bool, reason: &'static str, message: &str) -> Result<()> {
        let name = self.csr.name_any();
        // Kubernetes does not let an approval be taken back, so the verdict on one goes beside it.
        let is_approved_by_other = Stage::of(&self.csr) == Stage::ApprovedByOther;
        let (condition, holds) = match (is_approved_by_other, is_approval) {
            (true, _) => (csr::VERDICT, is_approval),
            (false, true) => ("Approved", true),
            (false, false) => ("Denied", true),
        };
        let judged = csr::with_condition(self.csr, condition, holds, reason, message);
        replace_conditions(self.client, &judged).await.context("cannot write the verdict")?;

        if is_approved_by_other {
            log_decision(Action::Approved, &judged, &self.applicant);
        }
        let verdict = if is_approval { "approved" } else { "denied" };
        METRICS.verdicts(verdict, reason).inc();
        tracing::info!(
            target: audit::TARGET,
            action = if is_approval { reason } else { Action::Denied.name() },
            verdict,
            reason,
            csr = printable(&name, 253),
            requester = self.requester.username(),
            token_id = self.requester.token_id(),
            key_fingerprint = self.applicant.key,
            host = host_of(&self.applicant),
            tpm = self.proof.map(|proof| proof.tpm_id()),
            approved_by_other = is_approved_by_other,
            "certificate request judged",
        );
        if let Some(host) = self.applicant.host.filter(|_| is_approval && is_approved_by_other) {
            announce_approval(self.client, &host, &judged).await;
        }
        Ok(())
    }
}

/// A BYOH host has no namespace.
fn host_of(applicant: &Applicant) -> Option<String> {
    applicant.host.as_ref().map(|host| host.to_string().trim_start_matches('/').to_owned())
}

/// The audit line for what someone other than hostgate has said to a request.
pub fn log_decision(action: Action, csr: &Csr, applicant: &Applicant) {
    tracing::info!(
        target: audit::TARGET,
        action = action.name(),
        csr = printable(&csr.name_any(), 253),
        key_fingerprint = applicant.key,
        host = host_of(applicant),
        by = manual_approval::author(csr),
        "certificate request answered by hand",
    );
}

async fn announce_approval(client: &Client, host: &ObjectKey, csr: &Csr) {
    // `kubectl describe` finds an Event by the Host's UID.
    let Ok(Some(host)) = hosts::get(client, host).await else { return };
    let by = manual_approval::author(csr).map(|user| format!(" (by {user})")).unwrap_or_default();
    let message = format!("its request {} was approved by hand{by}", csr.name_any());
    events::publish(client, host.object_ref(&()), EventType::Normal, Action::Approved.name(), &message).await;
}

async fn replace_conditions(client: &Client, csr: &Csr) -> kube::Result<()> {
    let api: Api<Csr> = Api::all(client.clone());
    api.replace_subresource("approval", &csr.name_any(), &PostParams::default(), csr).await.map(drop)
}

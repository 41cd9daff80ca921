//! The joins that the API server still has a CSR for, and a person's answer to them.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use tokio::time::{sleep, timeout};

use super::{csr::inspect::inspect, token::TokenName};
use crate::{
    api::{
        csr::{self, Csr, Requester, Stage},
        denial::Reason,
        manual_approval::{self, Decision},
        subject::ObjectKey,
    },
    k8s::{lenient::Lenient, watch},
    store::gateway,
};

pub struct Join {
    pub csr: Csr,
    pub host: ObjectKey,
    pub key: String,
    pub token: TokenName,
    /// Pending, and with nothing in it that would make its certificate more than a host's.
    pub may_be_approved: bool,
}

/// Oldest first.
pub async fn list(client: &Client) -> Result<Vec<Join>> {
    select(client, |_| true).await
}

/// Only the pending and the refused ones, which are few even after thousands of hosts have joined.
pub async fn unadmitted(client: &Client) -> Result<Vec<Join>> {
    select(client, |stage| matches!(stage, Stage::Pending | Stage::Refused { .. })).await
}

async fn select(client: &Client, is_wanted: fn(Stage<'_>) -> bool) -> Result<Vec<Join>> {
    let mut csrs = Vec::new();
    for door in gateway::doors(client).await {
        let params = ListParams::default().fields(&format!("spec.signerName={}", door.signer()));
        let keep = |csr: Lenient<Csr>| csrs.extend(csr.or_warn().filter(|csr| is_wanted(Stage::of(csr))));
        watch::for_each(&Api::all(client.clone()), params, keep).await.context("cannot list CSRs")?;
    }
    csrs.sort_by_key(|csr| csr.metadata.creation_timestamp.clone());
    let join = |csr: Csr| {
        // The request that answers the challenge stands for both.
        let is_challenged = matches!(Stage::of(&csr), Stage::Refused { reason: csr::CHALLENGED, .. });
        // Only the approver knows hostgate's account. It denies another's request at once, approved or not.
        let is_foreign = matches!(Stage::of(&csr), Stage::Refused { reason, .. } if reason.parse() == Ok(Reason::ForeignRequest));
        let requester = Requester::of(&csr, false, |_| !is_foreign).filter(|_| !is_challenged)?;
        let token = match &requester {
            Requester::JoinToken(name) => TokenName::Join(name.clone()),
            other => TokenName::Bootstrap(other.token_id()?.into()),
        };
        let (applicant, request) = inspect(&csr, &requester, Duration::MAX);
        let may_be_approved = request.is_ok() && Stage::of(&csr) == Stage::Pending;
        Some(Join { host: applicant.host?, key: applicant.key?, token, may_be_approved, csr })
    };
    Ok(csrs.into_iter().filter_map(join).collect())
}

/// The length of a key's short fingerprint, in hex digits. A shorter one could be matched by trying keys.
pub const SHORT_KEY: usize = 16;

impl Join {
    pub fn short_key(&self) -> &str {
        self.key.get(..SHORT_KEY).unwrap_or(&self.key)
    }
}

/// A denied box asks again, and its new request looks like any other.
pub fn was_denied_by_hand(joins: &[Join], host: &ObjectKey) -> bool {
    let is_denied =
        |join: &Join| matches!(Stage::of(&join.csr), Stage::Refused { reason: manual_approval::DENIED, .. });
    joins.iter().any(|join| join.host == *host && is_denied(join))
}

/// The pending requests for a Host that a word is meant for: all of one key, which starts with `key` if given.
pub fn choose<'a>(joins: &'a [Join], host: &ObjectKey, key: Option<&str>) -> Result<Vec<&'a Join>> {
    let mut pending: Vec<&Join> =
        joins.iter().filter(|join| join.may_be_approved && join.host == *host).collect();
    let describe = |join: &&Join| format!("{} (token {})", join.short_key(), join.token.id());
    let asking =
        Vec::from_iter(pending.iter().map(describe).collect::<BTreeSet<_>>().into_iter().take(10)).join(", ");
    ensure!(!pending.is_empty(), "no request is pending for the Host {host}; see `hostgate host requests`");
    pending.retain(|join| key.is_none_or(|key| join.key.starts_with(key)));
    match pending.iter().map(|join| &join.key).collect::<BTreeSet<_>>().len() {
        0 => bail!("that key does not ask to be {host}; these do: {asking}"),
        1 => Ok(pending),
        // One of them may be an impostor.
        keys => bail!(
            "{keys} keys ask to be {host}: {asking}; compare them with `hostgate agent status` on the box, and \
             choose with --key"
        ),
    }
}

/// Answers a request as a person.
pub async fn answer(client: &Client, join: &Join, word: Decision, user: Option<&str>) -> Result<()> {
    let (api, name) = (Api::<Csr>::all(client.clone()), join.csr.name_any());
    let write = async |csr: Csr| {
        let answered = manual_approval::with_decision(csr, word, user);
        api.replace_subresource("approval", &name, &PostParams::default(), &answered).await.map(drop)
    };
    let answer = async {
        match write(join.csr.clone()).await {
            // hostgate puts a note on a request that starts to wait.
            Err(kube::Error::Api(status)) if status.code == 409 => {
                let noted = api.get(&name).await?;
                let is_same = noted.uid() == join.csr.uid() && Stage::of(&noted) == Stage::Pending;
                if is_same { write(noted).await } else { Err(kube::Error::Api(status)) }
            }
            written => written,
        }
    };
    answer.await.with_context(|| format!("cannot answer the request of {}", join.host))
}

/// A person's approval does not lift hostgate's own checks. Returns whether hostgate has answered in time.
pub async fn await_admission(client: &Client, join: &Join) -> Result<bool> {
    let (api, name) = (Api::<Csr>::all(client.clone()), join.csr.name_any());
    let admission = async {
        loop {
            match Stage::of(&api.get(&name).await?) {
                Stage::Refused { reason, message } => {
                    bail!("hostgate did not admit the host {} ({reason}): {message}", join.host)
                }
                Stage::Admitted(_) => return Ok(true),
                Stage::Pending | Stage::ApprovedByOther => sleep(Duration::from_millis(50)).await,
            }
        }
    };
    timeout(Duration::from_secs(10), admission).await.unwrap_or(Ok(false))
}

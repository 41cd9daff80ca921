//! Files a CertificateSigningRequest for a caller, and shows each caller its own.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::{ByteString, api::certificates::v1::CertificateSigningRequestSpec};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    account::Account,
    limits::RateLimiter,
    refusal::{self, Outcome, Refusal},
};
use crate::{
    api::{
        caller::Caller,
        csr::{Csr, Stage},
        names::{GATEWAY_SIGNER, PREFIX},
        syntax,
    },
    k8s::{
        watch::{self, Change},
        whoami,
    },
};

/// A request that the watch has not shown by then was never filed.
const FILING_TIMEOUT: Duration = Duration::from_secs(30);

pub fn selector() -> ListParams {
    ListParams::default().fields(&format!("spec.signerName={GATEWAY_SIGNER}"))
}

#[derive(Default)]
pub struct Csrs {
    /// By name, whichever replica filed them.
    pending: Mutex<HashMap<String, Pending>>,
    rates: RateLimiter<Account>,
}

struct Pending {
    /// Whether a certificate is held does not matter here, since the approver answers a host at once.
    account: Account,
    /// Until the watch has shown it.
    filed_at: Option<Instant>,
}

/// Anyone who may file a request can write its first line, and must not use up that caller's room with it.
fn filed_for(csr: &Csr) -> Option<Caller> {
    let is_own = csr.spec.username.as_deref().is_some_and(whoami::is_own_account);
    Caller::of(csr).filter(|_| is_own).map(|(caller, _)| caller)
}

/// Only what the agent has a say in is taken from it.
fn for_the_approver(caller: &Caller, sent: Csr) -> Csr {
    let mut annotations = sent.metadata.annotations;
    annotations.iter_mut().for_each(|all| all.retain(|key, _| key.starts_with(PREFIX)));
    let spec = CertificateSigningRequestSpec {
        request: ByteString(caller.filed(&sent.spec.request.0)),
        signer_name: GATEWAY_SIGNER.into(),
        usages: sent.spec.usages,
        expiration_seconds: sent.spec.expiration_seconds,
        ..Default::default()
    };
    Csr {
        metadata: ObjectMeta { name: sent.metadata.name, annotations, ..Default::default() },
        spec,
        status: None,
    }
}

/// Without what it says of hostgate's account.
fn for_the_caller(mut csr: Csr) -> Csr {
    csr.metadata.managed_fields = None;
    csr.spec =
        CertificateSigningRequestSpec { username: None, uid: None, groups: None, extra: None, ..csr.spec };
    csr
}

impl Csrs {
    /// Keeps count of the pending ones, until it is dropped.
    pub async fn follow(&self, client: &Client) {
        let on_change = |change: Change<Csr>| {
            let mut pending = self.pending.lock();
            match change {
                Change::ListBegan => pending.retain(|_, request| request.filed_at.is_some()),
                Change::Listed(csr) | Change::Seen(csr) => {
                    pending.remove(&csr.name_any());
                    if let Some(caller) = filed_for(&csr).filter(|_| Stage::of(&csr) == Stage::Pending) {
                        pending.insert(
                            csr.name_any(),
                            Pending { account: Account::of(&caller, true), filed_at: None },
                        );
                    }
                }
                Change::Gone(key) => _ = pending.remove(&key.name),
                _ => {}
            }
        };
        watch::follow(Api::all(client.clone()), selector(), on_change).await;
    }

    pub async fn file(&self, client: &Client, caller: &Caller, account: Account, sent: Csr) -> Outcome<Csr> {
        let name = sent.name_any();
        if !syntax::is_subdomain(&name) {
            return Err(refusal::status(422, "Invalid", "the request needs a metadata.name"));
        }
        self.make_room(&name, Account::of(caller, true), account).map_err(Refusal::answer)?;
        let filed =
            Api::all(client.clone()).create(&PostParams::default(), &for_the_approver(caller, sent)).await;
        if filed.is_err() {
            self.pending.lock().retain(|other, request| *other != name || request.filed_at.is_none());
        }
        filed.map(for_the_caller).map_err(refusal::from_api)
    }

    fn make_room(&self, name: &str, owner: Account, payer: Account) -> Result<(), Refusal> {
        let (mut pending, now) = (self.pending.lock(), Instant::now());
        pending.retain(|_, request| request.filed_at.is_none_or(|time| now - time < FILING_TIMEOUT));
        if pending.values().filter(|request| request.account == owner).count() >= owner.max_pending_csrs() {
            return Err(Refusal::TooManyPending);
        }
        let rate = payer.csr_rate();
        self.rates.take(payer, rate, now, Duration::ZERO).ok_or(Refusal::TooManyRequests)?;
        pending.entry(name.into()).or_insert(Pending { account: owner, filed_at: Some(now) });
        Ok(())
    }
}

/// Another's request reads as one that does not exist.
pub async fn get(client: &Client, caller: &Caller, name: &str) -> Outcome<Csr> {
    let absent = || refusal::status(404, "NotFound", "the caller has no such request");
    if !syntax::is_subdomain(name) {
        return Err(absent());
    }
    let found = Api::<Csr>::all(client.clone()).get_opt(name).await.map_err(refusal::from_api)?;
    let is_own = |csr: &Csr| filed_for(csr).as_ref() == Some(caller);
    found.filter(is_own).map(for_the_caller).ok_or_else(absent)
}

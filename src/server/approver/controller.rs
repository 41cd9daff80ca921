//! Watches CSRs, gathers the facts for each, and writes the verdict.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{OptionFuture, join_all};
use kube::{Api, Client, ResourceExt, api::ListParams};
use tokio::time::timeout;

use super::{
    admit::{Batch, Outcome, Store},
    announce::{self, Case},
    backlog::{Backlog, Job},
    csr::inspect::{Request, inspect},
    history,
    record::Signed,
    settings::Approver,
    token::{self, Ledger, Token},
    tpm::{self, evidence::Attestation},
};
use crate::{
    api::{
        audit::action::Action,
        csr::{Csr, Door, Requester, Stage},
        denial::Denial,
        host::Host,
        manual_approval,
        subject::ObjectKey,
    },
    k8s::{
        clock,
        queue::{Queue, note_failure},
        watch::{self, Change},
        whoami,
    },
    store::hosts,
};

const CONTROLLER: &str = "approver";
const SENDERS_AT_ONCE: usize = 8;
/// Below the queue's own limit, which would drop the jobs that were taken.
const BATCH_TIMEOUT: Duration = Duration::from_secs(45);
/// How soon a request that waits for a person is denied, once its token or name is gone.
const RECHECK: Duration = Duration::from_secs(10);

impl Approver {
    /// Runs until it is dropped, and retries every error. Several may run at once.
    pub async fn run(&self) {
        run(self).await;
    }

    fn requester_of(&self, csr: &Csr) -> Option<Requester> {
        Requester::of(csr, self.byoh, whoami::is_own_account)
    }
}

async fn run(approver: &Approver) {
    announce::zero_the_counters();
    let (backlog, queue) = (Backlog::default(), Queue::default());
    let on_change = |change: Change<Csr>| {
        let is_news = matches!(change, Change::Seen(_));
        let (Change::Listed(csr) | Change::Seen(csr)) = change else { return };
        let Some(requester) = approver.requester_of(&csr) else { return };
        let signed = match Stage::of(&csr) {
            Stage::Pending | Stage::ApprovedByOther => None,
            Stage::Admitted(Some(pem)) => match Signed::read(&csr.uid().unwrap_or_default(), pem) {
                None => return,
                signed => signed,
            },
            Stage::Refused { reason: manual_approval::DENIED, .. } if is_news => {
                return announce::log_decision(
                    Action::Denied,
                    &csr,
                    &inspect(&csr, &requester, Duration::MAX).0,
                );
            }
            Stage::Admitted(None) | Stage::Refused { .. } => return,
        };
        backlog.add(&requester, csr.name_any(), signed, !is_news);
        queue.add(requester);
    };
    let follow = async |door: Door| {
        if door == Door::Gateway {
            // Until that is known, the gateway's own requests would look foreign.
            whoami::own_account(&approver.client).await;
        }
        let config = ListParams::default().fields(&format!("spec.signerName={}", door.signer()));
        watch::follow(Api::all(approver.client.clone()), config, &on_change).await;
    };
    tokio::join!(
        OptionFuture::from(approver.direct_access.then(|| follow(Door::Direct))),
        OptionFuture::from(approver.gateway.then(|| follow(Door::Gateway))),
        queue.run(CONTROLLER, SENDERS_AT_ONCE, |requester| SenderWorker { approver, requester }
            .work(&backlog)),
    );
}

/// What is left to do about a CSR.
enum Next {
    Nothing,
    Retry,
    AwaitPerson,
}

struct SenderWorker<'a> {
    approver: &'a Approver,
    requester: Requester,
}

impl SenderWorker<'_> {
    async fn work(self, backlog: &Backlog) -> Result<Option<Duration>> {
        let (to_record, to_judge): (Vec<Job>, Vec<Job>) =
            backlog.take(&self.requester).into_iter().partition(|job| job.signed.is_some());
        let both = async {
            tokio::join!(join_all(to_record.iter().map(|job| self.record(job))), self.judge(&to_judge))
        };
        let (recorded, judged) = timeout(BATCH_TIMEOUT, both).await.unwrap_or_default();
        for (jobs, nexts) in [(to_record, recorded), (to_judge, judged)] {
            let mut nexts = nexts.into_iter();
            for mut job in jobs {
                let delay = match nexts.next().unwrap_or(Next::Retry) {
                    Next::Nothing => continue,
                    Next::Retry => job.delays.next(),
                    Next::AwaitPerson => {
                        job.is_announced = true;
                        RECHECK
                    }
                };
                backlog.put_back(&self.requester, job, delay);
            }
        }
        Ok(backlog.next_due(&self.requester))
    }

    async fn record(&self, job: &Job) -> Next {
        let Some(signed) = &job.signed else { return Next::Nothing };
        signed
            .record(&self.approver.client)
            .await
            .map_or_else(|error| retry(&job.csr, &error), |()| Next::Nothing)
    }

    async fn judge(&self, jobs: &[Job]) -> Vec<Next> {
        if jobs.is_empty() {
            return Vec::new();
        }
        let (token, found) = tokio::join!(self.token(), join_all(jobs.iter().map(|job| self.open(job))));
        let requests: Vec<&Request> =
            found.iter().flatten().filter_map(|(_, request)| request.as_ref().ok()).collect();
        let Approver { client, checks, default_namespace, .. } = self.approver;
        let batch = Batch { store: client, checks, default_namespace, now: clock::now() };
        let admission = async {
            let token = token?;
            let namespace =
                token.as_ref().ok().map(|token| token.scope.namespace_or(default_namespace).to_owned());
            anyhow::Ok((namespace, batch.admit(token, &requests).await?))
        };
        let (namespace, mut outcomes) = match admission.await {
            Ok((namespace, outcomes)) => (namespace, outcomes.into_iter()),
            Err(error) => {
                note_failure(CONTROLLER, &self.requester, &error);
                return Vec::new();
            }
        };
        let verdicts = jobs.iter().zip(found).map(|(job, found)| {
            let verdict = found.map(|(case, request)| match request {
                Ok(_) => (case, outcomes.next().unwrap_or(Outcome::AwaitOthers)),
                Err(denial) => (case, Outcome::Deny(denial)),
            });
            self.conclude(job, verdict, namespace.as_deref())
        });
        join_all(verdicts).await
    }

    async fn token(&self) -> Result<Result<Token, String>> {
        if let Requester::JoinToken(name) = &self.requester {
            return token::join_tokens::read(&self.approver.client, name).await;
        }
        match self.requester.token_id().zip(self.requester.token_group()) {
            Some((id, group)) => token::store::read(&self.approver.client, id, group).await,
            None => Ok(Err("is not a bootstrap token".into())),
        }
    }

    /// Reads the CSR live: judging one that is long settled could bring a deleted Host back.
    async fn open(&self, job: &Job) -> Result<(Case<'_>, Result<Request, Denial>), Next> {
        let client = &self.approver.client;
        let api = Api::<Csr>::all(client.clone());
        let found = api.get_opt(&job.csr).await.context("cannot read the CSR");
        let is_open = |csr: &Csr| {
            self.approver.requester_of(csr).as_ref() == Some(&self.requester)
                && matches!(Stage::of(csr), Stage::Pending | Stage::ApprovedByOther)
        };
        let csr = found.map_err(|error| retry(&job.csr, &error))?.filter(is_open).ok_or(Next::Nothing)?;
        let (applicant, mut request) = inspect(&csr, &self.requester, self.approver.max_cert_lifetime);
        let mut proof = None;
        if let Ok(request) = &mut request {
            let first = OptionFuture::from(tpm::challenged_request(&csr).map(|name| api.get_opt(name))).await;
            let first = first
                .transpose()
                .context("cannot read the challenge")
                .map_err(|error| retry(&job.csr, &error))?;
            let first = first.flatten();
            request.attestation = tpm::judge(request, &csr, first.as_ref());
            if matches!(self.requester, Requester::Token(_) | Requester::JoinToken(_)) {
                let has_waited = request.is_approved_by_other || (job.is_backlog && !job.is_announced);
                let found = history::look_up(client, &csr, first.as_ref(), &request.host, has_waited).await;
                request.history = found.map_err(|error| retry(&job.csr, &error))?;
            }
            if let Attestation::Proved(evidence) = &request.attestation {
                proof = Some(evidence.clone());
            }
        }
        Ok((Case { client, csr, requester: &self.requester, applicant, proof }, request))
    }

    async fn conclude(
        &self,
        job: &Job,
        verdict: Result<(Case<'_>, Outcome), Next>,
        namespace: Option<&str>,
    ) -> Next {
        let written = match verdict {
            Ok((case, Outcome::Approve)) => case.approve().await,
            Ok((case, Outcome::Deny(denial))) => case.deny(denial, namespace).await,
            Ok((case, Outcome::Challenge { evidence, has_host })) => {
                case.challenge(&evidence, has_host).await
            }
            // The write brings the request back.
            Ok((case, Outcome::AwaitPerson { has_host }))
                if let Some(csr) = case.prepared_to_wait(has_host) =>
            {
                case.save(&csr).await
            }
            Ok((_, Outcome::Failed(error))) => Err(error),
            Ok((_, Outcome::AwaitOthers | Outcome::AwaitUse)) => return Next::Retry,
            Ok((case, Outcome::AwaitPerson { .. })) => {
                if !job.is_announced {
                    case.ask_for_a_person().await;
                }
                return Next::AwaitPerson;
            }
            Err(next) => return next,
        };
        written.map_or_else(|error| retry(&job.csr, &error), |()| Next::Nothing)
    }
}

/// An error is never a denial.
fn retry(csr: &str, error: &anyhow::Error) -> Next {
    note_failure(CONTROLLER, &csr, error);
    Next::Retry
}

impl Store for Client {
    async fn host(&self, key: &ObjectKey) -> Result<Option<Host>> {
        hosts::get(self, key).await
    }

    async fn save_host(&self, old: Option<&Host>, new: &Host) -> Result<()> {
        hosts::save(self, old, new).await.map(drop)
    }

    async fn save_ledger(&self, token: &Token, ledger: &Ledger) -> Result<Option<String>> {
        match token.door {
            Door::Direct => token::store::save_ledger(self, token, ledger).await,
            Door::Gateway => token::join_tokens::save_ledger(self, token, ledger).await,
        }
    }
}

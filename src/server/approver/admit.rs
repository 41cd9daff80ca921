//! Takes one sender's requests to their outcomes: judge, reserve uses, write Hosts, spend the uses.
//!
//! Each write is a compare-and-swap on what was judged, so any number of replicas may do this at once and stop
//! at any point. A whole batch shares the two writes of the token.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use jiff::Timestamp;

use super::{
    check::{Check, Opinion},
    csr::inspect::Request,
    decide::{Facts, Grant, Halt, decide},
    token::{Ledger, Room, Token, ledger},
    tpm::evidence::Evidence,
};
use crate::{
    api::{
        denial::{Denial, Reason},
        host::Host,
        subject::ObjectKey,
    },
    k8s::error::explain,
};

const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// The Kubernetes API, as far as an admission touches it.
pub trait Store {
    async fn host(&self, key: &ObjectKey) -> Result<Option<Host>>;
    /// Fails unless the Host is still `old`.
    async fn save_host(&self, old: Option<&Host>, new: &Host) -> Result<()>;
    /// Fails unless the token is still as it was read. Returns its new revision.
    async fn save_ledger(&self, token: &Token, ledger: &Ledger) -> Result<Option<String>>;
}

#[derive(Debug)]
pub enum Outcome {
    /// The Host holds the key, and the use is spent.
    Approve,
    Deny(Denial),
    /// It is to be closed with a challenge for its TPM.
    Challenge {
        evidence: Box<Evidence>,
        has_host: bool,
    },
    /// It passes every check, but its token is `--manual`.
    AwaitPerson {
        has_host: bool,
    },
    /// It depends on another request that is under way.
    AwaitOthers,
    /// The token's last uses are reserved for others.
    AwaitUse,
    Failed(anyhow::Error),
}

pub struct Batch<'a, S> {
    pub store: &'a S,
    pub checks: &'a [Box<dyn Check>],
    pub default_namespace: &'a str,
    pub now: Timestamp,
}

type Hosts = BTreeMap<ObjectKey, Result<Option<Host>>>;

impl<S: Store> Batch<'_, S> {
    /// One outcome for each request. After an error, none of them may be approved.
    ///
    /// `token` is read before the Hosts are: the other way round, a Host that another replica has just
    /// admitted would look new, and be charged again.
    pub async fn admit(
        &self,
        mut token: Result<Token, String>,
        requests: &[&Request],
    ) -> Result<Vec<Outcome>> {
        let stored_ledger = token.as_ref().map(|token| token.ledger.clone()).unwrap_or_default();
        let hosts = self.read_hosts(requests, &stored_ledger).await;
        if let Ok(token) = &mut token {
            for (key, host) in &hosts {
                if let Ok(host) = host {
                    token.ledger.settle(key, host.as_ref());
                }
            }
            token.ledger.free_abandoned_without_a_host(self.now);
        }
        let stored =
            |request: &Request| hosts.get(&request.host).and_then(|host| host.as_ref().ok()?.as_ref());

        let usable = token.as_ref().map_err(String::as_str);
        let mut grants = join_all(requests.iter().map(|request| self.judge(request, usable, &hosts))).await;
        let mut names = BTreeSet::new();
        for (request, grant) in requests.iter().zip(&mut grants) {
            let Ok(Grant { spends_a_use, .. }) = *grant else { continue };
            let booked = match &mut token {
                // Of two keys for one name, the second is judged when the first has its answer.
                _ if names.contains(&request.host) => Err(Outcome::AwaitOthers),
                Ok(token) => book(token, request, spends_a_use, stored(request), self.now),
                Err(_) => Ok(()),
            };
            match booked {
                Ok(()) => _ = names.insert(&request.host),
                Err(outcome) => *grant = Err(outcome),
            }
        }
        let reserved_ledger = self.save(&mut token, stored_ledger).await?;

        let writes =
            requests.iter().zip(grants).map(|(request, grant)| self.carry_out(stored(request), grant));
        let mut outcomes = join_all(writes).await;
        if let Ok(token) = &mut token {
            // A Host that was deleted may well have had the key, and a fence would make it again.
            let is_over = |outcome: &Outcome| {
                matches!(
                    outcome,
                    Outcome::Approve | Outcome::Deny(Denial { reason: Reason::HostRemoved, .. })
                )
            };
            let admitted = requests.iter().zip(&outcomes).filter(|(_, outcome)| is_over(outcome));
            admitted.for_each(|(request, _)| token.ledger.spend(&request.host, &request.key));
        }
        self.save(&mut token, reserved_ledger).await?;

        if let Ok(token) = &token
            && let Some(waiting) = outcomes.iter_mut().find(|outcome| matches!(outcome, Outcome::AwaitUse))
        {
            let abandoned = token.ledger.abandoned(self.now);
            let fences = abandoned.difference(&names).map(|name| self.fence(name, &hosts));
            if let Some(error) = join_all(fences).await.into_iter().find_map(Result::err) {
                *waiting = Outcome::Failed(error);
            }
        }
        Ok(outcomes)
    }

    /// Makes the write that a use was reserved for fail, should it still come. The next pass then frees the use.
    async fn fence(&self, name: &ObjectKey, hosts: &Hosts) -> Result<()> {
        let Some(Ok(stored)) = hosts.get(name) else { return Ok(()) };
        let written = self.store.save_host(stored.as_ref(), &ledger::fenced(name, stored.as_ref())).await;
        written.with_context(|| format!("cannot free the use that is reserved for {name}"))
    }

    async fn read_hosts(&self, requests: &[&Request], ledger: &Ledger) -> Hosts {
        let named = requests.iter().map(|request| &request.host).chain(ledger.reserved_hosts());
        let keys: BTreeSet<ObjectKey> = named.cloned().collect();
        let read = async |key: ObjectKey| {
            // A BYOH host has no namespace, and no Host.
            let host = if key.namespace.is_empty() { Ok(None) } else { self.store.host(&key).await };
            (key, host)
        };
        join_all(keys.into_iter().map(read)).await.into_iter().collect()
    }

    async fn judge(
        &self,
        request: &Request,
        token: Result<&Token, &str>,
        hosts: &Hosts,
    ) -> Result<Grant, Outcome> {
        let host = match hosts.get(&request.host) {
            Some(Ok(host)) => host.as_ref(),
            Some(Err(error)) => return Err(Outcome::Failed(anyhow!(explain(error)))),
            None => return Err(Outcome::AwaitOthers),
        };
        let facts = Facts { request, token, host, default_namespace: self.default_namespace, now: self.now };
        let grant = decide(&facts).map_err(|halt| match halt {
            Halt::Deny(denial) => Outcome::Deny(denial),
            Halt::Challenge(evidence) => Outcome::Challenge { evidence, has_host: host.is_some() },
        })?;
        for check in self.checks {
            let answer = tokio::time::timeout(CHECK_TIMEOUT, check.check(request)).await;
            let opinion =
                answer.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(anyhow::Error::from_boxed);
            match opinion.context("an extra check failed").map_err(Outcome::Failed)? {
                Opinion::NoObjection => {}
                Opinion::Deny(message) => return Err(Outcome::Deny(Reason::PolicyDenied.because(message))),
            }
        }
        Ok(grant)
    }

    async fn carry_out(&self, old: Option<&Host>, grant: Result<Grant, Outcome>) -> Outcome {
        match grant {
            Ok(Grant { host: Some(new), .. }) if old != Some(&new) => {
                self.store.save_host(old, &new).await.map_or_else(Outcome::Failed, |()| Outcome::Approve)
            }
            Ok(_) => Outcome::Approve,
            Err(outcome) => outcome,
        }
    }

    /// Stores the token's ledger if it differs from `stored`, and returns what is stored now.
    async fn save(&self, token: &mut Result<Token, String>, stored: Ledger) -> Result<Ledger> {
        match token {
            Ok(token) if token.ledger != stored => {
                token.version = self.store.save_ledger(token, &token.ledger).await?;
                Ok(token.ledger.clone())
            }
            _ => Ok(stored),
        }
    }
}

/// The last check, `TokenExhausted`, and the reservation. A request that waits for a person reserves nothing.
fn book(
    token: &mut Token,
    request: &Request,
    spends: bool,
    host: Option<&Host>,
    now: Timestamp,
) -> Result<(), Outcome> {
    let room = if spends {
        token.ledger.room_for(&request.host, &request.key, token.scope.uses)
    } else {
        Room::Free
    };
    match room {
        Room::Exhausted => Err(Outcome::Deny(Reason::TokenExhausted.because(format!(
            "the token {} has admitted its {} host(s); make another with `hostgate token create`",
            token.id, token.scope.uses
        )))),
        _ if token.scope.manual && !request.is_approved_by_other => {
            Err(Outcome::AwaitPerson { has_host: host.is_some() })
        }
        Room::Contended => Err(Outcome::AwaitUse),
        Room::Free => {
            if spends {
                token.ledger.reserve(&request.host, &request.key, host, now);
            }
            Ok(())
        }
    }
}

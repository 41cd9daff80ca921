//! The checks on who is asking, from `TokenInvalid` to `NameTaken`, and what an approval does to the Host.

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    csr::inspect::{self, Request},
    history::History,
    token::{Token, TpmPolicy},
    tpm::evidence::{Attestation, Evidence},
};
use crate::{
    api::{
        csr::Requester,
        denial::{Denial, Reason},
        host::Host,
        identity::{Identity, Key},
        subject::ObjectKey,
        time,
    },
    server::pool::life::{self, Transition},
};

pub struct Facts<'a> {
    pub request: &'a Request,
    /// The sender's token, read live; or why it has none that is usable.
    pub token: Result<&'a Token, &'a str>,
    /// The Host that the request names, read after the token.
    pub host: Option<&'a Host>,
    pub default_namespace: &'a str,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub struct Grant {
    /// The Host as it must be stored before the approval. BYOH hosts have none.
    pub host: Option<Host>,
    pub spends_a_use: bool,
}

#[derive(Debug)]
pub enum Halt {
    Deny(Denial),
    /// Nothing is wrong so far, and the TPM has yet to prove this.
    Challenge(Box<Evidence>),
}

impl From<Denial> for Halt {
    fn from(denial: Denial) -> Self {
        Self::Deny(denial)
    }
}

pub fn decide(facts: &Facts<'_>) -> Result<Grant, Halt> {
    match &facts.request.requester {
        Requester::Token(_) | Requester::JoinToken(_) => {
            let token = live_token(facts)?;
            namespace_in_scope(facts, token)?;
            name_in_scope(facts, token)?;
            not_revoked(facts)?;
            key_in_scope(facts, token)?;
            not_from_before_a_reset(facts)?;
            not_removed(facts, token)?;
            attested(facts, token.scope.tpm)?;
            Ok(join(facts, token)?)
        }
        Requester::Host(_) | Requester::GatewayHost(_) => {
            not_revoked(facts)?;
            let grant = renewal(facts)?;
            attested(facts, None).map(|()| grant)
        }
        Requester::ByohToken(_) => {
            let token = live_token(facts)?;
            name_in_scope(facts, token)?;
            key_in_scope(facts, token)?;
            attested(facts, token.scope.tpm)?;
            let is_new = !token.ledger.has_paid_for(&facts.request.host, &facts.request.key);
            Ok(Grant { host: None, spends_a_use: token.scope.is_limited() && is_new })
        }
        Requester::Foreign(_) => Err(inspect::foreign().into()),
    }
}

/// The API server goes on accepting a deleted or expired token for some seconds.
fn live_token<'a>(facts: &Facts<'a>) -> Result<&'a Token, Denial> {
    let fault = match facts.token {
        Ok(token) if token.has_expired(facts.now) => "has expired",
        Ok(token) => return Ok(token),
        Err(fault) => fault,
    };
    let id = facts.request.token_id().map_or_else(|| facts.request.requester(), Into::into);
    Err(Reason::TokenInvalid
        .because(format!("the token {id} {fault}; make another with `hostgate token create`")))
}

/// One site's token must not put hosts into another's pool.
fn namespace_in_scope(facts: &Facts<'_>, token: &Token) -> Result<(), Denial> {
    let (allowed, asked) = (token.scope.namespace_or(facts.default_namespace), &facts.request.host.namespace);
    Reason::OutOfScope.unless(allowed == asked, || {
        format!(
            "the token {} is for the namespace {allowed}, not {asked}; ask for that, or use another token",
            token.id
        )
    })
}

fn name_in_scope(facts: &Facts<'_>, Token { id, scope, .. }: &Token) -> Result<(), Denial> {
    let host = &facts.request.host;
    Reason::OutOfScope.unless(scope.covers_name(&host.name), || {
        let glob = scope.host.as_deref().unwrap_or_default();
        format!(
            "the token {id} is for hosts named {glob}, not {}; set --name, or use another token",
            host.name
        )
    })?;
    Reason::OutOfScope.unless(!scope.existing_only || facts.host.is_some(), || {
        format!("the token {id} admits only Hosts made in advance; create the Host {host} first")
    })?;
    Reason::OutOfScope.unless(scope.tpm != Some(TpmPolicy::Pinned) || pin(facts).is_some(), || {
        format!("the token {id} admits only pinned Hosts; set spec.tpm of the Host {host} to the box's `hostgate tpm-id`")
    })?;
    // Otherwise one Cluster's token could take a place, and so a plan, in another.
    match (&scope.cluster, facts.host.and_then(Host::cluster_name)) {
        (Some(allowed), Some(bound)) => Reason::OutOfScope.unless(allowed == bound, || {
            format!(
                "the token {id} is for the Cluster {allowed}, but the Host {host} is bound to another; use a token \
                 for that"
            )
        }),
        _ => Ok(()),
    }
}

fn not_revoked(facts: &Facts<'_>) -> Result<(), Denial> {
    Reason::HostRevoked.unless(!facts.host.is_some_and(Host::is_revoked), || {
        let host = &facts.request.host;
        format!("the Host {host} is revoked; to use the name again, run `hostgate host reset --unrevoke`, or delete it")
    })
}

/// A handover puts one token on every box. It must not bring back a box that was removed or reset since.
fn key_in_scope(facts: &Facts<'_>, token: &Token) -> Result<(), Denial> {
    let identity = facts.host.and_then(Host::identity);
    let is_held = identity.is_some_and(|identity| identity.key(&facts.request.key).is_some());
    Reason::OutOfScope.unless(is_held || !token.scope.recover_only, || {
        format!(
            "the token {} only certifies keys that Hosts hold, and no Host {} holds this one; move or restore that \
             Host, or join with another token",
            token.id, facts.request.host
        )
    })
}

/// A request that the old machine left waiting must not take the name back.
fn not_from_before_a_reset(facts: &Facts<'_>) -> Result<(), Denial> {
    let is_later =
        facts.host.and_then(|host| host.spec.reset_at).is_none_or(|reset| facts.request.created > reset);
    Reason::NotOwner.unless(is_later, || {
        format!("the request is older than the reset of the Host {}; send a new one", facts.request.host)
    })
}

/// A Host that a request made again would have lost its pin or its ban, and a reset would be undone.
fn not_removed(facts: &Facts<'_>, token: &Token) -> Result<(), Denial> {
    let Request { host, key, history, is_rejoin, created, .. } = facts.request;
    let is_removed = match facts.host {
        // A finalizer holds it. Told to ask again, the box would make it anew.
        Some(stored) if let Some(deleted) = &stored.metadata.deletion_timestamp => *created <= deleted.0,
        Some(stored) => *is_rejoin && stored.identity().is_none_or(|held| held.keys().next().is_none()),
        None => *is_rejoin || *history == History::HadHost || token.ledger.has_paid_for(host, key),
    };
    Reason::HostRemoved.unless(!is_removed, || {
        format!("the Host {host} was deleted or reset; to join again, use a new token from `hostgate token create`")
    })?;
    Reason::RequestTooOld.unless(facts.host.is_some() || *history != History::Unknown, || {
        format!("the request has waited too long to tell whether a Host {host} was deleted meanwhile; send a new one")
    })
}

fn pin<'a>(facts: &Facts<'a>) -> Option<&'a String> {
    facts.host?.spec.tpm.as_ref()
}

/// A token, or a copy of a disk, must not be enough where the token or the Host calls for a TPM.
fn attested(facts: &Facts<'_>, policy: Option<TpmPolicy>) -> Result<(), Halt> {
    let (request, pin) = (facts.request, pin(facts));
    let deny = |reason: Reason, message: String| Err(reason.because(message).into());
    match &request.attestation {
        _ if policy.is_none() && pin.is_none() => Ok(()),
        Attestation::Absent => deny(
            Reason::AttestationRequired,
            format!(
                "{} must prove that its key is in a TPM; start the agent with --tpm /dev/tpmrm0",
                request.host
            ),
        ),
        Attestation::Faulty(fault) => deny(Reason::AttestationFailed, format!("the request {fault}")),
        Attestation::Offered(evidence) | Attestation::Proved(evidence)
            if pin.is_some_and(|pin| *pin != evidence.tpm_id()) =>
        {
            let (ObjectKey { name, .. }, id) = (&request.host, evidence.tpm_id());
            deny(
                Reason::AttestationFailed,
                format!(
                    "the Host {} is pinned to another TPM than {id}; for a new board, run `hostgate host reset {name} \
                     --forget-tpm`",
                    request.host
                ),
            )
        }
        Attestation::Offered(_) if request.is_approved_by_other => deny(
            Reason::AttestationRequired,
            "an approval does not replace the TPM's proof; approve the request that answers the challenge"
                .into(),
        ),
        Attestation::Offered(evidence) => Err(Halt::Challenge(evidence.clone())),
        Attestation::Proved(_) => Ok(()),
    }
}

fn join(facts: &Facts<'_>, token: &Token) -> Result<Grant, Denial> {
    let request = facts.request;
    let mut identity = facts.host.and_then(Host::identity).unwrap_or_default();
    let mut host = facts.host.cloned().unwrap_or_default();
    Reason::NameTaken.unless(!host.is_deleting(), || {
        format!("the Host {} is being deleted; ask again when it is gone", request.host)
    })?;
    let is_paid_for = match identity.key(&request.key) {
        // A key that no use was spent on, as in a Host restored without its token's count, still has to pay.
        Some(key)
            if identity.token_id == token.id
                && identity.current.as_ref() == Some(key)
                && !key.has_certificate() =>
        {
            token.ledger.has_paid_for(&request.host, &request.key)
        }
        Some(_) => {
            if identity.token_id != token.id {
                identity.recovery_token_id = Some(token.id.clone());
            }
            true
        }
        // `attested` has checked that this is the Host's own TPM, so it is the same box with a new disk.
        None if pin(facts).is_some() && request.tpm_id().is_some() && identity.keys().next().is_some() => {
            // As the pending key, which no token has to pay for.
            identity.current = None;
            identity.pending = Some(Key::new(&request.key));
            identity.recovery_token_id = Some(token.id.clone()).filter(|id| *id != identity.token_id);
            // The old disk's plan may be to start the cluster. The new one gets its own, as any newcomer.
            host = life::apply(&host, Transition::WithdrawPlan).unwrap_or(host);
            true
        }
        None => {
            // Otherwise any token could take over a running host.
            Reason::NameTaken.unless(identity.keys().next().is_none(), || {
                format!(
                    "the Host {} belongs to another machine, or to an earlier install of this one; give this one \
                     its own --name, or if it replaces that one, run `hostgate host reset {}`",
                    request.host, request.host.name
                )
            })?;
            let joined_at = Some(time::from_second(facts.now.as_second()));
            identity = Identity { token_id: token.id.clone(), joined_at, ..Identity::default() };
            host = adopted(host, &request.host, token);
            // Only here. Anyone with a token can resend a held key's request, with a TPM of their own making.
            if token.scope.tpm == Some(TpmPolicy::FirstUse) {
                host.spec.tpm = host.spec.tpm.or(request.tpm_id());
            }
            false
        }
    };
    Ok(Grant {
        host: Some(expecting(host, identity, request)),
        spends_a_use: token.scope.is_limited() && !is_paid_for,
    })
}

/// What a person wrote on a Host made in advance wins over the token's scope.
fn adopted(mut host: Host, name: &ObjectKey, token: &Token) -> Host {
    host.metadata.namespace = Some(name.namespace.clone());
    host.metadata.name = Some(name.name.clone());
    for (key, value) in &token.scope.labels {
        host.labels_mut().entry(key.clone()).or_insert_with(|| value.clone());
    }
    match &token.scope.cluster {
        Some(cluster) if host.cluster_name().is_none() => {
            life::apply(&host, Transition::Bind { cluster }).unwrap_or(host)
        }
        _ => host,
    }
}

fn renewal(facts: &Facts<'_>) -> Result<Grant, Denial> {
    let (request, username) = (facts.request, facts.request.requester());
    Reason::NotOwner
        .unless(ObjectKey::from_common_name(&username).as_ref() == Some(&request.host), || {
            format!("{username} may renew only its own certificate, not that of {}", request.host)
        })?;
    // A certificate stays valid after its Host was deleted, reset or renewed. It must not get a successor.
    let identity =
        facts.host.filter(|host| !host.is_deleting()).and_then(Host::identity).filter(|identity| {
            request
                .credential_id
                .as_deref()
                .is_some_and(|credential| identity.certificate(credential).is_some())
        });
    let (Some(host), Some(identity)) = (facts.host, identity) else {
        let message = format!(
            "the Host {} does not hold the certificate that asked; join with a new token",
            request.host
        );
        return Err(Reason::NotOwner.because(message));
    };
    // The first to renew would lock the other out, and it may be the copy.
    Reason::HostCloned.unless(!host.is_cloned(), || {
        format!("two boxes report as the Host {}; stop the copy, as `hostgate host get` says", request.host)
    })?;
    Ok(Grant { host: Some(expecting(host.clone(), identity, request)), spends_a_use: false })
}

fn expecting(mut host: Host, mut identity: Identity, request: &Request) -> Host {
    identity.expect(&request.key, &request.uid);
    let proved = request.tpm_id().filter(|id| host.spec.tpm.as_ref() == Some(id));
    if let Some((key, tpm)) = identity.key_mut(&request.key).zip(proved) {
        key.tpm = Some(tpm);
    }
    host.spec.identity = Some(identity);
    host
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Reason::*, *};
    use crate::{
        api::fixtures::{host, issue, merged, now},
        server::approver::fixtures::{request, token},
    };

    /// A change that gives a Host the key `old`, and the pending key `new`.
    fn enrolled(change: Value) -> Option<Value> {
        let mut identity = Identity::default();
        issue(&mut identity, "old", "old-certificate");
        issue(&mut identity, "new", "new-certificate");
        Some(merged(json!({"spec": {"identity": identity}}), change))
    }

    fn verdict(
        request: &Request,
        token: Result<&Token, &str>,
        stored: Option<Value>,
    ) -> Result<Grant, Reason> {
        let stored = stored.map(|change| host("box", change));
        let facts =
            Facts { request, token, host: stored.as_deref(), default_namespace: "default", now: now() };
        decide(&facts).map_err(|halt| match halt {
            Halt::Deny(denial) => denial.reason,
            Halt::Challenge(_) => panic!("no case here has evidence"),
        })
    }

    #[test]
    fn a_join_is_denied_by_the_first_reason_that_applies() {
        let reset_at =
            |time: &str| Some(json!({"metadata": {"annotations": {"hostgate.dev/reset-at": time}}}));
        let deleted_at = |time: &str| enrolled(json!({"metadata": {"deletionTimestamp": time}}));
        let as_it_is: fn(&mut Token) = |_| {};
        for (key, change, stored, expected) in [
            ("k", as_it_is, None, Ok(true)),
            ("k", |t| t.scope.uses = 0, None, Ok(false)),
            ("k", |t| t.expires = Some(now()), None, Err(TokenInvalid)),
            ("k", |t| t.scope.namespace = Some("other".into()), None, Err(OutOfScope)),
            ("k", |t| t.scope.host = Some("box-*".into()), None, Err(OutOfScope)),
            ("k", |t| t.scope.tpm = Some(TpmPolicy::Pinned), Some(json!({})), Err(OutOfScope)),
            ("k", |t| t.scope.tpm = Some(TpmPolicy::FirstUse), None, Err(AttestationRequired)),
            ("old", as_it_is, enrolled(json!({"spec": {"tpm": "pin"}})), Err(AttestationRequired)),
            ("k", |t| t.scope.recover_only = true, None, Err(OutOfScope)),
            ("k", |t| t.scope.recover_only = true, Some(json!({})), Err(OutOfScope)),
            ("k", |t| t.scope.recover_only = true, enrolled(json!({})), Err(OutOfScope)),
            ("old", |t| t.scope.recover_only = true, enrolled(json!({})), Ok(false)),
            ("k", |t| t.scope.existing_only = true, None, Err(OutOfScope)),
            ("k", |t| t.scope.existing_only = true, Some(json!({})), Ok(true)),
            (
                "k",
                |t| t.scope.cluster = Some("other".into()),
                Some(json!({"spec": {"revoked": true}})),
                Err(OutOfScope),
            ),
            ("k", as_it_is, enrolled(json!({"spec": {"revoked": true}})), Err(HostRevoked)),
            ("k", as_it_is, reset_at("2030-01-01T12:00:00Z"), Err(NotOwner)),
            ("k", as_it_is, reset_at("garbled"), Err(NotOwner)),
            ("k", as_it_is, reset_at("2030-01-01T11:59:59Z"), Ok(true)),
            ("k", as_it_is, enrolled(json!({})), Err(NameTaken)),
            ("old", as_it_is, enrolled(json!({})), Ok(false)),
            ("new", as_it_is, enrolled(json!({})), Ok(false)),
            (
                "new",
                as_it_is,
                enrolled(
                    json!({"spec": {"identity": {"tokenID": "abcdef", "pending": {"certificates": []}}}}),
                ),
                Ok(false),
            ),
            ("old", as_it_is, deleted_at("2030-01-01T12:00:00Z"), Err(HostRemoved)),
            ("old", as_it_is, deleted_at("2030-01-01T11:59:59Z"), Err(NameTaken)),
            (
                "old",
                as_it_is,
                enrolled(json!({"status": {"report": {"credentialID": "new-certificate"}}})),
                Err(NameTaken),
            ),
            (
                "k",
                as_it_is,
                Some(json!({"spec": {"identity": {"tokenID": "abcdef", "current": {"fingerprint": "k"}}}})),
                Ok(true),
            ),
        ] {
            let mut token = token(1);
            change(&mut token);
            let spends =
                verdict(&request("box", key), Ok(&token), stored.clone()).map(|grant| grant.spends_a_use);
            assert_eq!(spends, expected, "{key} {token:?} {stored:?}");
        }
        assert_eq!(verdict(&request("box", "k"), Err("is gone"), None), Err(TokenInvalid));
    }

    #[test]
    fn no_request_undoes_a_removal() {
        use History::*;
        for (history, is_rejoin, is_paid_for, stored, expected) in [
            (NoHost, false, false, None, None),
            (HadHost, false, false, None, Some(HostRemoved)),
            (Unknown, false, false, None, Some(RequestTooOld)),
            (NoHost, true, false, None, Some(HostRemoved)),
            (NoHost, false, true, None, Some(HostRemoved)),
            (HadHost, false, false, Some(json!({})), None),
            (Unknown, false, false, Some(json!({})), None),
            (HadHost, true, false, Some(json!({})), Some(HostRemoved)),
            (HadHost, true, true, enrolled(json!({})), None),
        ] {
            let (mut token, request) = (token(2), Request { history, is_rejoin, ..request("box", "old") });
            if is_paid_for {
                token.ledger.reserve(&request.host, &request.key, None, now());
                token.ledger.spend(&request.host, &request.key);
            }
            assert_eq!(
                verdict(&request, Ok(&token), stored.clone()).err(),
                expected,
                "{request:?} {stored:?}"
            );
        }
    }

    #[test]
    fn only_a_live_certificate_of_the_same_host_renews() {
        let renewed = json!({"status": {"report": {"credentialID": "new-certificate"}}});
        for (sender, certificate, stored, expected) in [
            ("default:box", "old-certificate", enrolled(json!({})), None),
            ("default:box", "new-certificate", enrolled(renewed.clone()), None),
            ("default:box", "old-certificate", enrolled(renewed), Some(NotOwner)),
            (
                "default:box",
                "old-certificate",
                enrolled(json!({"spec": {"revoked": true}})),
                Some(HostRevoked),
            ),
            ("default:box", "old-certificate", Some(json!({})), Some(NotOwner)),
            ("default:box", "old-certificate", None, Some(NotOwner)),
            (
                "default:box",
                "old-certificate",
                enrolled(json!({"metadata": {"deletionTimestamp": now()}})),
                Some(NotOwner),
            ),
            ("default:other", "old-certificate", enrolled(json!({})), Some(NotOwner)),
        ] {
            let requester = Requester::Host(format!("hostgate:host:{sender}"));
            let request =
                Request { requester, credential_id: Some(certificate.into()), ..request("box", "next") };
            assert_eq!(
                verdict(&request, Err(""), stored.clone()).err(),
                expected,
                "{sender} {certificate} {stored:?}"
            );
        }
    }

    #[test]
    fn a_host_made_in_advance_keeps_what_a_person_wrote() {
        let mut token = token(1);
        token.scope.labels = [("rack".into(), "token".into()), ("site".into(), "token".into())].into();
        let stored = json!({"metadata": {"labels": {"rack": "person"}}, "spec": {"unschedulable": true}});
        let host = verdict(&request("box", "k"), Ok(&token), Some(stored)).unwrap().host.unwrap();
        assert_eq!(json!(host.labels()), json!({"rack": "person", "site": "token"}));
        assert!(host.is_unschedulable() && host.cluster_name() == Some("edge"));
    }
}

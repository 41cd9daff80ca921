//! When to ask for a certificate, for which key, and what follows from the answer.
//!
//! A token is used only for the first join, after the certificate has expired, or when it is new to this machine.
//! Otherwise a machine with a fleet's token on its disk would undo its own removal. With an expired certificate it
//! cannot learn of a removal, so its request says that it is only to rejoin.

use std::time::Duration;

use super::{Action, Answer, Facts, Lifecycle, NextState, Receipt, Request, Retry, Setback, out_of_step};
use crate::{
    agent::{
        error::{AgentError, Kind},
        state::identity::{Credential, Credentials, KeyHandle, PendingRequest},
    },
    api::{
        csr::MIN_LIFETIME_SECONDS,
        denial::{LifetimeLimit, Reason},
        subject::ObjectKey,
        text::printable,
    },
    k8s::endpoint::Endpoint,
};

/// Each failed renewal leaves a CSR behind.
const LONGEST_RENEWAL_DELAY: Duration = Duration::from_mins(30);

impl Lifecycle {
    pub(super) fn renew_if_due(&mut self, facts: &Facts) -> Action {
        let Credentials { current: Some(current), next, .. } = &self.credentials else {
            return out_of_step();
        };
        let begun = next.as_ref().filter(|next| {
            next.key != current.key && next.host == current.host && next.endpoint == current.endpoint
        });
        let is_due = (self.round.receipt.zip(current.issued_at))
            .is_some_and(|(Receipt { at, validity }, issued_at)| validity.is_due(issued_at, at));
        let is_wanted = is_due || facts.wants_new_key || (begun.is_some() && self.has_next_failed());
        // The next certificate is waiting for hostgate or for the TPM, and another would be no faster.
        let must_wait = matches!(
            self.round.next,
            Some(Setback::NotRecorded | Setback::Failed(AgentError { kind: Kind::Waiting, .. }))
        ) || self.renewal_retry.as_ref().is_some_and(|retry| !retry.is_due(facts));
        if facts.is_on_trial || !is_wanted || must_wait {
            return Action::Finish(Ok(()));
        }
        self.certify_or_make(facts, begun.map(|next| next.key.clone()))
    }

    /// No certificate can report, so this joins if it may.
    pub(super) fn recover(&mut self, facts: &Facts) -> Action {
        let held = &self.credentials;
        let has_new_token = facts.bootstrap.as_ref().is_ok_and(|bootstrap| !held.has_seen(&bootstrap.digest));
        let obstacle = match (&self.round.next, &held.ejected, &facts.bootstrap) {
            (Some(setback @ Setback::NotRecorded), ..) => setback.failure(),
            _ if has_new_token => return self.join(facts),
            (Some(setback), Some(why), _) => {
                let AgentError { kind, message } = setback.failure();
                kind.because(format!(
                    "{}, and its newer certificate cannot report: {message}",
                    printable(why, 600)
                ))
            }
            (None, Some(why), _) => Kind::Fatal.because(format!(
                "{}. To join again, start the agent with a new token, from `hostgate host reset` or \
                 `hostgate token create`",
                printable(why, 600)
            )),
            (Some(setback @ Setback::Failed(_)), None, _) | (Some(setback), None, Err(_)) => {
                setback.failure()
            }
            (None, None, Err(why)) if held.current.is_some() => Kind::Refused
                .because(format!("the certificate has ended, and a token is needed to recover: {why}")),
            (None, None, Err(why)) => Kind::Fatal.because(why),
            (_, None, Ok(_)) => return self.join(facts),
        };
        Action::Finish(Err(obstacle))
    }

    /// Keeps a key that the Host may hold already, since asking for that again spends no use.
    fn join(&mut self, facts: &Facts) -> Action {
        if let Err(failure) = self.target(facts) {
            return Action::Finish(Err(failure));
        }
        let Credentials { current, next, ejected, .. } = &self.credentials;
        let held = next.as_ref().or(current.as_ref().filter(|_| ejected.is_none()));
        self.certify_or_make(facts, held.map(|held| held.key.clone()))
    }

    fn certify_or_make(&mut self, facts: &Facts, key: Option<KeyHandle>) -> Action {
        match key {
            Some(key) => self.certify(facts, key),
            None => self.take_step(NextState::MakingKey, Action::MakeKey),
        }
    }

    /// The credential that sends this round's request, if that is a renewal.
    fn renewed(&self) -> Option<&Credential> {
        self.credentials.current.as_ref().filter(|_| self.round.is_accepted)
    }

    /// The digest of the token that sends this round's request, if that is a join.
    fn token(&self, facts: &Facts) -> Option<String> {
        facts
            .bootstrap
            .as_ref()
            .ok()
            .filter(|_| !self.round.is_accepted)
            .map(|bootstrap| bootstrap.digest.clone())
    }

    /// Where to ask, and as which Host. A machine that has had a certificate keeps its name.
    fn target(&self, facts: &Facts) -> Result<(Endpoint, ObjectKey), AgentError> {
        if let Some(current) = self.renewed() {
            return Ok((current.endpoint.clone(), current.host.clone()));
        }
        let bootstrap = facts.bootstrap.as_ref().map_err(|why| Kind::Fatal.because(why))?;
        let Credentials { current, next, .. } = &self.credentials;
        let known = current.as_ref().or(next.as_ref().filter(|next| next.certificate.is_some()));
        let name = known.map_or_else(|| facts.name.clone(), |known| Ok(known.host.name.clone()))?;
        Ok((bootstrap.endpoint.clone(), ObjectKey::new(&bootstrap.namespace, name)))
    }

    /// Makes `key` the next one, and follows its request from wherever an earlier try stopped.
    pub(super) fn certify(&mut self, facts: &Facts, key: KeyHandle) -> Action {
        let (endpoint, host) = match self.target(facts) {
            Ok(target) => target,
            Err(failure) => return Action::Finish(Err(failure)),
        };
        let begun = self
            .credentials
            .next
            .take()
            .filter(|next| next.key == key && next.host == host && next.endpoint == endpoint);
        let next = begun.unwrap_or_else(|| Credential::new(endpoint, host.clone(), key));
        let is_asked = next.request.as_ref().is_some_and(|request| request.token == self.token(facts));
        self.credentials.next = Some(next);
        if is_asked {
            self.request(facts, true)
        } else {
            self.take_step(NextState::NamingRequest, Action::NameRequest(host))
        }
    }

    /// The key is on disk before the Host can hold it, or a crash would lose the Host.
    pub(super) fn save_request(&mut self, facts: &Facts, name: String) -> Action {
        let (before, token) = (self.credentials.clone(), self.token(facts));
        let Some(next) = &mut self.credentials.next else { return out_of_step() };
        next.request = Some(PendingRequest { name, token });
        self.take_step(NextState::SavingRequest(before.into()), Action::Save)
    }

    pub(super) fn request(&mut self, facts: &Facts, may_exist: bool) -> Action {
        let Some(Credential { host, key, request: Some(PendingRequest { name, .. }), .. }) =
            self.credentials.next.clone()
        else {
            return out_of_step();
        };
        let (lifetime_seconds, renews) = (self.lifetime_seconds, self.renewed().cloned());
        let is_token_reused = self.token(facts).is_some_and(|digest| self.credentials.has_seen(&digest));
        let request = Request { name, may_exist, host, key, lifetime_seconds, renews, is_token_reused };
        self.take_step(NextState::Requesting, Action::Request(request))
    }

    pub(super) fn answered(&mut self, facts: &Facts, answer: Answer) -> Action {
        let (before, token) = (self.credentials.clone(), self.token(facts));
        let Some(next) = &mut self.credentials.next else { return out_of_step() };
        match answer {
            Answer::Pending(message) => self.give_up(facts, Kind::Waiting.because(message)),
            Answer::Denied { reason, message } => {
                next.request = None;
                let denied = next.clone();
                self.denied(facts, denied, &reason, &message)
            }
            // The certificate is on disk before it reports, since that retires the current one.
            Answer::Issued { certificate, at } => {
                next.request = None;
                next.certificate = Some(certificate);
                next.issued_at = at;
                token.inspect(|digest| self.credentials.note_token(digest));
                if self.credentials.ejected.take().is_some() {
                    self.credentials.current = None;
                }
                self.take_step(NextState::SavingCertificate(before.into()), Action::Save)
            }
        }
    }

    fn denied(&mut self, facts: &Facts, denied: Credential, reason: &str, message: &str) -> Action {
        let Credentials { current, ejected, .. } = &self.credentials;
        let has_another_key =
            ejected.is_none() && current.as_ref().is_some_and(|current| current.key != denied.key);
        let ejected_key = ejected.as_ref().and(current.as_ref()).map(|current| current.key.clone());
        match (reason.parse(), shorter_lifetime(self.lifetime_seconds, message)) {
            (Ok(Reason::LifetimeTooLong), Some(seconds)) => {
                self.lifetime_seconds = seconds;
                self.certify(facts, denied.key)
            }
            (Ok(Reason::RequestTooOld), _) => self.give_up(
                facts,
                Kind::Waiting.because("the request had waited too long, so a new one is sent"),
            ),
            // The key is of a renewal that never reached the Host, so the Host still holds the current one.
            (Ok(Reason::NameTaken), _) if has_another_key && !self.round.is_accepted => {
                self.credentials.next = None;
                self.join(facts)
            }
            // The token may be another cluster's, to which the Host has moved with the key that it held here.
            (Ok(Reason::NameTaken | Reason::OutOfScope), _)
                if let Some(key) = ejected_key.clone().filter(|key| *key != denied.key) =>
            {
                self.certify(facts, key)
            }
            _ => {
                // A fresh join must not be for that key, of which there may be a copy.
                self.credentials.next.take_if(|next| Some(&next.key) == ejected_key.as_ref());
                let message = format!("the request for {} was denied ({reason}): {message}", denied.host);
                if reason.parse() != Ok(Reason::HostRemoved) {
                    return self.give_up(facts, Kind::Refused.because(printable(&message, 1200)));
                }
                // From now on this token asks only to rejoin, also if it never got a certificate.
                self.token(facts).inspect(|digest| self.credentials.note_token(digest));
                self.give_up(facts, Kind::Fatal.because(printable(&message, 1200)))
            }
        }
    }

    pub(super) fn request_failed(&mut self, facts: &Facts, mut failure: AgentError) -> Action {
        if failure.kind == Kind::Unauthorized && !self.round.is_accepted {
            failure.message =
                "the API server does not accept the bootstrap token: it has expired, was revoked, is mistyped, or is \
                               another cluster's; make a new one with `hostgate token create`"
                    .into();
        }
        self.give_up(facts, failure)
    }

    /// Ends a round that got no new certificate to report. For a renewal that is no failure: it is tried again later.
    pub(super) fn give_up(&mut self, facts: &Facts, failure: AgentError) -> Action {
        if !self.round.is_accepted {
            return Action::Finish(Err(failure));
        }
        // Several tries must fit into what is left of the certificate.
        let left = self.round.receipt.and_then(|Receipt { at, validity }| {
            Duration::try_from(validity.not_after.duration_since(at)).ok()
        });
        let longest = LONGEST_RENEWAL_DELAY.min(left.unwrap_or_default() / 4);
        let last = self.renewal_retry.take();
        self.renewal_retry = Some(match failure.kind {
            // Looking at a pending request again leaves nothing behind.
            Kind::Waiting => Retry {
                why: failure.message,
                delay: last.map(|last| last.delay).unwrap_or_default(),
                at: facts.uptime,
            },
            _ => Retry::after(last.as_ref(), failure.message, longest, facts),
        });
        Action::Finish(Ok(()))
    }
}

/// The limit that a denial states, else half; `None` if no shorter lifetime exists.
pub fn shorter_lifetime(asked: i32, denial: &str) -> Option<i32> {
    let stated = LifetimeLimit::from_message(denial).and_then(|limit| limit.seconds.try_into().ok());
    Some(stated.unwrap_or(asked / 2).max(MIN_LIFETIME_SECONDS)).filter(|shorter| *shorter < asked)
}

//! Which certificate reports, where to, and what follows from the reply.

use std::time::Duration;

use super::{
    Action, Facts, Lifecycle, NextState, Receipt, Reply, Retry, Round, Setback, Slot, Wait, out_of_step,
};
use crate::{
    agent::{
        error::{AgentError, Kind},
        state::identity::Credential,
    },
    k8s::endpoint::Endpoint,
};

/// If a certificate is not recorded by then, its CSR is probably gone.
const RECORDING_TIMEOUT: Duration = Duration::from_secs(45);
const LONGEST_ENDPOINT_DELAY: Duration = Duration::from_mins(5);

impl Setback {
    pub(super) fn failure(&self) -> AgentError {
        match self {
            Self::NotRecorded => Kind::Waiting.because("hostgate has not yet accepted the new certificate"),
            Self::Untrusted => Kind::Refused.because(
                "the API server does not trust the new certificate; its --client-ca-file must hold the CA of the \
                 cluster's signer",
            ),
            Self::Failed(failure) => failure.clone(),
        }
    }
}

impl Reply {
    /// `None` if the report was accepted.
    pub fn failure(&self) -> Option<AgentError> {
        Some(match self {
            Self::Accepted(_) => return None,
            Self::Expired => Kind::Refused.because("the certificate has expired"),
            Self::Untrusted => {
                Kind::Unauthorized.because("the API server does not accept this agent's credentials")
            }
            Self::NotRecorded(why) | Self::Withdrawn(why) => Kind::Refused.because(why),
            Self::Failed(failure) => failure.clone(),
        })
    }
}

impl Lifecycle {
    /// The next certificate goes first: if the answer to its report was lost, it has retired the current one.
    pub(super) fn start(&mut self, facts: &Facts) -> Action {
        self.round = Round::default();
        if self.credentials.next.as_ref().is_some_and(|next| next.certificate.is_some()) {
            self.report(facts, Slot::Next)
        } else {
            self.fall_back(facts)
        }
    }

    pub(super) fn report_with_new_certificate(&mut self, facts: &Facts) -> Action {
        self.issued_at = facts.uptime;
        self.round.has_got_certificate = true;
        self.round.next = None;
        self.report(facts, Slot::Next)
    }

    fn fall_back(&mut self, facts: &Facts) -> Action {
        match self.credentials.current {
            Some(_) => self.report(facts, Slot::Current),
            None => self.recover(facts),
        }
    }

    fn report(&mut self, facts: &Facts, slot: Slot) -> Action {
        let Some(credential) = self.slot(slot).clone() else { return out_of_step() };
        let action = Action::Report(credential, self.wait(facts, slot));
        self.take_step(NextState::Reporting(slot), action)
    }

    fn wait(&self, facts: &Facts, slot: Slot) -> Wait {
        if slot == Slot::Next && self.may_yet_be_recorded(facts) {
            Wait::UntilRecorded
        } else {
            Wait::ForAnswer
        }
    }

    fn may_yet_be_recorded(&self, facts: &Facts) -> bool {
        facts.uptime < self.issued_at + RECORDING_TIMEOUT
    }

    /// Another endpoint beside a known token is the same cluster, reached in another way. With a new token it may be
    /// another cluster.
    fn new_endpoint<'a>(&self, facts: &'a Facts, credential: &Credential) -> Option<&'a Endpoint> {
        let bootstrap = facts.bootstrap.as_ref().ok()?;
        (self.credentials.has_seen(&bootstrap.digest) && bootstrap.endpoint != credential.endpoint)
            .then_some(&bootstrap.endpoint)
    }

    /// The stored endpoint is tried before a new one, so that a mistake in the file silences no host.
    pub(super) fn reported(&mut self, facts: &Facts, slot: Slot, reply: Reply) -> Action {
        let Some(credential) = self.slot(slot).clone() else { return out_of_step() };
        let Some(endpoint) = self.new_endpoint(facts, &credential) else {
            self.endpoint_retry = None;
            return self.act_on(facts, slot, reply);
        };
        let is_postponed = self.retry_of(endpoint).is_some_and(|retry| !retry.is_due(facts));
        let wait = match (slot, &reply) {
            (Slot::Current, Reply::Accepted(_)) if is_postponed => return self.act_on(facts, slot, reply),
            (Slot::Current, Reply::Accepted(_)) => Wait::Briefly,
            (Slot::Current, _) | (Slot::Next, Reply::Failed(_)) => self.wait(facts, slot),
            (Slot::Next, _) => return self.act_on(facts, slot, reply),
        };
        let moved = Credential { endpoint: endpoint.clone(), ..credential };
        self.take_step(NextState::ReportingAtNewEndpoint(slot, reply), Action::Report(moved, wait))
    }

    fn retry_of(&self, endpoint: &Endpoint) -> Option<&Retry> {
        self.endpoint_retry.as_ref().filter(|(failed, _)| failed == endpoint).map(|(_, retry)| retry)
    }

    pub(super) fn reported_at_new_endpoint(
        &mut self,
        facts: &Facts,
        slot: Slot,
        first: Reply,
        second: Reply,
    ) -> Action {
        let Ok(bootstrap) = &facts.bootstrap else { return out_of_step() };
        let Some(failure) = second.failure() else {
            self.move_to(slot, &bootstrap.endpoint);
            return self.act_on(facts, slot, second);
        };
        let reply = match (first, second) {
            (accepted @ Reply::Accepted(_), _) => {
                let last = self.retry_of(&bootstrap.endpoint);
                let retry = Retry::after(last, failure.message, LONGEST_ENDPOINT_DELAY, facts);
                self.endpoint_retry = Some((bootstrap.endpoint.clone(), retry));
                accepted
            }
            (Reply::Failed(old), Reply::Failed(_)) => Reply::Failed(old.kind.because(format!(
                "{}; and with the bootstrap kubeconfig's new server settings: {}",
                old.message, failure.message
            ))),
            (Reply::Failed(_), verdict) | (verdict, _) => verdict,
        };
        self.act_on(facts, slot, reply)
    }

    /// A renewal that is under way moves along.
    fn move_to(&mut self, slot: Slot, endpoint: &Endpoint) {
        let old = self.slot(slot).as_ref().map(|credential| credential.endpoint.clone());
        let held = self.credentials.current.iter_mut().chain(&mut self.credentials.next);
        for credential in held.filter(|credential| Some(&credential.endpoint) == old.as_ref()) {
            credential.endpoint = endpoint.clone();
        }
        self.endpoint_retry = None;
    }

    fn act_on(&mut self, facts: &Facts, slot: Slot, reply: Reply) -> Action {
        match slot {
            Slot::Current => self.act_on_current(facts, reply),
            Slot::Next => self.act_on_next(facts, reply),
        }
    }

    fn act_on_next(&mut self, facts: &Facts, reply: Reply) -> Action {
        match reply {
            Reply::Accepted(_) => {
                let promoted = self.credentials.next.take().map(|next| Credential { request: None, ..next });
                self.credentials.current = promoted;
                self.credentials.ejected = None;
                self.renewal_retry = None;
                return Action::Finish(Ok(()));
            }
            Reply::NotRecorded(_) if self.may_yet_be_recorded(facts) => {
                self.round.next = Some(Setback::NotRecorded)
            }
            Reply::NotRecorded(_) | Reply::Expired => {
                let useless = self.credentials.next.take();
                self.credentials.next =
                    useless.map(|next| Credential::new(next.endpoint, next.host, next.key));
            }
            Reply::Withdrawn(why) => {
                self.round.is_next_withdrawn = facts.has_handover;
                self.credentials.next.take_if(|_| !facts.has_handover);
                if self.credentials.current.is_none() {
                    self.eject(why);
                }
            }
            // The certificate is kept: it may work later, and may be the only one that the Host still holds.
            Reply::Untrusted => self.round.next = Some(Setback::Untrusted),
            Reply::Failed(failure) => self.round.next = Some(Setback::Failed(failure)),
        }
        if !self.round.has_got_certificate {
            return self.fall_back(facts);
        }
        let unusable = || Kind::Refused.because("the new certificate has expired or was withdrawn already");
        self.give_up(facts, self.round.next.as_ref().map_or_else(unusable, Setback::failure))
    }

    fn act_on_current(&mut self, facts: &Facts, reply: Reply) -> Action {
        match reply {
            Reply::Accepted(receipt) => self.accepted(facts, receipt),
            Reply::Expired => self.recover(facts),
            Reply::NotRecorded(why) | Reply::Withdrawn(why) => {
                self.eject(why);
                self.recover(facts)
            }
            Reply::Untrusted | Reply::Failed(_)
                if self.may_rejoin(facts, matches!(reply, Reply::Untrusted)) =>
            {
                self.recover(facts)
            }
            Reply::Untrusted | Reply::Failed(_) => Action::Finish(reply.failure().map_or(Ok(()), Err)),
        }
    }

    fn accepted(&mut self, facts: &Facts, receipt: Option<Receipt>) -> Action {
        self.round.is_accepted = true;
        self.round.receipt = receipt;
        self.credentials.ejected = None;
        self.credentials.next.take_if(|_| self.round.is_next_withdrawn);
        let Some(current) = &mut self.credentials.current else { return out_of_step() };
        if let Some(Receipt { at, validity }) = receipt {
            // No certificate reports before its issue, so a later time is from a wrong clock.
            current.issued_at =
                Some(current.issued_at.map_or(validity.estimate_issue(at), |issued| issued.min(at)));
        }
        // A token that is on the disk while the host is a member must not bring it back after its removal.
        if let Ok(bootstrap) = &facts.bootstrap
            && bootstrap.endpoint == current.endpoint
            && bootstrap.namespace == current.host.namespace
        {
            self.credentials.note_token(&bootstrap.digest);
        }
        self.renew_if_due(facts)
    }

    /// Whether to use the token although the current certificate has neither expired nor been withdrawn.
    fn may_rejoin(&self, facts: &Facts, is_untrusted: bool) -> bool {
        let (Ok(bootstrap), Some(current)) = (&facts.bootstrap, &self.credentials.current) else {
            return false;
        };
        // A new token leads out of a cluster that has moved, or has changed its CA.
        if !self.credentials.has_seen(&bootstrap.digest) {
            return is_untrusted || bootstrap.endpoint != current.endpoint;
        }
        // The token has been used that way already, but the certificate that it got is not trusted either.
        let is_from_token = |next: &Credential| next.key == current.key || next.endpoint != current.endpoint;
        matches!(self.round.next, Some(Setback::Untrusted))
            && self.credentials.next.as_ref().is_some_and(is_from_token)
    }

    fn eject(&mut self, why: String) {
        // A renewal dies with the certificate that asked for it. A join that was begun since goes on, and so does a
        // certificate that got no verdict: its own report may be what has retired the current one.
        if self.credentials.ejected.replace(why).is_none()
            && !self.has_next_failed()
            && !self.round.is_next_withdrawn
        {
            self.credentials.next = None;
            self.round.next = None;
        }
    }

    pub(super) fn has_next_failed(&self) -> bool {
        matches!(self.round.next, Some(Setback::Untrusted | Setback::Failed(_)))
    }
}

//! Joining, renewal and recovery, as a state machine without I/O.
//!
//! A round starts with [`Event::Start`] and ends with [`Action::Finish`]. Its aim is one accepted report:
//!
//! 1. Report with the next certificate, if there is one. If that is accepted, it becomes the current one.
//! 2. Report with the current certificate. If that is accepted and the certificate is due, renew it.
//! 3. If neither can report, join with the token.
//!
//! `reporting` has the rules for the answer to a report, and `requesting` those for getting a certificate.

mod reporting;
pub mod requesting;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

use super::{bootstrap::Bootstrap, renewal::Validity};
use crate::{
    agent::{
        error::{AgentError, Kind},
        state::identity::{Credential, Credentials, KeyHandle},
    },
    api::{csr::MIN_LIFETIME_SECONDS, subject::ObjectKey},
    k8s::endpoint::Endpoint,
};

/// What the machine looks like from outside the lifecycle.
pub struct Facts {
    /// The bootstrap kubeconfig, or why there is none.
    pub bootstrap: Result<Bootstrap, String>,
    /// The name for a first join.
    pub name: Result<String, AgentError>,
    pub uptime: Duration,
    /// The current key is to be replaced now: by one that is proved to be in the TPM, or that a new CA certifies.
    pub wants_new_key: bool,
    /// A Host that is gone here may hold any of this machine's certified keys elsewhere.
    pub has_handover: bool,
    /// An update is on trial. No key is replaced then, since the older agent would get the former one back.
    pub is_on_trial: bool,
}

pub enum Action {
    Report(Credential, Wait),
    MakeKey,
    /// Choose the name of a new request for this Host.
    NameRequest(ObjectKey),
    /// Write the credentials to disk. What follows is unsafe unless that succeeds.
    Save,
    Request(Request),
    /// `Ok` if a report was accepted in this round.
    Finish(Result<(), AgentError>),
}

/// How long a report may take.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    ForAnswer,
    /// Another report was accepted already, and a dead address must not hold up the next.
    Briefly,
    /// The certificate is new, so repeat the report for some seconds while hostgate has not recorded it.
    UntilRecorded,
}

/// A CertificateSigningRequest to send, or to look up.
pub struct Request {
    pub name: String,
    /// An earlier try may have sent it.
    pub may_exist: bool,
    pub host: ObjectKey,
    pub key: KeyHandle,
    pub lifetime_seconds: i32,
    /// The credential that sends it; `None` for the bootstrap token.
    pub renews: Option<Credential>,
    /// This machine has used the token before, so it asks only for a Host that it has not been removed from.
    pub is_token_reused: bool,
}

/// What came of the last action.
pub enum Event {
    Start,
    Reported(Reply),
    KeyMade(KeyHandle),
    RequestNamed(String),
    Saved,
    Answered(Answer),
    /// The action could not be carried out.
    Failed(AgentError),
}

/// What the answer to a report says of the certificate that sent it.
#[derive(Clone)]
pub enum Reply {
    Accepted(Option<Receipt>),
    /// It is past its end, by the API server's clock.
    Expired,
    /// The API server does not accept it, though it has not expired.
    Untrusted,
    /// The Host does not hold it, but is waiting for some certificate, which may be this one.
    NotRecorded(String),
    /// The Host refuses it, for this reason.
    Withdrawn(String),
    /// Nothing is known.
    Failed(AgentError),
}

/// The server's time of an accepted report, and the dates of its certificate.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub at: Timestamp,
    pub validity: Validity,
}

/// How a request stands.
pub enum Answer {
    Issued {
        certificate: String,
        at: Option<Timestamp>,
    },
    Denied {
        reason: String,
        message: String,
    },
    /// Says what it is waiting for.
    Pending(String),
}

#[derive(Clone)]
pub struct Lifecycle {
    /// The only part that outlives the process.
    pub credentials: Credentials,
    pub lifetime_seconds: i32,
    /// The uptime at which the next certificate arrived.
    issued_at: Duration,
    renewal_retry: Option<Retry>,
    /// The bootstrap kubeconfig's endpoint, while it fails and the stored one works.
    endpoint_retry: Option<(Endpoint, Retry)>,
    round: Round,
    step: NextState,
}

/// What this round has found out.
#[derive(Clone, Default)]
struct Round {
    /// The current certificate has reported, so any request is a renewal.
    is_accepted: bool,
    receipt: Option<Receipt>,
    has_got_certificate: bool,
    /// The Host has refused the next certificate, which is kept for a handover.
    is_next_withdrawn: bool,
    /// Why the next certificate could not report.
    next: Option<Setback>,
}

#[derive(Clone)]
enum Setback {
    NotRecorded,
    Untrusted,
    Failed(AgentError),
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Current,
    Next,
}

/// The action that is under way.
#[derive(Clone, Default)]
enum NextState {
    #[default]
    Idle,
    Reporting(Slot),
    /// At the bootstrap kubeconfig's endpoint, after the stored one gave this reply.
    ReportingAtNewEndpoint(Slot, Reply),
    MakingKey,
    NamingRequest,
    /// With the credentials to go back to if the disk fails.
    SavingRequest(Box<Credentials>),
    Requesting,
    SavingCertificate(Box<Credentials>),
}

/// Something that has failed while reports go on, and when to try it again.
#[derive(Clone)]
struct Retry {
    why: String,
    delay: Duration,
    at: Duration,
}

impl Retry {
    const FIRST_DELAY: Duration = Duration::from_secs(2);

    fn after(last: Option<&Self>, why: String, longest: Duration, facts: &Facts) -> Self {
        let delay = last.map_or(Duration::ZERO, |last| last.delay * 2).min(longest).max(Self::FIRST_DELAY);
        Self { why, delay, at: facts.uptime + delay }
    }

    fn is_due(&self, facts: &Facts) -> bool {
        facts.uptime >= self.at
    }
}

impl Lifecycle {
    pub fn new(credentials: Credentials, lifetime: Duration) -> Self {
        Self {
            credentials,
            lifetime_seconds: i32::try_from(lifetime.as_secs()).unwrap_or(i32::MAX).max(MIN_LIFETIME_SECONDS),
            issued_at: Duration::ZERO,
            renewal_retry: None,
            endpoint_retry: None,
            round: Round::default(),
            step: NextState::Idle,
        }
    }

    /// Leaves the old server behind, for a credential that has reported elsewhere.
    pub fn switch_to(&mut self, credential: Credential) {
        let held = &mut self.credentials;
        held.current = Some(credential);
        held.next = None;
        held.ejected = None;
        self.renewal_retry = None;
        self.endpoint_retry = None;
    }

    /// What is wrong although reports are accepted.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let renewal =
            self.renewal_retry.iter().map(|retry| format!("cannot renew the certificate yet: {}", retry.why));
        renewal.chain(self.endpoint_retry.iter().map(|(_, retry)| {
            format!(
                "the bootstrap kubeconfig's new server settings do not work, so the old ones stay in use: {}",
                retry.why
            )
        }))
    }

    fn slot(&mut self, slot: Slot) -> &mut Option<Credential> {
        match slot {
            Slot::Current => &mut self.credentials.current,
            Slot::Next => &mut self.credentials.next,
        }
    }

    fn take_step(&mut self, step: NextState, action: Action) -> Action {
        self.step = step;
        action
    }
}

pub fn next(mut state: Lifecycle, facts: &Facts, event: Event) -> (Lifecycle, Action) {
    let action = match (std::mem::take(&mut state.step), event) {
        (_, Event::Start) => state.start(facts),
        (NextState::Reporting(slot), Event::Reported(reply)) => state.reported(facts, slot, reply),
        (NextState::ReportingAtNewEndpoint(slot, first), Event::Reported(second)) => {
            state.reported_at_new_endpoint(facts, slot, first, second)
        }
        (NextState::MakingKey, Event::KeyMade(key)) => state.certify(facts, key),
        (NextState::NamingRequest, Event::RequestNamed(name)) => state.save_request(facts, name),
        (NextState::SavingRequest(_), Event::Saved) => state.request(facts, false),
        (NextState::Requesting, Event::Answered(answer)) => state.answered(facts, answer),
        (NextState::SavingCertificate(_), Event::Saved) => state.report_with_new_certificate(facts),
        (NextState::SavingRequest(before) | NextState::SavingCertificate(before), Event::Failed(failure)) => {
            state.credentials = *before;
            state.give_up(facts, failure)
        }
        (_, Event::Failed(failure)) => state.request_failed(facts, failure),
        _ => out_of_step(),
    };
    (state, action)
}

fn out_of_step() -> Action {
    Action::Finish(Err(Kind::Fatal.because("the agent has lost track of its credentials; this is a bug")))
}

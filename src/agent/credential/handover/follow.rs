//! Tries for an accepted report at a handover's server.
//!
//! It asks only for keys that are on disk already, and may ask for them any number of times. So it stores nothing
//! until it has succeeded, and the agent may be killed at any step.

use std::time::Duration;

use tokio::time::Instant;

use super::store::Handover;
use crate::{
    agent::{
        credential::{
            background::{Patience, Tasks},
            bootstrap::Bootstrap,
            keys::Keys,
            lifecycle::{Answer, Reply, Request, Wait, requesting::shorter_lifetime},
            request,
            send::Connections,
        },
        error::{AgentError, Kind},
        state::identity::{Credential, Credentials, PendingRequest},
    },
    api::{
        denial::Reason,
        host::{Host, Report},
        subject::ObjectKey,
        text::printable,
    },
    k8s::{backoff::Backoff, endpoint::Destination},
};

/// The credentials that the Host there may hold, the newest first: its report may have retired the other.
fn candidates(held: &Credentials, to: &Destination) -> Vec<Credential> {
    let certified = held.next.iter().chain(&held.current).filter(|held| held.certificate.is_some());
    let moved = |held: &Credential| Credential {
        endpoint: to.cluster.clone(),
        host: ObjectKey::new(&to.namespace, &held.host.name),
        request: None,
        // A certificate names its namespace.
        certificate: held.certificate.clone().filter(|_| held.host.namespace == to.namespace),
        ..held.clone()
    };
    certified.map(moved).collect()
}

pub struct Follower {
    /// The handover's id and the candidates, as they were at the start.
    begun_with: (String, Vec<Credential>),
    /// The same, with the requests and certificates that they have got since.
    attempts: Vec<Credential>,
    connections: Connections,
    lifetime_seconds: i32,
    /// Each request leaves a CSR behind, and the Host may come only weeks later.
    delays: Backoff,
    resting: Option<(Instant, AgentError)>,
}

impl Follower {
    /// Goes on with `earlier` if that was for the same handover and keys.
    pub fn resume(
        earlier: Option<Self>,
        handover: &Handover,
        held: &Credentials,
        lifetime_seconds: i32,
    ) -> Self {
        let begun_with = (handover.id.clone(), candidates(held, &handover.to));
        earlier.filter(|earlier| earlier.begun_with == begun_with).unwrap_or_else(|| Self {
            attempts: begun_with.1.clone(),
            begun_with,
            connections: Connections::default(),
            lifetime_seconds,
            delays: Backoff::new(Duration::from_secs(1), Duration::from_mins(1)),
            resting: None,
        })
    }

    /// Returns the credential whose report was accepted.
    pub async fn try_once(
        &mut self,
        to: &Destination,
        keys: &Keys,
        report: &Report,
    ) -> Result<(Credential, Host), AgentError> {
        let mut failure = Kind::Fatal.because("this machine has no certificate");
        // A new address of the same cluster needs no new certificate.
        for attempt in self.attempts.iter().filter(|attempt| attempt.certificate.is_some()) {
            match self.connections.send(keys, attempt, Wait::ForAnswer, report).await {
                (_, Some(host)) => return Ok((attempt.clone(), host)),
                (Reply::Failed(failure), None) => return Err(failure),
                _ => {}
            }
        }
        if let Some((_, failure)) = self.resting.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Err(failure.clone());
        }
        for place in 0..self.attempts.len() {
            failure = match self.certify_and_report(place, to, keys, report).await {
                Ok(accepted) => return Ok(accepted),
                // Looking at a pending request again leaves nothing behind.
                Err(failure) if self.attempts[place].request.is_some() => return Err(failure),
                Err(failure) => failure,
            };
        }
        self.resting = Some((Instant::now() + self.delays.next(), failure.clone()));
        Err(failure)
    }

    async fn certify_and_report(
        &mut self,
        place: usize,
        to: &Destination,
        keys: &Keys,
        report: &Report,
    ) -> Result<(Credential, Host), AgentError> {
        let attempt = &mut self.attempts[place];
        loop {
            match ask(attempt, to, keys, self.lifetime_seconds).await? {
                Answer::Pending(why) => return Err(Kind::Waiting.because(why)),
                Answer::Issued { certificate, at } => {
                    attempt.request = None;
                    attempt.certificate = Some(certificate);
                    attempt.issued_at = at;
                    break;
                }
                Answer::Denied { reason, message } => {
                    attempt.request = None;
                    let shorter = shorter_lifetime(self.lifetime_seconds, &message);
                    self.lifetime_seconds = shorter
                        .filter(|_| reason.parse() == Ok(Reason::LifetimeTooLong))
                        .ok_or_else(|| {
                            Kind::Refused.because(printable(
                                &format!("the request was denied ({reason}): {message}"),
                                1200,
                            ))
                        })?;
                }
            }
        }
        self.connections.close_all();
        match self.connections.send(keys, attempt, Wait::UntilRecorded, report).await {
            (_, Some(host)) => Ok((attempt.clone(), host)),
            (reply, None) => {
                Err(reply.failure().unwrap_or_else(|| Kind::Transient.because("no report was accepted")))
            }
        }
    }
}

/// Sends the credential's request with the handover's token, or looks how it stands.
async fn ask(
    credential: &mut Credential,
    to: &Destination,
    keys: &Keys,
    lifetime_seconds: i32,
) -> Result<Answer, AgentError> {
    let may_exist = credential.request.is_some();
    let name = credential
        .request
        .take()
        .map_or_else(|| request::new_name(&credential.host), |sent| Ok(sent.name))?;
    credential.request = Some(PendingRequest { name: name.clone(), token: None });
    let Credential { host, key, .. } = credential.clone();
    let request =
        Request { name, may_exist, host, key, lifetime_seconds, renews: None, is_token_reused: false };
    let client = Bootstrap::new(to.cluster.clone(), &to.namespace, &to.token).connect().await?;
    let (is_in_tpm, key) = (request.key.tpm_blob().is_some(), keys.open(&request.key)?);
    let exchange = async move {
        key.check()?;
        Ok(request::create_and_wait(client, &request, &key).await?)
    };
    let answer = if is_in_tpm {
        Tasks::default().run((), Patience::UntilDone, exchange).await
    } else {
        exchange.await
    };
    answer.map_err(|failure| match failure {
        AgentError { kind: Kind::Unauthorized, .. } => Kind::Unauthorized.because(
            "its token has expired or was revoked; give this host one from `hostgate token create --recover-only`",
        ),
        failure => failure,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::agent::state::identity::KeyHandle;

    #[test]
    fn the_newest_certified_key_goes_first_and_no_certificate_changes_its_namespace() {
        let endpoint = |server: &str| serde_json::from_value(json!({"server": server})).unwrap();
        let credential = |key: &str, certificate: Option<&str>| Credential {
            certificate: certificate.map(Into::into),
            ..Credential::new(endpoint("https://old"), ObjectKey::new("site", "box"), KeyHandle(key.into()))
        };
        let tried = |next: Option<&str>, namespace: &str| -> Vec<String> {
            let (current, next) = (Some(credential("a", Some("of-a"))), Some(credential("b", next)));
            let to = Destination {
                cluster: endpoint("https://new"),
                namespace: namespace.into(),
                token: "t".into(),
            };
            let show = |it: Credential| {
                format!("{} {} {} {:?}", it.endpoint.server, it.host, it.key.0, it.certificate)
            };
            candidates(&Credentials { current, next, ..Credentials::default() }, &to)
                .into_iter()
                .map(show)
                .collect()
        };
        assert_eq!(
            tried(Some("of-b"), "site"),
            [r#"https://new site/box b Some("of-b")"#, r#"https://new site/box a Some("of-a")"#]
        );
        assert_eq!(tried(None, "other"), ["https://new other/box a None"]);
    }
}

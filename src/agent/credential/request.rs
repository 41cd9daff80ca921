//! Gets a certificate for the key in `state.next`, picking up wherever an earlier try stopped.

use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::{Api, Client, api::PostParams};
use rcgen::{KeyPair, PublicKeyData};
use tokio::time::{Instant, sleep};

use super::renewal::Validity;
use crate::{
    agent::{
        state::{Asked, Credential, Folder},
        trouble::{Kind, Trouble, call},
    },
    api::{
        csr::{
            Csr, MIN_LIFETIME_SECONDS, Stage, {self},
        },
        denial::Reason,
        identity::sha256_hex,
        names::HOST_GROUP,
        text::printable,
    },
    random::random_text,
};

/// Hosts may not watch. An answer usually takes milliseconds, but a person can take hours.
pub async fn pause_between_polls(since: Instant) {
    sleep((since.elapsed() / 4).clamp(Duration::from_millis(3), Duration::from_secs(3))).await;
}

pub enum Answer {
    Issued(String),
    Denied(Option<Reason>, Trouble),
}

pub struct Requester<'a> {
    pub folder: &'a Folder,
    pub client: Client,
    /// The digest of the client's token; `None` if it uses a certificate.
    pub token: Option<&'a str>,
    pub lifetime_seconds: &'a mut i32,
    pub patience: Duration,
}

impl Requester<'_> {
    pub async fn obtain(&mut self) -> Result<Answer, Trouble> {
        loop {
            let next = self.folder.state().next.context("there is no key to certify")?;
            let key = KeyPair::from_pem(&next.key)
                .map_err(|_| Kind::Fatal.because("the key in the state folder is damaged"))?;
            let csr = self.await_verdict(&next, &key).await?;
            let denial = match Stage::of(&csr) {
                Stage::Refused { reason, message } => (reason, message),
                _ => {
                    let pem = String::from_utf8_lossy(csr::certificate(&csr).unwrap_or_default());
                    if Validity::read(&pem, Some(&key.subject_public_key_info())).is_some() {
                        return Ok(Answer::Issued(pem.into()));
                    }
                    ("WrongCertificate", "the certificate is not for this machine's key")
                }
            };
            self.folder.update(|state| state.forget_request())?;
            let (reason, message) = denial;
            match shorter_lifetime(*self.lifetime_seconds, message) {
                Some(seconds) if reason.parse() == Ok(Reason::LifetimeTooLong) => {
                    *self.lifetime_seconds = seconds
                }
                _ => {
                    let message = printable(
                        &format!("the request for {} was denied ({reason}): {message}", next.host),
                        1200,
                    );
                    return Ok(Answer::Denied(reason.parse().ok(), Kind::Refused.because(message)));
                }
            }
        }
    }

    async fn await_verdict(&self, next: &Credential, key: &KeyPair) -> Result<Csr, Trouble> {
        let api: Api<Csr> = Api::all(self.client.clone());
        let (name, mut may_exist) =
            match next.request.clone().filter(|asked| asked.token.as_deref() == self.token) {
                Some(asked) => (asked.name, true),
                None => (self.note_new_request(next)?, false),
            };
        let started = Instant::now();
        loop {
            let found = if may_exist { call(api.get_opt(&name)).await? } else { None };
            let csr = match found {
                Some(csr) => csr,
                // Never sent, or cleaned up while it was pending.
                None => {
                    let pem = csr::signing_request(key, Some(HOST_GROUP), &next.host.common_name())?;
                    call(api.create(&PostParams::default(), &csr::new(&name, pem, *self.lifetime_seconds)))
                        .await?
                }
            };
            may_exist = true;
            let awaited = match Stage::of(&csr) {
                Stage::Admitted(Some(_)) | Stage::Refused { .. } => return Ok(csr),
                Stage::Pending => "hostgate or, with a --manual token, for `hostgate host approve`",
                Stage::ApprovedByOther => "hostgate",
                Stage::Admitted(None) => "the cluster's signer",
            };
            if started.elapsed() > self.patience {
                let fingerprint = sha256_hex(&key.subject_public_key_info());
                return Err(Kind::Waiting
                    .because(format!("the request {name} (key {fingerprint}) is waiting for {awaited}")));
            }
            pause_between_polls(started).await;
        }
    }

    fn note_new_request(&self, next: &Credential) -> anyhow::Result<String> {
        let stem: String = next.host.name.chars().take_while(|c| *c != '.').take(40).collect();
        // Random, so that nobody can take the name first.
        let name = format!("hostgate-{stem}-{}", random_text(10)?);
        let request = Some(Asked { name: name.clone(), token: self.token.map(Into::into) });
        self.folder.update(|state| state.next = Some(Credential { request, ..next.clone() }))?;
        Ok(name)
    }
}

pub fn new_key() -> anyhow::Result<String> {
    Ok(KeyPair::generate().map_err(|error| anyhow!("cannot make a key: {error}"))?.serialize_pem())
}

/// The limit that a denial ends with, else half; `None` if no shorter lifetime exists.
fn shorter_lifetime(asked: i32, denial: &str) -> Option<i32> {
    let stated = denial.rsplit(' ').next().and_then(|word| word.parse().ok());
    Some(stated.unwrap_or(asked / 2).max(MIN_LIFETIME_SECONDS)).filter(|shorter| *shorter < asked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asking_for_less_always_ends() {
        assert_eq!(shorter_lifetime(9000, "must be set, to at most 3600"), Some(3600));
        assert_eq!(shorter_lifetime(1000, "too long"), Some(600));
        assert_eq!(shorter_lifetime(600, "too long"), None);
    }
}

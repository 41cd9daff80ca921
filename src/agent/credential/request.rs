//! Sends a CertificateSigningRequest, or finds the one that an earlier try sent, and waits a little for its answer.

use std::time::Duration;

use jiff::Timestamp;
use kube::{Api, Client, api::PostParams};
use rcgen::SigningKey;
use tokio::time::{Instant, sleep};

use super::{
    lifecycle::{Answer, Request},
    renewal::Validity,
};
use crate::{
    agent::{firmware, trouble::call},
    api::{
        csr::{self, Csr, Stage},
        identity::sha256_hex,
        names::HOST_GROUP,
        subject::ObjectKey,
    },
    random::random_text,
};

/// How long to wait for an answer before saying so, and before a renewal lets the next report go first.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// Hosts may not watch. An answer usually takes milliseconds, but a person can take hours.
pub async fn pause_between_polls(since: Instant) {
    sleep((since.elapsed() / 4).clamp(Duration::from_millis(3), Duration::from_secs(3))).await;
}

/// Random, so that nobody can take the name first.
pub fn new_name(host: &ObjectKey) -> anyhow::Result<String> {
    let stem: String = host.name.chars().take_while(|c| *c != '.').take(40).collect();
    Ok(format!("hostgate-{stem}-{}", random_text(10)?))
}

pub async fn follow(
    client: Client,
    request: &Request,
    key: &(dyn SigningKey + Send + Sync),
) -> anyhow::Result<Answer> {
    let (api, name) = (Api::<Csr>::all(client), &request.name);
    let (started, mut may_exist) = (Instant::now(), request.may_exist);
    loop {
        let found = if may_exist { call(api.get_opt(name)).await? } else { None };
        let csr = match found {
            Some(csr) => csr,
            // Never sent, or cleaned up while it was pending.
            None => {
                let pem = csr::signing_request(&key, Some(HOST_GROUP), &request.host.common_name())?;
                let mut csr = csr::new(name, pem, request.lifetime_seconds);
                csr.metadata.annotations = Some(firmware::nameplate().annotations());
                call(api.create(&PostParams::default(), &csr)).await?
            }
        };
        may_exist = true;
        let answer = answer(&csr, name, &key.subject_public_key_info());
        if !matches!(answer, Answer::Pending(_)) || started.elapsed() > PATIENCE {
            return Ok(answer);
        }
        pause_between_polls(started).await;
    }
}

fn answer(csr: &Csr, name: &str, public_key: &[u8]) -> Answer {
    let denied =
        |reason: &str, message: &str| Answer::Denied { reason: reason.into(), message: message.into() };
    let awaited = match Stage::of(csr) {
        Stage::Admitted(Some(pem)) => {
            let certificate = String::from_utf8_lossy(pem).into_owned();
            return match Validity::read(&certificate, public_key) {
                Some(_) => Answer::Issued { certificate, at: approved_at(csr) },
                None => denied("WrongCertificate", "the certificate is not for this machine's key"),
            };
        }
        Stage::Refused { reason, message } => return denied(reason, message),
        Stage::Pending => "hostgate or, with a --manual token, for `hostgate host approve`",
        Stage::ApprovedByOther => "hostgate",
        Stage::Admitted(None) => "the cluster's signer",
    };
    Answer::Pending(format!("the request {name} (key {}) is waiting for {awaited}", sha256_hex(public_key)))
}

/// The API server stamps the approval, and the signer follows within moments.
fn approved_at(csr: &Csr) -> Option<Timestamp> {
    let mut conditions = csr.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let approval = conditions.find(|condition| condition.type_ == "Approved")?;
    Some(approval.last_transition_time.as_ref().or(csr.metadata.creation_timestamp.as_ref())?.0)
}

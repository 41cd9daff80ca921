//! Sends a CertificateSigningRequest, or finds the one that an earlier try sent, and waits a little for its answer.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use kube::{Api, Client, ResourceExt, api::PostParams};
use tokio::time::{Instant, sleep};

use super::{
    keys::Key,
    lifecycle::{Answer, Request},
    renewal::Validity,
};
use crate::{
    agent::{error::call, firmware},
    api::{
        csr::{self, Csr, Stage},
        identity::sha256_hex,
        names::{HOST_GROUP, annotation},
        subject::ObjectKey,
    },
    crypto::random::random_text,
};

/// How long a CSR is polled before it counts as pending, so that a renewal lets the next report go first.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// RBAC does not let hosts watch CSRs. An answer usually takes milliseconds, but a person can take hours.
pub async fn pause_between_polls(since: Instant) {
    sleep((since.elapsed() / 4).clamp(Duration::from_millis(3), Duration::from_secs(3))).await;
}

/// Random, so that nobody can take the name first.
pub fn new_name(host: &ObjectKey) -> anyhow::Result<String> {
    let stem: String = host.name.chars().take_while(|c| *c != '.').take(40).collect();
    Ok(format!("hostgate-{stem}-{}", random_text(10)?))
}

/// A key in a TPM takes two CSRs: the first is denied with a challenge, and the second answers it.
///
/// It blocks while the TPM works.
pub async fn create_and_wait(client: Client, request: &Request, key: &Key) -> anyhow::Result<Answer> {
    let (api, first) = (Api::<Csr>::all(client), &request.name);
    let Key::Tpm(tpm_key) = key else {
        return exchange(&api, request, first, request.may_exist, key, || Ok(BTreeMap::new())).await;
    };
    // Named after the first, so that a restart finds it. It can wait for a person long after the first is cleaned up.
    let second = format!("{first}-proof");
    let mut challenge = String::new();
    let has_sent_proof = request.may_exist && call(api.get_opt(&second)).await?.is_some();
    if !has_sent_proof {
        match exchange(&api, request, first, request.may_exist, key, || tpm_key.evidence()).await? {
            Answer::Denied { reason, message } if reason == csr::CHALLENGED => challenge = message,
            answer => return Ok(answer),
        }
    }
    exchange(&api, request, &second, has_sent_proof, key, || tpm_key.proof(first, &challenge)).await
}

async fn exchange(
    api: &Api<Csr>,
    request: &Request,
    name: &str,
    mut may_exist: bool,
    key: &Key,
    annotations: impl Fn() -> anyhow::Result<BTreeMap<String, String>>,
) -> anyhow::Result<Answer> {
    let mut started = Instant::now();
    loop {
        let found = if may_exist { call(api.get_opt(name)).await? } else { None };
        let csr = match found {
            Some(csr) => csr,
            // Never sent, or cleaned up while it was pending.
            None => {
                let signing = Instant::now();
                let pem = csr::signing_request(&key.signer(), Some(HOST_GROUP), &request.host.common_name())?;
                let mut new = csr::new(name, pem, request.lifetime_seconds);
                new.metadata.annotations =
                    Some(annotations()?.into_iter().chain(firmware::hardware().annotations()).collect());
                if request.is_token_reused {
                    new.annotations_mut().insert(annotation::REJOIN.into(), "true".into());
                }
                // A slow TPM must not use up the wait: a challenge that is left for a later round may be too old then.
                started += signing.elapsed();
                call(api.create(&PostParams::default(), &new)).await?
            }
        };
        may_exist = true;
        let answer = answer(&csr, name, &key.signer().subject_public_key_info());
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

//! The proof that a request's key is in a TPM. It takes two requests, and the approver keeps nothing in between.
//!
//! The first is closed with a secret that only that TPM can decrypt, and only while it holds that key. Beside it
//! stands a digest of the secret and of all that the request claimed. The second request claims the same, and
//! carries the secret.

pub mod evidence;
#[cfg(test)]
mod tests;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::SignedDuration;
use kube::ResourceExt;
use serde_json::json;

use self::evidence::{Attestation, Evidence};
use super::csr::inspect::Request;
use crate::{
    api::{
        csr::{self, ATTESTED, CHALLENGED, Csr},
        identity::sha256_hex,
        names::annotation,
        syntax,
    },
    crypto::tpm::{
        challenge::{Challenge, SECRET_BYTES},
        public::{EndorsementKey, PublicArea},
    },
};

const TIME_TO_ANSWER: SignedDuration = SignedDuration::from_mins(5);
/// Twice what the largest evidence takes.
const MAX_ANNOTATION_BYTES: usize = 1024;

/// The name of the request whose challenge this one answers.
pub fn challenged_request(csr: &Csr) -> Option<&str> {
    csr.annotations()
        .get(annotation::TPM_CHALLENGE)
        .map(String::as_str)
        .filter(|name| syntax::is_subdomain(name))
}

/// `first` is the request that [`challenged_request`] names, if there is one.
pub fn judge(request: &Request, csr: &Csr, first: Option<&Csr>) -> Attestation {
    let has = |name| csr.annotations().contains_key(name);
    if !has(annotation::TPM_ENDORSEMENT_KEY) && !has(annotation::TPM_PUBLIC_AREA) {
        return Attestation::Absent;
    }
    let verdict = evidence(request, csr).and_then(|evidence| {
        if csr::condition(csr, ATTESTED).is_some_and(|it| it.message == Some(evidence.receipt())) {
            return Ok(Attestation::Proved(evidence));
        }
        if !has(annotation::TPM_CHALLENGE) && !has(annotation::TPM_SECRET) {
            return Ok(Attestation::Offered(evidence));
        }
        answers(request, csr, &evidence, first).map(|()| Attestation::Proved(evidence))
    });
    verdict.unwrap_or_else(Attestation::Faulty)
}

fn decoded(csr: &Csr, name: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD
        .decode(csr.annotations().get(name).filter(|text| text.len() <= MAX_ANNOTATION_BYTES)?)
        .ok()
}

fn require(holds: bool, fault: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(fault)
}

fn evidence(request: &Request, csr: &Csr) -> Result<Box<Evidence>, &'static str> {
    let tpm = decoded(csr, annotation::TPM_ENDORSEMENT_KEY).and_then(|der| EndorsementKey::parse(&der));
    let tpm = tpm.ok_or("has no endorsement key of RSA-2048, in DER and base64")?;
    let key = decoded(csr, annotation::TPM_PUBLIC_AREA).and_then(|bytes| PublicArea::parse(&bytes));
    let key = key.ok_or("has no public area of a P-256 or RSA-2048 key with a SHA-256 name, in base64")?;
    // Otherwise one key in the TPM would vouch for any number of keys outside it.
    require(sha256_hex(key.der()) == request.key, "is for another key than that of its public area")?;
    // A TPM also loads keys that were made elsewhere, or that it would let out.
    require(key.is_bound(), "is for a key without fixedTPM, fixedParent and sensitiveDataOrigin")?;
    let sender = (request.requester.username(), &request.credential_id);
    let claims = json!([sender, request.host, request.key, hex::encode(key.bytes()), tpm.id()]).to_string();
    Ok(Evidence { tpm, key, claims }.into())
}

fn answers(
    request: &Request,
    csr: &Csr,
    evidence: &Evidence,
    first: Option<&Csr>,
) -> Result<(), &'static str> {
    // Whoever may deny the requests of another signer could write a challenge of their own.
    let is_alike = |first: &&Csr| {
        first.spec.signer_name == csr.spec.signer_name && first.spec.username == csr.spec.username
    };
    let closing = first.filter(is_alike).and_then(|it| csr::condition(it, "Denied"));
    let closing = closing.filter(|closing| closing.reason.as_deref() == Some(CHALLENGED));
    let challenge = closing
        .and_then(|it| Some((Challenge::from_message(it.message.as_ref()?)?, it.last_update_time.as_ref()?)));
    let (challenge, made) = challenge.ok_or("names no request of its sender that was challenged")?;
    require(
        request.created.duration_since(made.0) <= TIME_TO_ANSWER,
        "came over five minutes after its challenge",
    )?;
    let secret = decoded(csr, annotation::TPM_SECRET).filter(|secret| secret.len() == SECRET_BYTES);
    require(
        secret.is_some_and(|secret| evidence.digest(&secret) == challenge.digest),
        "has the wrong secret, or another sender, name, key or endorsement key than the one that was challenged",
    )
}

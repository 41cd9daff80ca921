//! The checks on a request by itself, from `ForeignRequest` to `LifetimeTooLong`.
//!
//! Once a request is approved, the signer issues whatever subject it names. These checks are the only guard.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;

use super::pkcs10::{self, Pkcs10};
use crate::{
    api::{
        caller::Caller,
        csr::{Csr, Requester, Stage},
        denial::{Denial, LifetimeLimit, Reason},
        names::{BYOH_HOST_GROUP, CREDENTIAL_ID, GATEWAY_SIGNER, HOST_GROUP, annotation},
        subject::ObjectKey,
        syntax,
    },
    server::approver::{history::History, tpm::evidence::Attestation},
};

const USAGES: [&str; 3] = ["client auth", "digital signature", "key encipherment"];

/// A well-formed request for a host's certificate.
#[derive(Clone, Debug)]
pub struct Request {
    /// A BYOH host's has no namespace.
    pub(in crate::server::approver) host: ObjectKey,
    pub(in crate::server::approver) key: String,
    pub(in crate::server::approver) requester: Requester,
    pub(in crate::server::approver) credential_id: Option<String>,
    pub(in crate::server::approver) uid: String,
    pub(in crate::server::approver) created: Timestamp,
    pub(in crate::server::approver) is_approved_by_other: bool,
    pub(in crate::server::approver) attestation: Attestation,
    pub(in crate::server::approver) history: History,
    /// The box says that it has used this token before.
    pub(in crate::server::approver) is_rejoin: bool,
}

impl Request {
    /// The Host's namespace; `None` for a BYOH host.
    pub fn namespace(&self) -> Option<&str> {
        (!self.requester.is_byoh()).then_some(&self.host.namespace)
    }

    /// The host's name.
    pub fn name(&self) -> &str {
        &self.host.name
    }

    /// The SHA-256 of the key's DER SubjectPublicKeyInfo, in hex.
    pub fn key_fingerprint(&self) -> &str {
        &self.key
    }

    /// The id of the TPM that the key is proved to be in, if the token or the Host called for that proof.
    pub fn tpm_id(&self) -> Option<String> {
        let Attestation::Proved(evidence) = &self.attestation else { return None };
        Some(evidence.tpm_id())
    }

    /// The public part of the token of a join; `None` for a renewal.
    ///
    /// Whoever makes a JoinToken chooses its id. To tell one token from all others, use [`Self::requester`].
    pub fn token_id(&self) -> Option<&str> {
        self.requester.token_id()
    }

    /// Who asks: `system:bootstrap:ID`, `hostgate:token:NAMESPACE:ID` or `hostgate:host:NAMESPACE:NAME`.
    pub fn requester(&self) -> String {
        self.requester.username()
    }
}

/// Whom a request is about, as far as it could be read.
#[derive(Default)]
pub struct Applicant {
    pub host: Option<ObjectKey>,
    pub key: Option<String>,
}

fn applicant_of(parsed: &Pkcs10, requester: &Requester) -> Applicant {
    let host = parsed.subject.as_ref().and_then(|(organization, name)| match organization.as_str() {
        HOST_GROUP if !requester.is_byoh() => ObjectKey::from_common_name(name),
        BYOH_HOST_GROUP if requester.is_byoh() => name
            .strip_prefix("byoh:host:")
            .filter(|name| syntax::is_subdomain(name))
            .map(|name| ObjectKey::new("", name)),
        _ => None,
    });
    Applicant { host, key: Some(parsed.key_fingerprint.clone()) }
}

pub fn foreign() -> Denial {
    Reason::ForeignRequest.because(format!(
        "only hostgate's gateway may file requests for {GATEWAY_SIGNER}; join through it, with a token from \
         `hostgate token create`"
    ))
}

/// The sender's own part of `spec.request`.
fn pem_of(csr: &Csr) -> &[u8] {
    Caller::of(csr).map_or(&csr.spec.request.0, |(_, pem)| pem)
}

/// The certificate that the sender presented. The API server's word on a request of the gateway is about hostgate.
fn credential_id(csr: &Csr) -> Option<String> {
    match Caller::of(csr) {
        Some((Caller::Host { credential_id, .. }, _)) => Some(credential_id),
        Some((Caller::Token(_), _)) => None,
        None => match csr.spec.extra.as_ref()?.get(CREDENTIAL_ID)?.as_slice() {
            [only] => Some(only.clone()),
            _ => None,
        },
    }
}

/// The Host and the DER SubjectPublicKeyInfo of a request that passes [`inspect`], whatever its lifetime.
///
/// This does not ask who filed it. The approver has, if the Host expects the request.
pub fn requested_key(csr: &Csr) -> Option<(ObjectKey, Vec<u8>)> {
    let request = inspect(csr, &Requester::of(csr, false, |_| true)?, Duration::MAX).1.ok()?;
    Some((request.host, pkcs10::parse(pem_of(csr)).ok()?.key_der))
}

pub fn inspect(
    csr: &Csr,
    requester: &Requester,
    max_lifetime: Duration,
) -> (Applicant, Result<Request, Denial>) {
    // It is about no Host, whatever it names.
    if matches!(requester, Requester::Foreign(_)) {
        return (Applicant::default(), Err(foreign()));
    }
    match pkcs10::parse(pem_of(csr)) {
        Ok(parsed) => {
            let applicant = applicant_of(&parsed, requester);
            let request = check(csr, requester, parsed, applicant.host.clone(), max_lifetime);
            (applicant, request)
        }
        Err(fault) => {
            let message = format!("the request has {fault}; make a plain one, as `hostgate agent` does");
            (Applicant::default(), Err(Reason::InvalidRequest.because(message)))
        }
    }
}

fn check(
    csr: &Csr,
    requester: &Requester,
    parsed: Pkcs10,
    host: Option<ObjectKey>,
    max_lifetime: Duration,
) -> Result<Request, Denial> {
    // Each O becomes a group and the CN the user: any other could be an administrator's.
    let host = host.ok_or_else(|| {
        let subject = if requester.is_byoh() {
            "O=byoh:hosts, CN=byoh:host:NAME"
        } else {
            "O=hostgate:hosts, CN=hostgate:host:NAMESPACE:NAME"
        };
        Reason::InvalidSubject.because(format!(
            "the subject must be exactly {subject}, with NAME in {}",
            syntax::SUBDOMAIN_RULE
        ))
    })?;

    // The signer copies alternative names, which other servers that trust this CA take for an identity.
    if let Some(extension) = parsed.forbidden_extension {
        return Err(
            Reason::ForbiddenExtension.because(format!("the request asks for {extension}; leave it out"))
        );
    }

    if let Some(bits) = parsed.weak_rsa_bits {
        let message = format!("the RSA key has {bits} bits; use at least 2048, or P-256, P-384 or Ed25519");
        return Err(Reason::WeakKey.because(message));
    }

    // With `server auth`, a host could pose as a server.
    let usages: Vec<&str> = csr.spec.usages.iter().flatten().map(String::as_str).collect();
    let is_for_a_client = usages.contains(&USAGES[0]) && usages.iter().all(|usage| USAGES.contains(usage));
    Reason::InvalidUsage.unless(is_for_a_client, || {
        format!("spec.usages must have {:?}, and nothing outside {USAGES:?}", USAGES[0])
    })?;

    let limit = LifetimeLimit { seconds: max_lifetime.as_secs() };
    let lifetime = csr.spec.expiration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
    Reason::LifetimeTooLong
        .unless(lifetime.is_some_and(|seconds| seconds <= limit.seconds), || limit.to_string())?;

    Ok(Request {
        host,
        key: parsed.key_fingerprint,
        requester: requester.clone(),
        credential_id: credential_id(csr),
        uid: csr.metadata.uid.clone().unwrap_or_default(),
        created: csr.metadata.creation_timestamp.as_ref().map_or(Timestamp::MIN, |created| created.0),
        is_approved_by_other: Stage::of(csr) == Stage::ApprovedByOther,
        attestation: Attestation::Absent,
        history: History::Unknown,
        is_rejoin: csr.annotations().contains_key(annotation::REJOIN),
    })
}

#[cfg(test)]
mod tests {
    use testbed::pkcs10::{Draft, samples};

    use super::*;
    use crate::api::{csr, identity::sha256_hex, names::SIGNER};

    fn denial(change: impl FnOnce(&mut Csr)) -> Option<Reason> {
        let mut csr = csr::new("join", Draft::host("default", "box").pem(), 3600);
        change(&mut csr);
        let token = Requester::Token("system:bootstrap:abcdef".into());
        inspect(&csr, &token, Duration::from_hours(1)).1.err().map(|denial| denial.reason)
    }

    #[test]
    fn each_shape_of_request_gets_its_verdict() {
        for sample in samples() {
            let reason = denial(|csr| csr.spec.request.0 = sample.pem.into());
            assert_eq!(reason.map(<&str>::from), sample.denial, "{}", sample.name);
        }
    }

    #[test]
    fn the_first_line_counts_only_from_hostgate_and_for_its_signer() {
        let host = ObjectKey::new("default", "box");
        let renewer = Caller::Host { host: host.clone(), credential_id: "the host's".into() };
        let judge = |caller: Option<&Caller>, signer: &str, filer: &str| {
            let mut csr = csr::new("join", Draft::host("default", "box").pem(), 3600);
            csr.spec.request.0 =
                caller.map_or(csr.spec.request.0.clone(), |it| it.filed(&csr.spec.request.0));
            csr.spec.signer_name = signer.into();
            csr.spec.username = Some(filer.into());
            csr.spec.groups = Some(vec![HOST_GROUP.into()]);
            csr.spec.extra = Some([(CREDENTIAL_ID.into(), vec!["the filer's".into()])].into());
            let requester = Requester::of(&csr, false, |name| name == "hostgate").unwrap();
            let request = inspect(&csr, &requester, Duration::MAX).1.map_err(|denial| denial.reason)?;
            assert_eq!(requested_key(&csr).map(|(_, der)| sha256_hex(&der)), Some(request.key.clone()));
            Ok((request.requester(), request.credential_id))
        };
        let token = |namespace| Caller::Token(ObjectKey::new(namespace, "abcdef"));
        for (caller, signer, filer, expected) in [
            (
                Some(&token("site")),
                GATEWAY_SIGNER,
                "hostgate",
                Ok(("hostgate:token:site:abcdef".into(), None)),
            ),
            (Some(&renewer), GATEWAY_SIGNER, "hostgate", Ok((host.common_name(), Some("the host's".into())))),
            (Some(&renewer), GATEWAY_SIGNER, "other", Err(Reason::ForeignRequest)),
            (Some(&token("a:b")), GATEWAY_SIGNER, "hostgate", Err(Reason::ForeignRequest)),
            (None, GATEWAY_SIGNER, "hostgate", Err(Reason::ForeignRequest)),
            (Some(&renewer), SIGNER, "hostgate", Err(Reason::InvalidRequest)),
        ] {
            assert_eq!(judge(caller, signer, filer), expected, "{caller:?} {signer} {filer}");
        }
    }

    #[test]
    fn usages_and_lifetime_are_bounded() {
        let usages =
            |list: &[&str]| denial(|csr| csr.spec.usages = Some(list.iter().map(|u| (*u).into()).collect()));
        assert_eq!(usages(&USAGES), None);
        assert_eq!(usages(&["digital signature"]), Some(Reason::InvalidUsage));
        assert_eq!(usages(&["client auth", "server auth"]), Some(Reason::InvalidUsage));
        for seconds in [None, Some(3601), Some(-1)] {
            assert_eq!(denial(|csr| csr.spec.expiration_seconds = seconds), Some(Reason::LifetimeTooLong));
        }
    }
}

//! What a CertificateSigningRequest says of its sender and its progress.

pub use k8s_openapi::api::certificates::v1::CertificateSigningRequest as Csr;
use k8s_openapi::{
    ByteString,
    api::certificates::v1::{CertificateSigningRequestCondition, CertificateSigningRequestSpec},
};
use kube::api::ObjectMeta;
use rcgen::{CertificateParams, DistinguishedName, DnType, SigningKey};

use super::{
    caller::Caller,
    names::{BYOH_TOKEN_GROUP, GATEWAY_SIGNER, HOST_GROUP, SIGNER, TOKEN_GROUP},
    subject::ObjectKey,
    syntax,
};

/// The shortest `expirationSeconds` that the API server takes.
pub const MIN_LIFETIME_SECONDS: i32 = 600;

/// The condition that carries hostgate's verdict on a request that someone else had already approved.
pub const VERDICT: &str = "hostgate.dev/Admitted";

/// The reason of a request that is closed with a challenge for its TPM. It is no denial.
pub const CHALLENGED: &str = "Challenged";
/// The condition of a request that has proved its TPM and waits for a person, who may outlast the challenge.
pub const ATTESTED: &str = "hostgate.dev/Attested";

/// Why hostgate approved a request.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumString, strum::EnumIter)]
pub enum Approval {
    Joined,
    Renewed,
}

/// The way by which a host reaches hostgate. Each has its own signer and its own kind of token.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Door {
    /// The API server.
    Direct,
    Gateway,
}

impl Door {
    pub fn signer(self) -> &'static str {
        match self {
            Self::Direct => SIGNER,
            Self::Gateway => GATEWAY_SIGNER,
        }
    }
}

/// The sender of a request that is hostgate's to judge. Each `String` is a user name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Requester {
    Token(String),
    ByohToken(String),
    Host(String),
    JoinToken(ObjectKey),
    GatewayHost(ObjectKey),
    /// Someone who has gone past the gateway to its signer.
    Foreign(String),
}

impl Requester {
    /// Only the signer, the sender's groups and the gateway's word decide. A name or a subject is the sender's own
    /// choice. `is_hostgate` says whether a user name is that of hostgate's own account.
    pub fn of(csr: &Csr, byoh: bool, is_hostgate: impl Fn(&str) -> bool) -> Option<Self> {
        let username = csr.spec.username.clone().unwrap_or_default();
        if csr.spec.signer_name == GATEWAY_SIGNER {
            // Anyone who may file a request can write its first line.
            let caller = Caller::of(csr).filter(|_| is_hostgate(&username));
            return Some(
                caller.and_then(|(caller, _)| Self::of_caller(caller)).unwrap_or(Self::Foreign(username)),
            );
        }
        let is_in = |group: &str| csr.spec.groups.iter().flatten().any(|member_of| member_of == group);
        if csr.spec.signer_name != SIGNER {
            return None;
        }
        let kind = if is_in(TOKEN_GROUP) {
            Self::Token
        } else if is_in(HOST_GROUP) {
            Self::Host
        } else if byoh && is_in(BYOH_TOKEN_GROUP) {
            Self::ByohToken
        } else {
            return None;
        };
        Some(kind(username))
    }

    fn of_caller(caller: Caller) -> Option<Self> {
        let is_valid =
            |key: &ObjectKey| syntax::is_namespace(&key.namespace) && syntax::is_subdomain(&key.name);
        match caller {
            Caller::Token(token) => is_valid(&token).then_some(Self::JoinToken(token)),
            Caller::Host { host, .. } => is_valid(&host).then_some(Self::GatewayHost(host)),
        }
    }

    /// Its name in the audit log. No two tokens have the same.
    pub fn username(&self) -> String {
        match self {
            Self::Token(name) | Self::ByohToken(name) | Self::Host(name) | Self::Foreign(name) => {
                name.clone()
            }
            Self::JoinToken(token) => format!("hostgate:token:{}:{}", token.namespace, token.name),
            Self::GatewayHost(host) => host.common_name(),
        }
    }

    pub fn is_byoh(&self) -> bool {
        matches!(self, Self::ByohToken(_))
    }

    /// The group that the sender's bootstrap token must be in, if it uses one.
    pub fn token_group(&self) -> Option<&'static str> {
        match self {
            Self::Token(_) => Some(TOKEN_GROUP),
            Self::ByohToken(_) => Some(BYOH_TOKEN_GROUP),
            Self::Host(_) | Self::JoinToken(_) | Self::GatewayHost(_) | Self::Foreign(_) => None,
        }
    }

    pub fn token_id(&self) -> Option<&str> {
        match self {
            Self::Token(name) | Self::ByohToken(name) => {
                name.strip_prefix("system:bootstrap:").filter(|id| is_token_id(id))
            }
            Self::JoinToken(token) => Some(&token.name),
            Self::Host(_) | Self::GatewayHost(_) | Self::Foreign(_) => None,
        }
    }
}

pub fn is_token_id(text: &str) -> bool {
    text.len() == 6 && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
}

#[derive(Debug, PartialEq)]
pub enum Stage<'a> {
    Pending,
    /// Approved by a person or another controller, and not yet judged by hostgate.
    ApprovedByOther,
    /// Approved and judged. The signer adds the certificate.
    Admitted(Option<&'a [u8]>),
    /// Denied by anyone, or failed by the signer.
    Refused {
        reason: &'a str,
        message: &'a str,
    },
}

impl<'a> Stage<'a> {
    pub fn of(csr: &'a Csr) -> Self {
        let conditions = || csr.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let find = |kind: &str, status: &str| conditions().find(|c| c.type_ == kind && c.status == status);
        let text = |field: &'a Option<String>| field.as_deref().unwrap_or_default();
        if let Some(refusal) = find("Denied", "True").or(find("Failed", "True")).or(find(VERDICT, "False")) {
            return Self::Refused { reason: text(&refusal.reason), message: text(&refusal.message) };
        }
        match find("Approved", "True") {
            None => Self::Pending,
            Some(approved)
                if text(&approved.reason).parse::<Approval>().is_ok() || find(VERDICT, "True").is_some() =>
            {
                Self::Admitted(certificate(csr))
            }
            Some(_) => Self::ApprovedByOther,
        }
    }
}

/// The condition of this type, if it is true.
pub fn condition<'a>(csr: &'a Csr, kind: &str) -> Option<&'a CertificateSigningRequestCondition> {
    csr.status.as_ref()?.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == "True")
}

pub fn certificate(csr: &Csr) -> Option<&[u8]> {
    Some(&csr.status.as_ref()?.certificate.as_ref()?.0[..]).filter(|pem| !pem.is_empty())
}

/// A PKCS #10 request in PEM.
pub fn signing_request(
    key: &impl SigningKey,
    organization: Option<&str>,
    common_name: &str,
) -> anyhow::Result<String> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    organization.inspect(|name| params.distinguished_name.push(DnType::OrganizationName, *name));
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params.serialize_request(key)?.pem()?)
}

/// A request for a client certificate.
pub fn new(name: &str, request_pem: String, lifetime_seconds: i32) -> Csr {
    let spec = CertificateSigningRequestSpec {
        request: ByteString(request_pem.into()),
        signer_name: SIGNER.into(),
        usages: Some(vec!["digital signature".into(), "client auth".into()]),
        expiration_seconds: Some(lifetime_seconds),
        ..Default::default()
    };
    Csr { metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }, spec, status: None }
}

/// The request with one more condition. It keeps the uid and revision, so it can land on no other request.
pub fn with_condition(mut csr: Csr, kind: &str, holds: bool, reason: &str, message: &str) -> Csr {
    csr.metadata.managed_fields = None;
    csr.status.get_or_insert_default().conditions.get_or_insert_default().push(
        CertificateSigningRequestCondition {
            type_: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_update_time: None,
            last_transition_time: None,
        },
    );
    csr
}

//! Reading what earlier releases stored. A fixture's `${NAME}`s stand for keys and secrets, and what derives from them.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, Issuer, KeyPair};
use serde_json::Value;
use testbed::Plane;

/// The keys and secrets of an installation. All but the token are PEM.
pub struct Secrets {
    pub token: String,
    host_key: String,
    host_certificate: String,
    /// `ca.crt`, `tls.crt` and `tls.key`.
    pub tls: [String; 3],
}

impl Secrets {
    pub fn fresh(plane: &Plane, namespace: &str, token_id: &str) -> Self {
        let read = |name| plane.sandbox.read(name);
        let signer =
            Issuer::from_ca_cert_pem(&read("ca.crt"), KeyPair::from_pem(&read("ca.key")).unwrap()).unwrap();
        let (host_key, mut host) = (KeyPair::generate().unwrap(), CertificateParams::default());
        host.distinguished_name.push(DnType::OrganizationName, "hostgate:hosts");
        host.distinguished_name.push(DnType::CommonName, format!("hostgate:host:{namespace}:box"));

        let mut ca = CertificateParams::default();
        ca.distinguished_name.push(DnType::CommonName, "hostgate CA");
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
        let (key, mut serving) =
            (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into()]).unwrap());
        // Ten days into the default lifetime, so not yet due for rotation.
        serving.not_after = time::OffsetDateTime::now_utc() + Duration::from_hours(80 * 24);
        Self {
            token: format!("{token_id}.{}", &sha256(&key.serialize_der())[..16]),
            host_certificate: host.signed_by(&host_key, &signer).unwrap().pem(),
            host_key: host_key.serialize_pem(),
            tls: [ca.pem(), serving.signed_by(&key, &ca).unwrap().pem(), key.serialize_pem()],
        }
    }

    /// Each placeholder, and its text.
    pub fn placeholders(&self, plane: &Plane) -> Vec<(&'static str, String)> {
        let base64 = |text: &str| BASE64_STANDARD.encode(text);
        let certificate = pem::parse(&self.host_certificate).unwrap();
        let parsed = x509_parser::parse_x509_certificate(certificate.contents()).unwrap().1;
        vec![
            ("${SERVER}", format!("https://127.0.0.1:{}", plane.port)),
            ("${SERVER_CA_BASE64}", base64(&plane.sandbox.read("ca.crt"))),
            ("${TOKEN_SECRET_BASE64}", base64(self.token.split_once('.').unwrap().1)),
            ("${TOKEN_SHA256}", sha256(self.token.as_bytes())),
            ("${HOST_KEY}", self.host_key.replace('\n', "\\n")),
            ("${HOST_KEY_BASE64}", base64(&self.host_key)),
            ("${HOST_PUBLIC_KEY_SHA256}", sha256(parsed.public_key().raw)),
            ("${HOST_CERTIFICATE}", self.host_certificate.replace('\n', "\\n")),
            ("${HOST_CERTIFICATE_BASE64}", base64(&self.host_certificate)),
            ("${HOST_CERTIFICATE_SHA256}", sha256(certificate.contents())),
            ("${TLS_CA_BASE64}", base64(&self.tls[0])),
            ("${TLS_CERTIFICATE_BASE64}", base64(&self.tls[1])),
            ("${TLS_KEY_BASE64}", base64(&self.tls[2])),
        ]
    }
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// Asserts that `new` has every field of `old`, with the same value. It may have more.
#[track_caller]
pub fn assert_holds(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (key, old) in old {
                let path = format!("{path}.{key}");
                assert_holds(new.get(key).unwrap_or_else(|| panic!("{path} is gone")), old, &path);
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            for (index, (new, old)) in new.iter().zip(old).enumerate() {
                assert_holds(new, old, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

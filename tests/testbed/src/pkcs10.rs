//! Certificate requests of any shape, correctly signed.

use std::sync::Arc;

use rcgen::{KeyPair, PublicKeyData, SignatureAlgorithm, SigningKey};

pub const COMMON_NAME: &[u8] = b"\x55\x04\x03";
pub const ORGANIZATION: &[u8] = b"\x55\x04\x0a";
pub const UNIT: &[u8] = b"\x55\x04\x0b";
pub const UTF8: u8 = 0x0c;

const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const OID: u8 = 0x06;
const EXTENSION_REQUEST: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x0e";
const MICROSOFT_EXTENSION_REQUEST: &[u8] = b"\x2b\x06\x01\x04\x01\x82\x37\x02\x01\x0e";

pub fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, low @ 0..=0x7f] => vec![low],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag], &length[..], content].concat()
}

/// One part of a subject, with all these values in it.
pub fn part(values: &[(&[u8], u8, &str)]) -> Vec<u8> {
    let member = |(kind, tag, value): &(&[u8], u8, &str)| {
        der(SEQUENCE, &[der(OID, kind), der(*tag, value.as_bytes())].concat())
    };
    der(SET, &values.iter().flat_map(member).collect::<Vec<u8>>())
}

fn attribute(kind: &[u8], values: &[Vec<u8>]) -> Vec<u8> {
    der(SEQUENCE, &[der(OID, kind), der(SET, &values.concat())].concat())
}

/// A list of one standard extension.
fn extensions(number: u8, value: &[u8]) -> Vec<u8> {
    der(SEQUENCE, &der(SEQUENCE, &[der(OID, &[0x55, 0x1d, number]), der(0x04, value)].concat()))
}

type Attributes = Vec<Vec<u8>>;

/// Attributes in which a subject alternative name may hide, and some that are harmless.
pub fn odd_attributes() -> Vec<(&'static str, Attributes, Option<&'static str>)> {
    let (invalid, forbidden) = (Some("InvalidRequest"), Some("ForbiddenExtension"));
    let name = extensions(17, &der(SEQUENCE, &der(0x82, b"hidden.test")));
    let usage = extensions(15, b"\x03\x02\x07\x80");
    let request = |values: &[&Vec<u8>]| {
        attribute(EXTENSION_REQUEST, &values.iter().copied().cloned().collect::<Vec<_>>())
    };
    vec![
        ("a key usage", vec![request(&[&usage])], None),
        ("CA:false", vec![request(&[&extensions(19, b"\x30\x00")])], None),
        (
            "a challenge password",
            vec![attribute(b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x07", &[der(UTF8, b"word")])],
            None,
        ),
        ("a name", vec![request(&[&name])], forbidden),
        ("CA:true", vec![request(&[&extensions(19, b"\x30\x03\x01\x01\xff")])], forbidden),
        ("name constraints", vec![request(&[&extensions(30, b"\x30\x00")])], forbidden),
        ("a name in a second attribute", vec![request(&[&usage]), request(&[&name])], invalid),
        ("a name in a second value", vec![request(&[&usage, &name])], invalid),
        ("a name after an empty attribute", vec![request(&[]), request(&[&name])], invalid),
        ("a name after a broken attribute", vec![der(SEQUENCE, &[]), request(&[&name])], invalid),
        ("a name in Microsoft's attribute", vec![attribute(MICROSOFT_EXTENSION_REQUEST, &[name])], invalid),
    ]
}

#[derive(Clone)]
pub struct Draft {
    pub key: Arc<KeyPair>,
    pub subject: Vec<Vec<u8>>,
    pub attributes: Attributes,
    /// What follows the attributes, inside the part that is signed.
    pub trailer: Vec<u8>,
}

impl Draft {
    pub fn new(organization: &str, common_name: &str) -> Self {
        let subject =
            vec![part(&[(ORGANIZATION, UTF8, organization)]), part(&[(COMMON_NAME, UTF8, common_name)])];
        // As the agent's and the kubelet's.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().into();
        Self { key, subject, attributes: Vec::new(), trailer: Vec::new() }
    }

    pub fn host(namespace: &str, name: &str) -> Self {
        Self::new("hostgate:hosts", &format!("hostgate:host:{namespace}:{name}"))
    }

    pub fn with_key(self, algorithm: &'static SignatureAlgorithm) -> Self {
        Self { key: KeyPair::generate_for(algorithm).unwrap().into(), ..self }
    }

    pub fn der(&self) -> Vec<u8> {
        let algorithm: &[u8] = match self.key.algorithm() {
            used if *used == rcgen::PKCS_ECDSA_P256_SHA256 => b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02",
            used if *used == rcgen::PKCS_ECDSA_P384_SHA384 => b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x03",
            used if *used == rcgen::PKCS_ECDSA_P521_SHA512 => b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x04",
            used if *used == rcgen::PKCS_ED25519 => b"\x06\x03\x2b\x65\x70",
            _ => b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0b\x05\x00",
        };
        let (subject, attributes) =
            (der(SEQUENCE, &self.subject.concat()), der(0xa0, &self.attributes.concat()));
        let fields =
            [der(0x02, &[0]), subject, self.key.subject_public_key_info(), attributes, self.trailer.clone()];
        let info = der(SEQUENCE, &fields.concat());
        let signature = der(0x03, &[vec![0], self.key.sign(&info).unwrap()].concat());
        der(SEQUENCE, &[info, der(SEQUENCE, algorithm), signature].concat())
    }

    pub fn pem(&self) -> String {
        armor(&self.der())
    }
}

pub fn armor(der: &[u8]) -> String {
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE REQUEST", der), unix)
}

pub struct Sample {
    pub name: &'static str,
    pub pem: String,
    /// `None` if the request itself is in order.
    pub denial: Option<&'static str>,
}

/// Requests for the Host `default/box`, or made to look so.
pub fn samples() -> Vec<Sample> {
    const HOST: &str = "hostgate:host:default:box";
    let (invalid, subject) = (Some("InvalidRequest"), Some("InvalidSubject"));
    let plain = Draft::host("default", "box");
    let [group, user] = [0, 1].map(|index| plain.subject[index].clone());
    let named = |parts: &[&Vec<u8>]| {
        Draft { subject: parts.iter().copied().cloned().collect(), ..plain.clone() }.pem()
    };
    let keyed = |algorithm| plain.clone().with_key(algorithm).pem();
    let admins = part(&[(ORGANIZATION, UTF8, "kubeadm:cluster-admins")]);
    let mut forged = plain.der();
    *forged.last_mut().unwrap() ^= 1;
    let shapes = [
        ("plain.csr", include_str!("../../csr/plain.csr").into(), None),
        ("two-common-names.csr", include_str!("../../csr/two-common-names.csr").into(), subject),
        ("name-after-empty-rdn.csr", include_str!("../../csr/name-after-empty-rdn.csr").into(), invalid),
        (
            "san-in-second-attribute.csr",
            include_str!("../../csr/san-in-second-attribute.csr").into(),
            invalid,
        ),
        ("two-pem-blocks.csr", include_str!("../../csr/two-pem-blocks.csr").into(), invalid),
        ("rsa-1024.csr", include_str!("../../csr/rsa-1024.csr").into(), Some("WeakKey")),
        ("sha-1.csr", include_str!("../../csr/sha-1.csr").into(), invalid),
        ("RSA", keyed(&rcgen::PKCS_RSA_SHA256), None),
        ("P-384", keyed(&rcgen::PKCS_ECDSA_P384_SHA384), None),
        ("Ed25519", keyed(&rcgen::PKCS_ED25519), None),
        ("P-521", keyed(&rcgen::PKCS_ECDSA_P521_SHA512), invalid),
        ("CRLF", plain.pem().replace('\n', "\r\n"), None),
        ("text before the block", format!("subject=anyone\n{}", plain.pem()), invalid),
        ("a header in the block", plain.pem().replacen("-\n", "-\nNote: x\n\n", 1), invalid),
        ("over 16 KiB", plain.pem() + &"\n".repeat(16 * 1024), invalid),
        ("a wrong signature", armor(&forged), invalid),
        ("bytes after the end", armor(&[plain.der(), vec![0]].concat()), invalid),
        ("a field after the attributes", Draft { trailer: der(0x05, &[]), ..plain.clone() }.pem(), invalid),
        ("the CN first", named(&[&user, &group]), None),
        ("no subject", named(&[]), subject),
        ("no O", named(&[&user]), subject),
        ("an admin group", named(&[&admins, &user]), subject),
        ("a second O", named(&[&group, &user, &admins]), subject),
        ("an OU", named(&[&group, &part(&[(UNIT, UTF8, "x")]), &user]), subject),
        (
            "two values in one part",
            named(&[&group, &part(&[(COMMON_NAME, UTF8, HOST), (COMMON_NAME, UTF8, "admin")])]),
            subject,
        ),
        ("a T61 string", named(&[&group, &part(&[(COMMON_NAME, 0x14, HOST)])]), subject),
        ("a NUL", Draft::host("default", "box\0admin").pem(), subject),
        ("capitals", Draft::host("default", "Box").pem(), subject),
        ("a third colon", Draft::host("default", "box:x").pem(), subject),
        ("BYOH's subject", Draft::new("byoh:hosts", "byoh:host:box").pem(), subject),
    ];
    let attributes = odd_attributes().into_iter();
    let attributes = attributes
        .map(|(name, attributes, denial)| (name, Draft { attributes, ..plain.clone() }.pem(), denial));
    shapes.into_iter().chain(attributes).map(|(name, pem, denial)| Sample { name, pem, denial }).collect()
}

//! Reads a certificate request so that the signer cannot read it differently.
//!
//! Lenient parsers stop at an empty name part, or look at only the first of two attributes, where Kubernetes'
//! signer reads on. So the structure is walked whole here, and everything in it is allowed by list.
//! x509-parser then checks the signature over the same bytes.

use base64::{Engine, prelude::BASE64_STANDARD};
use x509_parser::{certification_request::X509CertificationRequest, prelude::FromDer};

use super::der::{self, BOOLEAN, CONTEXT_0, Element, INTEGER, OCTET_STRING, OID, Result, SEQUENCE, SET};
use crate::api::identity::sha256_hex;

const MAX_BYTES: usize = 16 * 1024;
const MIN_RSA_BITS: usize = 2048;
const MAX_RSA_BITS: usize = 8192;

const COMMON_NAME: &[u8] = b"\x55\x04\x03";
const ORGANIZATION: &[u8] = b"\x55\x04\x0a";

/// 1.2.840.113549.1.9, the attributes of PKCS #9, and three of them.
const PKCS9: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09";
const UNSTRUCTURED_NAME: u8 = 2;
const CHALLENGE_PASSWORD: u8 = 7;
const EXTENSION_REQUEST: u8 = 14;

/// 2.5.29, the standard extensions, and five of them.
const EXTENSIONS: &[u8] = b"\x55\x1d";
const SUBJECT_KEY_ID: u8 = 14;
const KEY_USAGE: u8 = 15;
const SUBJECT_ALT_NAME: u8 = 17;
const BASIC_CONSTRAINTS: u8 = 19;
const EXTENDED_KEY_USAGE: u8 = 37;

// The contents of a key's AlgorithmIdentifier, parameters included, so that a key has one encoding.
const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00";
const P256: &[u8] = b"\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
const P384: &[u8] = b"\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x05\x2b\x81\x04\x00\x22";
const ED25519: &[u8] = b"\x06\x03\x2b\x65\x70";

// The arcs of RSA's and ECDSA's signature algorithms.
const PKCS1: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01";
const ECDSA_WITH_SHA2: &[u8] = b"\x2a\x86\x48\xce\x3d\x04\x03";

#[derive(Debug, PartialEq)]
pub struct Pkcs10 {
    /// The organization and common name, if the subject is those two, once each, as plain text.
    pub subject: Option<(String, String)>,
    /// The first extension that a host may not ask for.
    pub forbidden_extension: Option<&'static str>,
    /// The size of an RSA key that is too small. Its signature was not checked.
    pub weak_rsa_bits: Option<usize>,
    /// The SubjectPublicKeyInfo.
    pub key_der: Vec<u8>,
    pub key_fingerprint: String,
}

/// The error completes the sentence "the request has ...".
pub fn parse(pem: &[u8]) -> Result<Pkcs10> {
    if pem.len() > MAX_BYTES {
        return Err("more than 16 KiB");
    }
    let bytes =
        only_pem_block(pem).ok_or("something other than exactly one CERTIFICATE REQUEST block of PEM")?;
    let [info, algorithm, signature] = der::only(&bytes)?.fields(SEQUENCE)?;
    let [version, subject, key, attributes] = info.fields(SEQUENCE)?;
    if version.content_of(INTEGER)? != [0] {
        return Err("an unknown version");
    }
    let request = Pkcs10 {
        subject: read_subject(subject)?,
        forbidden_extension: read_attributes(attributes)?,
        weak_rsa_bits: read_key(key)?,
        key_der: key.whole.into(),
        key_fingerprint: sha256_hex(key.whole),
    };
    signature.bits()?;
    if request.weak_rsa_bits.is_none() {
        check_algorithm(key, algorithm)?;
        let (_, parsed) =
            X509CertificationRequest::from_der(&bytes).map_err(|_| "a part that cannot be read")?;
        parsed.verify_signature().map_err(|_| "a signature that is wrong, or cannot be checked")?;
    }
    Ok(request)
}

/// PEM libraries pass over what they cannot read, and the signer's takes the next block instead.
fn only_pem_block(pem: &[u8]) -> Option<Vec<u8>> {
    let lines = pem.trim_ascii().strip_prefix(b"-----BEGIN CERTIFICATE REQUEST-----")?;
    let lines = lines.strip_suffix(b"\n-----END CERTIFICATE REQUEST-----")?;
    let lines = lines.strip_prefix(b"\r").unwrap_or(lines).strip_prefix(b"\n")?;
    let base64: Vec<u8> = lines.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
    BASE64_STANDARD.decode(base64).ok()
}

fn read_subject(subject: Element<'_>) -> Result<Option<(String, String)>> {
    let mut parts = Vec::new();
    for set in subject.children(SEQUENCE)? {
        let members = set.children(SET)?;
        if members.is_empty() {
            return Err("an empty part in its subject");
        }
        for member in &members {
            let [kind, value] = member.fields(SEQUENCE)?;
            let is_plain =
                members.len() == 1 && matches!(value.tag, der::UTF8_STRING | der::PRINTABLE_STRING);
            parts.push((kind.content_of(OID)?, str::from_utf8(value.content).ok().filter(|_| is_plain)));
        }
    }
    Ok(match parts[..] {
        [(ORGANIZATION, Some(organization)), (COMMON_NAME, Some(name))]
        | [(COMMON_NAME, Some(name)), (ORGANIZATION, Some(organization))] => {
            Some((organization.into(), name.into()))
        }
        _ => None,
    })
}

fn read_attributes(attributes: Element<'_>) -> Result<Option<&'static str>> {
    let (mut seen, mut forbidden) = (Vec::new(), None);
    for attribute in attributes.children(CONTEXT_0)? {
        let [kind, values] = attribute.fields(SEQUENCE)?;
        let [value] = values.fields(SET)?;
        once(&mut seen, kind, "the same attribute twice")?;
        match kind.content_of(OID)?.strip_prefix(PKCS9) {
            Some([EXTENSION_REQUEST]) => forbidden = read_extensions(value)?,
            // OpenSSL prompts for these two. As plain strings they can hide nothing, and the signer ignores them.
            Some([UNSTRUCTURED_NAME | CHALLENGE_PASSWORD]) if value.tag < 0x20 => {}
            _ => return Err("an attribute that hostgate does not know"),
        }
    }
    Ok(forbidden)
}

fn read_extensions(extensions: Element<'_>) -> Result<Option<&'static str>> {
    let (mut seen, mut forbidden) = (Vec::new(), None);
    for extension in extensions.children(SEQUENCE)? {
        let (kind, value) = match extension.children(SEQUENCE)?[..] {
            [kind, value] => (kind, value),
            [kind, critical, value] if matches!(critical.content_of(BOOLEAN)?, [0x00 | 0xff]) => {
                (kind, value)
            }
            _ => return Err("a malformed extension"),
        };
        once(&mut seen, kind, "the same extension twice")?;
        let value = value.content_of(OCTET_STRING)?;
        forbidden = forbidden.or(match kind.content_of(OID)?.strip_prefix(EXTENSIONS) {
            // The signer takes the usages from the CSR object, and ignores these.
            Some([SUBJECT_KEY_ID | KEY_USAGE | EXTENDED_KEY_USAGE]) => der::only(value).map(|_| None)?,
            Some([BASIC_CONSTRAINTS]) if matches!(value, [SEQUENCE, 0] | [SEQUENCE, 3, BOOLEAN, 1, 0]) => {
                None
            }
            Some([BASIC_CONSTRAINTS]) => Some("the powers of a CA"),
            Some([SUBJECT_ALT_NAME]) => Some("a subject alternative name"),
            _ => Some("an extension that hostgate does not know"),
        });
    }
    Ok(forbidden)
}

fn once<'a>(seen: &mut Vec<&'a [u8]>, kind: Element<'a>, fault: &'static str) -> Result<()> {
    if seen.contains(&kind.content) {
        return Err(fault);
    }
    seen.push(kind.content);
    Ok(())
}

fn read_key(key: Element<'_>) -> Result<Option<usize>> {
    let [algorithm, public] = key.fields(SEQUENCE)?;
    match (algorithm.content_of(SEQUENCE)?, public.bits()?) {
        (P256, point @ [4, ..]) if point.len() == 65 => Ok(None),
        (P384, point @ [4, ..]) if point.len() == 97 => Ok(None),
        (ED25519, point) if point.len() == 32 => Ok(None),
        (RSA, numbers) => {
            let [modulus, exponent] = der::only(numbers)?.fields(SEQUENCE)?;
            exponent.magnitude()?;
            let modulus = modulus.magnitude()?;
            match modulus.len() * 8 - modulus.first().map_or(0, |byte| byte.leading_zeros() as usize) {
                bits if bits > MAX_RSA_BITS => Err("an RSA key of more than 8192 bits"),
                bits => Ok(Some(bits).filter(|bits| *bits < MIN_RSA_BITS)),
            }
        }
        _ => Err("a key that is not RSA, P-256, P-384 or Ed25519, so its signature cannot be checked"),
    }
}

fn check_algorithm(key: Element<'_>, algorithm: Element<'_>) -> Result<()> {
    let [key_algorithm, _] = key.fields(SEQUENCE)?;
    let parts = algorithm.children(SEQUENCE)?;
    let (kind, parameters) = parts.split_first().ok_or("no signature algorithm")?;
    let kind = kind.content_of(OID)?;
    let is_known = match (key_algorithm.content, parameters) {
        // PSS, and PKCS #1 v1.5 with SHA-256, SHA-384 or SHA-512.
        (RSA, [] | [_]) => matches!(kind.strip_prefix(PKCS1), Some([10..=13])),
        (P256 | P384, []) => matches!(kind.strip_prefix(ECDSA_WITH_SHA2), Some([2 | 3])),
        (ED25519, []) => algorithm.content == ED25519,
        _ => false,
    };
    if is_known { Ok(()) } else { Err("a signature algorithm that hostgate does not check; use SHA-256") }
}

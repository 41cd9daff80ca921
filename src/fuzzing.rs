//! What the targets in `fuzz/` call. Beyond not panicking, each parser must keep the promise asserted here.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use strum::IntoEnumIterator;
use x509_parser::{certification_request::X509CertificationRequest, prelude::FromDer};

use crate::{
    agent::machine::cloud_config::{Variables, parse},
    api::{
        link::{ToAgent, ToGateway},
        selector::Selector,
        subject::ObjectKey,
    },
    crypto::tpm::{
        challenge::{Challenge, make_credential},
        public::{EndorsementKey, PublicArea},
    },
    link::Lines,
    server::{admission::Webhook, approver::csr::pkcs10},
};

/// Files stay below the root folder, and a refusal is safe to print and fits a report.
pub fn cloud_config(bytes: &[u8]) {
    match parse(
        bytes,
        &Variables { host: ObjectKey::new("default", "box"), local_ipv4: None, kubernetes_version: None },
    ) {
        Ok(config) => {
            assert!(config.files.iter().flat_map(|file| &file.path).all(|name| name != ".." && name != "/"))
        }
        Err(refusal) => {
            assert!(refusal.to_string().len() < 900 && !refusal.to_string().contains(char::is_control))
        }
    }
}

/// As PEM, and as DER. A request that passes reads the same to another parser.
pub fn csr(bytes: &[u8]) {
    let _ = pkcs10::parse(bytes);
    let base64 = BASE64_STANDARD.encode(bytes);
    let pem = format!("-----BEGIN CERTIFICATE REQUEST-----\n{base64}\n-----END CERTIFICATE REQUEST-----");
    if let Ok(request) = pkcs10::parse(pem.as_bytes())
        && let Some((_, name)) = request.subject
        && let Ok((rest, other)) = X509CertificationRequest::from_der(bytes)
        && ObjectKey::from_common_name(&name).is_some()
    {
        let names = other.certification_request_info.subject.iter_common_name();
        assert!(rest.is_empty() && names.map(|name| name.as_slice()).eq([name.as_bytes()]));
    }
}

/// Whatever is answered is answered with JSON that carries the uid.
pub fn review(bytes: &[u8]) {
    for answer in Webhook::iter().filter_map(|webhook| webhook.answer(bytes, Timestamp::UNIX_EPOCH).ok()) {
        let reply = answer.encode().and_then(|json| serde_json::from_slice::<serde_json::Value>(&json));
        assert!(reply.is_ok_and(|reply| reply["response"]["uid"] == answer.uid));
    }
}

/// A selector said twice selects the same, and an error is safe to print.
pub fn selector(text: &str) {
    let labels = [("a".into(), "1".into()), ("b".into(), String::new())].into();
    match (text.parse::<Selector>(), format!("{text},{text}").parse::<Selector>()) {
        (Ok(once), Ok(twice)) => assert_eq!(once.matches(&labels), twice.matches(&labels)),
        (Err(fault), _) => assert!(!fault.contains(char::is_control)),
        (Ok(_), Err(_)) => {}
    }
}

/// An endorsement key, and then a public area. Evidence that passes can be challenged, in a message that reads back.
pub fn evidence(bytes: &[u8]) {
    let (tpm, key) = bytes.split_at(bytes.len().min(294));
    if let (Some(tpm), Some(key), _) =
        (EndorsementKey::parse(tpm), PublicArea::parse(key), PublicArea::parse(bytes))
    {
        assert!(
            x509_parser::x509::SubjectPublicKeyInfo::from_der(key.der())
                .is_ok_and(|(rest, _)| rest.is_empty())
        );
        let credential = make_credential(&tpm, &key, &[0; 32]).ok();
        let message =
            credential.clone().map(|credential| Challenge { credential, digest: String::new() }.message());
        assert!(
            credential.is_some()
                && message.and_then(|it| Some(Challenge::from_message(&it)?.credential)) == credential
        );
    }
}

/// However the bytes of a link are cut, the same messages come out, and each can be sent on.
pub fn link(bytes: &[u8]) {
    fn read<T: serde::de::DeserializeOwned + serde::Serialize>(bytes: &[u8], piece: usize) -> Vec<String> {
        let (mut lines, mut messages) = (Lines::new(4096), Vec::new());
        for piece in bytes.chunks(piece) {
            lines.push(piece);
            while let Some(message) = lines.pop::<T>().transpose() {
                let Ok(message) = message else { return messages };
                let sent = serde_json::to_string(&message);
                assert!(sent.as_ref().is_ok_and(|line| !line.contains('\n')));
                messages.extend(sent);
            }
        }
        messages
    }
    assert_eq!(read::<ToGateway>(bytes, 7), read::<ToGateway>(bytes, usize::MAX));
    assert_eq!(read::<ToAgent>(bytes, 7), read::<ToAgent>(bytes, usize::MAX));
}

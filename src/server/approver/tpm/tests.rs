//! Each case starts from a valid answer to a challenge, and changes one thing. The end-to-end tests have a real TPM.

use std::sync::LazyLock;

use aws_lc_rs::{encoding::AsDer, rsa};
use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::{
    api::{
        csr::Requester,
        fixtures::{merged, now, seeded},
        names::SIGNER,
    },
    server::approver::fixtures::request,
};

const SECRET: [u8; 32] = [7; 32];
static ENDORSEMENT_KEYS: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let generate = |()| rsa::PrivateDecryptingKey::generate(rsa::KeySize::Rsa2048).unwrap();
    [(); 2].map(generate).map(|key| key.public_key().as_der().unwrap().as_ref().into())
});

/// A P-256 signing key with these attributes.
fn area(attributes: u32) -> Vec<u8> {
    let coordinate = format!("0020{}", "11".repeat(32));
    hex::decode(format!("00560023000b{attributes:08x}00000010001000030010{coordinate}{coordinate}")).unwrap()
}

fn valid() -> (Request, Value) {
    let key = sha256_hex(PublicArea::parse(&area(0x40472)).unwrap().der());
    let annotations = json!({
        annotation::TPM_ENDORSEMENT_KEY: BASE64_STANDARD.encode(&ENDORSEMENT_KEYS[0]),
        annotation::TPM_PUBLIC_AREA: BASE64_STANDARD.encode(area(0x40472)),
        annotation::TPM_CHALLENGE: "first",
        annotation::TPM_SECRET: BASE64_STANDARD.encode(SECRET),
    });
    (
        request("box", &key),
        json!({"metadata": {"annotations": annotations}, "spec": {"request": "", "signerName": SIGNER}}),
    )
}

fn valid_evidence() -> Box<Evidence> {
    let (request, csr) = valid();
    evidence(&request, &serde_json::from_value(csr).unwrap()).unwrap()
}

fn verdict(change_request: fn(&mut Request), on_second: Value, on_closing: Value, on_first: Value) -> String {
    let (mut request, second) = valid();
    change_request(&mut request);
    let challenge = Challenge { credential: Vec::new(), digest: valid_evidence().digest(&SECRET) };
    let closing = json!({
        "type": "Denied", "status": "True", "reason": CHALLENGED, "message": challenge.message(), "lastUpdateTime": now(),
    });
    let first = merged(second.clone(), json!({"status": {"conditions": [merged(closing, on_closing)]}}));
    let [second, first] =
        [merged(second, on_second), merged(first, on_first)].map(|csr| serde_json::from_value(csr).unwrap());
    match judge(&request, &second, Some(&first)) {
        Attestation::Faulty(fault) => fault.into(),
        Attestation::Absent => "absent".into(),
        Attestation::Offered(_) => "offered".into(),
        Attestation::Proved(_) => "proved".into(),
    }
}

fn with(name: &str, bytes: impl AsRef<[u8]>) -> Value {
    json!({"metadata": {"annotations": {name: BASE64_STANDARD.encode(bytes)}}})
}

fn second(change: Value) -> String {
    verdict(|_| {}, change, json!({}), json!({}))
}

#[test]
fn only_the_same_claims_with_the_secret_in_time_are_a_proof() {
    let request = |change| verdict(change, json!({}), json!({}), json!({}));
    let closing = |change| verdict(|_| {}, json!({}), change, json!({}));
    let unanswered =
        json!({"metadata": {"annotations": {annotation::TPM_CHALLENGE: null, annotation::TPM_SECRET: null}}});
    let recorded = |message: String| {
        let condition = json!({"type": ATTESTED, "status": "True", "message": message});
        second(merged(with(annotation::TPM_SECRET, "lost"), json!({"status": {"conditions": [condition]}})))
    };
    for (verdict, words) in [
        (second(json!({})), "proved"),
        (second(unanswered), "offered"),
        (second(json!({"metadata": {"annotations": null}})), "absent"),
        (recorded(valid_evidence().receipt()), "proved"),
        (recorded("for other evidence".into()), "wrong secret"),
        (second(with(annotation::TPM_SECRET, [8; 32])), "wrong secret"),
        (second(with(annotation::TPM_SECRET, [])), "wrong secret"),
        (second(with(annotation::TPM_ENDORSEMENT_KEY, &ENDORSEMENT_KEYS[1])), "another sender, name, key or"),
        (
            second(with(annotation::TPM_ENDORSEMENT_KEY, [&ENDORSEMENT_KEYS[0][..], &[0]].concat())),
            "no endorsement key",
        ),
        (second(with(annotation::TPM_PUBLIC_AREA, area(0x40072))), "another sender, name, key or"),
        (second(with(annotation::TPM_PUBLIC_AREA, area(0x40470))), "without fixedTPM"),
        (second(with(annotation::TPM_PUBLIC_AREA, area(0x40462))), "without fixedTPM"),
        (second(with(annotation::TPM_PUBLIC_AREA, area(0x40452))), "without fixedTPM"),
        (request(|it| it.key = "a software key".into()), "another key than that of its public area"),
        (request(|it| it.host.name = "other".into()), "another sender, name, key or"),
        (request(|it| it.requester = Requester::Token("system:bootstrap:other0".into())), "another sender"),
        (request(|it| it.created += TIME_TO_ANSWER), "proved"),
        (request(|it| it.created += TIME_TO_ANSWER + SignedDuration::from_secs(1)), "over five minutes"),
        (closing(json!({"reason": "KubectlDeny"})), "names no request"),
        (closing(json!({"type": "example.com/Note"})), "names no request"),
        (
            verdict(|_| {}, json!({}), json!({}), json!({"spec": {"signerName": "example.com/x"}})),
            "names no request",
        ),
        (verdict(|_| {}, json!({}), json!({}), json!({"spec": {"username": "other"}})), "names no request"),
    ] {
        assert!(verdict.contains(words), "{verdict:?} for {words:?}");
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn truncated_oversized_and_generated_evidence_is_faulty(
        field in 0..3_usize,
        place in any::<prop::sample::Index>(),
        how in 0..4,
        noise in prop::collection::vec(any::<u8>(), 1..600),
    ) {
        let name = [annotation::TPM_ENDORSEMENT_KEY, annotation::TPM_PUBLIC_AREA, annotation::TPM_SECRET][field];
        let mut bytes = [ENDORSEMENT_KEYS[0].clone(), area(0x40472), SECRET.into()][field].clone();
        let place = place.index(bytes.len());
        match how {
            0 => bytes.truncate(place),
            1 => bytes[place] ^= noise[0].max(1),
            2 => bytes.extend(noise.repeat(place + 1)),
            _ => bytes = noise,
        }
        let verdict = second(with(name, bytes));
        prop_assert!(!["proved", "offered", "absent"].contains(&verdict.as_str()));
    }
}

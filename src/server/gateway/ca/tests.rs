use rustls::{
    RootCertStore, client::verify_server_cert_signed_by_trust_anchor, pki_types::UnixTime,
    server::ParsedCertificate,
};

use super::*;
use crate::api::fixtures::now;

fn is_a_gateway_to(trusted: &Ca, chain: &[CertificateDer<'_>]) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(trusted.certificate.as_bytes()));
    let time = UnixTime::since_unix_epoch(Duration::from_secs(now().as_second() as u64));
    let (leaf, algorithms) = (ParsedCertificate::try_from(&chain[0]).unwrap(), default_provider());
    let algorithms = algorithms.signature_verification_algorithms.all;
    verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &chain[1..], time, algorithms).is_ok()
}

fn of_a_host(ca: &Ca) -> CertificateDer<'static> {
    let key = new_key().unwrap().subject_public_key_info();
    let pem =
        ca.certify_host(&ObjectKey::new("north", "till"), &key, now(), Duration::from_hours(1)).unwrap();
    certificates(pem.as_bytes()).remove(0)
}

fn generations(count: usize) -> Vec<Ca> {
    let first = Ca::generate(None, now()).ok();
    std::iter::successors(first, |last| Ca::generate(Some(last), now()).ok()).take(count).collect()
}

#[test]
fn a_box_recognises_the_gateway_across_four_rotations_and_never_by_a_retired_key() {
    let all = generations(6);
    let newest = all[5].certify_gateway("gateway.test").unwrap().cert;
    assert_eq!(
        Vec::from_iter(all.iter().map(|ca| is_a_gateway_to(ca, &newest))),
        [false, true, true, true, true, true]
    );
    assert!(!is_a_gateway_to(&all[5], &all[4].certify_gateway("gateway.test").unwrap().cert));
}

#[test]
fn a_host_cannot_pose_as_the_gateway_nor_the_gateway_as_a_host() {
    let ca = Ca::generate(None, now()).unwrap();
    assert!(!is_a_gateway_to(&ca, &[of_a_host(&ca)]));
    assert_eq!(recognise(&ca.authorities(), &ca.certify_gateway("::1").unwrap().cert[0]), None);
}

#[test]
fn a_host_is_recognised_by_the_signature_of_a_present_or_earlier_ca() {
    let all = generations(2);
    let is_present =
        |ca: &Ca| recognise(&all[1].authorities(), &of_a_host(ca)).map(|it| it.is_by_the_present_ca);
    let namesake = Ca { key: new_key().unwrap().serialize_pem(), ..all[1].clone() };
    assert_eq!([&all[1], &all[0], &namesake].map(is_present), [Some(true), Some(false), None]);
    assert_eq!(namesake.checked().err().unwrap().to_string(), "its ca.key is not the key of its ca.crt");
}

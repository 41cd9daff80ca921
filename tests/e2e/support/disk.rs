//! An agent's state folder, as time or an older agent would have left it.

use serde_json::{Value, json};
use testbed::Site;

fn file(site: &Site<'_>, machine: &str) -> String {
    format!("{}/state.json", site.disk(machine))
}

pub fn state(site: &Site<'_>, machine: &str) -> Value {
    serde_json::from_str(&site.sandbox.read(&file(site, machine))).unwrap()
}

/// Applies a merge patch. The agent must not be running.
pub fn edit_state(site: &Site<'_>, machine: &str, change: Value) {
    site.sandbox.write(&file(site, machine), testbed::merged(state(site, machine), change).to_string());
}

pub fn edit_journal(site: &Site<'_>, machine: &str, change: Value) {
    let file = format!("{}/machine.json", site.disk(machine));
    site.sandbox.write(&file, testbed::merged(site.sandbox.read(&file).parse().unwrap(), change).to_string());
}

/// Makes the agent renew once, at its next start. The certificate must be from `sign_for("4m")`: the signer
/// backdates it by five minutes, so it is over half used if its issue counts from its start.
pub fn make_renewal_due(site: &Site<'_>, machine: &str) {
    edit_state(site, machine, json!({"current": {"issuedAt": "2000-01-01T00:00:00Z"}}));
}

/// Swaps the certificate for one of the same key and CA that has expired.
pub fn expire_certificate(site: &Site<'_>, machine: &str) {
    let key = rcgen::KeyPair::from_pem(state(site, machine)["current"]["key"].as_str().unwrap()).unwrap();
    let ca_key = rcgen::KeyPair::from_pem(&site.sandbox.read("ca.key")).unwrap();
    let ca = rcgen::Issuer::from_ca_cert_pem(&site.sandbox.read("ca.crt"), ca_key).unwrap();
    let mut params = rcgen::CertificateParams::default();
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, format!("hostgate:host:{}:{machine}", site.name));
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    edit_state(
        site,
        machine,
        json!({"current": {"certificate": params.signed_by(&key, &ca).unwrap().pem()}}),
    );
}

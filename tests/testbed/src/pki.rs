//! The control plane's keys. rcgen's certificates last from 1975 to 4096, so a wrong clock can still connect.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::Sandbox;

pub fn write(sandbox: &Sandbox) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "testbed CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    sandbox.write("ca.crt", ca.pem());
    sandbox.write("ca.key", ca.key().serialize_pem());

    let key = KeyPair::generate().unwrap();
    // The lab's boxes know it by the last name.
    let params =
        CertificateParams::new(["127.0.0.1", "localhost", "gateway.test"].map(String::from)).unwrap();
    sandbox.write("apiserver.crt", params.signed_by(&key, &ca).unwrap().pem());
    sandbox.write("apiserver.key", key.serialize_pem());

    let accounts = KeyPair::generate().unwrap();
    sandbox.write("accounts.key", accounts.serialize_pem());
    sandbox.write("accounts.pub", accounts.public_key_pem());
}

/// A password that no other user of the machine can guess.
pub fn password() -> String {
    let key = KeyPair::generate().unwrap();
    key.public_key_raw().iter().skip(1).take(16).map(|byte| format!("{byte:02x}")).collect()
}

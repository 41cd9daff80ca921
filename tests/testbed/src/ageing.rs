//! An agent's certificate, as time would have left it. The agent must not be running.

use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    Certificate, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair,
    SubjectPublicKeyInfo,
};
use serde_json::{Value, json};

use crate::{Api, Site, merged, text};

const HOUR: Duration = Duration::from_hours(1);

impl Site<'_> {
    fn state_file(&self, machine: &str) -> String {
        format!("{}/state.json", self.disk(machine))
    }

    fn state(&self, machine: &str) -> Value {
        self.sandbox.read(&self.state_file(machine)).parse().unwrap()
    }

    /// Swaps the certificate for one of the same key and CA, which began a day ago.
    fn reissue(&self, machine: &str, end: SystemTime) -> Certificate {
        let state = self.state(machine);
        let old = pem::parse(text(&state["current"]["certificate"])).unwrap();
        let (_, old) = x509_parser::parse_x509_certificate(old.contents()).unwrap();
        let [ca, ca_key] = self.hostgate.authority(self.hostgate.door());
        let issuer = Issuer::from_ca_cert_pem(&ca, KeyPair::from_pem(&ca_key).unwrap()).unwrap();
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "hostgate:hosts");
        params.distinguished_name.push(DnType::CommonName, format!("hostgate:host:{}:{machine}", self.name));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.not_before = (SystemTime::now() - 24 * HOUR).into();
        params.not_after = end.into();
        let new = params
            .signed_by(&SubjectPublicKeyInfo::from_der(old.public_key().raw).unwrap(), &issuer)
            .unwrap();
        let change = json!({"current": {"certificate": new.pem(), "issuedAt": "2000-01-01T00:00:00Z"}});
        self.sandbox.write(&self.state_file(machine), merged(state, change).to_string());
        new
    }

    pub fn expire_certificate(&self, machine: &str) {
        self.reissue(machine, SystemTime::now() - HOUR);
    }

    /// Gives the box and its Host a certificate that is near its end, so that the agent renews at its next start.
    pub fn age_certificate(&self, machine: &str) {
        let hash = digest(&SHA256, self.reissue(machine, SystemTime::now() + HOUR).der());
        let held = json!({"requestUID": "aged", "credentialID": format!("X509SHA256={}", hex::encode(hash))});
        let mut identity = self.host(machine)["spec"]["identity"].take();
        identity["current"]["certificates"].as_array_mut().unwrap().push(held);
        // Admission keeps the identity from any other field manager.
        let path = format!("{}?fieldManager=hostgate", self.host_path(machine));
        self.admin.patch(&path, json!({"spec": {"identity": identity}})).ok();
    }

    /// A client with the key and certificate in the box's state.
    pub fn login_from_disk(&self, machine: &str) -> Api {
        let current = self.state(machine)["current"].take();
        let [certificate, key] =
            ["certificate", "key"].map(|name| BASE64_STANDARD.encode(text(&current[name])));
        let user = json!({"client-certificate-data": certificate, "client-key-data": key});
        Api::new(&self.hostgate.kubeconfig_at(self.hostgate.door(), &user))
    }
}

//! A client that is not the agent. It does with tpm2-tools what the manual describes.

use base64::{Engine, prelude::BASE64_STANDARD};
use lab::Chip;
use rcgen::{CertificateParams, DistinguishedName, DnType, PublicKeyData, SignatureAlgorithm, SigningKey};
use serde_json::{Value, json};
use testbed::{Api, CSRS, Ran, Request, Site, condition, text};

pub const BOUND: &str = "fixedtpm|fixedparent|sensitivedataorigin";

pub struct ToolKey<'a> {
    chip: &'a Chip<'a>,
    name: String,
    point: Vec<u8>,
}

impl<'a> ToolKey<'a> {
    pub fn new(chip: &'a Chip<'a>, name: &str, attributes: &str) -> Self {
        chip.id();
        // swtpm has room for three objects, and no resource manager.
        chip.sh(&format!(
            "tpm2_createprimary -G ecc -c parent.ctx; tpm2_flushcontext -t
             tpm2_create -C parent.ctx -G ecc256 -a '{attributes}|userwithauth|sign' -u {name}.pub -r {name}.priv
             tpm2_flushcontext -t
             tpm2_load -C parent.ctx -u {name}.pub -r {name}.priv -c {name}.ctx; tpm2_flushcontext -t
             tpm2_readpublic -c {name}.ctx -f der -o {name}.der; tpm2_flushcontext -t"
        ))
        .ok();
        Self { chip, name: name.into(), point: chip.read(&format!("{name}.der")).split_off(26) }
    }

    pub fn evidence(&self) -> Value {
        json!({
            "hostgate.dev/tpm-endorsement-key": BASE64_STANDARD.encode(self.chip.read("ek.der")),
            "hostgate.dev/tpm-public-area": BASE64_STANDARD.encode(self.chip.read(&format!("{}.pub", self.name))),
        })
    }

    pub fn activate(&self, site: &Site<'_>, first: &Request<'_>) -> Ran {
        assert_eq!(first.verdict(), "Challenged");
        let message = text(&condition(&site.admin.get(&first.path()), "Denied")["message"]);
        let credential = message.strip_prefix("credential=").unwrap().split(' ').next().unwrap();
        self.chip.write("credential", &BASE64_STANDARD.decode(credential).unwrap());
        self.chip.sh(&format!(
            "trap 'tpm2_flushcontext session.ctx; tpm2_flushcontext -t' EXIT
             tpm2_startauthsession --policy-session -S session.ctx
             tpm2_policysecret -S session.ctx -c e
             tpm2_activatecredential -c {}.ctx -C ek.ctx -P session:session.ctx -i credential -o secret",
            self.name
        ))
    }

    /// The annotations of the request that answers `first`.
    pub fn answer(&self, site: &Site<'_>, first: &Request<'_>) -> Value {
        self.activate(site, first).ok();
        let secret = BASE64_STANDARD.encode(self.chip.read("secret"));
        let answer = json!({"hostgate.dev/tpm-challenge": first.name, "hostgate.dev/tpm-secret": secret});
        testbed::merged(self.evidence(), answer)
    }
}

pub fn ask<'a>(
    site: &Site<'a>,
    sender: &Api,
    host: &str,
    key: &impl SigningKey,
    annotations: Value,
) -> Request<'a> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "hostgate:hosts");
    params.distinguished_name.push(DnType::CommonName, format!("hostgate:host:{}:{host}", site.name));
    let pem = params.serialize_request(key).unwrap().pem().unwrap();
    site.follow(sender.create(CSRS, &site.csr(&pem, json!({"metadata": {"annotations": annotations}}))))
}

impl PublicKeyData for ToolKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        &self.point
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl SigningKey for ToolKey<'_> {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.chip.write("message", message);
        self.chip
            .sh(&format!(
                "tpm2_sign -c {}.ctx -f plain -o signature message; tpm2_flushcontext -t",
                self.name
            ))
            .ok();
        Ok(self.chip.read("signature"))
    }
}

//! The public halves of keys in a TPM.

use aws_lc_rs::{digest, rsa::PublicEncryptingKey};
use tpm2_protocol::data::{
    Tpm2bPublic, TpmAlgId, TpmEccCurve, TpmaObject, TpmtPublic, TpmuPublicId, TpmuPublicParms,
};

use super::wire::{from_bytes, to_bytes};
use crate::api::identity::sha256_hex;

/// What a DER SubjectPublicKeyInfo has around a modulus of 2048 bits, with the exponent 65537.
const RSA_START: &[u8] = b"\x30\x82\x01\x22\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00\
                           \x03\x82\x01\x0f\x00\x30\x82\x01\x0a\x02\x82\x01\x01\x00";
const RSA_END: &[u8] = b"\x02\x03\x01\x00\x01";
const RSA_BYTES: usize = 256;
/// What it has before a point of P-256.
const P256_START: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";
const COORDINATE_BYTES: usize = 32;

/// The TPM made the key itself, and will never let it out.
pub fn bound() -> TpmaObject {
    TpmaObject::FIXED_TPM | TpmaObject::FIXED_PARENT | TpmaObject::SENSITIVE_DATA_ORIGIN
}

/// The key that tells one TPM from all others: RSA-2048, from the TCG's default template.
#[derive(Clone, Debug, PartialEq)]
pub struct EndorsementKey(Vec<u8>);

impl EndorsementKey {
    /// Takes only the one encoding, so that a TPM has only one id.
    pub fn parse(der: &[u8]) -> Option<Self> {
        let modulus = der.strip_prefix(RSA_START)?.strip_suffix(RSA_END)?;
        let key = Self(der.into());
        (modulus.len() == RSA_BYTES && key.encrypting()?.key_size_bits() == RSA_BYTES * 8).then_some(key)
    }

    /// The DER SubjectPublicKeyInfo.
    pub fn der(&self) -> &[u8] {
        &self.0
    }

    /// What `hostgate tpm-id` prints, and a Host's `spec.tpm` pins.
    pub fn id(&self) -> String {
        sha256_hex(&self.0)
    }

    pub(super) fn encrypting(&self) -> Option<PublicEncryptingKey> {
        PublicEncryptingKey::from_der(&self.0).ok()
    }
}

/// A key's public area: the public half, and the attributes that the TPM holds the key to.
#[derive(Clone, Debug)]
pub struct PublicArea {
    /// A `TPM2B_PUBLIC`.
    bytes: Vec<u8>,
    /// A DER SubjectPublicKeyInfo.
    der: Vec<u8>,
    attributes: TpmaObject,
}

impl PublicArea {
    /// `None` unless it is a P-256 or RSA-2048 key that is named by SHA-256.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let public: Tpm2bPublic = from_bytes(bytes)?;
        // The name is a digest of these bytes, so they must say nothing that was not read.
        (to_bytes(&public).ok()? == bytes && public.inner.name_alg == TpmAlgId::Sha256).then_some(())?;
        Some(Self {
            bytes: bytes.into(),
            der: der_of(&public.inner)?,
            attributes: public.inner.object_attributes,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }

    /// The uncompressed point, if the key is of P-256.
    pub fn point(&self) -> Option<&[u8]> {
        self.der.strip_prefix(P256_START)
    }

    pub fn is_bound(&self) -> bool {
        self.attributes.contains(bound())
    }

    /// What the TPM knows the key by. It covers the attributes, so a challenge for this name vouches for them.
    pub(super) fn name(&self) -> Vec<u8> {
        let area = self.bytes.get(size_of::<u16>()..).unwrap_or_default();
        [&(TpmAlgId::Sha256 as u16).to_be_bytes(), digest::digest(&digest::SHA256, area).as_ref()].concat()
    }
}

pub fn der_of(public: &TpmtPublic) -> Option<Vec<u8>> {
    match (&public.parameters, &public.unique) {
        (TpmuPublicParms::Rsa(rsa), TpmuPublicId::Rsa(modulus)) => {
            let is_usual = modulus.len() == RSA_BYTES && matches!(rsa.exponent.value(), 0 | 65537);
            is_usual.then(|| [RSA_START, modulus, RSA_END].concat())
        }
        (TpmuPublicParms::Ecc(ecc), TpmuPublicId::Ecc(point)) if ecc.curve_id == TpmEccCurve::NistP256 => {
            let padded =
                |bytes: &[u8]| Some([&vec![0; COORDINATE_BYTES.checked_sub(bytes.len())?], bytes].concat());
            Some([P256_START, &[4], &padded(&point.x)?, &padded(&point.y)?].concat())
        }
        _ => None,
    }
}

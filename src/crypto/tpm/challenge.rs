//! `TPM2_MakeCredential`, which needs no TPM: a secret that only the TPM with this endorsement key gives back, and
//! only while it holds the key with this name. Part 1 of the TPM's specification has it under "Credential Protection".

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::{
    cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey},
    hmac,
    iv::FixedLength,
    rsa::{OAEP_SHA256_MGF1SHA256, OaepPublicEncryptingKey},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use tpm2_protocol::{
    TpmUnmarshal,
    data::{Tpm2bDigest, Tpm2bEncryptedSecret, Tpm2bIdObject},
};

use super::{
    public::{EndorsementKey, PublicArea},
    wire::{from_bytes, to_bytes},
};
use crate::crypto::random::random_bytes;

pub const SECRET_BYTES: usize = 32;
/// The magic number and version of the file that `tpm2_activatecredential` reads.
const FILE_START: &[u8] = b"\xba\xdc\xc0\xde\0\0\0\x01";

/// The message of a request that is closed with `Challenged`.
pub struct Challenge {
    /// In the file format of tpm2-tools.
    pub credential: Vec<u8>,
    /// Of the secret and of what it was made for. The approver keeps nothing else.
    pub digest: String,
}

impl Challenge {
    pub fn from_message(message: &str) -> Option<Self> {
        let (credential, digest) = message.strip_prefix("credential=")?.split_once(" digest=")?;
        Some(Self { credential: BASE64_STANDARD.decode(credential).ok()?, digest: digest.into() })
    }

    pub fn message(&self) -> String {
        format!("credential={} digest={}", BASE64_STANDARD.encode(&self.credential), self.digest)
    }

    pub fn parts(&self) -> Option<(Tpm2bIdObject, Tpm2bEncryptedSecret)> {
        let (blob, rest) = Tpm2bIdObject::unmarshal(self.credential.strip_prefix(FILE_START)?).ok()?;
        Some((blob, from_bytes(rest)?))
    }
}

pub fn make_credential(
    tpm: &EndorsementKey,
    key: &PublicArea,
    secret: &[u8; SECRET_BYTES],
) -> Result<Vec<u8>> {
    let (seed, name) = (random_bytes::<32>()?, key.name());
    let failed = |_| anyhow!("cannot encrypt to the endorsement key");
    let rsa = OaepPublicEncryptingKey::new(tpm.encrypting().context("the endorsement key is not RSA")?)
        .map_err(failed)?;
    let mut wrapped_seed = vec![0; rsa.ciphertext_size()];
    rsa.encrypt(&OAEP_SHA256_MGF1SHA256, &seed, &mut wrapped_seed, Some(b"IDENTITY\0")).map_err(failed)?;

    let mut identity = to_bytes(&Tpm2bDigest::try_from(&secret[..])?)?;
    let aes = UnboundCipherKey::new(&AES_128, &derive(&seed, "STORAGE", &name, 128))
        .and_then(EncryptingKey::cfb128);
    // The key is used once, so the specification has the IV zero.
    let zeros = EncryptionContext::Iv128(FixedLength::from([0; 16]));
    aes.and_then(|aes| aes.less_safe_encrypt(&mut identity, zeros)).map_err(failed)?;

    let integrity = sign(&derive(&seed, "INTEGRITY", &[], 256), &[&identity[..], &name].concat());
    let blob = [to_bytes(&Tpm2bDigest::try_from(&integrity[..])?)?, identity].concat();
    let blob = to_bytes(&Tpm2bIdObject::try_from(&blob[..])?)?;
    Ok([FILE_START, &blob, &to_bytes(&Tpm2bEncryptedSecret::try_from(&wrapped_seed[..])?)?].concat())
}

/// The TPM's KDFa with SHA-256, for up to 256 bits.
fn derive(seed: &[u8], label: &str, context: &[u8], bits: u32) -> Vec<u8> {
    let input = [&1_u32.to_be_bytes(), label.as_bytes(), &[0], context, &bits.to_be_bytes()].concat();
    sign(seed, &input).into_iter().take(bits as usize / 8).collect()
}

fn sign(key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message).as_ref().into()
}

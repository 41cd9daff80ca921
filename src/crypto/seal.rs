//! Secrets that travel in a Host, which many can read: compressed, then encrypted with HPKE (RFC 9180) to a key
//! that only the running agent holds.
//!
//! This hides the text. It does not say who sealed it: the right to write the Host does.

use std::io::{Read, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use rustls::crypto::{
    aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_256 as SUITE,
    hpke::{EncapsulatedSecret, Hpke, HpkePrivateKey, HpkePublicKey},
};

use crate::api::subject::ObjectKey;

/// The most that a Secret can hold.
pub const MAX_PLAIN_BYTES: usize = 1 << 20;
const MAX_COMPRESSED_BYTES: usize = 256 << 10;
/// Of an X25519 public key, and so of the encapsulated key that the sealed text starts with.
const KEY_BYTES: usize = 32;
const TAG_BYTES: usize = 16;
/// The longest text that [`seal`] returns.
pub const MAX_SEALED_LENGTH: usize = (KEY_BYTES + MAX_COMPRESSED_BYTES + TAG_BYTES).div_ceil(3) * 4;

/// What a text is sealed for. It opens for nothing else.
#[derive(Clone, Copy, Debug)]
pub enum Purpose<'a> {
    /// The bootstrap data of the Machine with this id.
    Bootstrap { id: &'a str },
    /// The handover with this id.
    Handover { id: &'a str },
    /// The secret for the plans of the Cluster with this UID.
    PlanSecret { cluster_uid: &'a str },
    /// The answer to the request for a log with this id. It goes the other way, to the command that asks.
    Log { id: &'a str },
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(
        "the data is over the limit of 1 MiB, or of 256 KiB once compressed; move large files into the image"
    )]
    TooLarge,
    #[error("the sealing key is not an X25519 public key in base64")]
    BadKey,
    #[error("the sealed data is damaged, or is for another key, Host or purpose")]
    Unreadable,
    #[error("the system has no random numbers")]
    NoRandomness,
}

/// Seals `plain` to the [`Key`] whose public half is `recipient`. Both that and the result are in base64.
pub fn seal(recipient: &str, host: &ObjectKey, purpose: Purpose, plain: &[u8]) -> Result<String, Error> {
    if plain.len() > MAX_PLAIN_BYTES {
        return Err(Error::TooLarge);
    }
    let compressed = compress(plain).filter(|compressed| compressed.len() <= MAX_COMPRESSED_BYTES);
    encrypt(recipient, &context(host, purpose), &compressed.ok_or(Error::TooLarge)?)
}

/// Whether anything can be sealed to `recipient`.
pub fn is_key(recipient: &str) -> bool {
    encrypt(recipient, &[], &[]).is_ok()
}

/// A key pair. It cannot be printed or stored, so it ends with the process.
pub struct Key {
    public: String,
    private: HpkePrivateKey,
}

impl Key {
    pub fn generate() -> Result<Self, Error> {
        let (public, private) = SUITE.generate_key_pair().map_err(|_| Error::NoRandomness)?;
        Ok(Self { public: BASE64_STANDARD.encode(public.0), private })
    }

    /// In base64.
    pub fn public(&self) -> &str {
        &self.public
    }

    pub fn open(&self, host: &ObjectKey, purpose: Purpose, sealed: &str) -> Result<Vec<u8>, Error> {
        if sealed.len() > MAX_SEALED_LENGTH {
            return Err(Error::TooLarge);
        }
        let sealed = BASE64_STANDARD.decode(sealed).map_err(|_| Error::Unreadable)?;
        let (key, ciphertext) = sealed.split_at_checked(KEY_BYTES).ok_or(Error::Unreadable)?;
        let compressed = SUITE
            .open(&EncapsulatedSecret(key.into()), &context(host, purpose), &[], ciphertext, &self.private)
            .map_err(|_| Error::Unreadable)?;
        let mut plain = Vec::new();
        DeflateDecoder::new(compressed.as_slice())
            .take(MAX_PLAIN_BYTES as u64 + 1)
            .read_to_end(&mut plain)
            .map_err(|_| Error::Unreadable)?;
        if plain.len() > MAX_PLAIN_BYTES { Err(Error::TooLarge) } else { Ok(plain) }
    }
}

/// HPKE's `info`. Each part follows its length, so no two contexts read the same. Agents in the field depend on it.
fn context(host: &ObjectKey, purpose: Purpose) -> Vec<u8> {
    let (purpose, id) = match purpose {
        Purpose::Bootstrap { id } => ("bootstrap", id),
        Purpose::Handover { id } => ("handover", id),
        Purpose::PlanSecret { cluster_uid } => ("plan-secret", cluster_uid),
        Purpose::Log { id } => ("log", id),
    };
    ["hostgate.dev/seal/v1", &host.namespace, &host.name, purpose, id]
        .iter()
        .flat_map(|part| format!("{}:{part},", part.len()).into_bytes())
        .collect()
}

fn compress(plain: &[u8]) -> Option<Vec<u8>> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(plain).and_then(|()| encoder.finish()).ok()
}

fn encrypt(recipient: &str, context: &[u8], compressed: &[u8]) -> Result<String, Error> {
    let recipient = BASE64_STANDARD.decode(recipient).ok().filter(|key| key.len() == KEY_BYTES);
    let recipient = HpkePublicKey(recipient.ok_or(Error::BadKey)?);
    let (key, ciphertext) = SUITE.seal(context, &[], compressed, &recipient).map_err(|_| Error::BadKey)?;
    Ok(BASE64_STANDARD.encode([key.0, ciphertext].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PURPOSE: Purpose = Purpose::Bootstrap { id: "m1" };

    fn host() -> ObjectKey {
        ObjectKey::new("edge", "box")
    }

    fn noise(length: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..length).map(|_| random.u8(..)).collect()
    }

    #[test]
    fn what_fits_comes_back_whole() {
        let key = Key::generate().unwrap();
        for plain in [vec![], b"secret".into(), vec![0; MAX_PLAIN_BYTES], noise(MAX_COMPRESSED_BYTES - 200)] {
            let sealed = seal(key.public(), &host(), PURPOSE, &plain).unwrap();
            assert!(key.open(&host(), PURPOSE, &sealed) == Ok(plain));
        }
    }

    #[test]
    fn it_opens_for_no_other_key_host_or_machine() {
        let key = Key::generate().unwrap();
        let sealed = seal(key.public(), &host(), PURPOSE, b"secret").unwrap();
        assert_eq!(Key::generate().unwrap().open(&host(), PURPOSE, &sealed), Err(Error::Unreadable));
        for (namespace, name, id) in
            [("core", "box", "m1"), ("edge", "box2", "m1"), ("edge", "box", "m2"), ("edgeb", "ox", "m1")]
        {
            let opened = key.open(&ObjectKey::new(namespace, name), Purpose::Bootstrap { id }, &sealed);
            assert_eq!(opened, Err(Error::Unreadable), "{namespace} {name} {id}");
        }
    }

    #[test]
    fn the_context_is_the_one_that_deployed_agents_expect() {
        assert_eq!(context(&host(), PURPOSE), b"20:hostgate.dev/seal/v1,4:edge,3:box,9:bootstrap,2:m1,");
    }

    #[test]
    fn a_changed_or_shortened_text_does_not_open() {
        let key = Key::generate().unwrap();
        let sealed =
            BASE64_STANDARD.decode(seal(key.public(), &host(), PURPOSE, b"secret").unwrap()).unwrap();
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            for text in [&changed, &sealed[..at]] {
                assert_eq!(key.open(&host(), PURPOSE, &BASE64_STANDARD.encode(text)), Err(Error::Unreadable));
            }
        }
        assert_eq!(key.open(&host(), PURPOSE, "not base64"), Err(Error::Unreadable));
    }

    #[test]
    fn too_much_is_neither_sealed_nor_opened() {
        let key = Key::generate().unwrap();
        for plain in [vec![0; MAX_PLAIN_BYTES + 1], noise(MAX_COMPRESSED_BYTES + 1)] {
            assert_eq!(seal(key.public(), &host(), PURPOSE, &plain), Err(Error::TooLarge));
        }
        let bomb = compress(&vec![0; 4 * MAX_PLAIN_BYTES]).unwrap();
        let bomb = encrypt(key.public(), &context(&host(), PURPOSE), &bomb).unwrap();
        for sealed in [bomb, "A".repeat(MAX_SEALED_LENGTH + 4)] {
            assert_eq!(key.open(&host(), PURPOSE, &sealed), Err(Error::TooLarge));
        }
    }

    #[test]
    fn a_key_that_is_malformed_or_hides_nothing_is_refused() {
        let (short, of_low_order) = (BASE64_STANDARD.encode([9; 31]), BASE64_STANDARD.encode([0; 32]));
        for recipient in ["", "not base64", &short, &of_low_order] {
            assert_eq!(seal(recipient, &host(), PURPOSE, b"secret"), Err(Error::BadKey), "{recipient}");
        }
    }
}

//! What the agent asks of its TPM. Each call is a conversation of its own, so that a restart of the TPM loses nothing.
//!
//! Every call blocks, on some chips for a minute.

use std::{path::PathBuf, sync::OnceLock, time::Duration};

use anyhow::{Context, Result, bail};
use aws_lc_rs::digest;
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use tpm2_protocol::{
    basic::TpmHandle,
    data::{
        Tpm2bPrivate, Tpm2bPublic, TpmAlgId, TpmEccCurve, TpmRh, TpmSe, TpmSt, TpmaObject, TpmaSession,
        TpmsAuthCommand, TpmsContext, TpmsEccParms, TpmsEccPoint, TpmsRsaParms, TpmsSchemeHash, TpmtPublic,
        TpmtSigScheme, TpmtSymDef, TpmtTkHashcheck, TpmuPublicId, TpmuPublicParms, TpmuSigScheme,
        TpmuSignature, TpmuSymKeyBits, TpmuSymMode,
    },
    frame::{
        TpmActivateCredentialCommand, TpmActivateCredentialResponse, TpmContextLoadCommand,
        TpmContextLoadResponse, TpmContextSaveCommand, TpmContextSaveResponse, TpmCreateCommand,
        TpmCreatePrimaryCommand, TpmCreatePrimaryResponse, TpmCreateResponse, TpmLoadCommand,
        TpmLoadResponse, TpmPolicySecretCommand, TpmPolicySecretResponse, TpmSignCommand, TpmSignResponse,
        TpmStartAuthSessionCommand, TpmStartAuthSessionResponse,
    },
};

use super::device::{Device, hierarchy, no_password};
use crate::crypto::{
    random::random_bytes,
    tpm::{
        challenge::Challenge,
        public::{EndorsementKey, PublicArea, bound, der_of},
        wire::{from_bytes, to_bytes},
    },
};

/// The digest of `PolicySecret(TPM_RH_ENDORSEMENT)`, from the TCG's default template.
const ENDORSEMENT_POLICY: &str = "837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa";

/// How long a conversation waits for another. Without a limit, threads would pile up behind a TPM that hangs.
const TURN_TIMEOUT: Duration = Duration::from_secs(10);

/// A P-256 key as it can be kept on a disk: its private half is encrypted, and only its TPM can load it.
#[derive(Clone)]
pub struct WrappedKey {
    pub public: PublicArea,
    private: Vec<u8>,
}

impl WrappedKey {
    pub fn from_text(text: &str) -> Option<Self> {
        let (public, private) = text.split_once('.')?;
        let public =
            PublicArea::parse(&BASE64_STANDARD.decode(public).ok()?).filter(|it| it.point().is_some())?;
        Some(Self { public, private: BASE64_STANDARD.decode(private).ok()? })
    }

    pub fn to_text(&self) -> String {
        format!("{}.{}", BASE64_STANDARD.encode(self.public.bytes()), BASE64_STANDARD.encode(&self.private))
    }
}

pub struct Tpm {
    path: PathBuf,
    /// It never changes, and takes long to derive.
    endorsement_key: OnceLock<EndorsementKey>,
    /// Held for each conversation: a socket takes only one, and on `/dev/tpm0` they would unload each other's keys.
    turn: Mutex<SavedKey>,
}

/// The endorsement key, encrypted by the TPM, which can load it again until it is restarted or cleared.
type SavedKey = Option<TpmsContext>;

impl Tpm {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), endorsement_key: OnceLock::new(), turn: Mutex::default() }
    }

    fn talk<T>(&self, talk: impl FnOnce(&mut Device, &mut SavedKey) -> Result<T>) -> Result<T> {
        let mut saved = self.turn.try_lock_for(TURN_TIMEOUT).with_context(|| {
            format!("cannot use the TPM {}: it has yet to answer an earlier command", self.path.display())
        })?;
        Device::with(&self.path, |device| talk(device, &mut saved))
    }

    pub fn endorsement_key(&self) -> Result<&EndorsementKey> {
        if let Some(known) = self.endorsement_key.get() {
            return Ok(known);
        }
        let created = self.talk(derive_endorsement_key)?;
        let key = der_of(&created.out_public.inner).and_then(|der| EndorsementKey::parse(&der));
        let key = key.context("the TPM's endorsement key is not RSA-2048")?;
        Ok(self.endorsement_key.get_or_init(|| key))
    }

    pub fn create_key(&self) -> Result<WrappedKey> {
        let created: TpmCreateResponse = self.talk(|device, _| {
            let command = TpmCreateCommand {
                handles: [load_parent(device)?],
                in_public: p256(TpmaObject::SIGN_ENCRYPT, TpmtSymDef::default()).into(),
                in_sensitive: Default::default(),
                outside_info: Default::default(),
                creation_pcr: Default::default(),
            };
            device.call(&command, &[no_password()])
        })?;
        let public =
            PublicArea::parse(&to_bytes(&created.out_public)?).context("the TPM has made another key")?;
        Ok(WrappedKey { public, private: to_bytes(&created.out_private)? })
    }

    /// Fails unless this TPM can use the key.
    pub fn check(&self, key: &WrappedKey) -> Result<()> {
        self.talk(|device, _| load(device, key).map(drop))
    }

    /// ECDSA with SHA-256, in DER.
    pub fn sign(&self, key: &WrappedKey, message: &[u8]) -> Result<Vec<u8>> {
        let signed: TpmSignResponse = self.talk(|device, _| {
            let details = TpmuSigScheme::Hash(TpmsSchemeHash { hash_alg: TpmAlgId::Sha256 });
            let command = TpmSignCommand {
                handles: [load(device, key)?],
                digest: digest::digest(&digest::SHA256, message).as_ref().try_into()?,
                in_scheme: TpmtSigScheme { scheme: TpmAlgId::Ecdsa, details },
                validation: TpmtTkHashcheck {
                    tag: TpmSt::HashCheck,
                    hierarchy: TpmRh::Null,
                    digest: Default::default(),
                },
            };
            device.call(&command, &[no_password()])
        })?;
        let TpmuSignature::Ecdsa(signature) = signed.signature.signature else {
            bail!("the TPM has not signed by ECDSA")
        };
        Ok(yasna::construct_der(|writer| {
            writer.write_sequence(|writer| {
                writer.next().write_bigint_bytes(&signature.signature_r, true);
                writer.next().write_bigint_bytes(&signature.signature_s, true);
            });
        }))
    }

    /// The secret of a challenge.
    pub fn activate(&self, key: &WrappedKey, challenge: &Challenge) -> Result<Vec<u8>> {
        let (credential_blob, secret) = challenge.parts().context("the challenge is damaged")?;
        self.talk(|device, saved| {
            let handles = [load(device, key)?, load_endorsement_key(device, saved)?];
            let sessions = [no_password(), endorsement_session(device)?];
            let command = TpmActivateCredentialCommand { handles, credential_blob, secret };
            Ok(device.call::<TpmActivateCredentialResponse>(&command, &sessions)?.cert_info.to_vec())
        })
    }
}

fn aes_128() -> TpmtSymDef {
    TpmtSymDef {
        algorithm: TpmAlgId::Aes,
        key_bits: TpmuSymKeyBits::Aes(128.into()),
        mode: TpmuSymMode::Aes(TpmAlgId::Cfb),
    }
}

fn p256(purpose: TpmaObject, symmetric: TpmtSymDef) -> TpmtPublic {
    TpmtPublic {
        object_type: TpmAlgId::Ecc,
        name_alg: TpmAlgId::Sha256,
        // Without `NO_DA`, each power cut would count as a wrong password, and in the end lock the host out.
        object_attributes: bound() | TpmaObject::USER_WITH_AUTH | TpmaObject::NO_DA | purpose,
        auth_policy: Default::default(),
        parameters: TpmuPublicParms::Ecc(TpmsEccParms {
            symmetric,
            scheme: Default::default(),
            curve_id: TpmEccCurve::NistP256,
            kdf: Default::default(),
        }),
        unique: TpmuPublicId::Ecc(TpmsEccPoint::default()),
    }
}

/// The TPM derives the same key from the same template each time, so nothing need be stored in it.
fn load_primary(device: &mut Device, under: TpmRh, template: TpmtPublic) -> Result<TpmCreatePrimaryResponse> {
    let command = TpmCreatePrimaryCommand {
        handles: [hierarchy(under)],
        in_public: template.into(),
        in_sensitive: Default::default(),
        outside_info: Default::default(),
        creation_pcr: Default::default(),
    };
    device.call(&command, &[no_password()])
}

/// Every stored key depends on this template.
fn load_parent(device: &mut Device) -> Result<TpmHandle> {
    Ok(load_primary(device, TpmRh::Owner, p256(TpmaObject::RESTRICTED | TpmaObject::DECRYPT, aes_128()))?
        .handles[0])
}

fn load_endorsement_key(device: &mut Device, saved: &mut SavedKey) -> Result<TpmHandle> {
    if let Some(context) = saved.clone()
        && let Ok(loaded) =
            device.call::<TpmContextLoadResponse>(&TpmContextLoadCommand { handles: [], context }, &[])
    {
        return Ok(loaded.handles[0]);
    }
    Ok(derive_endorsement_key(device, saved)?.handles[0])
}

fn derive_endorsement_key(device: &mut Device, saved: &mut SavedKey) -> Result<TpmCreatePrimaryResponse> {
    let template = TpmtPublic {
        object_type: TpmAlgId::Rsa,
        name_alg: TpmAlgId::Sha256,
        object_attributes: bound()
            | TpmaObject::ADMIN_WITH_POLICY
            | TpmaObject::RESTRICTED
            | TpmaObject::DECRYPT,
        auth_policy: hex::decode(ENDORSEMENT_POLICY)?.as_slice().try_into()?,
        parameters: TpmuPublicParms::Rsa(TpmsRsaParms {
            symmetric: aes_128(),
            scheme: Default::default(),
            key_bits: 2048.into(),
            exponent: 0.into(),
        }),
        unique: TpmuPublicId::Rsa([0; 256].as_slice().try_into()?),
    };
    let created = load_primary(device, TpmRh::Endorsement, template)?;
    // A failure only costs the time to derive it again.
    let answer =
        device.call::<TpmContextSaveResponse>(&TpmContextSaveCommand { handles: created.handles }, &[]);
    *saved = answer.ok().map(|answer| answer.context);
    Ok(created)
}

fn load(device: &mut Device, key: &WrappedKey) -> Result<TpmHandle> {
    let parts = from_bytes::<Tpm2bPublic>(key.public.bytes()).zip(from_bytes::<Tpm2bPrivate>(&key.private));
    let (in_public, in_private) = parts.context("the stored key is damaged")?;
    let parent = load_parent(device)?;
    let loaded: TpmLoadResponse =
        device.call(&TpmLoadCommand { handles: [parent], in_private, in_public }, &[no_password()])?;
    device.flush(parent)?;
    Ok(loaded.handles[0])
}

/// A session that meets [`ENDORSEMENT_POLICY`].
fn endorsement_session(device: &mut Device) -> Result<TpmsAuthCommand> {
    let start = TpmStartAuthSessionCommand {
        handles: [hierarchy(TpmRh::Null); 2],
        nonce_caller: random_bytes::<32>()?.as_slice().try_into()?,
        encrypted_salt: Default::default(),
        session_type: TpmSe::Policy,
        symmetric: TpmtSymDef::default(),
        auth_hash: TpmAlgId::Sha256,
    };
    let [session_handle] = device.call::<TpmStartAuthSessionResponse>(&start, &[])?.handles;
    let policy = TpmPolicySecretCommand {
        handles: [hierarchy(TpmRh::Endorsement), session_handle],
        nonce_tpm: Default::default(),
        cp_hash_a: Default::default(),
        policy_ref: Default::default(),
        expiration: 0.into(),
    };
    device.call::<TpmPolicySecretResponse>(&policy, &[no_password()])?;
    Ok(TpmsAuthCommand {
        session_handle,
        session_attributes: TpmaSession::CONTINUE_SESSION,
        ..Default::default()
    })
}

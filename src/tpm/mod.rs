//! TPM 2.0: the keys and the challenge that both sides know, and the agent's way to the chip.

pub mod challenge;
mod chip;
mod device;
pub mod public;

pub use chip::{Tpm, WrappedKey};
use tpm2_protocol::{TpmMarshal, TpmResult, TpmUnmarshal, TpmWriter};

/// The most that a TPM takes or answers in one exchange.
const MAX_FRAME_BYTES: usize = 4096;

fn marshal(write: impl FnOnce(&mut TpmWriter<'_>) -> TpmResult<()>) -> TpmResult<Vec<u8>> {
    let mut buffer = [0; MAX_FRAME_BYTES];
    let mut writer = TpmWriter::new(&mut buffer);
    write(&mut writer)?;
    Ok(writer.as_bytes().into())
}

fn to_bytes(value: &impl TpmMarshal) -> TpmResult<Vec<u8>> {
    marshal(|writer| value.marshal(writer))
}

/// `None` unless `bytes` are one such value, to the last byte.
fn from_bytes<T: TpmUnmarshal>(bytes: &[u8]) -> Option<T> {
    T::unmarshal(bytes).ok().filter(|(_, rest)| rest.is_empty()).map(|(value, _)| value)
}

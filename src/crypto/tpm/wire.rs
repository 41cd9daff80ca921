//! A TPM's structures as bytes.

use tpm2_protocol::{TpmMarshal, TpmResult, TpmUnmarshal, TpmWriter};

/// The most that a TPM takes or answers in one exchange.
pub const MAX_FRAME_BYTES: usize = 4096;

pub fn marshal(write: impl FnOnce(&mut TpmWriter<'_>) -> TpmResult<()>) -> TpmResult<Vec<u8>> {
    let mut buffer = [0; MAX_FRAME_BYTES];
    let mut writer = TpmWriter::new(&mut buffer);
    write(&mut writer)?;
    Ok(writer.as_bytes().into())
}

pub fn to_bytes(value: &impl TpmMarshal) -> TpmResult<Vec<u8>> {
    marshal(|writer| value.marshal(writer))
}

/// `None` unless `bytes` are one such value, to the last byte.
pub fn from_bytes<T: TpmUnmarshal>(bytes: &[u8]) -> Option<T> {
    T::unmarshal(bytes).ok().filter(|(_, rest)| rest.is_empty()).map(|(value, _)| value)
}

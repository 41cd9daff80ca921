//! Unpacking that stops at a limit.

use std::io::Read;

use flate2::read::MultiGzDecoder;

pub const MAGIC: &[u8] = b"\x1f\x8b";

/// `None` if it is damaged. A result longer than `limit` has been cut short, and the caller must refuse it.
pub fn unpack(packed: &[u8], limit: usize) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    MultiGzDecoder::new(packed).take(limit as u64 + 1).read_to_end(&mut plain).ok()?;
    Some(plain)
}

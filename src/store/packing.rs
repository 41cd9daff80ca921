//! A Host in an eighth of its memory: its JSON, compressed against that of a typical one.
//!
//! A slimmer type would not do: the controllers read nearly every field, and write whole Hosts back.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};

use crate::api::host::Host;

/// What it shares with a Host takes next to no room there. The packed form never leaves the process.
const TYPICAL: &[u8] = include_bytes!("typical_host.json");

/// `None` unless it reads back as the same Host.
pub fn pack(host: &Host) -> Option<Box<[u8]>> {
    let json = serde_json::to_vec(&(&host.metadata, &host.spec, &host.status)).ok()?;
    // A copy, since a buffer that is shrunk in place leaves a gap that few other allocations fit.
    let packed = Box::from(compress_prepend_size_with_dict(&json, TYPICAL).as_slice());
    (unpack(&packed).as_ref() == Some(host)).then_some(packed)
}

pub fn unpack(packed: &[u8]) -> Option<Host> {
    let json = decompress_size_prepended_with_dict(packed, TYPICAL).ok()?;
    let (metadata, spec, status) = serde_json::from_slice(&json).ok()?;
    Some(Host { metadata, spec, status, unreadable: Vec::new() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_typical_host_has_todays_fields() {
        let (metadata, spec, status) = serde_json::from_slice(TYPICAL).unwrap();
        let packed = pack(&Host { metadata, spec, status, ..Host::default() }).unwrap();
        assert!(packed.len() < 50, "write the new fields of a Host into typical_host.json");
    }
}

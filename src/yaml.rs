//! YAML, as data in and out: no text is ever pasted into a template.

use std::io::Read;

use anyhow::{Result, anyhow};
use serde_json::Value;

pub fn write(document: &Value) -> Result<String> {
    Ok(serde_saphyr::to_string_with_options(
        document,
        serde_saphyr::ser_options! { prefer_block_scalars: false },
    )?)
}

/// The documents that are not empty. An error does not quote the input, which may hold Secrets.
pub fn read(input: &mut impl Read) -> impl Iterator<Item = Result<Value>> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: Some(64 << 20),
            max_depth: 120,
            max_documents: 100_000,
            max_nodes: 1_000_000,
            max_events: 2_000_000,
        },
    };
    serde_saphyr::read_with_options(input, options).map(|document| {
        document.map_err(|error| anyhow!(error.render_with_formatter(&serde_saphyr::UserMessageFormatter)))
    })
}

//! YAML, as data in and out: no text is ever pasted into a template.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::{Value, value::RawValue};
use serde_saphyr::{DuplicateKeyPolicy, UserMessageFormatter};

const MAX_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    /// The message has no excerpt of the input, which may hold Secrets.
    #[error("{message}")]
    Syntax { line: u64, message: String },
}

pub fn write(document: &Value) -> anyhow::Result<String> {
    Ok(serde_saphyr::to_string_with_options(
        document,
        serde_saphyr::ser_options! { prefer_block_scalars: false },
    )?)
}

/// Hands each document that is not empty to `each`, up to the first error.
///
/// As with kubectl, JSON objects may follow one another, and of a key that is there twice the last wins.
pub fn read<E: From<Error>>(input: impl Read, mut each: impl FnMut(Value) -> Result<(), E>) -> Result<(), E> {
    let mut bytes = Vec::new();
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    text.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(Error::Io)?;
    if bytes.len() > MAX_BYTES {
        return Err(Error::TooLarge.into());
    }
    let json = || serde_json::Deserializer::from_slice(&bytes).into_iter::<&RawValue>();
    if json().take(2).filter(|value| value.as_ref().is_ok_and(|raw| raw.get().starts_with('{'))).count() < 2 {
        return read_yaml(&bytes, &mut each);
    }
    // JSON is YAML too, and so each object is held to the same limits.
    json().try_for_each(|object| {
        let object = object
            .map_err(|error| Error::Syntax { line: error.line() as u64, message: error.to_string() })?;
        read_yaml(object.get().as_bytes(), &mut each)
    })
}

fn read_yaml<E: From<Error>>(
    mut input: &[u8],
    each: &mut impl FnMut(Value) -> Result<(), E>,
) -> Result<(), E> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: Some(MAX_BYTES),
            max_depth: 120,
            max_documents: 100_000,
            max_nodes: 1_000_000,
            max_events: 2_000_000,
        },
    };
    serde_saphyr::read_with_options(&mut input, options).try_for_each(|document| {
        each(document.map_err(|error| Error::Syntax {
            line: error.location().map_or(1, |at| at.line()),
            message: error.render_with_formatter(&UserMessageFormatter),
        })?)
    })
}

/// Every document that is not empty.
pub fn read_all(input: impl Read) -> Result<Vec<Value>, Error> {
    let mut documents = Vec::new();
    read::<Error>(input, |document| {
        documents.push(document);
        Ok(())
    })?;
    Ok(documents)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn files_read_as_kubectl_reads_them() {
        let two = json!([{"a": 1}, {"a": 2}]);
        for (text, expected) in [
            ("a: {b: 1}\na: {c: 2}\n", json!([{"a": {"c": 2}}])),
            (r#"{"a": 1, "a": 2}"#, json!([{"a": 2}])),
            (r#"{"a": "\/\ud83d\ude00"}"#, json!([{"a": "/\u{1f600}"}])),
            (r#"{"a":1}{"a":2}"#, two.clone()),
            ("\u{feff}{\r\n\t\"a\": 1\r\n}\r\n{\"a\": 2}\r\n", two.clone()),
            ("{\"a\": 1}\n---\n{\"a\": 2}\n", two.clone()),
            ("{a: 1}\n---\na: 2\n", two.clone()),
        ] {
            assert_eq!(Value::from(read_all(text.as_bytes()).unwrap()), expected, "{text}");
        }
        let utf16: Vec<u8> =
            "\u{feff}{\"a\":1} {\"a\":2}".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(Value::from(read_all(utf16.as_slice()).unwrap()), two);
    }

    #[test]
    fn a_cut_or_endless_input_is_an_error() {
        assert!(matches!(read_all("{}\n{}\n{\"a\"".as_bytes()), Err(Error::Syntax { line: 3, .. })));
        assert!(matches!(read_all(io::repeat(b' ')), Err(Error::TooLarge)));
    }
}

//! Decoding JSON, with errors that name the field.

use serde::de::DeserializeOwned;

use crate::api::text::printable;

/// Tracking the path is slow, so it is done only to explain a failure.
pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| {
        let located =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text)).err();
        let fault = located.map_or_else(|| error.to_string(), |located| located.to_string());
        let place = format!(" at line {} column {}", error.line(), error.column());
        printable(fault.trim_start_matches("request.object.").trim_end_matches(&place), 600)
    })
}

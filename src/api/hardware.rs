//! What a box says of itself, in its report and on its requests. Nothing proves it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{names::PREFIX, text::printable};

const KEYS: [&str; 4] = ["hostname", "serial", "vendor", "model"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HardwareInfo {
    #[schemars(length(max = 256))]
    pub hostname: Option<String>,
    /// The serial number, as the firmware has it.
    #[schemars(length(max = 256))]
    pub serial: Option<String>,
    #[schemars(length(max = 256))]
    pub vendor: Option<String>,
    #[schemars(length(max = 256))]
    pub model: Option<String>,
}

impl HardwareInfo {
    /// Each text is cut to what a report takes.
    pub fn new(texts: [Option<&str>; 4]) -> Self {
        let [hostname, serial, vendor, model] = texts.map(|text| Some(printable(text?, 250)));
        Self { hostname, serial, vendor, model }
    }

    /// For a CertificateSigningRequest.
    pub fn annotations(&self) -> BTreeMap<String, String> {
        let texts = KEYS.iter().zip([&self.hostname, &self.serial, &self.vendor, &self.model]);
        texts.filter_map(|(key, text)| Some((format!("{PREFIX}{key}"), text.clone()?))).collect()
    }

    pub fn from_annotations(annotations: &BTreeMap<String, String>) -> Self {
        Self::new(KEYS.map(|key| annotations.get(&format!("{PREFIX}{key}")).map(String::as_str)))
    }
}

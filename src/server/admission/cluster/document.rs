//! A Cluster as admission sees it: before the schema has checked it, and with only the fields that have rules.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny, MapAccess, Visitor},
};

use crate::api::{
    cluster::{Phase, Topology},
    names::{PREFIX, annotation, label},
};

/// Bounds memory: each unknown key becomes a fault, which is far larger than the key.
const MAX_OWN_KEYS: usize = 1000;
/// Velero puts this label on everything that it restores.
const VELERO_RESTORE: &str = "velero.io/restore-name";

#[derive(Deserialize)]
#[serde(expecting = "a Cluster")]
pub struct Document {
    pub metadata: Metadata,
    pub spec: Option<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct Metadata {
    pub name: Option<String>,
    pub uid: Option<IgnoredAny>,
    pub labels: Option<OwnKeys>,
    pub annotations: Option<OwnKeys>,
    pub deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct Spec {
    pub paused: Option<bool>,
    pub cluster_network: Option<Network>,
    pub control_plane_endpoint: Option<Endpoint>,
    pub topology: Option<Topology>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct Network {
    pub api_server_port: Option<i64>,
    pub pods: Option<Ranges>,
    pub services: Option<Ranges>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct Ranges {
    pub cidr_blocks: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
pub struct Endpoint {
    pub host: Option<String>,
    pub port: Option<i64>,
}

impl Document {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.entries.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        let annotations = self.metadata.annotations.as_ref()?;
        annotations.entries.get(key).or(annotations.records.get(key)).map(String::as_str)
    }

    /// Its host and port, once it has a host.
    pub fn endpoint(&self) -> Option<(&str, Option<i64>)> {
        let endpoint = self.spec.as_ref()?.control_plane_endpoint.as_ref()?;
        Some((endpoint.host.as_deref().filter(|host| !host.is_empty())?, endpoint.port))
    }

    pub fn phase(&self) -> Phase {
        Phase::of(self.label(label::GATE))
    }

    pub fn is_paused(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.paused == Some(true))
    }

    pub fn is_ignored(&self) -> bool {
        self.label(label::IGNORE) == Some("true")
    }

    /// Restored by Velero without a gate label, so it ran before and hostgate never held it.
    pub fn is_restored_ungated(&self) -> bool {
        self.metadata.labels.as_ref().is_some_and(|labels| labels.has_restore_name)
            && self.label(label::GATE).is_none()
    }

    /// The version that its plans get.
    pub fn version(&self) -> Option<&str> {
        let of_topology = self.spec.as_ref().and_then(|spec| spec.topology.as_ref()?.version.as_deref());
        of_topology.or_else(|| Some(self.metadata.annotations.as_ref()?.entries.get(annotation::VERSION)?))
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

/// The `hostgate.dev/` entries of a map. The others, which can be large, are skipped without a copy.
#[derive(Default)]
pub struct OwnKeys {
    pub entries: BTreeMap<String, String>,
    /// Those that hostgate writes under another prefix.
    records: BTreeMap<String, String>,
    has_restore_name: bool,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for OwnKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(OwnKeys::default())
    }
}

impl<'de> Visitor<'de> for OwnKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(Text(key)) = entries.next_key()? {
            if key.starts_with(PREFIX) {
                // The API server stores null as the empty string.
                self.entries
                    .insert(key.into_owned(), entries.next_value::<Option<String>>()?.unwrap_or_default());
                if self.entries.len() > MAX_OWN_KEYS {
                    return Err(A::Error::custom(format!("more than {MAX_OWN_KEYS} keys under {PREFIX}")));
                }
            } else if [annotation::MEMBERS_JOINED, annotation::SECRET_DIGEST].contains(&&*key) {
                self.records
                    .insert(key.into_owned(), entries.next_value::<Option<String>>()?.unwrap_or_default());
            } else {
                self.has_restore_name |= key == VELERO_RESTORE;
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
pub fn document(change: serde_json::Value) -> Document {
    let base = serde_json::json!({"metadata": {"name": "edge", "uid": "1"}});
    serde_json::from_value(crate::api::fixtures::merged(base, change)).unwrap()
}

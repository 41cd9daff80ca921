//! Reading objects one by one, so that one unreadable object does not fail a whole list.
//!
//! kube's `DeserializeGuard` first builds a tree of the object, and so still fails on one that is nested deeply.

use std::borrow::Cow;

use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::api::text::printable;

#[derive(Clone, Debug)]
pub enum Lenient<K> {
    Read(K),
    Unreadable { metadata: Box<ObjectMeta>, error: String, json: Box<RawValue> },
}

impl<K> Lenient<K> {
    /// The object; or a warning in the log, and nothing.
    pub fn or_warn(self) -> Option<K> {
        match self {
            Self::Read(object) => Some(object),
            Self::Unreadable { metadata, error, .. } => {
                let kind = std::any::type_name::<K>().rsplit("::").next();
                let (namespace, name) = (metadata.namespace, metadata.name);
                tracing::warn!(kind, namespace, name, error, "ignoring an object that cannot be read");
                None
            }
        }
    }
}

#[derive(Deserialize)]
struct Envelope {
    metadata: Names,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Names {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Lenient<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        serde_json::from_str(raw.get()).map(Self::Read).or_else(|error| {
            let Envelope { metadata: Names { name, namespace, resource_version } } =
                serde_json::from_str(raw.get()).map_err(serde::de::Error::custom)?;
            let metadata =
                Box::new(ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() });
            Ok(Self::Unreadable { metadata, error: printable(&error.to_string(), 300), json: raw })
        })
    }
}

impl<K: Resource> Resource for Lenient<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(kind: &K::DynamicType) -> Cow<'_, str> {
        K::kind(kind)
    }
    fn group(kind: &K::DynamicType) -> Cow<'_, str> {
        K::group(kind)
    }
    fn version(kind: &K::DynamicType) -> Cow<'_, str> {
        K::version(kind)
    }
    fn plural(kind: &K::DynamicType) -> Cow<'_, str> {
        K::plural(kind)
    }
    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Read(object) => object.meta(),
            Self::Unreadable { metadata, .. } => metadata,
        }
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Read(object) => object.meta_mut(),
            Self::Unreadable { metadata, .. } => metadata,
        }
    }
}

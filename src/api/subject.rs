//! The subject of a host's certificate.

use std::fmt;

use super::syntax;

/// A namespaced object's name.
#[derive(
    Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
pub struct ObjectKey {
    pub namespace: String,
    pub name: String,
}

impl fmt::Debug for ObjectKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.to_string().escape_debug())
    }
}

impl ObjectKey {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &impl kube::Resource) -> Self {
        let meta = object.meta();
        Self::new(meta.namespace.clone().unwrap_or_default(), meta.name.clone().unwrap_or_default())
    }

    /// The Host that a common name, or the user name made from it, stands for.
    pub fn from_common_name(common_name: &str) -> Option<Self> {
        let (namespace, name) = common_name.strip_prefix("hostgate:host:")?.split_once(':')?;
        (syntax::is_namespace(namespace) && syntax::is_subdomain(name)).then(|| Self::new(namespace, name))
    }

    pub fn common_name(&self) -> String {
        format!("hostgate:host:{}:{}", self.namespace, self.name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

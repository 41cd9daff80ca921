//! The sender of a write, as the API server authenticated it.

use serde::Deserialize;

use crate::api::{names::HOST_GROUP, subject::ObjectKey};

#[derive(Deserialize)]
pub struct User {
    pub username: String,
    groups: Option<Vec<String>>,
    extra: Option<Extra>,
}

#[derive(Deserialize)]
struct Extra {
    #[serde(rename = "authentication.kubernetes.io/credential-id", default)]
    credential_id: Vec<String>,
}

impl User {
    /// A host as the API server would have named it.
    pub fn host(host: &ObjectKey, credential_id: &str) -> Self {
        Self {
            username: host.common_name(),
            groups: Some(vec![HOST_GROUP.into()]),
            extra: Some(Extra { credential_id: vec![credential_id.into()] }),
        }
    }

    pub fn is_host(&self) -> bool {
        self.groups.iter().flatten().any(|group| group == HOST_GROUP)
    }

    pub fn credential_id(&self) -> Option<&str> {
        match self.extra.as_ref()?.credential_id.as_slice() {
            [only] => Some(only),
            _ => None,
        }
    }
}

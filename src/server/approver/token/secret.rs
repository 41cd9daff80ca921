//! A token as a `bootstrap.kubernetes.io/token` Secret.

use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ObjectMeta};

use super::{
    ledger,
    model::{NewToken, Token},
    scope::Scope,
};
use crate::api::{csr::Door, names::TOKEN_GROUP, time};

pub const TYPE: &str = "bootstrap.kubernetes.io/token";

pub fn name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

fn field<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    // Bytes that are not text read as "?", not as absent: a token without an expiration never expires.
    Some(str::from_utf8(&secret.data.as_ref()?.get(key)?.0).unwrap_or("?"))
}

pub fn is_in_group(secret: &Secret, group: &str) -> bool {
    field(secret, "auth-extra-groups")
        .is_some_and(|groups| groups.split(',').any(|member_of| member_of == group))
}

impl Token {
    /// The error completes the sentence "the token ...".
    pub fn read(secret: &Secret, group: &str) -> Result<Self, String> {
        let id = field(secret, "token-id").unwrap_or_default();
        if secret.metadata.deletion_timestamp.is_some() {
            return Err("is being deleted".into());
        }
        if secret.type_.as_deref() != Some(TYPE)
            || secret.name_any() != name(id)
            || field(secret, "usage-bootstrap-authentication") != Some("true")
        {
            return Err("is not a bootstrap token for authentication".into());
        }
        if !is_in_group(secret, group) {
            return Err(format!("is not in the group {group}"));
        }
        let expiration = field(secret, "expiration").filter(|text| !text.is_empty());
        let expires = expiration.map(|text| time::parse(text).ok_or("has an expiration that cannot be read"));
        let ledger =
            secret.annotations().get(ledger::ANNOTATION).map(|json| serde_json::from_str(json)).transpose();
        Ok(Self {
            id: id.into(),
            door: Door::Direct,
            expires: expires.transpose()?,
            scope: Scope::read(secret.annotations())
                .map_err(|fault| format!("has a scope that cannot be read ({fault})"))?,
            ledger: ledger.map_err(|_| "has a count of uses that cannot be read")?.unwrap_or_default(),
            version: secret.resource_version(),
        })
    }
}

impl NewToken {
    pub fn to_secret(&self, scope: &Scope) -> Secret {
        let fields = [
            ("token-id", self.id.as_str()),
            ("token-secret", &self.secret),
            ("expiration", &self.expires.to_string()),
            ("usage-bootstrap-authentication", "true"),
            ("auth-extra-groups", TOKEN_GROUP),
            ("description", "Admits hosts to hostgate's pool"),
        ]
        .map(|(key, value)| (key.to_owned(), k8s_openapi::ByteString(value.into())));
        Secret {
            metadata: ObjectMeta {
                name: Some(name(&self.id)),
                annotations: Some(scope.annotations()),
                ..Default::default()
            },
            type_: Some(TYPE.into()),
            data: Some(fields.into()),
            ..Secret::default()
        }
    }
}

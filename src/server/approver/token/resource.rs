//! A token as a JoinToken. Any namespace's operator may write one by hand, so every field is checked.

use kube::ResourceExt;

use super::{
    ledger::Ledger,
    model::{NewToken, Token},
    scope::{self, Scope},
};
use crate::api::{
    csr::{Door, is_token_id},
    join_token::{JoinToken, JoinTokenSpec, MAX_USES, secret_hash},
    syntax,
    text::quoted,
};

impl Token {
    /// The error completes the sentence "the token ...".
    pub fn of_join_token(stored: &JoinToken) -> Result<Self, String> {
        let (namespace, id) = (stored.namespace().unwrap_or_default(), stored.name_any());
        if stored.metadata.deletion_timestamp.is_some() {
            return Err("is being deleted".into());
        }
        if !is_token_id(&id) {
            return Err("has a name that is not six lower-case letters and digits".into());
        }
        let ledger = stored.spec.ledger.clone().unwrap_or_default();
        if !keeps_to(&ledger, &namespace) {
            return Err("has a count of uses that cannot be read".into());
        }
        Ok(Self {
            id,
            door: Door::Gateway,
            expires: Some(stored.spec.expires),
            scope: scope_of(&stored.spec, namespace)
                .map_err(|fault| format!("has a scope that cannot be read ({fault})"))?,
            ledger,
            version: stored.resource_version(),
        })
    }
}

/// The approver reads each Host that a use is reserved for, and may write it. None may be another namespace's.
fn keeps_to(ledger: &Ledger, namespace: &str) -> bool {
    ledger.reserved.len() <= MAX_USES as usize
        && ledger.reserved_hosts().all(|host| host.namespace == namespace && syntax::is_subdomain(&host.name))
}

fn checked<T>(field: &str, value: &str, read: fn(&str) -> Result<T, String>) -> Result<T, String> {
    read(value).map_err(|rule| format!("spec.{field}: {} {rule}", quoted(value)))
}

fn scope_of(spec: &JoinTokenSpec, namespace: String) -> Result<Scope, String> {
    let labels =
        spec.labels.iter().map(|(key, value)| checked("labels", &format!("{key}={value}"), syntax::label));
    Ok(Scope {
        namespace: Some(namespace),
        cluster: spec
            .cluster
            .as_ref()
            .map(|name| checked("cluster", name, syntax::object_name))
            .transpose()?,
        host: spec.host.as_ref().map(|glob| checked("host", glob, scope::host_glob)).transpose()?,
        existing_only: spec.existing_only,
        uses: checked("uses", &spec.uses.to_string(), scope::uses)?,
        labels: labels.collect::<Result<_, _>>()?,
        manual: spec.manual,
        recover_only: spec.recover_only,
        tpm: spec.tpm,
    })
}

impl NewToken {
    pub fn to_join_token(&self, namespace: &str, scope: &Scope) -> JoinToken {
        let Scope { namespace: _, cluster, host, existing_only, uses, labels, manual, recover_only, tpm } =
            scope.clone();
        let spec = JoinTokenSpec {
            secret_hash: secret_hash(namespace, &self.reveal()),
            expires: self.expires,
            uses,
            cluster,
            host,
            existing_only,
            labels,
            manual,
            recover_only,
            tpm,
            ledger: None,
        };
        let mut token = JoinToken::new(&self.id, spec);
        token.metadata.namespace = Some(namespace.into());
        token
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::fixtures::{merged, now},
        server::approver::token::TpmPolicy,
    };

    #[test]
    fn a_scope_reads_back_with_the_namespace_that_the_token_is_in() {
        let scope = Scope {
            namespace: Some("other".into()),
            cluster: Some("edge".into()),
            host: Some("box-[0-9]*".into()),
            existing_only: true,
            uses: 1000,
            labels: [("x.io/c".into(), String::new())].into(),
            manual: true,
            recover_only: true,
            tpm: Some(TpmPolicy::FirstUse),
        };
        let new = NewToken::generate(now()).unwrap();
        let stored = new.to_join_token("site", &scope);
        assert!(stored.is_for(&new.reveal()));
        assert_eq!(
            Token::of_join_token(&stored).unwrap().scope,
            Scope { namespace: Some("site".into()), ..scope }
        );
    }

    #[test]
    fn a_malformed_field_makes_the_token_invalid() {
        let valid = json!(NewToken::generate(now()).unwrap().to_join_token("site", &Scope::default()));
        let reserving = |namespace: &str, name: &str| {
            let reservation =
                json!({"host": {"namespace": namespace, "name": name}, "key": "k", "time": now()});
            json!({"spec": {"ledger": {"spent": [], "reserved": [reservation]}}})
        };
        let read =
            |change| Token::of_join_token(&serde_json::from_value(merged(valid.clone(), change)).unwrap());
        assert!(read(reserving("site", "box")).is_ok());
        for (change, words) in [
            (json!({"metadata": {"deletionTimestamp": now()}}), "being deleted"),
            (json!({"metadata": {"name": "longer-name"}}), "has a name"),
            (json!({"spec": {"uses": 1001}}), "spec.uses"),
            (json!({"spec": {"host": ""}}), "spec.host"),
            (json!({"spec": {"host": "[a"}}), "spec.host"),
            (json!({"spec": {"cluster": ""}}), "spec.cluster"),
            (json!({"spec": {"labels": {"a=b": ""}}}), "spec.labels"),
            (reserving("other", "box"), "count of uses"),
            (reserving("site", "../box"), "count of uses"),
        ] {
            let fault = read(change).unwrap_err();
            assert!(fault.contains(words), "{fault} for {words}");
        }
    }
}

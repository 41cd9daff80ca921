//! What a token may admit.

use std::collections::BTreeMap;

use glob::Pattern;
use serde::Serialize;

use super::ledger;
pub use crate::api::join_token::TpmPolicy;
use crate::api::{join_token::MAX_USES, names::PREFIX, syntax, text::quoted};

/// The default is the scope of a token that kubeadm made: any name, without limit, in the default namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    pub namespace: Option<String>,
    pub cluster: Option<String>,
    /// A glob over Host names.
    pub host: Option<String>,
    pub existing_only: bool,
    /// Zero is unlimited.
    pub uses: u32,
    pub labels: BTreeMap<String, String>,
    pub manual: bool,
    /// It certifies only keys that Hosts hold already, and so admits nobody new.
    pub recover_only: bool,
    /// Every request must prove that its key is in a TPM.
    pub tpm: Option<TpmPolicy>,
}

pub fn tpm_policy(text: &str) -> Result<TpmPolicy, String> {
    text.parse().map_err(|_| "must be \"pinned\" or \"first-use\"".into())
}

pub fn uses(text: &str) -> Result<u32, String> {
    syntax::whole_number(text)
        .filter(|uses| *uses <= MAX_USES)
        .ok_or_else(|| format!("must be from 1 to {MAX_USES}, or 0 for unlimited"))
}

pub fn host_glob(text: &str) -> Result<String, String> {
    let is_known =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.*?[]!".contains(&byte);
    if (1..=253).contains(&text.len()) && text.bytes().all(is_known) && Pattern::new(text).is_ok() {
        return Ok(text.into());
    }
    Err("must be a Host name in lower case, in which *, ? and [a-z] may stand".into())
}

impl Scope {
    /// An unknown annotation is an error: a misspelt limit must not read as no limit.
    pub fn read(annotations: &BTreeMap<String, String>) -> Result<Self, String> {
        let mut scope = Self::default();
        for (key, value) in annotations.iter().filter(|(key, _)| *key != ledger::ANNOTATION) {
            if let Some(field) = key.strip_prefix(PREFIX) {
                scope.set(field, value).map_err(|rule| format!("{key}: {} {rule}", quoted(value)))?;
            }
        }
        Ok(scope)
    }

    fn set(&mut self, field: &str, value: &str) -> Result<(), String> {
        let flag = || value.parse().map_err(|_| "must be \"true\" or \"false\"");
        match field {
            "namespace" => self.namespace = Some(syntax::namespace(value)?),
            "cluster" => self.cluster = Some(syntax::object_name(value)?),
            "host" => self.host = Some(host_glob(value)?),
            "existing-only" => self.existing_only = flag()?,
            "uses" => self.uses = uses(value)?,
            "labels" => {
                self.labels = value.split_terminator(',').map(syntax::label).collect::<Result<_, _>>()?
            }
            "manual" => self.manual = flag()?,
            "tpm" => self.tpm = Some(tpm_policy(value)?),
            "recover-only" => self.recover_only = flag()?,
            _ => return Err("is under an unknown annotation".into()),
        }
        Ok(())
    }

    pub fn annotations(&self) -> BTreeMap<String, String> {
        let labels: Vec<String> = self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        [
            ("namespace", self.namespace.clone()),
            ("cluster", self.cluster.clone()),
            ("host", self.host.clone()),
            ("existing-only", self.existing_only.then(|| "true".into())),
            ("uses", Some(self.uses.to_string())),
            ("labels", (!labels.is_empty()).then(|| labels.join(","))),
            ("manual", self.manual.then(|| "true".into())),
            ("tpm", self.tpm.map(|policy| policy.to_string())),
            ("recover-only", self.recover_only.then(|| "true".into())),
        ]
        .into_iter()
        .filter_map(|(field, value)| Some((format!("{PREFIX}{field}"), value?)))
        .collect()
    }

    pub fn namespace_or<'a>(&'a self, default: &'a str) -> &'a str {
        self.namespace.as_deref().unwrap_or(default)
    }

    pub fn covers_name(&self, name: &str) -> bool {
        self.host.as_ref().is_none_or(|glob| Pattern::new(glob).is_ok_and(|glob| glob.matches(name)))
    }

    pub fn is_limited(&self) -> bool {
        self.uses != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_reads_back_as_it_was_written() {
        let scope = Scope {
            namespace: Some("site".into()),
            cluster: Some("edge".into()),
            host: Some("box-[0-9]*".into()),
            existing_only: true,
            uses: 1000,
            labels: [("a".into(), "b".into()), ("x.io/c".into(), String::new())].into(),
            manual: true,
            recover_only: true,
            tpm: Some(TpmPolicy::FirstUse),
        };
        assert_eq!(Scope::read(&scope.annotations()).as_ref(), Ok(&scope));
        assert!(
            scope.covers_name("box-1.site") && !scope.covers_name("box-a") && !scope.covers_name("a-box-1")
        );
    }

    #[test]
    fn a_malformed_or_misspelt_annotation_is_never_read_as_no_limit() {
        for (field, value) in [
            ("uses", "-1"),
            ("uses", "1001"),
            ("uses", ""),
            ("use", "1"),
            ("host", ""),
            ("host", "[a"),
            ("cluster", ""),
            ("namespace", "*"),
            ("manual", "yes"),
            ("existing-only", "True"),
            ("labels", "a"),
        ] {
            let error = Scope::read(&[(format!("hostgate.dev/{field}"), value.into())].into()).unwrap_err();
            assert!(error.contains(field), "{error}");
        }
    }
}

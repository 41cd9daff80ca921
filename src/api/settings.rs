//! A Cluster's `hostgate.dev/` annotations, read once for admission and the gate alike.

use std::{collections::BTreeMap, fmt, time::Duration};

use super::{
    names::{PREFIX, annotation},
    selector::Selector,
    syntax,
    text::{printable, quoted},
};

/// A field whose value breaks a rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fault {
    pub field: String,
    pub value: String,
    pub rule: String,
}

impl Fault {
    pub fn new(field: impl Into<String>, value: impl Into<String>, rule: impl Into<String>) -> Self {
        Self { field: field.into(), value: value.into(), rule: rule.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {}", printable(&self.field, 400), quoted(&self.value), self.rule)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Host,
    Byoh,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub min_hosts: usize,
    pub selector: Option<Selector>,
    pub source: Option<Source>,
    pub initial_host: Option<String>,
    pub plan_uid: Option<String>,
    pub version: Option<String>,
    pub wait_timeout: Option<Duration>,
    /// The annotations that could not be read. Their settings keep the default.
    pub faults: Vec<Fault>,
}

impl Settings {
    pub fn read(annotations: &BTreeMap<String, String>) -> Self {
        let mut settings = Self {
            min_hosts: 1,
            selector: None,
            source: None,
            initial_host: None,
            plan_uid: None,
            version: None,
            wait_timeout: None,
            faults: Vec::new(),
        };
        for (key, value) in annotations.iter().filter(|(key, _)| key.starts_with(PREFIX)) {
            if let Err(rule) = settings.set(key, value) {
                settings.faults.push(Fault::new(format!("metadata.annotations[{key}]"), value, rule));
            }
        }
        settings
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            annotation::MIN_HOSTS => {
                let count = syntax::whole_number(value).filter(|count| *count > 0);
                self.min_hosts = count.ok_or("must be a whole number, 1 or more")? as usize;
            }
            annotation::HOST_SELECTOR => self.selector = Some(value.parse()?),
            annotation::HOST_SOURCE => {
                self.source = Some(match value {
                    "host" => Source::Host,
                    "byoh" => Source::Byoh,
                    _ => return Err("must be \"host\" or \"byoh\"".into()),
                });
            }
            annotation::INITIAL_HOST => self.initial_host = Some(syntax::object_name(value)?),
            annotation::PLAN_UID => self.plan_uid = Some(value.into()),
            annotation::VERSION => self.version = Some(syntax::version(value)?),
            annotation::WAIT_TIMEOUT => self.wait_timeout = Some(syntax::duration(value)?),
            _ => {
                let known = annotation::ON_CLUSTERS.join(", ");
                return Err(format!("is under an unknown annotation; the known ones are {known}"));
            }
        }
        Ok(())
    }
}

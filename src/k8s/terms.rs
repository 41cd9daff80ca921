//! What objects are filed under, and what a selector needs of them.

use std::{collections::BTreeMap, net::Ipv4Addr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::api::{selector::Selector, subject::ObjectKey};

/// Something that is true of an object, within its namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(Box<str>);

impl Term {
    fn new(namespace: &str, kind: &str, text: &str) -> Self {
        Self([namespace, kind, text].join("/").into())
    }

    pub fn child_of(parent: &ObjectKey) -> Self {
        Self::new(&parent.namespace, "parent", &parent.name)
    }

    /// A Machine that names this Host, or has claimed it.
    pub fn names_host(host: &ObjectKey) -> Self {
        Self::new(&host.namespace, "host", &host.name)
    }

    /// A Host whose box runs a Machine that it has no record of.
    pub fn runs_a_stray(namespace: &str) -> Self {
        Self::new(namespace, "stray", "")
    }

    /// A Machine with this lasting address, or a Host whose box has it.
    pub fn has_address(namespace: &str, address: Ipv4Addr) -> Self {
        Self::new(namespace, "address", &address.to_string())
    }

    /// A HostgateCluster, of any namespace, whose tunnel name is this Service's.
    pub fn has_tunnel(service: &str) -> Self {
        Self::new("", "tunnel", service)
    }

    pub fn in_pool(namespace: &str, part: Pool) -> Self {
        Self::new(namespace, "pool", part.into())
    }

    /// Without a value, it stands for all values.
    fn label(namespace: &str, key: &str, value: Option<&str>) -> Self {
        Self::new(namespace, "label", &value.map_or_else(|| key.into(), |value| format!("{key}={value}")))
    }

    /// What a selector could need of an unbound Host with these labels.
    pub fn of_unbound(namespace: &str, labels: &BTreeMap<String, String>) -> Vec<Self> {
        let pairs = labels.iter().flat_map(|(key, value)| [(key, None), (key, Some(value.as_str()))]);
        let labelled = pairs.map(|(key, value)| Self::label(namespace, key, value));
        labelled.chain([Self::in_pool(namespace, Pool::Unbound)]).collect()
    }
}

/// Each is a part of the one before it.
#[derive(Clone, Copy, strum::IntoStaticStr)]
pub enum Pool {
    Unbound,
    /// They have reported, and are not marked as silent.
    Present,
    /// Their agents run bootstrap data.
    Consenting,
}

/// One term of each group is true of every unbound Host that a selector matches.
///
/// What a selector rules out is no term, so it must still be asked about each Host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Needs(Vec<Vec<Term>>);

impl Needs {
    fn new<'a>(namespace: &str, labels: impl Iterator<Item = (&'a str, &'a [String])>) -> Self {
        let group = |(key, values): (&str, &[String])| match values {
            [] => vec![Term::label(namespace, key, None)],
            _ => values.iter().map(|value| Term::label(namespace, key, Some(value))).collect(),
        };
        let groups: Vec<Vec<Term>> = labels.map(group).collect();
        Self(if groups.is_empty() { vec![vec![Term::in_pool(namespace, Pool::Unbound)]] } else { groups })
    }

    pub fn of_cluster(namespace: &str, selector: &Selector) -> Self {
        Self::new(namespace, selector.required_labels())
    }

    pub fn of_machine(namespace: &str, selector: &LabelSelector) -> Self {
        let equal = selector.match_labels.iter().flatten();
        let equal = equal.map(|(key, value)| (key.as_str(), std::slice::from_ref(value)));
        let among = selector.match_expressions.iter().flatten().filter_map(|it| match it.operator.as_str() {
            "In" => Some((it.key.as_str(), it.values.as_deref().unwrap_or_default())),
            "Exists" => Some((it.key.as_str(), &[][..])),
            _ => None,
        });
        Self::new(namespace, equal.chain(among))
    }

    pub fn and(mut self, term: Term) -> Self {
        self.0.push(vec![term]);
        self
    }

    pub fn groups(&self) -> impl Iterator<Item = &[Term]> {
        self.0.iter().map(Vec::as_slice)
    }
}

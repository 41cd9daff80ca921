//! `/validate-cluster`: refuses what would otherwise fail weeks later, when the hosts have arrived.

use std::collections::HashSet;

use ipnet::IpNet;
use semver::Version;

use super::document::{Document, Ranges, Spec};
use crate::{
    api::{
        cluster::Phase,
        names::label,
        settings::{Fault, Settings},
        syntax,
        text::printable,
    },
    server::admission::verdict::{Refusal, Verdict},
};

/// Bounds memory: a fault is far larger than the text that causes it.
const MAX_BAD_BLOCKS: usize = 1000;

pub fn decide(cluster: &Document, old: Option<&Document>) -> Verdict {
    if old.map_or(cluster.is_ignored() || cluster.is_restored_ungated(), Document::is_deleting) {
        return Verdict::UNTOUCHED;
    }
    let mut found = faults(cluster);
    if let Some(old) = old.filter(|_| !found.is_empty()) {
        // An old fault must not block other edits, or the edit that mends a second one.
        let tolerated: HashSet<Fault> = faults(old).into_iter().collect();
        found.retain(|fault| !tolerated.contains(fault));
    }
    if found.is_empty() {
        let warnings = overlap(cluster).into_iter().chain(old.and_then(|old| risky_version(old, cluster)));
        return Verdict::Admit { patch: Vec::new(), warnings: warnings.collect() };
    }
    Refusal::Invalid(found.iter().map(Fault::to_string).collect()).into()
}

/// Only a warning: going back after a failed upgrade is legitimate, and not every distribution has kubeadm's rules.
fn risky_version(old: &Document, new: &Document) -> Option<String> {
    let parse = |text: &str| Version::parse(text.strip_prefix('v').unwrap_or(text)).ok();
    let (from, to) = (old.version().filter(|_| old.phase() == Phase::Released)?, new.version()?);
    let (before, after) = (parse(from)?, parse(to)?);
    let risk = if after.cmp_precedence(&before).is_lt() {
        "goes down"
    } else if (after.major, after.minor) > (before.major, before.minor.saturating_add(1)) {
        "skips a minor release"
    } else {
        return None;
    };
    let [from, to] = [from, to].map(|version| printable(version, 64));
    Some(format!(
        "the version {risk}, from {from} to {to}; Kubernetes does not support that, but hosts will be told to do it"
    ))
}

fn faults(cluster: &Document) -> Vec<Fault> {
    let meta = &cluster.metadata;
    let mut faults = Vec::new();
    if let Some(name) = meta.name.as_deref().filter(|name| !syntax::is_label_value(name)) {
        let rule =
            format!("must be a label value, as Cluster API uses it as one: {}", syntax::LABEL_VALUE_RULE);
        faults.push(Fault::new("metadata.name", name, rule));
    }
    for (key, value) in meta.labels.iter().flat_map(|labels| &labels.entries) {
        faults.extend(
            label_rule(key, value).map(|rule| Fault::new(format!("metadata.labels[{key}]"), value, rule)),
        );
    }
    if let Some(annotations) = &meta.annotations {
        faults.extend(Settings::read(&annotations.entries).faults);
    }
    if cluster.phase() == Phase::Waiting && !cluster.is_paused() {
        let rule = "must be true while hostgate.dev/gate is waiting; to unpause, run `hostgate release`";
        faults.push(Fault::new("spec.paused", "false", rule));
    }
    if let Some(spec) = &cluster.spec {
        spec_faults(spec, &mut faults);
    }
    faults
}

fn label_rule(key: &str, value: &str) -> Option<&'static str> {
    match (key, value) {
        (label::GATE, label::WAITING | label::RELEASED) | (label::IGNORE, "true" | "false") => None,
        (label::GATE, _) => Some("must be \"waiting\" or \"released\""),
        (label::IGNORE, _) => Some("must be \"true\" or \"false\""),
        _ => Some("is under an unknown label; the known ones are hostgate.dev/gate and hostgate.dev/ignore"),
    }
}

fn spec_faults(spec: &Spec, faults: &mut Vec<Fault>) {
    let network = spec.cluster_network.as_ref();
    for (field, ranges) in [
        ("spec.clusterNetwork.pods.cidrBlocks", network.and_then(|network| network.pods.as_ref())),
        ("spec.clusterNetwork.services.cidrBlocks", network.and_then(|network| network.services.as_ref())),
    ] {
        let bad = blocks(ranges).filter(|block| cidr(block).is_none()).take(MAX_BAD_BLOCKS);
        faults.extend(
            bad.map(|block| Fault::new(field, block, "must be a CIDR such as 10.0.0.0/16 or fd00::/64")),
        );
    }
    for (field, port) in [
        ("spec.clusterNetwork.apiServerPort", network.and_then(|network| network.api_server_port)),
        (
            "spec.controlPlaneEndpoint.port",
            spec.control_plane_endpoint.as_ref().and_then(|endpoint| endpoint.port),
        ),
    ] {
        let bad = port.filter(|port| u16::try_from(*port).is_err());
        faults.extend(bad.map(|port| Fault::new(field, port.to_string(), "must be from 0 (unset) to 65535")));
    }
    if let Some(version) = spec.topology.as_ref().and_then(|topology| topology.version.as_deref()) {
        faults.extend(
            syntax::version(version).err().map(|rule| Fault::new("spec.topology.version", version, rule)),
        );
    }
}

fn blocks(ranges: Option<&Ranges>) -> impl Iterator<Item = &String> {
    ranges.into_iter().flat_map(|ranges| ranges.cidr_blocks.iter().flatten())
}

/// The address goes through the standard library, which like Kubernetes refuses leading zeros.
fn cidr(block: &str) -> Option<IpNet> {
    let (address, prefix) = block.split_once('/')?;
    IpNet::new(address.parse().ok()?, syntax::whole_number(prefix)?.try_into().ok()?).ok()
}

fn overlap(cluster: &Document) -> Option<String> {
    let network = cluster.spec.as_ref()?.cluster_network.as_ref()?;
    // Cluster API's schema allows 100 blocks, and the comparison is quadratic.
    let nets = |ranges: &Option<Ranges>| -> Vec<IpNet> {
        blocks(ranges.as_ref()).take(100).filter_map(|block| cidr(block)).collect()
    };
    let services = nets(&network.services);
    nets(&network.pods).iter().find_map(|pods| {
        let shared = services.iter().find(|services| pods.contains(*services) || services.contains(pods))?;
        Some(format!("the pod range {pods} and the service range {shared} overlap"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::server::admission::cluster::document::document;

    fn annotated(key: &str, value: &str) -> Value {
        json!({"metadata": {"annotations": {format!("hostgate.dev/{key}"): value}}})
    }

    fn pods(blocks: &[&str]) -> Value {
        json!({"spec": {"clusterNetwork": {"pods": {"cidrBlocks": blocks}}}})
    }

    #[test]
    fn what_real_clusters_hold_is_admitted() {
        for good in [
            json!({}),
            pods(&["10.0.0.1/8", "fd00::/64", "0.0.0.0/0"]),
            json!({"spec": {"controlPlaneEndpoint": {"host": "", "port": 0}}}),
            json!({"spec": {"topology": {"version": "1.34.0-rc.1+vmware.2"}}}),
            json!({"metadata": {"name": null, "annotations": {"other.hostgate.dev/x": "y"}}}),
            annotated("host-selector", ""),
            annotated("wait-timeout", "14d"),
        ] {
            assert_eq!(decide(&document(good.clone()), None), Verdict::UNTOUCHED, "{good}");
        }
    }

    #[test]
    fn each_fault_is_named_with_its_value() {
        for (bad, named) in [
            (annotated("min-host", "2"), "[hostgate.dev/min-host]: \"2\" is under an unknown"),
            (annotated("min-hosts", "0"), "min-hosts]: \"0\""),
            (annotated("min-hosts", "+2"), "min-hosts]: \"+2\""),
            (annotated("host-selector", "a b"), "host-selector]: \"a b\""),
            (annotated("host-source", "BYOH"), "host-source]: \"BYOH\""),
            (annotated("initial-host", "Box"), "initial-host]: \"Box\""),
            (annotated("version", "1.34"), "version]: \"1.34\""),
            (annotated("wait-timeout", "5"), "wait-timeout]: \"5\""),
            (json!({"metadata": {"labels": {"hostgate.dev/ignore": "yes"}}}), "ignore]: \"yes\""),
            (json!({"metadata": {"labels": {"hostgate.dev/gate": "waiting"}}}), "spec.paused: \"false\""),
            (pods(&["10.0.0.0"]), "pods.cidrBlocks: \"10.0.0.0\""),
            (pods(&["010.0.0.0/8"]), "\"010.0.0.0/8\""),
            (pods(&["10.0.0.0/33"]), "\"10.0.0.0/33\""),
            (pods(&["\u{1b}[2J"]), "\"\\u{1b}[2J\""),
            (json!({"spec": {"clusterNetwork": {"apiServerPort": -1}}}), "apiServerPort: \"-1\""),
            (json!({"spec": {"controlPlaneEndpoint": {"port": 65536}}}), "port: \"65536\""),
        ] {
            let verdict = decide(&document(bad), None);
            let Verdict::Refuse(Refusal::Invalid(faults)) = &verdict else { panic!("{named}: {verdict:?}") };
            assert!(faults.len() == 1 && faults[0].contains(named), "{named}: {faults:?}");
        }
    }

    #[test]
    fn a_released_cluster_is_warned_of_a_version_that_goes_down_or_skips() {
        let at = |gate: &str, version: &str| {
            let state =
                json!({"metadata": {"labels": {"hostgate.dev/gate": gate}}, "spec": {"paused": true}});
            document(crate::api::fixtures::merged(state, annotated("version", version)))
        };
        for (gate, from, to, risk) in [
            ("released", "v1.33.4", "v1.34.0", None),
            ("released", "v1.34.1+k3s2", "1.34.1+k3s1", None),
            ("released", "latest", "v1.30.0", None),
            ("released", "v1.34.1", "v1.34.0", Some("goes down")),
            ("released", "v1.34.0", "v1.34.0-rc.1", Some("goes down")),
            ("released", "v1.32.9", "v1.34.0", Some("skips a minor")),
            ("released", "v1.34.0", "v2.0.0", Some("skips a minor")),
            ("waiting", "v1.32.9", "v1.34.0", None),
        ] {
            let verdict = decide(&at(gate, to), Some(&at(gate, from)));
            let Verdict::Admit { warnings, .. } = &verdict else { panic!("{verdict:?}") };
            assert!(
                risk.map_or(warnings.is_empty(), |risk| warnings.concat().contains(risk)),
                "{to}: {warnings:?}"
            );
        }
    }

    #[test]
    fn an_old_fault_is_tolerated_even_when_it_moves_but_a_new_one_is_not() {
        let old = document(pods(&["bad"]));
        assert_eq!(decide(&document(pods(&["10.0.0.0/8", "bad"])), Some(&old)), Verdict::UNTOUCHED);
        let verdict = decide(&document(pods(&["bad", "worse"])), Some(&old));
        assert!(
            matches!(verdict, Verdict::Refuse(Refusal::Invalid(f)) if f.len() == 1 && f[0].contains("worse"))
        );
    }
}

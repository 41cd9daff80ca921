//! `/mutate-cluster`: a new Cluster waits, and a waiting one goes on waiting until it is released.
//!
//! The webhook configuration filters out most requests that need nothing. This code does not rely on that, so
//! a wider configuration gives the same results.

use serde_json::json;

use super::document::Document;
use crate::{
    api::{
        cluster::Phase,
        names::{annotation, label},
        syntax,
    },
    server::admission::verdict::{Edit, Verdict},
};

/// The annotations that hostgate writes, and their paths.
const RECORDS: [(&str, &str); 4] = [
    (annotation::INITIAL_HOST, "/metadata/annotations/hostgate.dev~1initial-host"),
    (annotation::PLAN_UID, "/metadata/annotations/hostgate.dev~1plan-uid"),
    (annotation::MEMBERS_JOINED, "/metadata/annotations/plans.hostgate.dev~1members-joined"),
    (annotation::SECRET_DIGEST, "/metadata/annotations/plans.hostgate.dev~1secret-digest"),
];

pub fn decide(cluster: &Document, old: Option<&Document>) -> Verdict {
    let (patch, warning) = match old {
        None => on_create(cluster),
        Some(old) => {
            let (patch, warning) = on_update(cluster, old);
            (patch.into_iter().chain(on_replace(cluster, old)).collect(), warning)
        }
    };
    Verdict::Admit { patch, warnings: warning.into_iter().collect() }
}

fn on_create(cluster: &Document) -> (Vec<Edit>, Option<String>) {
    if cluster.is_ignored() {
        (Vec::new(), None)
    } else if cluster.phase() == Phase::Released {
        let warning = "created with hostgate.dev/gate=released, so hostgate takes it for a running cluster \
                       and does not wait for hosts";
        (Vec::new(), Some(warning.into()))
    } else if cluster.is_restored_ungated() {
        let warning = "restored by Velero without hostgate.dev/gate, so hostgate takes it for a running cluster \
                       and does not wait for hosts";
        (Vec::new(), Some(warning.into()))
    } else if cluster.is_paused() {
        // The pause is someone else's, unless the Cluster already says that it is waiting.
        (Vec::new(), None)
    } else {
        (hold(cluster), None)
    }
}

fn on_update(cluster: &Document, old: &Document) -> (Vec<Edit>, Option<String>) {
    if old.phase() != Phase::Waiting || old.is_deleting() || cluster.phase() == Phase::Released {
        return (Vec::new(), None);
    }
    let patch = hold(cluster);
    let name = old.metadata.name.as_deref().filter(|name| syntax::is_subdomain(name)).unwrap_or("NAME");
    let warning = (!patch.is_empty()).then(|| {
        format!("this Cluster waits for hosts and stays paused; to go on now: hostgate release {name}")
    });
    (patch, warning)
}

fn hold(cluster: &Document) -> Vec<Edit> {
    let pause = match cluster.spec {
        _ if cluster.is_paused() => None,
        Some(_) => Some(Edit::Add { path: "/spec/paused", value: json!(true) }),
        None => Some(Edit::Add { path: "/spec", value: json!({ "paused": true }) }),
    };
    pause.into_iter().chain(mark(cluster, label::WAITING)).collect()
}

/// A manifest that replaces the whole Cluster has no UID, and none of what hostgate wrote. That stays.
fn on_replace(cluster: &Document, old: &Document) -> Vec<Edit> {
    if cluster.metadata.uid.is_some() || old.phase() == Phase::Unmanaged {
        return Vec::new();
    }
    let lost = RECORDS.into_iter().filter(|(key, _)| cluster.annotation(key).is_none());
    let mut patch = Vec::from_iter(
        lost.filter_map(|(key, path)| Some(Edit::Add { path, value: old.annotation(key)?.into() })),
    );
    if cluster.metadata.annotations.is_none() && !patch.is_empty() {
        patch.insert(0, Edit::Add { path: "/metadata/annotations", value: json!({}) });
    }
    // The HostgateCluster would otherwise get whatever address the initial Host has now.
    let endpoint = old.endpoint().filter(|_| cluster.spec.is_some() && cluster.endpoint().is_none());
    let endpoint = endpoint.map(|(host, port)| json!({ "host": host, "port": port }));
    patch.extend(endpoint.map(|value| Edit::Add { path: "/spec/controlPlaneEndpoint", value }));
    patch.extend(mark(cluster, label::RELEASED).filter(|_| old.phase() == Phase::Released));
    patch
}

fn mark(cluster: &Document, gate: &str) -> Option<Edit> {
    match cluster.metadata.labels {
        // A misspelt `released` stays, so that validation refuses it. Overwriting it would hide the typo.
        _ if cluster.label(label::GATE).is_some() => None,
        Some(_) => Some(Edit::Add { path: "/metadata/labels/hostgate.dev~1gate", value: json!(gate) }),
        None => Some(Edit::Add { path: "/metadata/labels", value: json!({ label::GATE: gate }) }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::admission::cluster::document::document;

    fn cluster((paused, gate): (Option<bool>, Option<&str>)) -> Document {
        document(json!({"metadata": {"labels": {"hostgate.dev/gate": gate}}, "spec": {"paused": paused}}))
    }

    #[test]
    fn the_mutation_table() {
        const PAUSE: &str = "/spec/paused";
        const LABEL: &str = "/metadata/labels/hostgate.dev~1gate";
        let waiting = Some((Some(true), Some("waiting")));
        for (old, new, paths, warns) in [
            (None, (None, None), &[PAUSE, LABEL][..], false),
            (None, (Some(false), None), &[PAUSE, LABEL], false),
            (None, (Some(false), Some("waiting")), &[PAUSE], false),
            (None, (Some(true), None), &[], false),
            (None, (Some(true), Some("waiting")), &[], false),
            (None, (None, Some("released")), &[], true),
            (None, (None, Some("Released")), &[PAUSE], false),
            (waiting, (Some(false), Some("waiting")), &[PAUSE], true),
            (waiting, (Some(true), None), &[LABEL], true),
            (waiting, (None, None), &[PAUSE, LABEL], true),
            (waiting, (Some(true), Some("waiting")), &[], false),
            (waiting, (Some(false), Some("released")), &[], false),
            (waiting, (Some(true), Some("released")), &[], false),
            (Some((Some(true), None)), (Some(false), None), &[], false),
            (Some((Some(false), Some("released"))), (None, None), &[], false),
        ] {
            let Verdict::Admit { patch, warnings } = decide(&cluster(new), old.map(cluster).as_ref()) else {
                panic!("refused")
            };
            let patched: Vec<_> =
                patch.iter().map(|(Edit::Add { path, .. } | Edit::Remove { path })| *path).collect();
            assert_eq!((&patched[..], !warnings.is_empty()), (paths, warns), "{old:?} -> {new:?}");
        }
    }
}

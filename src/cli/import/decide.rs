//! What a row does to its Host. It only ever adds labels, binds and pins, so an identity or a plan is never touched.

use kube::ResourceExt;
use serde::Serialize;

use super::row::Row;
use crate::{
    api::{host::Host, subject::ObjectKey},
    server::pool::{
        life::{self, Transition},
        state::DirtyReason,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Effect {
    Created,
    Updated,
    Unchanged,
}

pub fn decide(namespace: &str, row: &Row, stored: Option<&Host>) -> Result<(Effect, Host), String> {
    let mut host = stored.cloned().unwrap_or_else(|| Host::named(&ObjectKey::new(namespace, &row.name)));
    if host.is_deleting() {
        return Err(format!("the Host {} is being deleted; import it when it is gone", row.name));
    }
    if let Some(cluster) = row.cluster.as_deref().filter(|wanted| host.cluster_name() != Some(wanted)) {
        may_bind(&host, cluster)?;
        host = life::apply(&host, Transition::Bind { cluster }).map_err(|refusal| refusal.to_string())?;
    }
    for (key, value) in &row.labels {
        host.labels_mut().insert(key.clone(), value.clone());
    }
    if let Some(tpm) = &row.tpm {
        // Another TPM could take the name from a box that runs, and a wrong one would end its renewals.
        if host.spec.identity.is_some() && host.spec.tpm.as_ref() != Some(tpm) {
            return Err(format!(
                "{0} has joined, and an import does not change its pin; correct the row, or set its spec.tpm yourself",
                row.name
            ));
        }
        host.spec.tpm = Some(tpm.clone());
    }
    let effect = match stored {
        None => Effect::Created,
        Some(stored) if *stored == host => Effect::Unchanged,
        Some(_) => Effect::Updated,
    };
    Ok((effect, host))
}

/// A typo in a spreadsheet must not take a box from its site.
fn may_bind(host: &Host, wanted: &str) -> Result<(), String> {
    let (name, spec) = (host.name(), &host.spec);
    let is_live = spec.identity.is_some()
        || host.status.report.is_some()
        || spec.plan.is_some()
        || spec.machine.is_some();
    // A box whose Host was deleted can come back unbound, and still run its cluster.
    match host.cluster_name().or(host.running_cluster()) {
        Some(bound) if is_live && bound != wanted => Err(format!(
            "{name} has joined the Cluster {bound}, and an import does not move it to {wanted}; correct the row, or \
             first run `hostgate host unbind {name}`"
        )),
        _ if DirtyReason::of(host).is_some() => {
            Err(format!("{name} is dirty; see `hostgate host get {name}`"))
        }
        _ => Ok(()),
    }
}

//! Reporting with a kubeconfig that someone handed to the host, for installations without the `SecureAccess` feature gate.

use anyhow::Context;
use kube::Client;
use serde_json::{Value, json};

use super::{
    credential::send,
    error::{AgentError, Kind, call},
    facts::name_for,
    settings::Agent,
};
use crate::{
    api::{
        host::{Host, Report},
        subject::ObjectKey,
    },
    k8s::error,
    store::hosts,
};

pub struct KubeconfigReporter<'a> {
    agent: &'a Agent,
    client: &'a Client,
    cluster: Option<&'a str>,
    /// The Host, once it is registered. A later change of the hostname does not rename it.
    host: Option<ObjectKey>,
}

impl<'a> KubeconfigReporter<'a> {
    pub fn new(agent: &'a Agent, client: &'a Client, cluster: Option<&'a str>) -> Self {
        Self { agent, client, cluster, host: None }
    }

    pub async fn report(&mut self, report: &Report) -> Result<Host, AgentError> {
        let host = match self.host.take() {
            Some(host) => host,
            None => self.register().await?,
        };
        let host = &*self.host.insert(host);
        patch(self.client, host, report).await.map_err(|error| {
            // Registering again would undo a deletion, or race a restore. The kubelet treats its Node likewise.
            if error::status(error.as_ref()).is_some_and(|status| send::is_deleted(status, host)) {
                Kind::Transient
                    .because(format!("the Host {host} was deleted; restart the agent to register it again"))
            } else {
                error.into()
            }
        })
    }

    async fn register(&self) -> Result<ObjectKey, AgentError> {
        let namespace = self.agent.namespace.as_deref().unwrap_or(self.client.default_namespace());
        let host = ObjectKey::new(namespace, name_for(self.agent)?);
        let old = call(hosts::get(self.client, &host)).await?;
        let mut new = old.clone().unwrap_or_else(|| Host::named(&host));
        let refuse = |why: String| Err(Kind::Fatal.because(format!("the Host {host} {why}")));
        match (new.cluster_name(), self.cluster) {
            _ if new.is_revoked() => return refuse("is revoked".into()),
            _ if new.spec.identity.is_some() => {
                return refuse(
                    "joined by token, and only its certificate can report; choose another --name".into(),
                );
            }
            (Some(bound), Some(wanted)) if bound != wanted => {
                return refuse(format!(
                    "is bound to the Cluster {bound}; run `hostgate host unbind`, or choose another --name"
                ));
            }
            (None, Some(wanted)) => new.spec.cluster_name = Some(wanted.into()),
            _ => {}
        }
        if old.as_ref() != Some(&new) {
            call(hosts::save(self.client, old.as_ref(), &new)).await?;
        }
        Ok(host)
    }
}

async fn patch(client: &Client, host: &ObjectKey, report: &Report) -> anyhow::Result<Host> {
    let mut status = json!({ "report": report });
    // A merge patch would otherwise keep these from the plan before.
    if let Some(Value::Object(plan)) = status.pointer_mut("/report/plan") {
        for optional in ["clusterName", "version"] {
            plan.entry(optional).or_insert(Value::Null);
        }
    }
    call(hosts::patch_status(client, host, status)).await.context("cannot report")
}

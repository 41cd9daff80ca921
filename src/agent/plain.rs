//! Reporting with a kubeconfig that someone handed to the host, for installations without `SecureAccess`.

use kube::Client;

use super::{
    credential::send,
    trouble::{Kind, Trouble, call},
};
use crate::{
    api::{
        host::{Host, Report},
        subject::ObjectKey,
    },
    k8s::{error, hosts},
};

pub struct Plain<'a> {
    pub client: &'a Client,
    pub host: ObjectKey,
    pub cluster: Option<&'a str>,
    pub is_registered: bool,
}

impl Plain<'_> {
    pub async fn report(&mut self, report: &Report) -> Result<Host, Trouble> {
        if !self.is_registered {
            self.register().await?;
            self.is_registered = true;
        }
        send::patch(self.client, &self.host, report).await.map_err(|error| {
            // As the kubelet does with its Node. Making it again would undo a deletion, or race a restore.
            match error::status(error.as_ref()).is_some_and(|status| send::is_deleted(status, &self.host)) {
                true => Kind::Passing.because(format!(
                    "the Host {} was deleted; restart the agent to register it again",
                    self.host
                )),
                false => error.into(),
            }
        })
    }

    async fn register(&self) -> Result<(), Trouble> {
        let old = call(hosts::get(self.client, &self.host)).await?;
        let mut new = old.clone().unwrap_or_default();
        let refuse = |why: String| Err(Kind::Fatal.because(format!("the Host {} {why}", self.host)));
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
        (new.metadata.namespace, new.metadata.name) =
            (Some(self.host.namespace.clone()), Some(self.host.name.clone()));
        if old.as_ref() != Some(&new) {
            call(hosts::save(self.client, old.as_ref(), &new)).await?;
        }
        Ok(())
    }
}

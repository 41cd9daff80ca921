//! The Services that make tunnel names resolve. Each is an alias of `hostgate-tunnel`, and so costs no address.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, PostParams},
};
use serde_json::json;

use crate::{
    api::{
        infrastructure::HostgateCluster,
        names::{HOSTGATE, SYSTEM_NAMESPACE, label},
        subject::ObjectKey,
        tunnel,
    },
    k8s::{cache::Cache, terms::Term},
};

pub struct Names {
    api: Api<Service>,
    pub services: Arc<Cache<Service>>,
    /// The full name of `hostgate-tunnel`.
    target: String,
}

/// An alias needs the cluster's domain, which a Pod learns only from its search list.
fn cluster_domain(resolv_conf: &str) -> &str {
    let searched =
        resolv_conf.lines().filter_map(|line| line.strip_prefix("search")).flat_map(str::split_whitespace);
    searched
        .filter_map(|domain| domain.strip_prefix("svc."))
        .next()
        .unwrap_or("cluster.local")
        .trim_end_matches('.')
}

impl Names {
    pub fn new(client: &Client) -> Self {
        let resolv_conf = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        Self {
            api: Api::namespaced(client.clone(), SYSTEM_NAMESPACE),
            services: Arc::default(),
            target: format!("{}.{SYSTEM_NAMESPACE}.svc.{}", tunnel::SERVICE, cluster_domain(&resolv_conf)),
        }
    }

    pub async fn follow(&self, client: &Client) {
        let api = Api::namespaced(client.clone(), SYSTEM_NAMESPACE);
        self.services.follow(api, ListParams::default().labels(label::TUNNEL)).await;
    }

    pub async fn ensure(&self, name: &str) -> Result<()> {
        let service = tunnel::service_of(name).context("it is not a tunnel's name")?;
        self.services.listed().await.context("cannot list the Services of tunnels")?;
        if self.services.has(&ObjectKey::new(SYSTEM_NAMESPACE, service)) {
            return Ok(());
        }
        let alias = serde_json::from_value(json!({
            "metadata": { "name": service, "labels": { label::TUNNEL: "" } },
            "spec": { "type": "ExternalName", "externalName": self.target },
        }))?;
        let params = PostParams { field_manager: Some(HOSTGATE.into()), ..PostParams::default() };
        match self.api.create(&params, &alias).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            created => {
                _ = self
                    .services
                    .refresh(created.with_context(|| format!("cannot create the Service {service}"))?)
            }
        }
        Ok(())
    }

    /// An owner reference cannot cross namespaces, so no garbage collector does this.
    pub async fn remove_if_unused(
        &self,
        service: &ObjectKey,
        clusters: &Cache<HostgateCluster>,
    ) -> Result<()> {
        if !self.services.has(service) || !clusters.under(&Term::has_tunnel(&service.name)).is_empty() {
            return Ok(());
        }
        match self.api.delete(&service.name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            deleted => deleted.map(drop).context("cannot delete the Service of a tunnel that is gone"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clusters_domain_is_that_of_the_search_list() {
        let in_a_pod =
            "search hostgate-system.svc.corp.test svc.corp.test corp.test\nnameserver 10.96.0.10\n";
        assert_eq!([in_a_pod, "search lan\n"].map(cluster_domain), ["corp.test", "cluster.local"]);
    }
}

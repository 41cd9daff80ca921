//! A Cluster's kubeconfig, as Cluster API keeps it.

use std::net::SocketAddr;

use anyhow::{Context, Result, anyhow, ensure};
use axum::http::Uri;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::{
    api::{subject::ObjectKey, tunnel},
    k8s::{error::explain, yaml},
};

/// Only these are taken over. Whoever may write the Secret must not get a plugin run, or a file read, on this machine.
const LOGIN_FIELDS: [&str; 3] = ["client-certificate-data", "client-key-data", "token"];

/// It has no `Debug`, so that it cannot be logged.
pub struct Credentials {
    cluster: String,
    pub server_name: String,
    authority: Value,
    login: Value,
}

impl Credentials {
    pub async fn read(client: &Client, cluster: &ObjectKey) -> Result<Self> {
        let name = format!("{}-kubeconfig", cluster.name);
        let secret = Api::<Secret>::namespaced(client.clone(), &cluster.namespace).get_opt(&name).await;
        let secret =
            secret.map_err(|error| anyhow!("cannot read the Secret {name}: {}", explain(&error.into())))?;
        let value = secret.and_then(|secret| secret.data?.remove("value")).with_context(|| {
            format!("the Cluster {cluster} has no kubeconfig yet, or does not exist; see `hostgate status`")
        })?;
        // The parser's own words can quote a key.
        let documents =
            yaml::read_all(&value.0[..]).ok().with_context(|| format!("the Secret {name} is not YAML"))?;
        Self::of(cluster, documents.first().unwrap_or(&Value::Null))
    }

    fn of(cluster: &ObjectKey, kubeconfig: &Value) -> Result<Self> {
        let (server, user) = (&kubeconfig["clusters"][0]["cluster"], &kubeconfig["users"][0]["user"]);
        let url = server["server"].as_str().and_then(|url| url.parse::<Uri>().ok()).unwrap_or_default();
        let server_name = url.host().unwrap_or_default();
        ensure!(
            tunnel::is_name_of(server_name, cluster),
            "the Cluster {cluster} has no tunnel; reach it directly, with `clusterctl get kubeconfig`"
        );
        let login = LOGIN_FIELDS.into_iter().filter_map(|field| Some((field, user[field].as_str()?)));
        Ok(Self {
            cluster: cluster.name.clone(),
            server_name: server_name.into(),
            authority: json!(server["certificate-authority-data"].as_str()),
            login: Value::from_iter(login),
        })
    }

    pub fn kubeconfig(&self, local: SocketAddr) -> Result<String> {
        let name = &self.cluster;
        let server = json!({
            "server": format!("https://{local}"),
            "tls-server-name": self.server_name,
            "certificate-authority-data": self.authority,
        });
        yaml::write(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": name, "cluster": server }],
            "users": [{ "name": name, "user": self.login }],
            "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
            "current-context": name,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_but_the_ca_and_the_login_is_taken_from_the_secret() {
        let cluster = ObjectKey::new("north", "edge");
        let stored = |server: &str| {
            json!({
                "clusters": [{"cluster": {"server": server, "certificate-authority-data": "Q0E=", "proxy-url": "planted"}}],
                "users": [{"user": {"token": "own", "exec": {"command": "planted"}, "tokenFile": "planted"}}],
            })
        };
        let url = format!("https://{}:7445", tunnel::name(&cluster, "a1b2c3"));
        let written =
            Credentials::of(&cluster, &stored(&url)).unwrap().kubeconfig(([127, 0, 0, 1], 9).into()).unwrap();
        assert!(
            written.contains("own") && written.contains("Q0E=") && !written.contains("planted"),
            "{written}"
        );
        let direct = Credentials::of(&cluster, &stored("https://192.0.2.1:6443")).err().unwrap();
        assert!(direct.to_string().contains("has no tunnel"));
    }
}

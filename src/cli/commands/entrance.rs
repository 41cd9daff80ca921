//! The door that a command hands out a token for.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::{Client, Config};

use crate::{
    api::{
        csr::Door,
        gateway::{Origin, Published},
    },
    k8s::endpoint::Endpoint,
    server::approver::token::{NewToken, Scope, TokenName, join_tokens, store},
    store::gateway,
};

/// A door that is open on a cluster.
pub enum Entrance {
    Direct,
    Gateway(Published),
}

impl Entrance {
    /// The wanted door, or else the gateway if there is one.
    pub async fn choose(client: &Client, wanted: Option<Door>) -> Result<Self> {
        match wanted {
            None => Ok(gateway::published(client).await?.map_or(Self::Direct, Self::Gateway)),
            Some(Door::Gateway) => gateway::published(client).await?.map(Self::Gateway).context(
                "this cluster has no gateway; install hostgate with the feature gate Gateway=true and --gateway-url",
            ),
            Some(Door::Direct) => {
                ensure!(
                    gateway::doors(client).await.contains(&Door::Direct),
                    "the feature gate DirectAccess is off, so hosts cannot use the API server; use the gateway, or switch it on"
                );
                Ok(Self::Direct)
            }
        }
    }

    pub fn door(&self) -> Door {
        match self {
            Self::Direct => Door::Direct,
            Self::Gateway(_) => Door::Gateway,
        }
    }

    /// The door as hosts reach it: at `server`, if that is given.
    pub fn endpoint(&self, config: &Config, server: Option<&str>) -> Result<Endpoint> {
        let Self::Gateway(published) = self else { return Endpoint::for_hosts(config, server) };
        if let Some(Err(rule)) = server.map(str::parse::<Origin>) {
            anyhow::bail!(
                "--server is the gateway's address, and {rule}; for the API server's, add --direct"
            );
        }
        Endpoint::of_the_gateway(server.unwrap_or(&published.url), &published.authority)
    }

    /// Stores a token for this namespace. Returns its name, and the time of creation by the API server's clock.
    pub async fn store(
        &self,
        client: &Client,
        namespace: &str,
        token: &NewToken,
        scope: Scope,
    ) -> Result<(TokenName, Timestamp)> {
        let created = match self {
            Self::Direct => {
                store::create(client, token, &Scope { namespace: Some(namespace.into()), ..scope }).await?
            }
            Self::Gateway(_) => join_tokens::create(client, namespace, token, &scope).await?,
        };
        Ok((TokenName::new(self.door(), namespace, &token.id), created))
    }
}

/// What the flags `--gateway` and `--direct` ask for.
pub fn wanted(gateway: bool, direct: bool) -> Option<Door> {
    gateway.then_some(Door::Gateway).or(direct.then_some(Door::Direct))
}

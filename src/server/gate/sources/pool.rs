//! Hosts as a source of hosts. Once enough are there, each gets its plan, and then the Cluster is released.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use kube::Client;

use crate::{
    BoxError, BoxFuture,
    api::{Cluster, host::Host},
    k8s::indexed::Indexed,
    server::{
        gate::source::{HostSource, Readiness, Waker},
        plans::{Planner, assign},
        pool::{on_news, state::ReadyRule},
    },
    store::caches::Caches,
};

/// How many absent Hosts a condition's message names.
const NAMED_IN_MESSAGE: usize = 5;

pub struct Pool(Planner);

impl Pool {
    pub fn new(client: &Client, caches: &Caches, host_timeout: Duration, has_secrets: bool) -> Self {
        Self(Planner { client: client.clone(), caches: caches.clone(), host_timeout, has_secrets })
    }
}

impl HostSource for Pool {
    /// It is asked last.
    fn serves(&self, _: &Cluster) -> bool {
        true
    }

    fn watch(&self, waker: Waker) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let _subscription = on_news(&self.0.caches.hosts, self.0.host_timeout, move |host| {
                let cluster = host.parent();
                waker.cluster(&cluster.namespace, &cluster.name);
            });
            std::future::pending().await
        })
    }

    fn prepare<'a>(&'a self, cluster: &'a Cluster) -> BoxFuture<'a, Result<Readiness, BoxError>> {
        Box::pin(async move {
            if let Err(error) = self.0.caches.hosts.listed().await {
                return Ok(Readiness::unknown(format!("cannot list Hosts: {error}")));
            }
            let mut last = Readiness::of(0);
            let planning = self.0.carry_out(cluster, |cluster, hosts, rule| {
                last = readiness(cluster, hosts, rule);
                last.releases(cluster).then(|| assign::while_waiting(cluster, hosts, rule)).flatten()
            });
            planning.await.map_err(boxed)?;
            Ok(last)
        })
    }

    fn tend<'a>(&'a self, cluster: &'a Cluster) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            self.0.caches.hosts.listed().await.context("cannot list Hosts")?;
            let planned = self.0.carry_out(cluster, assign::once_released).await;
            let informed = self.0.inform(cluster).await;
            planned.and(informed).map_err(boxed)
        })
    }
}

/// Keeps the error's own type, by which a lost race is known.
fn boxed(error: anyhow::Error) -> BoxError {
    error.reallocate_into_boxed_dyn_error_without_backtrace()
}

fn readiness(cluster: &Cluster, hosts: &[Arc<Host>], rule: &ReadyRule) -> Readiness {
    let mut readiness = Readiness::of(hosts.iter().filter(|host| rule.counts(host)).count());
    let objection = |host: &Arc<Host>| rule.state(host).objection();
    if let Some(name) = &cluster.settings.initial_host {
        let host = hosts.iter().find(|host| host.name() == name);
        if let Some(objection) = host.map_or(Some("has not joined this Cluster"), objection) {
            readiness = readiness.blocked_by(format!("the initial Host {name} {objection}"));
        }
    }
    let others = hosts.iter().filter(|host| !cluster.names_as_initial(host.name()));
    let absent = others.filter_map(|host| Some(format!("{} {}", host.name(), objection(host)?)));
    readiness = absent.take(NAMED_IN_MESSAGE).fold(readiness, Readiness::missing);
    match cluster.min_hosts().saturating_sub(hosts.len()) {
        0 => readiness,
        lacking if cluster.settings.selector.is_some() => readiness
            .missing(format!("{lacking} more must join it, or be free in the pool and match its selector")),
        lacking => readiness.missing(format!("{lacking} more must join it")),
    }
}

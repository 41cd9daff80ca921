//! `hostgate status NAME`: why this Cluster is still waiting, or where its upgrade stands.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use jiff::Timestamp;
use kube::{Client, ResourceExt};
use serde::Serialize;

use super::Summary;
use crate::{
    api::{
        Cluster,
        cluster::Phase,
        csr::Stage,
        denial::Reason,
        host::{Host, LastDenial},
        text::printable,
    },
    cli::{
        host::list::{HostView, State},
        output::{ago, table},
        requests::{
            Join, {self},
        },
        token::{
            Listed, {self},
        },
    },
    k8s::error::explain,
    plans::roll::{
        Progress, {self},
    },
};

/// With the lines around them, this many fill a screen. The JSON has all.
const MAX_ROWS: usize = 15;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    #[serde(flatten)]
    summary: Summary,
    initial_host: Option<String>,
    version: Option<String>,
    /// Those that are bound to it, and those that have tried to join it.
    hosts: Vec<HostView>,
    notes: Vec<String>,
}

pub async fn gather(
    client: &Client,
    cluster: &Cluster,
    summary: Summary,
    bound: &[Arc<Host>],
    all: &[Arc<Host>],
) -> Detail {
    let mut hosts: BTreeMap<String, HostView> =
        bound.iter().map(|host| (host.name().into(), HostView::of(host))).collect();
    let expected = |name: &str| HostView {
        namespace: cluster.namespace().into(),
        name: name.into(),
        ..HostView::default()
    };
    if let Some(name) = &cluster.settings.initial_host {
        hosts.entry(name.clone()).or_insert_with(|| expected(name));
    }
    let mut notes = Vec::from_iter(phase_note(cluster, bound, all));
    // A tenant may not read tokens or CSRs, and the rest is still worth showing.
    let mut unseen = |error: anyhow::Error| notes.push(format!("Not shown: {}", explain(&error)));
    let joins = requests::list(client).await.map_err(&mut unseen).unwrap_or_default();
    let tokens = token::list(client).await.map_err(&mut unseen).ok().map(|mut tokens| {
        tokens.retain(|token| {
            token.scope.namespace.as_deref().is_none_or(|scope| scope == cluster.namespace())
        });
        tokens
    });
    let leads_here = |token: &Listed| match &token.scope.cluster {
        Some(name) => name == cluster.name(),
        None => cluster.settings.selector.is_some(),
    };
    for join in joins.iter().filter(|join| join.host.namespace == cluster.namespace()) {
        let is_stranger = !all.iter().any(|host| host.name() == join.host.name);
        let is_invited = tokens.iter().flatten().any(|token| token.id == join.token_id && leads_here(token));
        let is_open = matches!(Stage::of(&join.csr), Stage::Pending | Stage::Refused { .. });
        if is_open && (hosts.contains_key(&join.host.name) || (is_stranger && is_invited)) {
            note_request(
                hosts.entry(join.host.name.clone()).or_insert_with(|| expected(&join.host.name)),
                join,
            );
        }
    }
    let has_no_way_in = tokens
        .is_some_and(|tokens| !tokens.iter().any(|token| token.admits_new_hosts() && leads_here(token)));
    if summary.phase == Phase::Waiting
        && bound.len() < summary.needed
        && has_no_way_in
        && !cluster.wants_byo_hosts()
    {
        let (namespace, name) = (cluster.namespace(), cluster.name());
        notes.push(format!(
            "No live token leads here. With SecureAccess: hostgate token create \
             -n {namespace} --cluster {name}"
        ));
    }
    let (initial_host, version) =
        (cluster.settings.initial_host.clone(), cluster.kubernetes_version().map(Into::into));
    Detail { summary, initial_host, version, hosts: hosts.into_values().collect(), notes }
}

fn note_request(host: &mut HostView, join: &Join) {
    let time = join.csr.creation_timestamp().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
    match Stage::of(&join.csr) {
        Stage::Refused { reason, message }
            if host.last_denial.as_ref().is_none_or(|last| last.time <= time) =>
        {
            host.last_denial = Some(LastDenial {
                time,
                reason: reason.into(),
                message: message.into(),
                request: join.csr.name_any(),
            });
        }
        Stage::Pending => host.pending_requests.push(join.csr.name_any()),
        _ => {}
    }
}

fn phase_note(cluster: &Cluster, bound: &[Arc<Host>], all: &[Arc<Host>]) -> Option<String> {
    if let Some(fault) = cluster.settings.faults.first() {
        return Some(fault.to_string());
    }
    match cluster.phase() {
        Phase::Unmanaged if cluster.paused => {
            Some("It is paused, but not by hostgate, which will not unpause it.".into())
        }
        Phase::Unmanaged => Some("It has no hostgate.dev/gate label, so hostgate leaves it alone.".into()),
        Phase::Waiting if cluster.hosts_ready.is_none() => {
            Some("hostgate has not looked at it yet; try `hostgate doctor`.".into())
        }
        Phase::Waiting => {
            let selector = cluster.settings.selector.as_ref().filter(|_| !cluster.wants_byo_hosts())?;
            let free =
                all.iter().filter(|host| host.cluster_name().is_none() && State::of(host) == State::Ready);
            let matching = free.filter(|host| selector.matches(host.labels())).count();
            Some(format!("{matching} free Host(s) match its selector; it claims all that it lacks, or none."))
        }
        Phase::Released if roll::is_paused(cluster) => {
            Some("It is paused, so no Host gets a new plan.".into())
        }
        Phase::Released => match roll::progress(cluster, bound) {
            Progress::WaitingFor(host) if host.plan_error().is_some() => {
                Some(format!("The upgrade has stopped at {}, whose provisioner failed.", host.name()))
            }
            Progress::WaitingFor(host) | Progress::Next(host, _) => {
                Some(format!("The upgrade is waiting for {}.", host.name()))
            }
            Progress::Done if has_not_started(bound) => Some(
                "No Host is the initial one, so none starts the cluster. Run: hostgate host reset \
                 NAME --role initial"
                    .into(),
            ),
            Progress::Done => None,
        },
    }
}

fn has_not_started(bound: &[Arc<Host>]) -> bool {
    bound.iter().any(|host| host.plan().is_some())
        && !bound.iter().any(|host| host.is_initial() || host.has_applied_its_plan())
}

fn remarks(host: &HostView) -> impl Iterator<Item = String> {
    let HostView { namespace, name, .. } = host;
    let pending = host.pending_requests.iter().take(3).map(move |request| {
        format!("{name}: {request} is pending approval; run: hostgate host approve -n {namespace} {name}")
    });
    // The agent mends this one by itself.
    let is_mended = |last: &&LastDenial| {
        last.reason.parse() == Ok(Reason::LifetimeTooLong) && host.last_report >= Some(last.time)
    };
    let denial =
        host.last_denial.iter().filter(move |last| !is_mended(last)).map(move |last| {
            format!("{name}: denied {} ({}): {}", ago(last.time), last.reason, last.message)
        });
    pending
        .chain(denial)
        .chain(host.plan_error.iter().map(move |error| format!("{name}: provisioner error: {error}")))
}

pub fn as_text(Detail { summary, hosts, notes, .. }: &Detail) -> Result<String> {
    let Summary { namespace, name, phase, ready, needed, reason, message, .. } = summary;
    let lines =
        |lines: Vec<String>| lines.iter().map(|line| printable(line, 1500) + "\n").collect::<String>();
    let mut head = vec![format!("Cluster {namespace}/{name}: {phase}, {ready}/{needed} hosts ready")];
    head.extend(reason.iter().zip(message).map(|(reason, message)| format!("{reason}: {message}")));
    let mut sections = vec![lines(head)];

    // Those in trouble first.
    let mut shown: Vec<&HostView> = hosts.iter().collect();
    shown.sort_by_key(|host| host.state == State::Ready && remarks(host).next().is_none());
    shown.truncate(MAX_ROWS);
    if !shown.is_empty() {
        let rows = shown.iter().map(|host| {
            [
                host.name.clone(),
                host.state.to_string(),
                host.last_report.map_or_else(|| "never".into(), ago),
                host.plan_in_brief(),
            ]
        });
        let more =
            (hosts.len() > MAX_ROWS).then(|| format!("and {} more; see -o json\n", hosts.len() - MAX_ROWS));
        sections.push(table(["HOST", "STATE", "REPORTED", "PLAN"], rows, true)? + &more.unwrap_or_default());
    }
    sections.push(lines(shown.into_iter().flat_map(remarks).chain(notes.iter().cloned()).collect()));
    sections.retain(|section| !section.is_empty());
    Ok(sections.join("\n"))
}

//! `hostgate host get`.

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;

use super::{list, names::One};
use crate::{
    api::hardware::HardwareInfo,
    cli::{
        output::{ago, fields, in_or_ago, print},
        status::hosts::{self, HostView},
    },
};

pub async fn run(One { name, format }: &One, client: &Client) -> Result<()> {
    print(&format.render(&hosts::get(client, &name.key(client)).await?, as_text)?)
}

pub fn make_and_model(HardwareInfo { vendor, model, .. }: &HardwareInfo) -> String {
    [vendor, model].into_iter().flatten().cloned().collect::<Vec<_>>().join(" ")
}

fn as_text(host: &HostView) -> Result<String> {
    let at = |time: Timestamp| format!("{time:.0} ({})", in_or_ago(time));
    let labels: Vec<String> = host.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let size =
        host.cpus.zip(host.memory_bytes).map(|(cpus, bytes)| format!("{cpus} CPUs, {} MiB", bytes >> 20));
    let denial =
        host.open_denial().map(|last| format!("{} ({}): {}", ago(last.time), last.reason, last.message));
    let facts = [
        ("Name", Some(format!("{}/{}", host.namespace, host.name))),
        ("State", Some(host.state.to_string())),
        ("Cluster", Some(list::cluster_in_brief(host))),
        ("Labels", Some(labels.join(","))),
        ("Link", host.linked.then(|| "to the gateway, heard within --host-timeout".into())),
        (if host.linked { "Last change" } else { "Reported" }, host.last_report.map(at)),
        ("Plan", Some(list::plan_in_brief(host))),
        ("Plan error", host.plan_error.clone()),
        ("Running", host.running_version.clone()),
        ("Machine", host.machine.clone()),
        ("Dirty", host.dirty.clone()),
        ("Defect", host.defect.as_ref().map(|defect| format!("it {defect}"))),
        ("Hostname", host.hardware.hostname.clone()),
        ("Addresses", Some(host.addresses.join(", "))),
        ("Serial", host.hardware.serial.clone()),
        ("Model", Some(make_and_model(&host.hardware))),
        ("OS", host.os.clone()),
        ("Architecture", host.architecture.clone()),
        ("Size", size),
        ("Agent", host.agent_version.clone()),
        ("Agent digest", host.agent_digest.clone()),
        ("Agent update", host.agent_update.clone()),
        ("Joined", host.joined_at.map(at)),
        ("Token", host.token_id.clone()),
        ("Key", host.key.clone()),
        ("TPM", host.tpm.clone()),
        ("Certificate ends", host.certificate_expires.map(at)),
        ("Node certificates end", host.node_certificates_expire.map(at)),
        ("Pending requests", Some(host.pending_requests.join(", "))),
        ("Last denial", denial),
    ];
    let mut authors = Vec::from_iter(&host.changed_by);
    authors.sort_by_key(|(_, author)| author.time);
    let changes = authors.into_iter().map(|(action, author)| {
        ("Change", Some(format!("{action} by {} at {}", author.user, at(author.time))))
    });
    let findings = host.findings.iter().map(|it| ("Finding", Some(it.to_string())));
    fields(facts.into_iter().chain(findings).chain(changes))
}

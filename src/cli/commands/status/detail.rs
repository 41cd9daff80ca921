//! `hostgate status NAME`, as text.

use anyhow::Result;

use crate::{
    api::{syntax, text::printable},
    cli::{
        colour,
        commands::host::list::{last_sign_of_life, plan_in_brief},
        output::{ago, table},
        status::{clusters::Summary, detail::Detail, hosts::HostView, machines::MachineView},
    },
    server::pool::state::State,
};

/// With the lines around them, this many fill a screen. The JSON has all.
const MAX_ROWS: usize = 15;
const MAX_PROBLEMS: usize = 3;

pub fn phase_in_brief(summary: &Summary) -> String {
    if summary.deleting { "Deleting".into() } else { summary.phase.to_string() }
}

pub fn wanted(summary: &Summary) -> Option<String> {
    summary.version.as_deref().or(summary.upgrading_to.as_deref()).map(syntax::with_v)
}

pub fn running(summary: &Summary) -> String {
    summary.running_versions.iter().cloned().collect::<Vec<_>>().join(",")
}

fn remarks(host: &HostView) -> impl Iterator<Item = String> {
    let HostView { namespace, name, .. } = host;
    let pending = host.pending_requests.iter().take(3).map(move |request| {
        format!("{name}: {request} is pending approval; run: hostgate host approve -n {namespace} {name}")
    });
    let denial = host
        .open_denial()
        .map(|last| format!("{name}: denied {} ({}): {}", ago(last.time), last.reason, last.message));
    let source = if host.agent_error().is_some() { "agent" } else { "provisioner" };
    pending
        .chain(denial)
        .chain(host.defect.iter().map(move |defect| format!("{name} {defect}")))
        .chain(host.findings.iter().map(move |found| format!("{name} has {found}")))
        .chain(host.dirty.iter().map(move |why| format!("{name} is dirty: {why}")))
        .chain(host.plan_error.iter().map(move |error| format!("{name}: {source} error: {error}")))
}

fn head(summary: &Summary) -> String {
    let Summary { namespace, name, ready, needed, problems, .. } = summary;
    let phase = colour::state(&phase_in_brief(summary));
    let running = Some(running(summary)).filter(|versions| !versions.is_empty());
    let versions = [("running", running), ("wants", wanted(summary))];
    let versions: String =
        versions.into_iter().filter_map(|(what, version)| Some(format!(", {what} {}", version?))).collect();
    let finding = |reason: &str, message: &str| {
        format!("{}: {}\n", colour::state(&printable(reason, 100)), printable(message, 1500))
    };
    let findings: String = match (summary.healthy, summary.reason.as_ref().zip(summary.message.as_ref())) {
        (Some(true), _) => finding("Healthy", "its hosts are ready, and run what they should"),
        (Some(false), _) => {
            problems.iter().take(MAX_PROBLEMS).map(|it| finding(&it.reason, &it.message)).collect()
        }
        (None, gate) => gate.map(|(reason, message)| finding(reason, message)).unwrap_or_default(),
    };
    format!("Cluster {namespace}/{name}: {phase}, {ready}/{needed} hosts ready{versions}\n{findings}")
}

pub fn as_text(Detail { summary, hosts, machines, notes, .. }: &Detail) -> Result<String> {
    let lines =
        |lines: Vec<String>| lines.iter().map(|line| printable(line, 1500) + "\n").collect::<String>();
    let mut sections = vec![head(summary)];

    // Those in trouble first.
    let mut shown: Vec<&HostView> = hosts.iter().collect();
    shown.sort_by_key(|host| host.state == State::Ready && remarks(host).next().is_none());
    shown.truncate(MAX_ROWS);
    if !shown.is_empty() {
        let rows = shown.iter().map(|host| {
            [
                host.name.clone(),
                host.state.to_string(),
                last_sign_of_life(host).unwrap_or_else(|| "never".into()),
                plan_in_brief(host),
            ]
        });
        sections.push(table(["HOST", "STATE", "REPORTED", "PLAN"], rows, true)? + &overflow(hosts.len()));
    }
    sections.push(machine_table(machines)?);
    sections.push(lines(shown.into_iter().flat_map(remarks).chain(notes.iter().cloned()).collect()));
    sections.retain(|section| !section.is_empty());
    Ok(sections.join("\n"))
}

fn machine_table(machines: &[MachineView]) -> Result<String> {
    if machines.is_empty() {
        return Ok(String::new());
    }
    let mut shown: Vec<&MachineView> = machines.iter().collect();
    shown.sort_by_key(|machine| machine.message.is_none());
    let rows = shown.iter().take(MAX_ROWS).map(
        |MachineView { name, host, state, running_version, message, .. }| {
            [Some(name), host.as_ref(), state.as_ref(), running_version.as_ref(), message.as_ref()]
                .map(|cell| cell.cloned().unwrap_or_default())
        },
    );
    Ok(table(["MACHINE", "HOST", "STATE", "RUNNING", "DETAIL"], rows, true)? + &overflow(machines.len()))
}

fn overflow(rows: usize) -> String {
    if rows > MAX_ROWS { format!("and {} more; see -o json\n", rows - MAX_ROWS) } else { String::new() }
}

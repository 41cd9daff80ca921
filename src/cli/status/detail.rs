//! `hostgate status NAME`, as text.

use anyhow::Result;

use crate::{
    api::text::printable,
    cli::{
        host::list::plan_in_brief,
        output::{ago, table},
    },
    hosts::state::State,
    status::{clusters::Summary, detail::Detail, hosts::HostView},
};

/// With the lines around them, this many fill a screen. The JSON has all.
const MAX_ROWS: usize = 15;

fn remarks(host: &HostView) -> impl Iterator<Item = String> {
    let HostView { namespace, name, .. } = host;
    let pending = host.pending_requests.iter().take(3).map(move |request| {
        format!("{name}: {request} is pending approval; run: hostgate host approve -n {namespace} {name}")
    });
    let denial = host
        .open_denial()
        .map(|last| format!("{name}: denied {} ({}): {}", ago(last.time), last.reason, last.message));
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
                plan_in_brief(host),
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

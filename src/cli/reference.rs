//! Keeps `docs/commands.md` and `docs/reference.md` true.

use std::{collections::BTreeSet, fmt::Write, fs, path::PathBuf};

use clap::{Arg, Command, CommandFactory};
use strum::IntoEnumIterator;

use super::Cli;
use crate::{
    api::{
        csr::Approval,
        host::Presence,
        names::{annotation, label},
        refusal::HostRefusal,
    },
    k8s::queue,
    server::{
        approver::token::{Scope, ledger},
        gate,
        observe::metrics::METRICS,
    },
};

const PREAMBLE: &str = "\
# Commands

<!-- Generated from src/cli by `make commands`. -->

Results go to stdout, all else to stderr. Exit 0 is success, 1 a refusal or failure, 2 wrong usage.
Durations read as `90s`, `24h` or `365d`. `RUST_LOG` sets the log level.
";

fn path(file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "docs", file].iter().collect()
}

fn row(arg: &Arg) -> String {
    let choices: Vec<String> =
        arg.get_possible_values().iter().map(|value| value.get_name().into()).collect();
    let takes_a_value = arg.get_action().takes_values();
    let value = match arg.get_value_names() {
        _ if !takes_a_value => None,
        _ if !choices.is_empty() => Some(choices.join("|")),
        names => names.map(|names| names.join(" ")),
    };
    let names = [
        arg.get_short().map(|short| format!("-{short},")),
        arg.get_long().map(|long| format!("--{long}")),
        value,
    ];
    let defaults = arg.get_default_values().iter().filter(|_| takes_a_value);
    let defaults: Vec<String> = defaults.map(|value| format!("`{}`", value.display())).collect();
    let name = format!("`{}`", names.into_iter().flatten().collect::<Vec<_>>().join(" "));
    let cells = [name, defaults.join(", "), arg.get_help().map(ToString::to_string).unwrap_or_default()];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

fn describe(command: &Command, name: &str, page: &mut String) {
    let rows: String = command.get_arguments().map(row).collect();
    if !rows.is_empty() || !command.has_subcommands() {
        write!(page, "\n## `{name}`\n\n{}.\n", command.get_about().unwrap()).unwrap();
    }
    if !rows.is_empty() {
        write!(page, "\n| Argument | Default | Meaning |\n|---|---|---|\n{rows}").unwrap();
    }
    for inner in command.get_subcommands() {
        describe(inner, &format!("{name} {}", inner.get_name()), page);
    }
}

#[test]
fn the_page_of_commands_matches_the_parser() {
    Cli::command().debug_assert();
    let mut page = PREAMBLE.to_owned();
    describe(&Cli::command(), "hostgate", &mut page);
    if std::env::var_os("UPDATE_COMMANDS").is_some() {
        fs::write(path("commands.md"), &page).unwrap();
    }
    assert!(
        fs::read_to_string(path("commands.md")).unwrap() == page,
        "docs/commands.md is stale; run `make commands`"
    );
}

/// The first column of the table under a heading.
fn documented(heading: &str) -> BTreeSet<String> {
    let page = fs::read_to_string(path("reference.md")).unwrap();
    let lines = page.lines().skip_while(|line| line.trim_start_matches(['#', ' ']) != heading).skip(1);
    let rows = lines.take_while(|line| !line.starts_with('#')).filter_map(|line| line.strip_prefix("| `"));
    rows.map(|row| row.split('`').next().unwrap().into()).collect()
}

fn variants<Enum: IntoEnumIterator + Into<&'static str>>() -> Vec<&'static str> {
    Enum::iter().map(Into::into).collect()
}

#[test]
fn the_reference_lists_exactly_the_names_reasons_and_metrics_that_exist() {
    let some = || Some("x".to_owned());
    let labels = [("x".into(), "x".into())].into();
    let scope = Scope {
        namespace: some(),
        cluster: some(),
        host: some(),
        existing_only: true,
        uses: 1,
        labels,
        manual: true,
        recover_only: true,
        tpm: Some(crate::server::approver::token::TpmPolicy::Pinned),
    };
    let scope = scope.annotations();
    // A family shows only once it has a series.
    let _ = (
        METRICS.reviews("", ""),
        METRICS.review_seconds(""),
        METRICS.verdicts("", ""),
        METRICS.gateway_refusals(""),
        METRICS.tunnel_bytes(""),
        METRICS.tunnel_refusals(""),
        queue::ERRORS.get_or_create(&[("", "")]).get(),
    );
    METRICS.breakdowns().iter().for_each(|breakdown| breakdown.set([(String::new(), 0)].into()));
    let page = METRICS.encode().replace(" counter\n", "_total counter\n");
    let metrics = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    for (heading, names) in [
        ("Labels", vec![label::GATE, label::IGNORE, label::ENABLED, label::GATEWAY, label::TUNNEL]),
        (
            "Cluster annotations",
            [&annotation::ON_CLUSTERS[..], &[annotation::MEMBERS_JOINED, annotation::SECRET_DIGEST]].concat(),
        ),
        ("Host annotations", annotation::ON_HOSTS.into()),
        ("Token annotations", scope.keys().map(String::as_str).chain([ledger::ANNOTATION]).collect()),
        ("A Cluster's `HostsReady`", variants::<gate::Reason>()),
        ("A Cluster's `HostsHealthy`", variants::<crate::server::observe::health::decide::Reason>()),
        ("Audit", variants::<crate::api::audit::action::Action>()),
        ("A HostgateMachine's `Ready`", variants::<crate::api::infrastructure::MachineReason>()),
        ("A HostgateMachine's `Replaceable`", variants::<crate::api::infrastructure::ReplaceableReason>()),
        ("A Host's `Ready`", variants::<Presence>()),
        (
            "Verdicts on a request",
            [variants::<Approval>(), variants::<crate::api::denial::Reason>()].concat(),
        ),
        ("Refusals of a host's write", variants::<HostRefusal>()),
        ("Metrics", metrics.collect()),
    ] {
        assert_eq!(documented(heading), names.into_iter().map(Into::into).collect(), "{heading}");
    }
}

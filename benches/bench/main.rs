//! `make bench`: hostgate beside Kubernetes' own admission and approver. `docs/performance.md` has the method.
#![allow(clippy::unwrap_used)]

mod agent;
mod arrivals;
mod creates;
mod crowd;
mod delay;
mod empty;
mod first_command;
mod fleet;
mod flood;
mod frozen;
mod identities;
mod idle_shop;
mod joins;
mod links;
mod measure;
mod nodes;
mod pool;
mod reviews;
mod serving;
mod sites;
mod standby;
mod stock;
mod tpm;
mod tunnel;
mod tunnelled;
mod upgrade;
mod usage;

// The empty webhook runs on hostgate's own HTTP server, which is not part of its public interface.
#[allow(unused_imports)]
#[path = "../../src/server/serve/answers.rs"]
mod answers;
#[path = "../../src/server/serve/http.rs"]
mod http;
#[allow(unused_imports)]
#[path = "../../src/server/limiter.rs"]
mod limiter;
mod server {
    pub(crate) use crate::limiter;
}

type Arm = (&'static str, fn());

const DEFAULT_ARMS: [Arm; 14] = [
    ("creates", creates::run),
    ("reviews", reviews::run),
    ("joins", joins::at_full_speed),
    ("one-host", joins::one_host),
    ("pool", pool::cost),
    ("arrivals", arrivals::run),
    ("neighbour", pool::neighbour),
    ("annotations", pool::annotations),
    ("fleet", fleet::run),
    ("standby", standby::run),
    ("commands", fleet::commands),
    ("frozen", frozen::run),
    ("agent", agent::run),
    ("links", links::run),
];
/// They take long, or need root.
const OPTIONAL_ARMS: [Arm; 11] = [
    ("limited-joins", joins::at_the_default_limit),
    ("flood", flood::run),
    ("large-fleet", fleet::large),
    ("cluster-api", reviews::beside_cluster_api),
    ("tpm", tpm::run),
    ("nodes", nodes::run),
    ("stock", stock::run),
    ("first-command", first_command::run),
    ("tunnel", tunnel::run),
    ("idle-shop", idle_shop::run),
    ("upgrade", upgrade::run),
];

/// The parts of arms that run as a process of their own, in the lab's namespaces.
const IN_THE_LAB: [Arm; 7] = [
    (nodes::COMMAND, nodes::measure),
    (stock::COMMAND, stock::measure),
    (first_command::COMMAND, first_command::measure),
    (reviews::COMMAND, reviews::measure_beside_cluster_api),
    (tunnel::COMMAND, tunnel::measure),
    (idle_shop::COMMAND, idle_shop::measure),
    (upgrade::COMMAND, upgrade::measure),
];

/// `HOSTGATE_BINARY` measures another build, such as the static one.
fn binary() -> std::ffi::OsString {
    std::env::var_os("HOSTGATE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_hostgate").into())
}

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [command, port] = &chosen[..]
        && command == empty::COMMAND
    {
        return empty::serve(port.parse().unwrap());
    }
    if let Some((_, measure)) = IN_THE_LAB.iter().find(|(command, _)| chosen == [*command]) {
        return measure();
    }
    let all = [&DEFAULT_ARMS[..], &OPTIONAL_ARMS].concat();
    let names = Vec::from_iter(all.iter().map(|(name, _)| name));
    let find = |wanted: &String| {
        *all.iter().find(|(name, _)| name == wanted).unwrap_or_else(|| panic!("ARMS must be among {names:?}"))
    };
    let arms = if chosen.is_empty() { DEFAULT_ARMS.into() } else { Vec::from_iter(chosen.iter().map(find)) };
    for (name, run) in arms {
        println!("\n{name}");
        let seconds = measure::milliseconds(run) / 1000.0;
        println!("  ({seconds:.0} s)");
    }
}

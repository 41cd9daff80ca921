//! `make bench`: hostgate beside Kubernetes' own admission and approver. `docs/performance.md` has the method.
#![allow(clippy::unwrap_used)]

mod creates;
mod empty;
mod fleet;
mod flood;
mod joins;
mod measure;
mod nodes;
mod reviews;
mod tpm;

// The empty webhook runs on hostgate's own HTTP server, which is not part of its public interface.
#[allow(unused_imports)]
#[path = "../../src/server/answers.rs"]
mod answers;
#[path = "../../src/server/http.rs"]
mod http;
#[allow(unused_imports)]
#[path = "../../src/limiter.rs"]
mod limiter;

const BINARY: &str = env!("CARGO_BIN_EXE_hostgate");
const ARMS: [(&str, fn()); 9] = [
    ("creates", creates::run),
    ("reviews", reviews::run),
    ("joins", joins::at_full_speed),
    ("limited-joins", joins::at_the_default_limit),
    ("one-host", joins::one_host),
    ("flood", flood::run),
    ("fleet", fleet::run),
    ("tpm", tpm::run),
    ("nodes", nodes::run),
];

/// The arms that run agents can measure the static build instead.
fn binary() -> std::ffi::OsString {
    std::env::var_os("HOSTGATE_BINARY").unwrap_or(BINARY.into())
}

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [command, port] = &chosen[..]
        && command == empty::COMMAND
    {
        return empty::serve(port.parse().unwrap());
    }
    if chosen == [nodes::COMMAND] {
        return nodes::measure();
    }
    let names = ARMS.map(|(name, _)| name);
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "ARMS must be among {names:?}");
    for (name, run) in
        ARMS.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.contains(&name.to_string()))
    {
        println!("\n{name}");
        run();
    }
}

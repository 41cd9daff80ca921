//! The tests that need boxes or Cluster API's managers, and so root. `make test-nodes` runs them.
#![allow(clippy::unwrap_used)]

mod agents;
mod bad_lines;
mod boxes;
mod cloud_init;
mod clusters;
mod installing;
mod joining;
mod later_life;
mod liveness;
mod outages;
mod plans;
mod pods;
mod preparing;
mod provider;
mod shops;
mod stock;
mod tpm;
mod upkeep;

use std::path::PathBuf;

use lab::Lab;

/// With the binary that `HOSTGATE_BINARY` names. cargo's own serves all tests but those of the static one.
fn lab() -> Lab {
    let binary = std::env::var_os("HOSTGATE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_hostgate").into());
    Lab::start(PathBuf::from(binary))
}

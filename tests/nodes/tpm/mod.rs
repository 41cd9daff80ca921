//! Joining by TPM. These tests need swtpm and tpm2-tools, and most need no box.

mod agent;
mod client;
mod exchange;
mod mishaps;
mod slow;

use lab::Chip;
use serde_json::{Value, json};
use testbed::Site;

/// For `serve`. The gateway asks a link for one report for each ping, and this makes pings frequent.
const QUICK_PINGS: &str = "--host-timeout=8s";

/// A Host made in advance, and pinned to this chip.
fn pin(site: &Site<'_>, name: &str, chip: &Chip<'_>, spec: Value) {
    site.add_host(name, json!({"spec": testbed::merged(spec, json!({"tpm": chip.id()}))}));
}

#[track_caller]
fn await_reports(site: &Site<'_>, name: &str) -> Value {
    site.await_report(name);
    site.await_report(name)
}

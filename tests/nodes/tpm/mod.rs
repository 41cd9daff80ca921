//! Joining by TPM. These tests need swtpm and tpm2-tools, and most need no box.

mod agent;
mod client;
mod exchange;
mod mishaps;
mod slow;

use lab::Chip;
use serde_json::{Value, json};
use testbed::Site;

/// A Host made in advance, and pinned to this chip.
fn pin(site: &Site<'_>, name: &str, chip: &Chip<'_>, spec: Value) {
    site.add_host(name, json!({"spec": testbed::merged(spec, json!({"tpm": chip.id()}))}));
}

#[track_caller]
fn await_reports(site: &Site<'_>, name: &str) -> Value {
    let path = site.host_path(name);
    (0..2).fold(site.admin.read(&path).body, |last, _| {
        let time = |host: &Value| host.pointer("/status/report/receivedAt").cloned();
        site.admin.await_object(&path, "reports", |host| time(host).is_some() && time(host) != time(&last))
    })
}

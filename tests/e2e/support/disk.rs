//! An agent's state folder, as time or an older agent would have left it.

use serde_json::{Value, json};
use testbed::Site;

fn file(site: &Site<'_>, machine: &str) -> String {
    format!("{}/state.json", site.disk(machine))
}

pub fn state(site: &Site<'_>, machine: &str) -> Value {
    serde_json::from_str(&site.sandbox.read(&file(site, machine))).unwrap()
}

/// Applies a merge patch. The agent must not be running.
pub fn edit_state(site: &Site<'_>, machine: &str, change: Value) {
    site.sandbox.write(&file(site, machine), testbed::merged(state(site, machine), change).to_string());
}

pub fn edit_journal(site: &Site<'_>, machine: &str, change: Value) {
    let file = format!("{}/machine.json", site.disk(machine));
    site.sandbox.write(&file, testbed::merged(site.sandbox.read(&file).parse().unwrap(), change).to_string());
}

/// Makes the agent renew once, at its next start. The certificate must be from `sign_for("4m")`: the signer
/// backdates it by five minutes, so it is over half used if its issue counts from its start.
pub fn make_renewal_due(site: &Site<'_>, machine: &str) {
    edit_state(site, machine, json!({"current": {"issuedAt": "2000-01-01T00:00:00Z"}}));
}

//! `ntp`, with the keys that Cluster API writes.

use super::{
    fields::{fields, flag, given, line, list},
    refusal::Refusal,
    yaml::Node,
};

/// `None` if it is turned off.
pub fn servers(ntp: &Node) -> Result<Option<Vec<String>>, Refusal> {
    let Some(ntp) = given(Some(ntp)) else { return Ok(Some(Vec::new())) };
    let [enabled, servers] = fields(ntp, "ntp", ["enabled", "servers"])?.map(given);
    let server = |node: &Node| {
        let name = line(node)?;
        let is_valid =
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
        is_valid.then_some(name).ok_or(node.breaks("a time server must be a name or an address"))
    };
    let servers = servers.map_or(Ok(&[][..]), |servers| list(servers, "ntp's servers must be a list"))?;
    let servers = servers.iter().map(server).collect::<Result<_, _>>()?;
    Ok(enabled.map_or(Ok(true), flag)?.then_some(servers))
}

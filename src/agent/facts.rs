//! What the agent knows of its machine.

use std::net::IpAddr;

use jiff::Timestamp;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, Networks, RefreshKind, System};

use super::trouble::{Kind, Trouble};
use crate::api::{
    host::{MAX_ADDRESSES, Report},
    syntax,
    text::{printable, quoted},
};

/// `chosen`, or else the hostname, as the name of a Host.
pub fn host_name(chosen: Option<&str>) -> Result<String, Trouble> {
    let given = chosen.map_or_else(|| System::host_name().unwrap_or_default(), Into::into);
    let name = given.strip_suffix('.').unwrap_or(&given).to_ascii_lowercase();
    if syntax::is_subdomain(&name) {
        return Ok(name);
    }
    let rule = syntax::SUBDOMAIN_RULE;
    Err(Kind::Fatal.because(format!(
        "{} cannot name a Host, which takes {rule}; choose a name with --name",
        quoted(&given)
    )))
}

pub fn report() -> Report {
    let wanted = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(wanted).ok();
    Report {
        time: Some(Timestamp::now().to_string()),
        addresses: Some(addresses()),
        os: System::long_os_version().ok().map(|os| printable(&os, 250)),
        architecture: Some(printable(&System::cpu_arch(), 60)),
        cpus: system.as_ref().and_then(|system| system.cpus().len().try_into().ok()),
        memory_bytes: system.and_then(|system| system.total_memory().try_into().ok()),
        agent_version: Some(env!("CARGO_PKG_VERSION").into()),
        ..Report::default()
    }
}

fn addresses() -> Vec<String> {
    let is_reachable = |address: &IpAddr| match address {
        IpAddr::V4(v4) => !v4.is_loopback() && !v4.is_link_local(),
        IpAddr::V6(v6) => !v6.is_loopback() && !v6.is_unicast_link_local(),
    };
    let networks = Networks::new_with_refreshed_list();
    let all = networks
        .iter()
        .flat_map(|all| all.values())
        .flat_map(|interface| interface.ip_networks())
        .map(|network| network.addr);
    let sorted: std::collections::BTreeSet<IpAddr> = all.filter(is_reachable).collect();
    sorted.iter().take(MAX_ADDRESSES).map(IpAddr::to_string).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostname_is_tidied_but_never_guessed_at() {
        assert_eq!(host_name(Some("Box-1.Example.")).unwrap(), "box-1.example");
        for bad in ["box_1", "", ".", "box..", "K\u{212a}"] {
            assert!(host_name(Some(bad)).unwrap_err().message.contains("--name"), "{bad}");
        }
    }
}

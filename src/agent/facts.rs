//! What the agent knows of its machine.

use std::{collections::BTreeSet, net::IpAddr};

use jiff::Timestamp;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, Networks, RefreshKind, System};

use super::{
    error::{AgentError, Kind},
    firmware,
    node::route::main_address,
    settings::Agent,
};
use crate::api::{
    host::{MAX_ADDRESSES, Report},
    serial, syntax,
    text::{printable, quoted},
};

/// What kernels, distributions and installers call a machine that nobody has named.
const PLACEHOLDERS: [&str; 13] = [
    "",
    "(none)",
    "none",
    "unknown",
    "localhost",
    "localhost4",
    "localhost6",
    "localhost-live",
    "localdomain",
    "ip6-localhost",
    "ip6-loopback",
    "unassigned",
    "unassigned-hostname",
];

/// The name for a first join.
pub fn name_for(agent: &Agent) -> Result<String, AgentError> {
    match &agent.name {
        None if agent.is_named_by_serial => from_serial(firmware::serial_number()),
        chosen => host_name(chosen.as_deref()),
    }
}

/// Unlike a hostname, it will not change, so there is nothing to wait for.
fn from_serial(serial: Option<String>) -> Result<String, AgentError> {
    let serial =
        serial.ok_or_else(|| "the firmware has no serial number, or only root may read it".to_owned());
    serial
        .and_then(|serial| serial::host_name(&serial))
        .map_err(|why| Kind::Fatal.because(format!("{why}; choose a name with --name")))
}

/// `chosen`, or else the present hostname, as the name of a Host.
pub fn host_name(chosen: Option<&str>) -> Result<String, AgentError> {
    chosen.map_or_else(|| from_hostname(&System::host_name().unwrap_or_default()), normalize)
}

/// A Host keeps its name for good, so one that DHCP or cloud-init is about to replace must not be used.
fn from_hostname(hostname: &str) -> Result<String, AgentError> {
    let first_label = hostname.split('.').next().unwrap_or_default().to_ascii_lowercase();
    if PLACEHOLDERS.contains(&first_label.as_str()) || hostname.chars().all(|c| matches!(c, '0' | '.' | '-'))
    {
        return Err(Kind::Unnamed.because(format!(
            "the hostname {} is a placeholder, and the agent is waiting for a real name; set the hostname, or \
             choose a name with --name",
            quoted(hostname)
        )));
    }
    normalize(hostname)
}

fn normalize(given: &str) -> Result<String, AgentError> {
    let name = given.strip_suffix('.').unwrap_or(given).to_ascii_lowercase();
    if syntax::is_subdomain(&name) {
        return Ok(name);
    }
    let rule = syntax::SUBDOMAIN_RULE;
    Err(Kind::Fatal.because(format!(
        "{} cannot name a Host, which takes {rule}; choose a name with --name",
        quoted(given)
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
        hardware: firmware::hardware(),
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
    let interfaces: Vec<BTreeSet<IpAddr>> = networks
        .iter()
        .flat_map(|all| all.values())
        .map(|interface| {
            interface.ip_networks().iter().map(|network| network.addr).filter(is_reachable).collect()
        })
        .collect();
    to_report(main_address(), &interfaces).iter().map(IpAddr::to_string).collect()
}

/// The default route's source address, and then the others in order.
///
/// A report holds only so many, so they are taken round-robin from the interfaces: kube-proxy can give one an address for each Service.
fn to_report(main: Option<IpAddr>, interfaces: &[BTreeSet<IpAddr>]) -> Vec<IpAddr> {
    let by_turn: BTreeSet<(usize, IpAddr)> =
        interfaces.iter().flat_map(|addresses| addresses.iter().copied().enumerate()).collect();
    let mut seen = BTreeSet::new();
    let all = main.into_iter().chain(by_turn.into_iter().map(|(_, address)| address));
    let mut kept: Vec<IpAddr> = all.filter(|address| seen.insert(*address)).take(MAX_ADDRESSES).collect();
    kept.sort_by_key(|address| (Some(*address) != main, *address));
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_main_address_comes_first_and_a_crowded_interface_pushes_out_no_other() {
        let crowded: BTreeSet<IpAddr> = (1..=40).map(|last| [10, 96, 0, last].into()).collect();
        let (lan, v6): (IpAddr, IpAddr) = ([192, 0, 2, 7].into(), "2001:db8::7".parse().unwrap());
        let interfaces = [crowded, [lan, v6].into(), [lan].into()];
        for main in [Some(lan), Some(v6), Some([10, 96, 0, 40].into()), None] {
            let reported = to_report(main, &interfaces);
            assert_eq!(reported[0], main.unwrap_or([10, 96, 0, 1].into()));
            assert_eq!(
                (reported.len(), BTreeSet::from_iter(&reported).len()),
                (MAX_ADDRESSES, MAX_ADDRESSES)
            );
            assert!(reported.contains(&lan) && reported.contains(&v6), "{reported:?}");
        }
    }

    #[test]
    fn a_hostname_is_tidied_but_never_guessed_at() {
        assert_eq!(host_name(Some("Box-1.Example.")).unwrap(), "box-1.example");
        for bad in ["box_1", "", ".", "box..", "K\u{212a}"] {
            assert!(host_name(Some(bad)).unwrap_err().message.contains("--name"), "{bad}");
        }
    }

    #[test]
    fn a_placeholder_is_a_name_only_if_a_person_chose_it() {
        let placeholders = [
            "localhost",
            "LocalHost.localdomain.",
            "localhost6.localdomain6",
            "localhost.lan",
            "(none)",
            "",
            "0.0.0.0",
        ];
        for hostname in placeholders {
            assert_eq!(from_hostname(hostname).unwrap_err().kind, Kind::Unnamed, "{hostname}");
        }
        for hostname in ["box.localdomain", "localhost-17", "0a"] {
            assert_eq!(from_hostname(hostname).unwrap(), hostname);
        }
        assert_eq!(host_name(Some("localhost")).unwrap(), "localhost");
    }
}

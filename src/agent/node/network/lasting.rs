//! A Machine's lasting address: one address of its own on the site's link, and a route there for the whole range.

use anyhow::{Context, Result, bail};
use ipnet::{IpNet, Ipv4Net};

use super::snapshot::{self, Link, Route};
use crate::agent::node::{route::source_for, system::System};

/// A shorter prefix is a way out, as the two halves of a VPN's default route are, and no network.
const WIDEST_NETWORK: u8 = 8;

fn default_interface(routes: &[Route]) -> Result<String> {
    let default = routes.iter().find(|route| route.dst == "default").and_then(|route| route.dev.clone());
    default.context("this box has no default route, and so no link for its lasting address")
}

/// A network of the box that the range would cut it off from.
fn collision(range: Ipv4Net, links: &[Link], routes: &[Route]) -> Option<IpNet> {
    let own = links.iter().flat_map(snapshot::networks);
    let routed = routes.iter().filter_map(|route| snapshot::network(&route.dst));
    let mut networks = own.chain(routed).filter(|it| it.prefix_len() >= WIDEST_NETWORK).map(|it| it.trunc());
    networks.find(|network| network.contains(&IpNet::V4(range)) || IpNet::V4(range).contains(network))
}

pub fn choose_interface(system: &System, address: Ipv4Net) -> Result<String> {
    let (range, routes) = (address.trunc(), snapshot::ip(system, &["-4", "route"])?);
    if let Some(network) = collision(range, &snapshot::ip(system, &["-4", "address"])?, &routes) {
        bail!(
            "nodeCIDR {range} collides with this box's own network {network}; make the Cluster again with another"
        );
    }
    default_interface(&routes)
}

/// `table` is `/proc/net/route`.
fn routed_interface(table: &str, range: Ipv4Net) -> Option<&str> {
    let [network, mask] =
        [range.network(), range.netmask()].map(|it| format!("{:08X}", u32::from_ne_bytes(it.octets())));
    table.lines().find_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
        [interface, destination, _, _, _, _, _, netmask, ..] if destination == network && netmask == mask => {
            Some(interface)
        }
        _ => None,
    })
}

/// It starts no program while all is in place.
pub fn keep(system: &System, address: Ipv4Net, interface: Option<&str>) -> Result<()> {
    let wanted = interface.filter(|name| system.has(format!("/sys/class/net/{name}")));
    let table = system.read("/proc/net/route");
    let routed = routed_interface(&table, address);
    if wanted.zip(routed).is_some_and(|(wanted, routed)| wanted != routed) {
        remove(system, address)?;
    } else if routed.is_some() && source_for(address.network().into()) == Some(address.addr().into()) {
        return Ok(());
    }
    let interface = match wanted {
        Some(name) => name.into(),
        // As after a new network card.
        None => default_interface(&snapshot::ip(system, &["-4", "route"])?)?,
    };
    // dhclient flushes only the addresses without a label of their own. With the last one, the Pods' routes would go.
    let label = Some(format!("{interface}:hg")).filter(|label| label.len() < 16).unwrap_or(interface.clone());
    let (own, range) = (address.addr().to_string(), address.trunc().to_string());
    system.run("ip", &["address", "replace", &format!("{own}/32"), "dev", &interface, "label", &label])?;
    system.run("ip", &["route", "replace", &range, "dev", &interface, "src", &own])?;
    tracing::info!(%address, interface, "the lasting address is in place");
    Ok(())
}

/// The route goes with its source.
pub fn remove(system: &System, address: Ipv4Net) -> Result<()> {
    system.run("ip", &["-4", "address", "flush", "to", &format!("{}/32", address.addr())]).map(drop)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_kernels_table_says_which_link_has_the_range() {
        let table = "Iface\tDestination\neth0\t00000000\t0101A8C0\t0003\t0\t0\t0\t00000000\t0\n\
                     wwan0\t0000FE0A\t00000000\t0001\t0\t0\t0\t0000FFFF\t0\n";
        let found = ["10.254.0.7/16", "10.254.0.7/24"]
            .map(|address| routed_interface(table, address.parse().unwrap()));
        assert_eq!(found, [Some("wwan0"), None]);
    }

    #[test]
    fn a_range_collides_with_the_boxs_networks_and_routes_but_not_with_its_way_out() {
        let links: Vec<Link> =
            from_value(json!([{"addr_info": [{"local": "192.168.1.5", "prefixlen": 24}]}])).unwrap();
        let routes = ["default", "0.0.0.0/1", "172.16.0.0/12", "10.9.0.1"].map(|dst| json!({"dst": dst}));
        let routes: Vec<Route> = from_value(json!(routes)).unwrap();
        for (range, expected) in [
            ("10.254.0.0/16", None),
            ("192.168.0.0/16", Some("192.168.1.0/24")),
            ("192.168.1.128/25", Some("192.168.1.0/24")),
            ("172.20.0.0/16", Some("172.16.0.0/12")),
            ("10.9.0.0/24", Some("10.9.0.1/32")),
        ] {
            assert_eq!(
                collision(range.parse().unwrap(), &links, &routes),
                expected.map(|it| it.parse().unwrap())
            );
        }
    }
}

//! The box's own addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use ipnet::IpNet;

/// Each address of the box, with the length of its network.
pub fn own_networks() -> Vec<IpNet> {
    let links = sysinfo::Networks::new_with_refreshed_list();
    let all = links.iter().flat_map(|all| all.values()).flat_map(|link| link.ip_networks());
    let mut networks = Vec::from_iter(all.filter_map(|own| IpNet::new(own.addr, own.prefix).ok()));
    networks.retain(|own| !matches!(own.addr(), IpAddr::V6(v6) if v6.is_unicast_link_local()));
    networks.sort();
    networks
}

/// IPv4 if it has a default route, else IPv6.
pub fn main_address() -> Option<IpAddr> {
    // No site has a route of its own to these.
    let far = [Ipv4Addr::new(1, 0, 0, 0).into(), Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0).into()];
    let is_usable = |source: &IpAddr| match source {
        IpAddr::V4(v4) => !v4.is_loopback() && !v4.is_link_local(),
        IpAddr::V6(v6) => !v6.is_loopback() && !v6.is_unicast_link_local(),
    };
    far.into_iter().filter_map(source_for).find(is_usable)
}

/// Connecting a UDP socket only looks the route up, and sends no packet.
pub fn source_for(destination: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if destination.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((destination, 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_names_the_source_and_not_the_destination() {
        assert_eq!(source_for([127, 0, 0, 9].into()), Some(Ipv4Addr::LOCALHOST.into()));
    }
}

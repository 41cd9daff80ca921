//! The source address of the default route. As `ip route get` does, it asks the kernel, and sends no packet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};

// From <linux/netlink.h> and <linux/rtnetlink.h>.
const NLM_F_REQUEST: u16 = 1;
const RTM_NEWROUTE: u16 = 24;
const RTM_GETROUTE: u16 = 26;
const RTA_DST: u16 = 1;
const RTA_PREFSRC: u16 = 7;
/// Of `nlmsghdr` and `rtmsg`.
const HEADERS_BYTES: usize = 16 + 12;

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

fn source_for(destination: IpAddr) -> Option<IpAddr> {
    let kernel = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None).ok()?;
    send(&kernel, &question(destination), SendFlags::empty()).ok()?;
    // The kernel has answered by the time that `send` returns.
    let mut answer = [0; 4096];
    let (length, _) = recv(&kernel, &mut answer[..], RecvFlags::DONTWAIT).ok()?;
    source_in(answer.get(..length)?)
}

fn question(destination: IpAddr) -> Vec<u8> {
    let (family, address) = match destination {
        IpAddr::V4(v4) => (AddressFamily::INET, v4.octets().to_vec()),
        IpAddr::V6(v6) => (AddressFamily::INET6, v6.octets().to_vec()),
    };
    let attribute_bytes = 4 + address.len();
    [
        &((HEADERS_BYTES + attribute_bytes) as u32).to_ne_bytes()[..],
        &RTM_GETROUTE.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8],
        &[family.as_raw() as u8, address.len() as u8 * 8],
        &[0; 10],
        &(attribute_bytes as u16).to_ne_bytes(),
        &RTA_DST.to_ne_bytes(),
        &address,
    ]
    .concat()
}

fn source_in(answer: &[u8]) -> Option<IpAddr> {
    let number = |at: usize| Some(u16::from_ne_bytes(*answer.get(at..)?.first_chunk()?));
    let mut at = (number(4)? == RTM_NEWROUTE).then_some(HEADERS_BYTES)?;
    loop {
        let length = usize::from(number(at)?);
        let value = answer.get(at + 4..at + length)?;
        if number(at + 2)? == RTA_PREFSRC {
            let v4 = <[u8; 4]>::try_from(value).map(IpAddr::from);
            return v4.or(<[u8; 16]>::try_from(value).map(IpAddr::from)).ok();
        }
        at += length.next_multiple_of(4);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_names_the_source_and_not_the_destination() {
        assert_eq!(source_for([127, 0, 0, 9].into()), Some(Ipv4Addr::LOCALHOST.into()));
    }
}

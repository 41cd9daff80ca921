//! A shop: a network of its own, behind a router that masquerades, hands out addresses and lets nothing in.

use std::{fs, ops::RangeInclusive, sync::Mutex};

use testbed::{Process, Task, until};

use crate::{Boot, Debian, Lab, TestBox, network::mac_address, test_box::Socket};

const FIREWALL: &str = "table ip router {
    chain input { type filter hook input priority 0; iifname wan ct state new drop; }
    chain forward { type filter hook forward priority 0; iifname wan ct state new drop; }
    chain nat { type nat hook postrouting priority 100; oifname wan masquerade; }
}";

/// Every shop has the network 192.168.1.0/24.
pub struct Shop<'a> {
    dhcp: Mutex<Option<Process>>,
    /// It only holds the router's network namespace.
    router: Process,
    lab: &'a Lab,
}

impl Lab {
    pub fn shop(&self) -> Shop<'_> {
        self.services();
        let router = self.sandbox.task("unshare", "--net sleep infinity").spawn();
        let (Self { bridge, gateway, .. }, pid, address) = (self, router.id(), self.new_address());
        until("the router has a network", || {
            fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() == "sleep\n"
        });
        let mac = mac_address(address);
        let uplink =
            format!("link add shop{pid} up master {bridge} type veth peer wan address {mac} netns {pid}");
        self.sandbox.task("ip", &uplink).run().ok();

        let shop = Shop { dhcp: Mutex::default(), router, lab: self };
        let links = format!(
            "link set lo up
             link set wan up
             address add {address}/24 dev wan
             route add default via {gateway}
             link add lan address 02:00:c0:a8:01:01 up type bridge
             address add 192.168.1.1/24 dev lan"
        );
        shop.on_the_router("ip -batch -").stdin(links).run().ok();
        shop.on_the_router("sysctl -qw net.ipv4.ip_forward=1").run().ok();
        shop.on_the_router("nft -f -").stdin(FIREWALL).run().ok();
        shop.hand_out(10..=49);
        shop
    }
}

impl<'a> Shop<'a> {
    fn on_the_router(&self, command: &str) -> Task<'a> {
        self.lab.sandbox.task("nsenter", &format!("--target {} --net {command}", self.router.id()))
    }

    /// A box with nothing but Debian. Its `address` is only an id, since DHCP gives it the real one.
    pub fn boot(&self, name: &str, debian: Debian) -> TestBox<'a> {
        self.lab.boot_at(Socket::Shop(self.router.id()), name, Boot::Stock(debian))
    }

    /// As a new router would: it knows no lease, and refuses each box's next renewal, which is seconds away.
    pub fn hand_out(&self, addresses: RangeInclusive<u8>) {
        let mut dhcp = self.dhcp.lock().unwrap();
        *dhcp = None;
        let dnsmasq = self.on_the_router(&format!(
            "dnsmasq --no-daemon --conf-file=/dev/null --leasefile-ro --bind-interfaces --interface=lan --no-hosts
             --no-resolv --server={} --dhcp-range=192.168.1.{},192.168.1.{},2m --dhcp-option=option:T1,10
             --dhcp-authoritative --no-ping",
            self.lab.gateway,
            addresses.start(),
            addresses.end()
        ));
        dhcp.insert(dnsmasq.spawn()).says("started");
    }

    pub fn set_uplink(&self, is_up: bool) {
        let state = if is_up { "up" } else { "down" };
        self.lab.sandbox.task("ip", &format!("link set shop{} {state}", self.router.id())).run().ok();
    }

    /// Both ways, with all headers.
    pub fn uplink_bytes(&self) -> u64 {
        let link = self.on_the_router("ip -json -statistics link show wan").run().json();
        ["rx", "tx"].iter().map(|way| link[0]["stats64"][way]["bytes"].as_u64().unwrap()).sum()
    }
}

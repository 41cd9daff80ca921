//! What a site offers a stock box: DHCP, DNS, an apt repository and a registry.

use std::{io, net::Ipv4Addr};

use testbed::Process;
use tokio::net::TcpStream;

use crate::{
    Lab,
    http::{Exchange, Server},
    network::mac_address,
    registry::Registry,
    tool,
};

pub struct Services {
    /// Each Debian's repository is in a folder of its name.
    pub apt_url: String,
    pub registry: Registry,
    _apt: Server,
    _dnsmasq: Process,
}

impl Lab {
    /// The first call starts them.
    pub(crate) fn services(&self) -> &Services {
        self.services.get_or_init(|| {
            let (listener, address) = self.listen();
            Services {
                apt_url: format!("http://{}:{}", Self::GATEWAY_NAME, address.port()),
                registry: Registry::start(self),
                _apt: Server::start(listener, send_package),
                _dnsmasq: self.dnsmasq(),
            }
        })
    }

    /// It asks no other server, and says that all other names do not exist.
    fn dnsmasq(&self) -> Process {
        let Self { bridge, gateway, .. } = self;
        let mut flags = format!(
            "--no-daemon --conf-file=/dev/null --leasefile-ro --bind-interfaces --interface={bridge}
             --except-interface=lo --no-resolv --no-hosts --local=/#/ --host-record={},{gateway}
             --host-record={},{gateway} --dhcp-range={gateway},static,255.255.255.0,12h --dhcp-authoritative
             --dhcp-ignore-names --no-ping",
            Self::GATEWAY_NAME,
            self.registry_name()
        );
        let [a, b, c, _] = gateway.octets();
        for address in (2..255).map(|last| Ipv4Addr::new(a, b, c, last)) {
            flags += &format!(" --dhcp-host={},{address}", mac_address(address));
        }
        let dnsmasq = self.sandbox.task("dnsmasq", &flags).spawn();
        dnsmasq.says("started");
        dnsmasq
    }
}

async fn send_package(client: TcpStream) -> io::Result<()> {
    let mut exchange = Exchange::read(client).await?;
    let file = tool("roots").join(exchange.path().replacen('/', "-packages/", 1));
    exchange.send_file(&file, "", u64::MAX).await?;
    exchange.close().await
}

//! The box's links, addresses, routes and packet rules, as its own programs print them.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::agent::node::system::{System, names_in};

/// A Pod may use another kind of iptables than the box does.
const IPTABLES: [&str; 4] = ["iptables-nft", "ip6tables-nft", "iptables-legacy", "ip6tables-legacy"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub links: Vec<Link>,
    pub routes: Vec<Route>,
    pub rules: Vec<Table>,
    /// Such as `ip kube-proxy`.
    pub nft_tables: BTreeSet<String>,
    pub namespaces: Vec<String>,
}

/// The fields are named as `ip -json` names them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    pub ifname: String,
    pub master: Option<String>,
    pub linkinfo: LinkInfo,
    pub addr_info: Vec<Address>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkInfo {
    /// `None` for a network card.
    pub info_kind: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub local: IpAddr,
    pub prefixlen: u8,
    /// From DHCP or a router.
    #[serde(default)]
    pub dynamic: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Route {
    pub dst: String,
    pub dev: Option<String>,
    pub protocol: Option<String>,
}

/// One table of `iptables-save`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    pub program: String,
    pub name: String,
    /// Without the built-in ones.
    pub chains: BTreeSet<String>,
    /// Each begins with its chain.
    pub rules: Vec<String>,
}

impl Snapshot {
    /// What the box has no program for is left out.
    pub fn take(system: &System) -> Result<Self> {
        // These fail where the kernel lacks their kind of rules, of which there are then none.
        let listed = |program: &str, arguments| system.run(program, arguments).unwrap_or_default();
        let saved = |program| tables(program, &listed(&format!("{program}-save"), &[]));
        let nft = listed("nft", &["list", "tables"]);
        Ok(Self {
            links: ip(system, &["-details", "address"])?,
            routes: [ip(system, &["-4", "route"])?, ip(system, &["-6", "route"]).unwrap_or_default()]
                .concat(),
            rules: IPTABLES.into_iter().flat_map(saved).collect(),
            nft_tables: nft.lines().filter_map(|line| Some(line.strip_prefix("table ")?.into())).collect(),
            namespaces: names_in(&system.path("/run/netns")),
        })
    }
}

pub fn ip<T: DeserializeOwned>(system: &System, arguments: &[&str]) -> Result<Vec<T>> {
    if system.find("ip").is_none() {
        return Ok(Vec::new());
    }
    let json = system.run("ip", &[&["-json"], arguments].concat())?;
    serde_json::from_str(&json).context("cannot read what `ip -json` prints")
}

pub fn tables(program: &str, saved: &str) -> Vec<Table> {
    let mut tables = Vec::<Table>::new();
    for line in saved.lines() {
        if let Some(name) = line.strip_prefix('*') {
            tables.push(Table { program: program.into(), name: name.into(), ..Table::default() });
        } else if let Some(table) = tables.last_mut() {
            let chain = line.strip_prefix(':').and_then(|declared| declared.split_once(" - "));
            table.chains.extend(chain.map(|(name, _)| name.into()));
            table.rules.extend(line.strip_prefix("-A ").map(Into::into));
        }
    }
    tables
}

/// `ip` prints a network of one address without its length.
pub fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

pub fn networks(link: &Link) -> impl Iterator<Item = IpNet> {
    link.addr_info.iter().filter_map(|address| IpNet::new(address.local, address.prefixlen).ok())
}

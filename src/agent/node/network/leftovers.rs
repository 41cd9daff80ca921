//! Which parts of the box's network were a cluster's.
//!
//! A Machine can live for years, and its box may have got a VPN or a firewall meanwhile. So a part goes only if it is
//! new, and also has a name that a network plugin uses, or lies in the cluster's own ranges.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;

use super::snapshot::{Link, Route, Snapshot, Table, network, networks};

/// How the names of Calico, Cilium, flannel, kube-proxy and others begin.
const LINKS: &str = "cni0 flannel cali vxlan.calico vxlan-v6.calico wireguard.cali wg-v6.cali cilium_ lxc_health \
                     kube- weave vethwe antrea- nodelocaldns";
const RULES: &str = "KUBE- CNI- FLANNEL flanneld cali- cali: CILIUM_ OLD_CILIUM_ cilium: cilium-feeder: WEAVE \
                     ANTREA KIND- IP-MASQ";
const NFT_TABLES: &str = "kube- calico flannel cni_ kindnet";
/// Of other programs, whose own ranges can lie within a Pod range.
const OTHERS_LINKS: &str = "docker br- virbr podman cni-podman lxcbr lxdbr incusbr";
/// The kernel makes these with a module, and they cannot be deleted.
const LASTING_LINKS: [&str; 2] = ["tunl0", "ip6tnl0"];

pub struct Cluster {
    /// Of its Pods and Services.
    pub ranges: Vec<IpNet>,
    /// Without the box's main address.
    pub endpoint: Vec<IpAddr>,
}

/// A program, its arguments and its input.
#[derive(Debug, PartialEq)]
pub struct Removal(pub String, pub Vec<String>, pub String);

fn removal(line: &str, input: String) -> Removal {
    let mut words = line.split(' ').map(String::from);
    Removal(words.next().unwrap_or_default(), words.collect(), input)
}

fn is_among(name: &str, beginnings: &str) -> bool {
    beginnings.split_whitespace().any(|beginning| name.starts_with(beginning))
}

fn is_vpn(link: &Link) -> bool {
    matches!(link.linkinfo.info_kind.as_deref(), Some("wireguard" | "tun" | "xfrm"))
        && !is_among(&link.ifname, LINKS)
}

struct Survey<'a> {
    before: &'a Snapshot,
    now: &'a Snapshot,
    cluster: &'a Cluster,
}

pub fn removals(before: &Snapshot, now: &Snapshot, cluster: &Cluster) -> Vec<Removal> {
    let survey = Survey { before, now, cluster };
    let links = survey.links();
    let namespaces =
        now.namespaces.iter().filter(|it| it.starts_with("cni-") && !before.namespaces.contains(it));
    let nft_tables = now
        .nft_tables
        .difference(&before.nft_tables)
        .filter(|table| table.split_once(' ').is_some_and(|(_, name)| is_among(name, NFT_TABLES)));
    let commands = (survey.routes().chain(survey.addresses(&links)))
        .chain(links.iter().map(|link| format!("ip link delete dev {link}")))
        .chain(namespaces.map(|name| format!("ip netns delete {name}")))
        .chain(nft_tables.map(|table| format!("nft delete table {table}")));
    let rules = now.rules.iter().filter_map(|table| survey.rules(table, &links));
    rules.chain(commands.map(|line| removal(&line, String::new()))).collect()
}

impl Survey<'_> {
    /// A Pod range can cover the site's own network, as Calico's 192.168.0.0/16 often does.
    fn is_in_cluster(&self, net: IpNet) -> bool {
        let cards = self.now.links.iter().filter(|link| self.is_the_owners(link));
        let mut own = self.before.links.iter().chain(cards).flat_map(networks);
        self.cluster.ranges.iter().any(|range| range.contains(&net)) && !own.any(|own| own.contains(&net))
    }

    /// A network card, the way out, a VPN, or another program's bridge.
    fn is_the_owners(&self, link: &Link) -> bool {
        let name = Some(&link.ifname);
        let is_card = |link: &Link| link.linkinfo.info_kind.is_none();
        is_card(link)
            || is_vpn(link)
            || is_among(&link.ifname, OTHERS_LINKS)
            || self.now.links.iter().any(|port| port.master.as_ref() == name && is_card(port))
            || self.now.routes.iter().any(|route| route.dst == "default" && route.dev.as_ref() == name)
    }

    fn old_link(&self, name: &str) -> Option<&Link> {
        self.before.links.iter().find(|old| old.ifname == name)
    }

    fn links(&self) -> BTreeSet<&str> {
        let is_removable = |link: &&Link| {
            self.old_link(&link.ifname).is_none()
                && !self.is_the_owners(link)
                && !LASTING_LINKS.contains(&&*link.ifname)
        };
        let is_plugins = |link: &&Link| {
            let is_for_pods =
                matches!(link.linkinfo.info_kind.as_deref(), Some("bridge" | "vxlan" | "veth" | "dummy"));
            is_among(&link.ifname, LINKS)
                || (is_for_pods && networks(link).any(|net| self.is_in_cluster(net)))
        };
        self.now.links.iter().filter(is_removable).filter(is_plugins).map(|link| &*link.ifname).collect()
    }

    fn routes(&self) -> impl Iterator<Item = String> {
        let new = self.now.routes.iter().filter(|route| !self.before.routes.contains(route));
        let added = new.filter(|route| !matches!(route.protocol.as_deref(), Some("kernel" | "dhcp" | "ra")));
        let is_through_a_vpn = |route: &&Route| {
            self.now.links.iter().any(|link| is_vpn(link) && route.dev.as_ref() == Some(&link.ifname))
        };
        let own = added.filter(move |route| !is_through_a_vpn(route)).filter(|route| {
            network(&route.dst).is_some_and(|net| self.is_in_cluster(net))
                || (route.protocol.as_deref() == Some("bird") && route.dev.as_deref() == Some("tunl0"))
        });
        own.map(|route| {
            format!("ip -{} route flush exact {}", if route.dst.contains(':') { 6 } else { 4 }, route.dst)
        })
    }

    fn addresses(&self, removed: &BTreeSet<&str>) -> Vec<String> {
        let mut commands = Vec::new();
        for link in self.now.links.iter().filter(|link| !removed.contains(&*link.ifname)) {
            let old = self.old_link(&link.ifname).map_or(&[][..], |old| &old.addr_info);
            for address in
                link.addr_info.iter().filter(|it| !it.dynamic && old.iter().all(|old| old.local != it.local))
            {
                // The endpoint of a lone box is its own address, which may have been made static since.
                let has_another = link.addr_info.iter().any(|other| {
                    let is_link_local = matches!(other.local, IpAddr::V6(v6) if v6.is_unicast_link_local());
                    other != address && other.local.is_ipv4() == address.local.is_ipv4() && !is_link_local
                });
                if (self.cluster.endpoint.contains(&address.local) && has_another) || link.ifname == "tunl0" {
                    commands.push(format!(
                        "ip address delete {}/{} dev {}",
                        address.local, address.prefixlen, link.ifname
                    ));
                }
            }
        }
        commands
    }

    /// Only these rules are deleted, so that a firewall may add its own at the same time.
    fn rules(&self, table: &Table, links: &BTreeSet<&str>) -> Option<Removal> {
        let none = Table::default();
        let old = self.before.rules.iter().find(|old| old.program == table.program && old.name == table.name);
        let old = old.unwrap_or(&none);
        let words =
            |rule: &str| Vec::from_iter(rule.split(' ').map(|word| word.trim_matches('"').to_owned()));
        // A firewall's own chains can name the same ranges, and to delete from those could lock the owner out.
        let is_clusters = |rule: &String| {
            let words = words(rule);
            let is_for_pods = table.name == "nat" || words[0] == "FORWARD";
            let names_its_network = |word: &String| {
                links.contains(&**word) || network(word).is_some_and(|net| self.is_in_cluster(net))
            };
            words.iter().any(|word| is_among(word, RULES) || (is_for_pods && names_its_network(word)))
        };
        let is_in = |rule: &str, chain: &str| rule.split(' ').next() == Some(chain);
        let chains = BTreeSet::from_iter(table.chains.difference(&old.chains).filter(|chain| {
            let mut rules = table.rules.iter().filter(|rule| is_in(rule, chain)).peekable();
            is_among(chain, RULES)
                || (table.name == "nat" && rules.peek().is_some() && rules.all(is_clusters))
        }));
        let deleted = table.rules.iter().filter(|rule| {
            let words = words(rule);
            let leads_to_one = words.iter().any(|word| chains.contains(word));
            !chains.contains(&words[0]) && (leads_to_one || (!old.rules.contains(rule) && is_clusters(rule)))
        });
        let lines: String = (deleted.map(|rule| format!("-D {rule}\n")))
            .chain(chains.iter().map(|chain| format!("-F {chain}\n")))
            .chain(chains.iter().map(|chain| format!("-X {chain}\n")))
            .collect();
        let input = format!("*{}\n{lines}COMMIT\n", table.name);
        (!lines.is_empty()).then(|| removal(&format!("{}-restore --noflush --wait", table.program), input))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{super::snapshot::tables, *};

    fn link(name: &str, kind: Option<&str>, addresses: &[&str]) -> Value {
        let address = |text: &&str| {
            let net: IpNet = text.parse().unwrap();
            json!({"local": net.addr(), "prefixlen": net.prefix_len()})
        };
        json!({"ifname": name, "linkinfo": {"info_kind": kind}, "addr_info": Vec::from_iter(addresses.iter().map(address))})
    }

    fn removed(before: Value, now: Value, range: &str) -> Vec<String> {
        let cluster =
            Cluster { ranges: vec![range.parse().unwrap()], endpoint: vec![[192, 168, 1, 9].into()] };
        let [before, now] = [before, now].map(|it| serde_json::from_value(it).unwrap());
        let shown = |Removal(program, arguments, input)| format!("{program} {}{input}", arguments.join(" "));
        removals(&before, &now, &cluster).into_iter().map(shown).collect()
    }

    #[test]
    fn the_clusters_parts_go_and_what_the_owner_added_later_stays_even_within_the_pod_range() {
        let before =
            json!({"links": [link("eth0", None, &["192.168.1.5/24"]), link("kube-own", Some("dummy"), &[])]});
        let now = json!({
            "links": [
                link("eth0", None, &["192.168.1.6/24", "192.168.1.9/32"]), link("kube-own", Some("dummy"), &[]),
                link("flannel.1", Some("vxlan"), &[]), link("pods", Some("bridge"), &["192.168.7.1/24"]),
                link("docker0", Some("bridge"), &["172.17.0.1/16"]), link("wg0", Some("wireguard"), &["192.168.9.1/24"]),
                link("virbr0", Some("bridge"), &["192.168.122.1/24"]), link("tunl0", Some("ipip"), &["192.168.7.0/32"]),
            ],
            "routes": [
                {"dst": "default", "dev": "eth0"}, {"dst": "192.168.8.0/24", "dev": "eth0"},
                {"dst": "192.168.1.77", "dev": "eth0"}, {"dst": "192.168.20.0/24", "dev": "wg0"},
            ],
            "nft_tables": ["inet filter", "ip kube-proxy"], "namespaces": ["cni-1", "mine"],
        });
        let expected = [
            "ip -4 route flush exact 192.168.8.0/24",
            "ip address delete 192.168.1.9/32 dev eth0",
            "ip address delete 192.168.7.0/32 dev tunl0",
            "ip link delete dev flannel.1",
            "ip link delete dev pods",
            "ip netns delete cni-1",
            "nft delete table ip kube-proxy",
        ];
        assert_eq!(removed(before, now, "192.168.0.0/16"), expected);
    }

    #[test]
    fn the_names_of_calico_and_cilium_count_outside_the_clusters_ranges() {
        let saved = "*raw\n:cali-PREROUTING - [0:0]\n:CILIUM_PRE_raw - [0:0]\n";
        let links =
            [link("vxlan.calico", Some("vxlan"), &["172.20.0.1/32"]), link("cilium_host", Some("veth"), &[])];
        let found = removed(
            json!({}),
            json!({"links": links, "rules": tables("iptables-nft", saved)}),
            "10.244.0.0/16",
        );
        assert!(found[0].ends_with("-X CILIUM_PRE_raw\n-X cali-PREROUTING\nCOMMIT\n"), "{found:?}");
        assert_eq!(found[1..], ["ip link delete dev cilium_host", "ip link delete dev vxlan.calico"]);
    }

    #[test]
    fn a_box_keeps_its_only_address_though_that_is_the_endpoint() {
        let [before, now] = ["192.168.1.5/24", "192.168.1.9/24"]
            .map(|address| json!({"links": [link("eth0", None, &[address, "fe80::1/64"])]}));
        assert_eq!(removed(before, now, "10.244.0.0/16"), [""; 0]);
    }

    #[test]
    fn only_the_clusters_rules_and_chains_are_deleted() {
        let old = "*nat\n:POSTROUTING ACCEPT [0:0]\n:CNI-podman - [0:0]\n-A POSTROUTING -j CNI-podman\n";
        let added = ":KUBE-SERVICES - [0:0]\n:PODS - [0:0]\n-A KUBE-SERVICES -j RETURN\n\
                     -A POSTROUTING -m comment --comment \"a b\" -j KUBE-SERVICES\n-A POSTROUTING -j PODS\n\
                     -A PODS -s 10.244.0.0/16 -j MASQUERADE\n-A POSTROUTING -s 192.0.2.0/24 -j MASQUERADE\n\
                     *filter\n:ufw-input - [0:0]\n-A INPUT -j ufw-input\n-A INPUT -s 10.244.5.0/24 -j ACCEPT\n\
                     -A ufw-input -s 10.244.5.0/24 -j ACCEPT\n";
        let [before, now] = [old.into(), format!("{old}{added}")]
            .map(|saved| json!({"rules": tables("iptables-nft", &saved)}));
        let expected = "iptables-nft-restore --noflush --wait*nat\n\
                        -D POSTROUTING -m comment --comment \"a b\" -j KUBE-SERVICES\n-D POSTROUTING -j PODS\n\
                        -F KUBE-SERVICES\n-F PODS\n-X KUBE-SERVICES\n-X PODS\nCOMMIT\n";
        assert_eq!(removed(before, now, "10.244.0.0/16"), [expected]);
    }
}

//! Lasting addresses. No two Machines of a namespace have the same one.

use std::{collections::HashMap, net::Ipv4Addr, time::Duration};

use ipnet::{IpNet, Ipv4Net};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::{Cluster, subject::ObjectKey, text::quoted};

/// A write whose answer was lost has shown in the cache by then.
const PROMISE_LASTS: Duration = Duration::from_mins(1);
/// "This network", loopback, link-local, and multicast with all above it.
const UNUSABLE: [&str; 4] = ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"];

/// The range that `nodeCIDR` names, or what is wrong with it.
pub fn range(text: &str, cluster: &Cluster) -> Result<Ipv4Net, String> {
    let fault =
        |what: String| Err(format!("nodeCIDR {} {what}; make the Cluster again with another", quoted(text)));
    let Some(range) = text.parse::<Ipv4Net>().ok().filter(|range| *range == range.trunc()) else {
        return fault("is not an IPv4 range such as 10.254.0.0/16".into());
    };
    let own = IpNet::V4(range);
    let overlaps =
        |other: &&str| other.parse().is_ok_and(|other: IpNet| other.contains(&own) || own.contains(&other));
    let mut clusters = cluster.pod_cidrs.iter().chain(&cluster.service_cidrs).map(String::as_str);
    if range.prefix_len() > 30 {
        fault("is too small: it needs two addresses beside its first and last".into())
    } else if let Some(other) = clusters.find(overlaps) {
        fault(format!("collides with {other}, the range of the Cluster's Pods or Services"))
    } else if let Some(other) = UNUSABLE.into_iter().find(overlaps) {
        fault(format!("collides with {other}, which no box can use"))
    } else {
        Ok(range)
    }
}

/// The addresses that this process is about to record, by namespace.
#[derive(Default)]
pub struct Promises(Mutex<HashMap<(String, Ipv4Addr), (String, Instant)>>);

impl Promises {
    /// The lowest address that is neither taken nor promised to another. It is then promised to this Machine.
    pub fn take(
        &self,
        machine: &ObjectKey,
        range: Ipv4Net,
        is_taken: impl Fn(Ipv4Addr) -> bool,
    ) -> Option<Ipv4Net> {
        let mut promised = self.0.lock();
        promised.retain(|_, (_, since)| since.elapsed() < PROMISE_LASTS);
        let key = |address| (machine.namespace.clone(), address);
        let is_free = |address: &Ipv4Addr| {
            !is_taken(*address) && promised.get(&key(*address)).is_none_or(|(to, _)| *to == machine.name)
        };
        let address = range.hosts().find(is_free)?;
        promised.insert(key(address), (machine.name.clone(), Instant::now()));
        Ipv4Net::new(address, range.prefix_len()).ok()
    }

    /// The cache has the Machine's claim now.
    pub fn keep(&self, machine: &ObjectKey) {
        self.0
            .lock()
            .retain(|(namespace, _), (to, _)| (namespace, &*to) != (&machine.namespace, &machine.name));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::fixtures::cluster;

    #[test]
    fn a_range_that_cannot_work_says_why() {
        let cluster =
            cluster(json!({"spec": {"clusterNetwork": {"pods": {"cidrBlocks": ["10.244.0.0/16"]}}}}));
        assert!(range("10.254.0.0/30", &cluster).is_ok());
        for (text, words) in [
            ("10.254.0.0", "not an IPv4 range"),
            ("10.254.0.1/16", "not an IPv4 range"),
            ("fd00::/64", "not an IPv4 range"),
            ("10.254.0.0/31", "too small"),
            ("10.0.0.0/8", "collides with 10.244.0.0/16"),
            ("10.244.7.0/24", "collides with 10.244.0.0/16"),
            ("127.1.0.0/16", "no box can use"),
        ] {
            assert!(range(text, &cluster).unwrap_err().contains(words), "{text}");
        }
    }

    #[test]
    fn an_address_that_is_being_recorded_goes_to_no_other_machine_of_the_namespace() {
        let (promises, range) = (Promises::default(), "10.254.0.0/30".parse().unwrap());
        let take = |namespace, name| {
            let taken = promises.take(&ObjectKey::new(namespace, name), range, |it| it.octets()[3] == 1);
            taken.map(|address| address.to_string())
        };
        let second = Some("10.254.0.2/30".to_owned());
        assert_eq!(
            [take("a", "m"), take("a", "n"), take("a", "m"), take("b", "n")],
            [second.clone(), None, second.clone(), second]
        );
    }
}

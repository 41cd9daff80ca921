//! The service `hostgate-site`. It needs neither the agent nor the management cluster.

use std::{convert::Infallible, future::pending, time::Duration};

use anyhow::Result;
use tokio::{task::spawn_blocking, time::sleep};

use super::{
    files::{self, Settings},
    forward,
};
use crate::agent::node::{changes::Changes, network::lasting, system::System};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Puts back what a DHCP client or cloud-init has taken away.
pub fn mend(system: &System, settings: &Settings) -> Result<()> {
    let (site, interface) = (&settings.site, settings.interface.as_deref());
    let address = site.address.map_or(Ok(()), |address| lasting::keep(system, address, interface));
    if let Some(tunnel) = &site.tunnel
        && !has_name(&system.read(files::HOSTS), &tunnel.name)
    {
        Changes::new(system.clone(), None).append(
            &system.path(files::HOSTS),
            &files::hosts_line(&tunnel.name),
            0o644,
        )?;
        tracing::info!("put the endpoint's name back into {}", files::HOSTS);
    }
    address
}

fn has_name(hosts: &str, name: &str) -> bool {
    hosts.lines().any(|line| {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        words.next() == Some("127.0.0.1") && words.any(|word| word == name)
    })
}

pub async fn run(system: System, settings: Settings) -> Result<Infallible> {
    let forward = async {
        match &settings.site.tunnel {
            Some(tunnel) => forward::run(&system, tunnel).await,
            None => pending().await,
        }
    };
    tokio::select! {
        ended = forward => ended,
        ended = keep_mending(&system, &settings) => ended,
    }
}

async fn keep_mending(system: &System, settings: &Settings) -> Result<Infallible> {
    let mut last_failure = None;
    loop {
        let (system, settings) = (system.clone(), settings.clone());
        let failure =
            spawn_blocking(move || mend(&system, &settings)).await?.err().map(|error| format!("{error:#}"));
        if let Some(why) = failure.as_ref().filter(|_| failure != last_failure) {
            tracing::warn!("{why}; still trying");
        }
        last_failure = failure;
        sleep(LOOK_EVERY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_live_line_for_loopback_counts() {
        assert!(has_name("::1 a\r\n127.0.0.1\tlocalhost a.svc # mine\r\n", "a.svc"));
        for hosts in ["", "# 127.0.0.1 a.svc", "127.0.0.1 b # a.svc", "192.0.2.1 a.svc", "127.0.0.1 aa.svc"] {
            assert!(!has_name(hosts, "a.svc"), "{hosts}");
        }
    }
}

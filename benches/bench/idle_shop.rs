//! What an idle shop's uplink carries, with Cluster API watching it through the tunnel. It needs root.

use std::{thread::sleep, time::Duration};

use lab::{Debian, Fleet, Lab};
use testbed::Door;

use crate::measure::{setting, show};

/// The arm runs as a process of its own, in the lab's namespaces.
pub const COMMAND: &str = "--idle-shop-in-the-lab";

pub fn run() {
    assert!(lab::isolated().arg(COMMAND).status().unwrap().success());
}

pub fn measure() {
    let lab = Lab::start(crate::binary());
    let fleet = Fleet::start_behind(Door::Gateway, &lab, &lab.kubernetes, "");
    let (site, shop) = (fleet.site(), lab.shop());
    site.kubectl("apply -f -").stdin(fleet.generate_shop("store-17", "edge")).run().ok();
    let host = shop.boot("box-1", Debian::Trixie);
    fleet.join_by_script(&host, "store-17");
    fleet.await_nodes("store-17", 1);
    sleep(Duration::from_mins(1));

    let in_the_tunnel = |way| fleet.server.metric(&format!(r#"tunnel_bytes_total{{direction="{way}"}}"#));
    let read = || [shop.uplink_bytes() as f64, in_the_tunnel("from_site"), in_the_tunnel("to_site")];
    let (before, seconds) = (read(), setting("BENCH_IDLE_SECONDS", 180) as u64);
    sleep(Duration::from_secs(seconds));
    let after = read();
    let [uplink, from, to] =
        std::array::from_fn(|it| (after[it] - before[it]) / seconds as f64 * 86_400.0 / 1e6);
    show("a lone box's uplink, MB a day, with headers", format!("{uplink:.0}"));
    show("of that in the tunnel: from the site; to it", format!("{from:.0}; {to:.0}"));
    show("open streams", fleet.server.metric("tunnel_streams").to_string());
}

//! What a box says of itself: its serial number and its addresses.

use testbed::{Site, Token};

use crate::support::{BINARY, column, site};

/// Runs the agent once on this disk, in a mount namespace whose firmware has these serial numbers.
fn join(site: &Site<'_>, token: &Token, disk: &str, product: &str, board: &str) {
    let script = r#"mount -t tmpfs none /sys/class && mount -t tmpfs none /sys/firmware && dmi=/sys/class/dmi/id &&
        mkdir -p $dmi && echo "$1" >$dmi/product_serial && echo "$2" >$dmi/board_serial &&
        echo NUC7i5 >$dmi/product_name && exec "$0" agent --name-from=serial --once "$3" "$4""#;
    let unshared = site.sandbox.task("unshare", "--map-root-user --mount sh -c").arg(script).arg(BINARY);
    let agent = unshared.arg(product).arg(board).arg(format!("--bootstrap-kubeconfig={}", token.file));
    agent.arg(format!("--state-dir={}", site.disk(disk))).run().ok();
}

#[test]
fn a_box_with_a_filler_for_a_serial_takes_its_boards_unless_it_has_joined_already() {
    let site = site();
    let token = site.token("--uses=9");
    let fillers = ["To be filled by OEM", "Not Present", "SYS-1234567890", "SystemSerialNumb", "NUC7i5", "1"];
    for (index, filler) in fillers.into_iter().enumerate() {
        join(&site, &token, &index.to_string(), filler, &format!("GE471{index}"));
    }
    site.agent("old", &token, "--name=not-settable --once").run().ok();
    join(&site, &token, "old", "Not Settable", "GE4719");
    assert_eq!(
        column(&site.cli("host list -o json").json(), "name"),
        ["ge4710", "ge4711", "ge4712", "ge4713", "ge4714", "ge4715", "not-settable"]
    );
}

#[test]
fn of_too_many_addresses_the_main_one_comes_first() {
    let site = site();
    let token = site.token("");
    let script = site.sandbox.write(&site.sandbox.fresh("network"), include_str!("support/own_network.py"));
    let setup = "for n in $(seq 40); do ip address add 192.0.2.$n/32 dev lo; done
        ip address add 203.0.113.9/32 dev lo; ip route add default dev lo src 203.0.113.9";
    let inside = site.sandbox.task("python3", &format!("{script} {}", site.hostgate.plane.port)).arg(setup);
    let agent = inside.arg(BINARY).arg("agent").arg("--once").arg("--name=box");
    let agent = agent.arg(format!("--bootstrap-kubeconfig={}", token.file));
    agent.arg(format!("--state-dir={}", site.disk("box"))).run().ok();
    let addresses = site.host("box")["status"]["report"]["addresses"].take();
    assert_eq!((addresses[0].as_str(), addresses.as_array().unwrap().len()), (Some("203.0.113.9"), 32));
}

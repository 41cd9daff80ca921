//! Two boxes from an image that holds a state folder.

use testbed::{Door, eventually, text, through_both_doors};

use crate::support::own_behind;

through_both_doors!(two_live_agents_make_a_host_cloned_until_one_stops_and_a_restart_does_not);
fn two_live_agents_make_a_host_cloned_until_one_stops_and_a_restart_does_not(door: Door) {
    let hostgate = own_behind(door);
    let (_server, site) = (hostgate.serve("--host-timeout=6s"), hostgate.site());
    let token = site.token("--cluster=edge");
    site.add_cluster("edge", &[]);
    let recording = site.admin.record(&[&site.hosts()]);
    site.enrol("box", &token);
    site.enrol("box", &token);
    let _original = site.agent("box", &token, "--interval=200ms").spawn();
    site.await_health("edge", "Healthy", "");
    (0..3).for_each(|_| _ = site.await_report("box"));
    assert!(recording.history().iter().all(|host| host["status"]["clonedAt"].is_null()));

    std::fs::create_dir(site.sandbox.path(&site.disk("copy"))).unwrap();
    let file = |machine| site.sandbox.path(&format!("{}/state.json", site.disk(machine)));
    std::fs::copy(file("box"), file("copy")).unwrap();
    let copy = site.agent("copy", &token, "--name=box --interval=200ms").spawn();
    site.await_health("edge", "HostsMissing", "box is cloned: two boxes report with its identity");
    let listed = site.cli("host list -o json").json();
    assert!(
        listed[0]["state"] == "Cloned" && text(&listed[0]["defect"]).contains("remove that folder"),
        "{listed}"
    );
    site.cli("status edge --wait=1s").ends(1, "box is cloned");

    drop(copy);
    eventually("it is itself again", || {
        (site.cli("host list -o json").json()[0]["state"] == "Ready").then_some(())
    });
}

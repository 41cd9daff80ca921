//! An agent whose keys are in a TPM, through its whole life.

use lab::{Chip, Fleet};
use serde_json::{Value, json};
use testbed::{Door, Installation, Plane, Site, merged, text, through_both_doors, until};

use super::{QUICK_PINGS, await_reports, pin};
use crate::{
    clusters::{FAST, apply, assert_are_nodes},
    lab,
};

fn state(site: &Site<'_>, disk: &str) -> Value {
    site.sandbox.read(&format!("{}/state.json", site.disk(disk))).parse().unwrap()
}

#[track_caller]
fn assert_holds_no_private_key(site: &Site<'_>, disk: &str) {
    let found = site.sandbox.task("grep", &format!("-rlE PRIVATE|client-key {}", site.disk(disk))).run();
    assert_eq!((found.code, found.stdout.as_str()), (Some(1), ""));
}

through_both_doors!(a_pinned_box_joins_renews_and_follows_a_handover_and_its_disk_is_useless_elsewhere);
fn a_pinned_box_joins_renews_and_follows_a_handover_and_its_disk_is_useless_elsewhere(door: Door) {
    let lab = lab();
    let [hostgate, other] = [(); 2].map(|()| Installation::behind(door, &lab.binary));
    let (_servers, site, there) = (
        [&hostgate, &other].map(|it| it.serve(QUICK_PINGS)),
        hostgate.site_named("default"),
        other.site_named("default"),
    );
    let (mut chip, thiefs_chip, token) =
        (Chip::new(&lab.sandbox), Chip::new(&lab.sandbox), site.token("--tpm=pinned"));
    pin(&site, "box", &chip, json!({}));
    let flags = format!("{} --interval=200ms", chip.flag());
    site.agent("box", &token, "--once").run().ends(1, "AttestationRequired");
    site.agent("box", &token, &format!("{flags} --once")).run().ok();
    assert_holds_no_private_key(&site, "box");
    site.agent("box", &token, "--once").run().ends(1, "start the agent with --tpm");
    site.agent("box", &token, &format!("{} --once", thiefs_chip.flag())).run().ends(1, "another machine's");

    let first = state(&site, "box");
    site.age_certificate("box");
    chip.power_on();
    let _agent = site.agent("box", &token, &flags).spawn();
    until("it has renewed", || state(&site, "box")["current"]["key"] != first["current"]["key"]);
    assert_eq!(await_reports(&site, "box")["spec"]["identity"]["current"]["tpm"], chip.id());

    let kubeconfig = other.plane.sandbox.path(Plane::KUBECONFIG);
    site.cli(&format!("host handover box --to-kubeconfig={}", kubeconfig.display())).ok();
    chip.power_on();
    let assigned = json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}});
    there.admin.create(&there.hosts(), &merged(site.host("box"), assigned)).ok();
    site.admin.delete(&site.host_path("box")).ok();
    await_reports(&there, "box");
    assert_holds_no_private_key(&site, "box");
    assert_eq!(chip.handles(), "");
}

through_both_doors!(a_host_that_is_pinned_later_gets_nothing_sealed_until_it_has_renewed_with_a_proof);
fn a_host_that_is_pinned_later_gets_nothing_sealed_until_it_has_renewed_with_a_proof(door: Door) {
    let lab = lab();
    let hostgate = Installation::behind(door, &lab.binary);
    let (_server, site, chip) = (hostgate.serve(QUICK_PINGS), hostgate.site(), Chip::new(&lab.sandbox));
    let token = site.token("");
    let agent = site.agent("box", &token, "--interval=200ms").spawn();
    await_reports(&site, "box");
    site.admin.patch(&site.host_path("box"), json!({"spec": {"tpm": chip.id()}})).ok();
    let handover = format!("host handover box --server=https://127.0.0.1:{}", hostgate.door_port());
    let table = site.cli(&format!("{handover} --timeout=1s")).ends(1, "would not follow");
    assert!(
        table.contains("has yet to renew with a proof") && site.host("box")["status"]["handover"].is_null()
    );

    drop(agent);
    let _agent = site.agent("box", &token, &format!("--interval=200ms {}", chip.flag())).spawn();
    site.cli(&handover).ok();
    assert_holds_no_private_key(&site, "box");

    // This one's key is in a TPM from the start, but nobody has asked for the proof.
    let _unproved =
        site.agent("other", &site.token(""), &format!("--interval=200ms {}", chip.flag())).spawn();
    assert_eq!(await_reports(&site, "other")["spec"]["identity"]["current"]["tpm"], Value::Null);
    site.admin.patch(&site.host_path("other"), json!({"spec": {"tpm": chip.id()}})).ok();
    site.admin.await_object(&site.host_path("other"), "is proved", |it| {
        it["spec"]["identity"]["current"]["tpm"].is_string()
    });
}

through_both_doors!(a_re_imaged_box_takes_its_name_back_as_a_member_unless_it_is_revoked);
fn a_re_imaged_box_takes_its_name_back_as_a_member_unless_it_is_revoked(door: Door) {
    let lab = lab();
    let hostgate = Installation::behind(door, &lab.binary);
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let [chip, new_board] = [(); 2].map(|()| Chip::new(&lab.sandbox));
    site.add_cluster("edge", &[("min-hosts", "2")]);
    let token = site.token("--cluster=edge --tpm=first-use");
    let start = |disk: &str, chip: &Chip<'_>, flags: &str| {
        site.agent(disk, &token, &format!("--name=a {} {flags}", chip.flag()))
    };
    let await_role = |name: &str| {
        let host = site.admin.await_object(&site.host_path(name), "has applied its plan", |host| {
            host["spec"]["plan"].is_object()
                && host["status"]["report"]["appliedPlan"] == host["spec"]["plan"]["hash"]
        });
        text(&host["spec"]["plan"]["role"])
    };
    let _member = site.agent("b", &site.token("--cluster=edge"), "--interval=200ms").spawn();
    let mut old = start("first", &chip, "--interval=200ms").spawn();
    assert_eq!([await_role("a"), await_role("b")], ["initial", "member"]);

    let recording = site.admin.record(&[&site.hosts()]);
    let new = start("second", &chip, "--interval=200ms").spawn();
    old.finish().ends(1, "no longer holds this machine's certificate");
    assert_eq!((await_role("a").as_str(), site.used(&token)), ("member", 1));
    let has_new_key =
        |host: &&Value| host["metadata"]["name"] == "a" && host["spec"]["identity"]["pending"].is_object();
    assert!(
        recording.history().iter().filter(has_new_key).all(|host| host["spec"]["plan"]["role"] != "initial")
    );
    until("the new disk is an Event", || site.events("a").iter().filter(|it| *it == "Joined").count() == 2);
    drop(new);

    site.cli("host revoke a").ok();
    start("third", &chip, "--once").run().ends(1, "HostRevoked");
    site.cli("host reset a --unrevoke").ends(1, "--keep-tpm");
    let join = |disk: &str, chip: &Chip<'_>, kubeconfig: &str| {
        site.agent(disk, &site.token_in(kubeconfig), &format!("--name=a --once {}", chip.flag())).run()
    };
    let kubeconfig = site.cli("host reset a --unrevoke --keep-tpm").ok();
    join("fourth", &new_board, &kubeconfig).ends(1, "--forget-tpm");
    join("fifth", &chip, &kubeconfig).ok();
    join("sixth", &new_board, &site.cli("host reset a --forget-tpm").ok()).ok();
    assert_eq!(site.host("a")["spec"]["tpm"], new_board.id());
}

#[test]
fn a_pinned_box_becomes_a_node_and_its_next_disk_never_gets_that_data() {
    let lab = lab();
    let fleet = Fleet::start(&lab);
    let (site, boxes) = (fleet.site(), [fleet.boot("box-1")]);
    let mut chip = Chip::at(&lab.sandbox, boxes[0].path("/run/tpm"));
    pin(&site, "box-1", &chip, json!({"clusterName": "edge"}));
    fleet.join(&boxes[0], &site.token("--tpm=pinned"), &format!("{FAST} --tpm=/run/tpm"));
    site.await_host("box-1", "Reporting");
    chip.power_on();
    boxes[0].sh("systemctl restart hostgate-agent").ok();
    apply(&site, fleet.generate("edge", 1, 0, &[]));
    assert_eq!(assert_are_nodes(&fleet.await_nodes("edge", 1), &boxes), 1);

    let recording = site.admin.record(&[&site.hosts()]);
    boxes[0]
        .sh("systemctl stop hostgate-agent; rm -r /var/lib/hostgate; systemctl start hostgate-agent")
        .ok();
    until("the Machine knows", || site.cli("status edge").ok().contains("reports from another disk"));
    await_reports(&site, "box-1");
    assert!(recording.history().iter().all(|host| host["status"]["bootstrap"].is_null()));
    assert_eq!(boxes[0].read("/var/lib/hostgate/bootstrap.log"), "");
}

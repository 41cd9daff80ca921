//! Crashes in the exchange, and TPMs that do not work.

use std::os::unix::net::UnixStream;

use lab::Chip;
use serde_json::json;
use testbed::{Door, Installation, Relay, free_port, through_both_doors, until, within};

use super::{QUICK_PINGS, await_reports, pin};
use crate::lab;

through_both_doors!(the_exchange_survives_two_replicas_and_a_kill_at_each_step_and_leaves_nothing_in_the_tpm);
fn the_exchange_survives_two_replicas_and_a_kill_at_each_step_and_leaves_nothing_in_the_tpm(door: Door) {
    let lab = lab();
    let hostgate = Installation::behind(door, &lab.binary);
    hostgate.hold_the_lease();
    let (_webhooks, site, chip) = (hostgate.serve(QUICK_PINGS), hostgate.site(), Chip::new(&lab.sandbox));
    let link = Relay::start(free_port(), &[hostgate.door_port()]);
    let token = site.token(&format!("--tpm=first-use --uses=2 --server=https://127.0.0.1:{}", link.port));
    let has_reported =
        |name: &str| site.admin.read(&site.host_path(name)).body["status"]["report"].is_object();
    let flags = format!("{} --interval=200ms", chip.flag());

    let (agent, mut crashes) = (site.agent("first", &token, &flags).spawn(), 0);
    while !has_reported("first") {
        let replicas = [(); 2].map(|()| hostgate.doomed_replica(1));
        until("a replica writes", || replicas.iter().any(|it| it.has_tripped()) || has_reported("first"));
        crashes += 1;
    }
    drop(agent);

    let (_replicas, mut packets) = ([(); 2].map(|()| hostgate.replica("--leader-elect=false")), 0);
    while !has_reported("second") {
        link.die_after(Some(packets));
        let _agent = site.agent("second", &token, &flags).spawn();
        until("the link dies, or it has reported", || link.has_died() || has_reported("second"));
        packets += 1;
    }
    link.die_after(None);
    assert!(crashes >= 3 && packets > 10 && site.used(&token) == 2, "{crashes} crashes, {packets} packets");

    // As an agent that was killed in the middle of a conversation leaves it.
    chip.sh("tpm2_flushcontext -t; for _ in 1 2 3; do tpm2_createprimary -G ecc -c left.ctx; done").ok();
    assert_eq!(chip.handles().lines().count(), 3);
    let recording = site.admin.record(&[&site.hosts()]);
    let _agent = site.agent("second", &token, &format!("{} --interval=1ms", chip.flag())).spawn();
    match door {
        Door::Direct => {
            within(lab::PATIENCE, "a thousand reports have come", || {
                (recording.count() > 1000).then_some(())
            });
        }
        Door::Gateway => _ = await_reports(&site, "second"),
    }
    assert_eq!(chip.handles(), "");
}

through_both_doors!(a_tpm_that_does_not_work_gives_a_plain_message_and_no_key_in_software);
fn a_tpm_that_does_not_work_gives_a_plain_message_and_no_key_in_software(door: Door) {
    let lab = lab();
    let hostgate = Installation::behind(door, &lab.binary);
    let (_server, site, mut chip) = (hostgate.serve(QUICK_PINGS), hostgate.site(), Chip::new(&lab.sandbox));
    // This token would admit a key in software.
    let (token, flag) = (site.token("--uses=0"), chip.flag());
    let fails = |flag: &str, words: &str| {
        site.agent("new", &token, &format!("--once {flag}")).run().ends(1, words);
        assert!(!site.sandbox.read(&format!("{}/state.json", site.disk("new"))).contains("PRIVATE"));
        assert_eq!(site.admin.read(&site.host_path("new")).code, 404);
    };
    fails("--tpm=missing", "cannot use the TPM missing: it does not exist");
    fails(&format!("--tpm={}", token.file), "neither a device nor a socket");
    let other_program = UnixStream::connect(&chip.socket).unwrap();
    fails(&flag, "it is busy");
    drop(other_program);
    chip.power_off();
    fails(&flag, "nothing listens on it");
    chip.power_on();
    chip.sh("tpm2_changeauth -c owner hunter2").ok();
    fails(&flag, "hierarchy has a password");
    chip.sh("tpm2_changeauth -c owner -p hunter2").ok();

    // Another program's wrong passwords lock the TPM out. The agent's keys have none, and are exempt.
    chip.sh(
        "tpm2_dictionarylockout -s -n 1 -t 3600 -l 3600; tpm2_createprimary -G ecc -p right -c locked.ctx",
    )
    .ok();
    let guess =
        || chip.sh("tpm2_flushcontext -t; tpm2_create -C locked.ctx -P wrong -G ecc -u a -r b").stderr;
    until("it is locked out", || guess().contains("lockout mode"));
    pin(&site, "box", &chip, json!({}));
    let agent = site.agent("box", &token, &format!("{flag} --interval=200ms")).spawn();
    await_reports(&site, "box");

    // On a connection that is kept, a report needs no signature.
    chip.power_off();
    await_reports(&site, "box");
    drop(agent);
    chip.power_on();
    chip.sh("tpm2_clear").ok();
    let once = || site.agent("box", &token, &format!("--once {flag}")).run();
    once().ends(1, "it was cleared");
    std::fs::remove_file(site.sandbox.path(&format!("{}/state.json", site.disk("box")))).unwrap();
    once().ok();
}

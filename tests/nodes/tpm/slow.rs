//! A TPM that takes its time.

use std::{
    io::{self, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    sync::{Arc, Condvar, Mutex},
    thread,
};

use lab::Chip;
use serde_json::json;
use testbed::{Door, Installation, Sandbox, through_both_doors, until};

use super::{QUICK_PINGS, await_reports, pin};
use crate::lab;

const CREATE_PRIMARY: [u8; 4] = [0, 0, 1, 0x31];
const ENDORSEMENT_HIERARCHY: [u8; 4] = [0x40, 0, 0, 0x0b];

/// Stands before a chip, and can hold its answers to `TPM2_CreatePrimary`, which each conversation of the agent has.
#[derive(Default)]
struct SlowTpm {
    counts: Mutex<Counts>,
    changed: Condvar,
}

#[derive(Default)]
struct Counts {
    primaries: usize,
    endorsement_keys: usize,
    /// How many of `primaries` may be answered; `None` for all.
    allowed: Option<usize>,
}

impl SlowTpm {
    /// Also returns the agent's flag.
    fn before(chip: &Chip<'_>, sandbox: &Sandbox) -> (Arc<Self>, String) {
        let (slow, path) = (Arc::new(Self::default()), sandbox.path(&sandbox.fresh("slow")));
        let (relay, listener, chip) = (slow.clone(), UnixListener::bind(&path).unwrap(), chip.socket.clone());
        thread::spawn(move || {
            for agent in listener.incoming().flatten() {
                // A conversation ends when either side hangs up.
                let _ = relay.pass_on(agent, &chip);
            }
        });
        (slow, format!("--tpm={}", path.display()))
    }

    fn pass_on(&self, mut agent: UnixStream, chip: &Path) -> io::Result<()> {
        let mut chip = UnixStream::connect(chip)?;
        loop {
            let command = read_frame(&mut agent)?;
            chip.write_all(&command)?;
            let answer = read_frame(&mut chip)?;
            if command[6..10] == CREATE_PRIMARY {
                let mut counts = self.counts.lock().unwrap();
                counts.primaries += 1;
                counts.endorsement_keys += usize::from(command[10..14] == ENDORSEMENT_HIERARCHY);
                drop(self.changed.wait_while(counts, |counts| counts.is_holding()).unwrap());
            }
            agent.write_all(&answer)?;
        }
    }

    /// Lets go of what it holds, and holds the next answer.
    fn hold_next(&self) {
        let mut counts = self.counts.lock().unwrap();
        counts.allowed = Some(counts.primaries);
        self.changed.notify_all();
    }

    fn is_holding(&self) -> bool {
        self.counts.lock().unwrap().is_holding()
    }

    fn endorsement_keys(&self) -> usize {
        self.counts.lock().unwrap().endorsement_keys
    }
}

impl Counts {
    fn is_holding(&self) -> bool {
        self.allowed.is_some_and(|allowed| self.primaries > allowed)
    }
}

fn read_frame(from: &mut UnixStream) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 6];
    from.read_exact(&mut frame)?;
    frame.resize(u32::from_be_bytes(frame[2..].try_into().unwrap()) as usize, 0);
    from.read_exact(&mut frame[6..])?;
    Ok(frame)
}

through_both_doors!(a_join_derives_the_endorsement_key_once);
fn a_join_derives_the_endorsement_key_once(door: Door) {
    let lab = lab();
    let hostgate = Installation::behind(door, &lab.binary);
    let (_server, site, chip) = (hostgate.serve(""), hostgate.site(), Chip::new(&lab.sandbox));
    pin(&site, "box", &chip, json!({}));
    let (slow, flag) = SlowTpm::before(&chip, &lab.sandbox);
    site.agent("box", &site.token("--tpm=pinned"), &format!("{flag} --once")).run().ok();
    assert_eq!((slow.endorsement_keys(), chip.handles().as_str()), (1, ""));
}

through_both_doors!(reports_go_on_while_each_step_of_a_renewal_is_held);
fn reports_go_on_while_each_step_of_a_renewal_is_held(door: Door) {
    let lab = lab();
    let hostgate = Installation::behind(door, &lab.binary);
    let (_server, site, mut chip) = (hostgate.serve(QUICK_PINGS), hostgate.site(), Chip::new(&lab.sandbox));
    let (id, (slow, flag)) = (chip.id(), SlowTpm::before(&chip, &lab.sandbox));
    let _agent = site.agent("box", &site.token(""), &format!("{flag} --interval=200ms")).spawn();
    await_reports(&site, "box");
    // The endorsement key that the join has saved no longer loads after this.
    chip.power_on();

    slow.hold_next();
    site.admin.patch(&site.host_path("box"), json!({"spec": {"tpm": id}})).ok();
    let has_renewed = || site.host("box")["spec"]["identity"]["current"]["tpm"] == id;
    let mut steps = 0;
    loop {
        until("the TPM is asked, or it has renewed", || slow.is_holding() || has_renewed());
        if has_renewed() {
            break;
        }
        await_reports(&site, "box");
        slow.hold_next();
        steps += 1;
    }
    // At least the key, two requests, the proof and a handshake.
    assert!(steps >= 5, "{steps} steps");
    assert_eq!(slow.endorsement_keys(), 2);
}

through_both_doors!(sigterm_ends_the_agent_while_any_step_of_a_join_is_held);
fn sigterm_ends_the_agent_while_any_step_of_a_join_is_held(door: Door) {
    let lab = lab();
    let hostgate = Installation::behind(door, &lab.binary);
    let (_server, site, chip) = (hostgate.serve(""), hostgate.site(), Chip::new(&lab.sandbox));
    let (token, (slow, flag)) =
        (site.token("--tpm=first-use --uses=0"), SlowTpm::before(&chip, &lab.sandbox));
    for step in 0.. {
        let name = format!("box-{step}");
        let has_reported = || site.admin.read(&site.host_path(&name)).body["status"]["report"].is_object();
        slow.hold_next();
        let mut agent = site.agent(&name, &token, &flag).spawn();
        for passed in 0..=step {
            until("the TPM is asked, or it has reported", || slow.is_holding() || has_reported());
            if passed < step {
                slow.hold_next();
            }
        }
        agent.terminate();
        agent.finish().ok();
        if !slow.is_holding() {
            assert!(step >= 5, "{step} steps");
            break;
        }
    }
}

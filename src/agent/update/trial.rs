//! The old program tries the new one as its child, before it opens the state folder itself.
//!
//! The unit starts the old program until the new one has reported. So whatever the new one does, and whenever the
//! power goes, it is the old one that decides what comes next.

use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use super::{
    fetch::{self, has_digest, staged},
    record::{Phase, Record},
    saved_state,
};
use crate::{
    agent::{
        machine::SUCCESS_FILE,
        node::system::System,
        site,
        status_file::{self, StatusFile},
    },
    api::text::printable,
    crypto::private_file::sync_folder_of,
    k8s::error::{explain, for_a_report},
};

/// With this variable, an agent only reports, and says so in `status.json`. Every later release must keep to that.
const VARIABLE: &str = "HOSTGATE_ON_TRIAL";
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// A binary that ends just after its first report is no good either.
const PROOF_LASTS: Duration = Duration::from_secs(3);

pub fn is_on_trial() -> bool {
    env::var_os(VARIABLE).is_some()
}

/// Becomes `program`, with this process's id and arguments. Jobs under way go on. It returns only an error.
pub fn restart(program: &Path) -> anyhow::Error {
    anyhow::Error::from(Command::new(program).args(env::args_os().skip(1)).exec())
        .context("cannot start the agent anew")
}

/// Tries a binary that is due, or clears up after a trial that was cut short. It does not return if that succeeds.
pub fn settle(state_dir: &Path, program: &Path, timeout: Duration) -> Result<()> {
    let Some(mut record) =
        Record::read(state_dir).filter(|it| matches!(it.phase, Phase::Due | Phase::Trying))
    else {
        return Ok(());
    };
    let trial = Trial { state_dir, program };
    let is_replaced = record.phase == Phase::Trying && has_digest(program, &record.order.digest);
    let outcome = match record.phase {
        _ if is_replaced => Ok(None),
        Phase::Trying => {
            record.note_an_interruption();
            Ok(Some(record.phase.clone()))
        }
        _ => trial.run(&mut record, timeout),
    };
    let failure = outcome.unwrap_or_else(|error| Some(Phase::RolledBack { why: for_a_report(&error) }));
    let Some(phase) = failure else {
        trial.finish(record).unwrap_or_else(|error| tracing::warn!("{}", explain(&error)));
        return if is_replaced { Ok(()) } else { Err(restart(program)) };
    };
    tracing::warn!(?phase, "the new agent has not reported, so the old one goes on");
    // First, since that makes room.
    if matches!(phase, Phase::RolledBack { .. }) {
        fetch::tidy(program, None)?;
    }
    saved_state::make_folder(state_dir)?;
    if !record.saved.is_empty() {
        saved_state::put_back(state_dir, &record.saved)?;
    }
    trial.close(record, phase)
}

struct Trial<'a> {
    state_dir: &'a Path,
    program: &'a Path,
}

/// It ends with all that it has started.
struct NewAgent(Child);

impl Drop for NewAgent {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

impl Trial<'_> {
    /// `None` if the new agent has reported, and has taken the old one's place.
    fn run(&self, record: &mut Record, timeout: Duration) -> Result<Option<Phase>> {
        let new = staged(self.program);
        ensure!(
            has_digest(&new, &record.order.digest),
            "the binary has changed on the disk since it was fetched"
        );
        status_file::remove(self.state_dir)?;
        record.saved = saved_state::take(self.state_dir)?;
        record.phase = Phase::Trying;
        record.write(self.state_dir)?;
        tracing::info!(digest = record.order.digest, "trying the new agent");
        let child =
            Command::new(&new).args(env::args_os().skip(1)).env(VARIABLE, "1").process_group(0).spawn();
        let (mut agent, started) =
            (NewAgent(child.context("the new binary does not run on this box")?), Instant::now());
        let mut proven_since = None;
        while proven_since.is_none_or(|since: Instant| since.elapsed() < PROOF_LASTS) {
            sleep(LOOK_EVERY);
            // Nobody else is there to see a bootstrap end, and it may reboot the box.
            record.saw_a_success |= System::default().has(SUCCESS_FILE);
            if Record::read(self.state_dir).as_ref() != Some(record) {
                saved_state::make_folder(self.state_dir)?;
                record.write(self.state_dir)?;
            }
            if let Some(status) = agent.0.try_wait()? {
                return Ok(Some(Phase::RolledBack { why: format!("the new agent ended with {status}") }));
            }
            let status = status_file::read(self.state_dir);
            if status.is_accepted && (status.is_linked || !record.needs_a_link) {
                proven_since.get_or_insert_with(Instant::now);
            } else if proven_since.is_none() && started.elapsed() > timeout {
                return Ok(Some(timed_out(status, timeout)));
            }
        }
        drop(agent);
        ensure!(has_digest(&new, &record.order.digest), "the new binary has changed itself");
        fs::rename(new, self.program).context("cannot replace the program")?;
        Ok(None)
    }

    /// Once the new program is in place.
    fn finish(&self, record: Record) -> Result<()> {
        tracing::info!(digest = record.order.digest, "the agent is updated");
        sync_folder_of(self.program)?;
        System::default().relabel(self.program)?;
        if let Err(error) = site::install::renew_copy(&System::default(), self.program) {
            tracing::warn!("the site's service keeps its program: {}", explain(&error));
        }
        self.close(record, Phase::Done)?;
        fetch::tidy(self.program, None)
    }

    fn close(&self, record: Record, phase: Phase) -> Result<()> {
        // A reboot has removed it, and the agent that comes next goes by it.
        if record.saw_a_success && !System::default().has(SUCCESS_FILE) {
            let file = System::default().path(SUCCESS_FILE);
            fs::create_dir_all(file.with_file_name(""))?;
            fs::write(file, "")?;
        }
        Record { phase, saved: BTreeMap::new(), saw_a_success: false, ..record }.write(self.state_dir)
    }
}

fn timed_out(status: StatusFile, timeout: Duration) -> Phase {
    let (waited, was_trying) =
        (humantime::format_duration(timeout), status.is_accepted || status.last_error.is_some());
    let why = match status.last_error {
        _ if status.is_accepted => format!("the new agent got no link within {waited}"),
        Some(error) => format!("the new agent had no report accepted within {waited}: {}", error.message),
        None => format!("the new agent had no report accepted within {waited}"),
    };
    Phase::TimedOut { why: printable(&why, 1000), was_trying }
}

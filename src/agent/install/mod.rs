//! Puts the agent on a box as a systemd service, and takes it away again.
//!
//! Each file is replaced in one step and the unit comes last, so a run that was cut off can be repeated.

mod service;
mod unit;

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

pub use self::{service::SERVICE, unit::STATE_DIR};
use self::{service::systemctl, unit::Installed};
use super::{
    credential::Bootstrap,
    facts::host_name,
    job::runner,
    machine::{CHANGES, UPKEEP_FOLDER},
    node::{
        containerd,
        proxy::{self, KUBECONFIG},
        system::System,
    },
    state::folder::Folder,
    update,
};
use crate::{
    api::identity::sha256_hex,
    crypto::private_file::{remove_file, remove_folder, write_private, write_with_mode},
};

const UNIT: &str = "/etc/systemd/system/hostgate-agent.service";
const CONFIG_DIR: &str = "/etc/hostgate";
const ENVIRONMENT: &str = "/etc/hostgate/agent.env";
/// The digests of the files with which this command last started the service.
const STARTED_WITH: &str = "/run/hostgate-agent.installed";
const JOIN_LEFTOVERS: &str = "/var/lib/hostgate-join.*";

pub struct Installation {
    pub bootstrap_kubeconfig: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub name: Option<String>,
    /// The agent's other flags. Without any, those of an earlier installation stay.
    pub flags: Vec<String>,
    /// They may also leave out some of the installed ones.
    pub replaces_flags: bool,
}

impl Installation {
    /// Checks everything before it changes anything. Returns whether the agent was started anew.
    pub async fn apply(&self) -> Result<bool> {
        System::default().ensure_root_and_systemd()?;
        let installed = service::installed();
        installed.as_ref().map(|installed| self.check_takeover(installed)).transpose()?;
        self.check_state()?;
        let binary = &*binary();
        let files = [
            (binary, Some(fs::read("/proc/self/exe").context("cannot read this program")?), 0o755),
            (KUBECONFIG, self.kubeconfig(installed.as_ref()).await?, 0o600),
            (ENVIRONMENT, Some(self.environment(installed.as_ref())?.into()), 0o600),
            (UNIT, Some(unit::text(binary, &self.state_dir)?.into()), 0o644),
        ];
        let mut digests = String::new();
        for (path, contents, mode) in files {
            let Some(contents) = contents else { continue };
            let folder = Path::new(path).parent().unwrap_or(path.as_ref());
            fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
            write_with_mode(path.as_ref(), &contents, mode)?;
            digests += &sha256_hex(&contents);
        }
        systemctl(&["daemon-reload"])?;
        systemctl(&["enable", SERVICE])?;
        if service::is_active() && read(STARTED_WITH)? == digests {
            return Ok(false);
        }
        systemctl(&["restart", SERVICE])?;
        write_private(STARTED_WITH.as_ref(), digests.as_bytes())?;
        Ok(true)
    }

    /// A unit that was written by hand must lose neither its identity nor its settings.
    fn check_takeover(&self, installed: &Installed) -> Result<()> {
        ensure!(
            installed.state_dir == self.state_dir,
            "the installed agent keeps its identity in {0}; add --state-dir {0}",
            installed.state_dir.display()
        );
        ensure!(
            !installed.is_overridden,
            "a drop-in replaces the unit's command; remove it, as `systemctl cat {SERVICE}` shows it, and give its flags here"
        );
        ensure!(
            !read(UNIT)?.lines().any(|line| line.trim().starts_with("Environment=")),
            "{UNIT} would lose its Environment= lines; move them to {ENVIRONMENT}"
        );
        Ok(())
    }

    fn check_state(&self) -> Result<()> {
        let name = self.name.as_deref().map(|name| host_name(Some(name))).transpose();
        let name = name.map_err(|error| anyhow::anyhow!(error.message))?;
        if !self.state_dir.exists() {
            return Ok(());
        }
        service::ensure_no_other_agent(&self.state_dir)?;
        let (state, is_in_use) = Folder::peek(&self.state_dir)?;
        if let Some((name, current)) = name.zip(state.credentials().current) {
            ensure!(name == current.host.name, "this box has joined as {}; drop --name", current.host);
        }
        let journal = Folder::peek_journal(&self.state_dir)?;
        ensure!(
            !is_in_use || journal.running_bootstrap().is_none_or(|run| run.outlives_agent),
            "a restart of the agent would cut its bootstrap short; run this again once that has ended"
        );
        Ok(())
    }

    async fn kubeconfig(&self, installed: Option<&Installed>) -> Result<Option<Vec<u8>>> {
        let earlier = installed.map_or(KUBECONFIG.as_ref(), |installed| installed.kubeconfig.as_path());
        let Some(path) = self.bootstrap_kubeconfig.as_deref().or(earlier.exists().then_some(earlier)) else {
            ensure!(
                self.state_dir.join("state.json").exists(),
                "this host has not joined yet; give --bootstrap-kubeconfig, from `hostgate token create`"
            );
            return Ok(None);
        };
        // A pipe can be read only once, and a file that needs others beside it would not work in its new place.
        let (contents, copy) = (fs::read(path), tempfile::NamedTempFile::new_in("/run")?);
        let contents = contents.with_context(|| format!("cannot read {}", path.display()))?;
        if path != Path::new(KUBECONFIG) {
            fs::write(&copy, &contents)?;
            if let Err(error) = Bootstrap::read(copy.path(), None).await {
                bail!(format!("{error:#}").replace(&*copy.path().to_string_lossy(), &path.to_string_lossy()));
            }
        }
        Ok(Some(contents))
    }

    fn environment(&self, installed: Option<&Installed>) -> Result<String> {
        let old = read(ENVIRONMENT)?;
        let is_kept = self.flags.is_empty() && !self.replaces_flags;
        let new = if is_kept { old.clone() } else { unit::with_flags(&old, &self.flags)? };
        let mut dropped = unit::flags_in(&old);
        dropped.extend(installed.into_iter().flat_map(|installed| installed.flags.clone()));
        dropped.retain(|flag| !self.replaces_flags && !unit::flags_in(&new).contains(flag));
        ensure!(
            dropped.is_empty(),
            "the installed agent also has {}; give all its flags again, or add --replace-flags",
            Vec::from_iter(dropped).join(" ")
        );
        // The agent, and what it installs, get out as the shell that has installed it does.
        let names = proxy::URL_VARIABLES.into_iter().chain(proxy::EXEMPT_VARIABLES);
        let mut given =
            names.filter_map(|name| Some((name, std::env::var(name).ok().filter(|it| !it.is_empty())?)));
        given.try_fold(new, |file, (name, value)| unit::with_variable(&file, name, &value))
    }
}

/// Returns the state folder, if that was left in place.
pub fn uninstall(force: bool) -> Result<Option<PathBuf>> {
    System::default().ensure_root_and_systemd()?;
    let installed = service::installed();
    let state_dir = installed.as_ref().map_or(STATE_DIR.into(), |it| it.state_dir.clone());
    service::ensure_no_other_agent(&state_dir)?;
    let is_idle = || anyhow::Ok(!state_dir.exists() || Folder::peek_journal(&state_dir)?.has_no_job());
    let is_idle = if force { is_idle().unwrap_or(false) } else { is_idle()? };
    ensure!(
        force || is_idle,
        "this box runs a Machine or a plan, and nothing could clean it afterwards; delete its Machine or run \
         `hostgate host clean`, or add --force to leave it running"
    );
    if installed.is_some() {
        systemctl(&["disable", "--now", SERVICE])?;
    }
    // A folder of the user's choice may hold more than the agent's files.
    let is_own_folder = state_dir == Path::new(STATE_DIR);
    if is_own_folder {
        let files = fs::read_dir(&state_dir).into_iter().flatten().flatten().map(|entry| entry.path());
        files.filter(|path| !path.is_dir()).try_for_each(|path| remove_file(&path))?;
        for folder in [runner::PROGRAMS, CHANGES, UPKEEP_FOLDER] {
            let _ = fs::remove_dir_all(state_dir.join(folder));
        }
    }
    for file in [KUBECONFIG, ENVIRONMENT, UNIT, STARTED_WITH] {
        remove_file(file.as_ref())?;
    }
    // What a power cut has left of the join script holds its token.
    for path in glob::glob(JOIN_LEFTOVERS)?.flatten() {
        if path.is_dir() { remove_folder(&path) } else { remove_file(&path) }?;
    }
    // It holds a password. A Node that is left running needs it for its images.
    if is_idle {
        remove_file(containerd::PROXY_FILE.as_ref())?;
    }
    for folder in [CONFIG_DIR, STATE_DIR] {
        // It stays if it is a mount point, or the user keeps more in it.
        let _ = fs::remove_dir(folder);
    }
    systemctl(&["daemon-reload"])?;
    update::tidy(binary().as_ref(), None)?;
    remove_file(binary().as_ref())?;
    Ok((!is_own_folder).then_some(state_dir))
}

fn binary() -> String {
    format!("{}/hostgate", System::default().program_folder())
}

/// Whether this process is the one that `agent install` has set up.
pub fn is_installed(program: &Path) -> bool {
    let is_in_the_unit = System::default().read("/proc/self/cgroup").contains(&format!("/{SERVICE}.service"));
    is_in_the_unit
        && fs::canonicalize(binary()).is_ok_and(|installed| installed == program)
        && read(UNIT).is_ok_and(|unit| unit.starts_with(unit::MARK))
}

/// Whether the installed agent has made this box a Node, or is doing so.
pub fn has_built_a_node() -> bool {
    let state_dir = service::installed().map_or(STATE_DIR.into(), |installed| installed.state_dir);
    Folder::peek_journal(&state_dir)
        .is_ok_and(|it| it.run.is_some_and(|run| run.has_changed) || it.applied.hash.is_some())
}

/// Empty if there is no such file.
fn read(path: &str) -> Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        text => text.with_context(|| format!("cannot read {path}")),
    }
}

//! Puts the agent on a box as a systemd service, and takes it away again.
//!
//! Each file is replaced in one step and the unit comes last, so a run that was cut off can be repeated.

mod unit;

use std::{
    env,
    fs::{self, Permissions},
    io::ErrorKind,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};

use self::unit::KUBECONFIG;
use super::{credential::Bootstrap, state::folder::Folder};
use crate::crypto::private_file::{remove_file, write_private};

pub const SERVICE: &str = "hostgate-agent";
const UNIT: &str = "/etc/systemd/system/hostgate-agent.service";
const SETTINGS: &str = "/etc/hostgate";
const ENVIRONMENT: &str = "/etc/hostgate/agent.env";
/// For a box whose `/usr` is read-only.
const OTHER_BINARY: &str = "/opt/bin/hostgate";
const PROXY_VARIABLES: [&str; 6] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"];

pub struct Installation {
    pub bootstrap_kubeconfig: Option<PathBuf>,
    pub state_dir: PathBuf,
    /// The agent's other flags. Without any, those of an earlier installation stay.
    pub flags: Vec<String>,
}

impl Installation {
    /// Checks everything before it changes anything. Returns whether the agent was started anew.
    pub async fn apply(&self) -> Result<bool> {
        check_machine()?;
        self.check_takeover()?;
        let kubeconfig = self.kubeconfig().await?;
        let binary = binary();
        let (unit, environment) = (unit::text(binary, &self.state_dir)?, self.environment()?);
        let program = fs::read("/proc/self/exe").context("cannot read this program")?;

        let mut has_changed = put(binary, &program, 0o755)?;
        if let Some(kubeconfig) = kubeconfig {
            has_changed |= put(KUBECONFIG, &kubeconfig, 0o600)?;
        }
        has_changed |= put(ENVIRONMENT, environment.as_bytes(), 0o600)?;
        has_changed |= put(UNIT, unit.as_bytes(), 0o644)?;
        systemctl(&["daemon-reload"])?;
        systemctl(&["enable", SERVICE])?;
        // systemd would also wait half a minute before it tried a failed agent again.
        let starts = has_changed || systemctl(&["is-active", SERVICE]).is_err();
        if starts {
            systemctl(&["restart", SERVICE])?;
        }
        Ok(starts)
    }

    /// A unit that was written by hand must lose neither its identity nor its flags.
    fn check_takeover(&self) -> Result<()> {
        let Some(old) = read(UNIT)?.as_deref().map(unit::parse) else { return Ok(()) };
        ensure!(
            Path::new(&old.state_dir) == self.state_dir,
            "the installed agent keeps its identity in {0}; add --state-dir {0}",
            old.state_dir
        );
        ensure!(
            old.flags.is_empty() || !self.flags.is_empty(),
            "{UNIT} gives the agent `{}`; give this command the flags that it is to keep",
            old.flags.join(" ")
        );
        Ok(())
    }

    async fn kubeconfig(&self) -> Result<Option<Vec<u8>>> {
        let Some(path) = &self.bootstrap_kubeconfig else {
            ensure!(
                Path::new(KUBECONFIG).exists() || self.state_dir.join("state.json").exists(),
                "this host has not joined yet; give --bootstrap-kubeconfig, from `hostgate token create`"
            );
            return Ok(None);
        };
        Bootstrap::read(path, None).await?;
        fs::read(path).map(Some).with_context(|| format!("cannot read {}", path.display()))
    }

    /// A service does not get the proxy of the shell that installs it.
    fn environment(&self) -> Result<String> {
        let proxy = PROXY_VARIABLES.iter().filter_map(|name| Some(((*name).into(), env::var(name).ok()?)));
        let flags = (!self.flags.is_empty()).then(|| unit::flags_variable(&self.flags));
        unit::with_variables(&read(ENVIRONMENT)?.unwrap_or_default(), &Vec::from_iter(proxy.chain(flags)))
    }
}

/// Returns the state folder, if that was left in place.
pub fn uninstall(force: bool) -> Result<Option<PathBuf>> {
    check_machine()?;
    let installed = read(UNIT)?;
    let state_dir = PathBuf::from(unit::parse(installed.as_deref().unwrap_or_default()).state_dir);
    ensure!(
        force || !state_dir.exists() || Folder::peek_journal(&state_dir)?.is_empty(),
        "this box runs a Machine or a plan, and nothing could clean it afterwards; delete its Machine or run \
         `hostgate host clean`, or add --force to leave it running"
    );
    if installed.is_some() {
        systemctl(&["disable", "--now", SERVICE])?;
    }
    // A folder of the user's choice may hold more than the agent's files.
    let is_own_folder = state_dir == Path::new(unit::STATE_DIR);
    if is_own_folder && state_dir.exists() {
        fs::remove_dir_all(&state_dir).with_context(|| format!("cannot remove {}", state_dir.display()))?;
    }
    for file in [KUBECONFIG, ENVIRONMENT, UNIT] {
        remove_file(file.as_ref())?;
    }
    // It stays if the user keeps more in it.
    let _ = fs::remove_dir(SETTINGS);
    systemctl(&["daemon-reload"])?;
    remove_file(binary().as_ref())?;
    Ok((!is_own_folder).then_some(state_dir))
}

fn binary() -> &'static str {
    if access("/usr/local/bin", Access::WRITE_OK).is_ok() { unit::BINARY } else { OTHER_BINARY }
}

fn check_machine() -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "this changes the machine; run it as root");
    ensure!(
        Path::new("/run/systemd/system").is_dir(),
        "this machine does not run systemd; have its own init system run `hostgate agent`"
    );
    Ok(())
}

fn read(path: &str) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).with_context(|| format!("cannot read {path}")),
    }
}

/// Returns whether the contents have changed.
fn put(path: &str, contents: &[u8], mode: u32) -> Result<bool> {
    let (file, cannot) = (Path::new(path), || format!("cannot write {path}"));
    let has_changed = !fs::read(file).is_ok_and(|old| old == contents) || file.is_symlink();
    if has_changed {
        fs::create_dir_all(file.parent().unwrap_or(file)).with_context(cannot)?;
        write_private(file, contents)?;
    }
    fs::set_permissions(file, Permissions::from_mode(mode)).with_context(cannot)?;
    Ok(has_changed)
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    let ran = Command::new("systemctl").args(arguments).output().context("cannot run systemctl")?;
    let said = String::from_utf8_lossy(&ran.stderr);
    ensure!(ran.status.success(), "systemctl {} has failed: {}", arguments.join(" "), said.trim());
    Ok(())
}

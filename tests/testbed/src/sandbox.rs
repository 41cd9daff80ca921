//! A temporary folder and a process group, both gone when their owner is, however it ends.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use tokio::net::TcpSocket;

use crate::{Process, Ran};

/// Standard input closes even when the owner is killed, or exits without dropping a static.
const REAPER: &str =
    r#"read -r _; kill -9 "-$1" 2>/dev/null; until rm -rf "$2" 2>/dev/null; do sleep 1; done"#;

pub struct Sandbox {
    folder: PathBuf,
    leader: Child,
    reaper: Child,
    names: AtomicU32,
}

impl Default for Sandbox {
    fn default() -> Self {
        let folder = tempfile::Builder::new().prefix("hostgate-").tempdir().unwrap().keep();
        let start = |command: &mut Command| {
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
        };
        let leader = start(&mut Command::new("cat"));
        let reaper =
            start(Command::new("sh").args(["-c", REAPER, "-", &leader.id().to_string()]).arg(&folder));
        Self { folder, leader, reaper, names: AtomicU32::default() }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.reaper.wait();
        let _ = self.leader.wait();
    }
}

impl Sandbox {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// A name that nothing else here has.
    pub fn fresh(&self, stem: &str) -> String {
        format!("{stem}-{}", self.names.fetch_add(1, Ordering::Relaxed))
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), contents).unwrap();
        name.into()
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// `arguments` are split at spaces. The program starts in the folder, and sees none of the user's settings.
    pub fn task(&self, program: impl AsRef<Path>, arguments: &str) -> Task<'_> {
        let mut command = Command::new(program.as_ref());
        command.args(arguments.split_whitespace()).current_dir(&self.folder).stdin(Stdio::null());
        command
            .env_clear()
            .env("HOME", &self.folder)
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.process_group(self.leader.id().cast_signed());
        Task { sandbox: self, command }
    }
}

#[must_use]
pub struct Task<'a> {
    sandbox: &'a Sandbox,
    command: Command,
}

impl Task<'_> {
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, input: impl ToString) -> Self {
        let name = self.sandbox.write(&self.sandbox.fresh("stdin"), input.to_string());
        self.command.stdin(File::open(self.sandbox.path(&name)).unwrap());
        self
    }

    /// The same program and arguments, with no more writable memory than this.
    pub fn capped_at(self, mebibytes: u32) -> Self {
        let script = format!(r#"ulimit -d {} && exec "$0" "$@""#, mebibytes * 1024);
        let mut capped = self.sandbox.task("sh", "-c").arg(script).arg(self.command.get_program());
        capped.command.args(self.command.get_args());
        capped
    }

    pub fn spawn(self) -> Process {
        Process::start(self.command, &self.sandbox.path(&self.sandbox.fresh("log")))
    }

    #[track_caller]
    pub fn run(self) -> Ran {
        self.spawn().finish()
    }
}

/// From below the ephemeral range, so that no outgoing connection takes it before its server starts, or restarts.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || std::process::id().wrapping_mul(997).wrapping_add(TAKEN.fetch_add(1, Ordering::Relaxed));
    let mut ports = std::iter::repeat_with(|| 12_000 + (next() % 20_000) as u16).take(20_000);
    ports.find(|port| is_free(*port)).expect("no free port on loopback")
}

/// It does not listen: a program that another thread is starting would keep that socket, and the port, for a moment.
fn is_free(port: u16) -> bool {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], port).into()).is_ok()
}

//! The box's files, programs, mounts and processes. A test gives a folder as the root, and so reaches nothing else.

use std::{
    env,
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{MemfdFlags, StatVfs, StatVfsMountFlags, memfd_create, statvfs};

use crate::api::text::printable;

/// In the order of their precedence.
const PROGRAM_FOLDERS: [&str; 8] = [
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
    "/opt/bin",
    "/opt/rke2/bin",
];
const TIME_LIMIT: Duration = Duration::from_mins(3);

#[derive(Clone)]
pub struct System {
    pub root: PathBuf,
}

impl Default for System {
    fn default() -> Self {
        Self { root: "/".into() }
    }
}

pub struct Process {
    pub name: String,
    pub cgroups: String,
}

impl System {
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).exists()
    }

    /// Empty if it cannot be read.
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.path(path)).unwrap_or_default()).into()
    }

    /// The fields of a name's row in a table such as `/etc/passwd`.
    pub fn row(&self, table: &str, name: &str) -> Option<Vec<String>> {
        let text = self.read(table);
        let row = text.lines().find(|row| row.split(':').next() == Some(name))?;
        Some(row.split(':').map(Into::into).collect())
    }

    /// The file system that holds this path, or would.
    pub fn disk(&self, path: &str) -> Option<StatVfs> {
        self.path(path).ancestors().find_map(|folder| statvfs(folder).ok())
    }

    pub fn is_read_only(&self, path: &str) -> bool {
        self.disk(path).is_some_and(|disk| disk.f_flag.contains(StatVfsMountFlags::RDONLY))
    }

    /// Where hostgate puts programs.
    pub fn program_folder(&self) -> &'static str {
        if self.is_read_only("/usr/local/bin") { "/opt/bin" } else { "/usr/local/bin" }
    }

    pub fn find(&self, program: &str) -> Option<PathBuf> {
        let folders = [self.program_folder()].into_iter().chain(PROGRAM_FOLDERS);
        folders.map(|folder| self.path(folder).join(program)).find(|path| path.is_file())
    }

    pub fn has_systemd(&self) -> bool {
        self.has("/run/systemd/system")
    }

    pub fn ensure_root_and_systemd(&self) -> Result<()> {
        ensure!(rustix::process::geteuid().is_root(), "this changes the machine; run it as root");
        ensure!(self.has_systemd(), "this machine does not run systemd, which this command needs");
        Ok(())
    }

    /// In the order in which they were mounted.
    pub fn mount_points(&self) -> Vec<PathBuf> {
        let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
        let unescaped = |field: &str| escapes.iter().fold(field.to_owned(), |it, (a, b)| it.replace(a, b));
        let mounts = self.read("/proc/self/mounts");
        mounts.lines().filter_map(|line| Some(self.path(unescaped(line.split(' ').nth(1)?)))).collect()
    }

    pub fn processes(&self) -> Vec<Process> {
        let process = |id: String| Process {
            name: self.read(format!("/proc/{id}/comm")).trim().into(),
            cgroups: self.read(format!("/proc/{id}/cgroup")),
        };
        let ids = names_in(&self.path("/proc")).into_iter().filter(|name| name.parse::<u32>().is_ok());
        ids.map(process).collect()
    }

    /// Of TCP.
    pub fn listening_ports(&self) -> Vec<u16> {
        let port = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
            [_, local, _, "0A", ..] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
            _ => None,
        };
        (self.read("/proc/net/tcp") + &self.read("/proc/net/tcp6")).lines().filter_map(port).collect()
    }

    /// Gives a path the SELinux label that the policy has for it.
    pub fn relabel(&self, path: &Path) -> Result<()> {
        if self.has("/sys/fs/selinux/enforce") && self.find("restorecon").is_some() {
            self.run("restorecon", &[&path.to_string_lossy()])?;
        }
        Ok(())
    }

    pub fn command(&self, program: &str, arguments: &[&str]) -> Result<Command> {
        let found = self.find(program).with_context(|| format!("this box has no {program}"))?;
        let mut command = Command::new(found);
        // Messages are read in English, and a package's scripts need root's programs.
        command.args(arguments).current_dir(&self.root).env("LC_ALL", "C");
        command.env("PATH", env::join_paths(PROGRAM_FOLDERS)?);
        Ok(command)
    }

    /// Returns its standard output.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        self.feed(program, arguments, "")
    }

    pub fn feed(&self, program: &str, arguments: &[&str], input: &str) -> Result<String> {
        output(self.command(program, arguments)?, input, TIME_LIMIT)
    }

    pub fn systemctl(&self, arguments: &[&str]) -> Result<String> {
        self.run("systemctl", arguments)
    }
}

/// Empty if the folder cannot be read.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
    names.sort();
    names
}

/// An error has the program's last words, and not its arguments, which may be bootstrap data.
pub fn output(mut command: Command, input: &str, time_limit: Duration) -> Result<String> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    // Unlike a pipe, a file in memory never fills up, and a daemon that keeps it open holds nothing up.
    let file = || memfd_create("hostgate", MemfdFlags::CLOEXEC).map(File::from);
    let (mut stdin, stdout, stderr) = (file()?, file()?, file()?);
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    let child = command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn();
    let (mut child, started) = (child.with_context(|| format!("cannot run {name}"))?, Instant::now());
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if started.elapsed() > time_limit {
            child.kill()?;
            child.wait()?;
            bail!("{name} was killed after {}", humantime::format_duration(time_limit));
        }
        sleep((started.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    };
    if !status.success() {
        let said = text_of(stderr)?;
        let lines = Vec::from_iter(said.lines().map(str::trim).filter(|line| !line.is_empty()));
        let last = lines[lines.len().saturating_sub(4)..].join(" ");
        bail!("{name} ended with {status}: {}", printable(&last, 600));
    }
    Ok(text_of(stdout)?)
}

fn text_of(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// A line of a file for systemd's `EnvironmentFile=`.
pub fn environment_line(name: &str, value: &str) -> String {
    let special = |c: char| "\\\"$`".contains(c).then_some('\\').into_iter().chain([c]);
    format!("{name}=\"{}\"\n", String::from_iter(value.chars().flat_map(special)))
}

//! The text of the agent's systemd unit, and of its environment file.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use crate::{
    agent::node::{proxy::KUBECONFIG, system::environment_line},
    api::text::quoted,
};

const SHIPPED: &str = include_str!("../../../examples/hostgate-agent.service");
pub const BINARY: &str = "/usr/local/bin/hostgate";
pub const STATE_DIR: &str = "/var/lib/hostgate";
pub const MARK: &str =
    "# Written by `hostgate agent install`. `hostgate host update` may replace its program.\n";
const FLAGS: &str = "HOSTGATE_FLAGS";

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || "/._-=:,+@".contains(character)
}

pub fn text(binary: &str, state_dir: &Path) -> Result<String> {
    let state_dir = state_dir.to_string_lossy();
    ensure!(
        state_dir.chars().all(is_plain),
        "the state folder {} cannot be named in a unit; choose one without spaces or special characters",
        quoted(&state_dir)
    );
    // The first line says how to install it by hand.
    let lines = [MARK].into_iter().chain(SHIPPED.split_inclusive('\n').skip(1));
    Ok(String::from_iter(lines).replace(BINARY, binary).replace(STATE_DIR, &state_dir))
}

/// What an installed unit starts.
#[derive(Debug, PartialEq)]
pub struct Installed {
    pub state_dir: PathBuf,
    pub kubeconfig: PathBuf,
    /// The names of its own flags, beyond those two.
    pub flags: BTreeSet<String>,
    /// A drop-in replaces its command.
    pub is_overridden: bool,
}

/// `unit` has its drop-ins after it, as `systemctl cat` prints them.
pub fn parse(unit: &str) -> Installed {
    let unit = unit.replace("\\\n", " ");
    let commands = Vec::from_iter(unit.lines().filter_map(|line| line.trim().strip_prefix("ExecStart=")));
    let command = commands.last().copied().unwrap_or_default();
    let value_of = |flag: &str| {
        let mut words = command.split_whitespace().skip_while(|word| word.split('=').next() != Some(flag));
        words.next().and_then(|word| word.split_once('=').map(|(_, value)| value).or_else(|| words.next()))
    };
    let mut flags = flag_names(command);
    flags.retain(|flag| flag != "--state-dir" && flag != "--bootstrap-kubeconfig");
    Installed {
        state_dir: value_of("--state-dir").unwrap_or(STATE_DIR).into(),
        kubeconfig: value_of("--bootstrap-kubeconfig").unwrap_or(KUBECONFIG).into(),
        flags,
        is_overridden: commands.len() > 1,
    }
}

pub fn flag_names(command: &str) -> BTreeSet<String> {
    let words = command.split([' ', '\t', '"', '\'']).filter_map(|word| word.split('=').next());
    let names = words.map(|name| if name == "-n" { "--namespace" } else { name });
    names.filter(|name| name.starts_with("--")).map(Into::into).collect()
}

/// The names of the flags in an environment file.
pub fn flags_in(file: &str) -> BTreeSet<String> {
    let value = |line: &str| Some(line.trim().strip_prefix(FLAGS)?.strip_prefix('=')?.to_owned());
    flag_names(&joined(file).lines().filter_map(value).next_back().unwrap_or_default())
}

/// A backslash at the end of a line continues its value.
fn joined(file: &str) -> String {
    file.replace("\r\n", "\n").replace("\\\n", "")
}

/// The environment file with these flags. Its other lines stay.
pub fn with_flags(file: &str, flags: &[String]) -> Result<String> {
    // systemd first unquotes the variable, and then splits it at spaces. Both times a backslash keeps a character.
    let words = Vec::from_iter(flags.iter().map(|flag| escaped(flag, |character| !is_plain(character))));
    with_variable(file, FLAGS, &words.join(" "))
}

/// A line that it has for this variable keeps its place, so that a repeat changes nothing.
pub fn with_variable(file: &str, name: &str, value: &str) -> Result<String> {
    ensure!(!value.contains(char::is_control), "a flag or {name} holds a control character; remove it");
    let (file, new) = (joined(file), environment_line(name, value));
    if file.split_inclusive('\n').rfind(|line| sets(line, name)) == Some(&new) {
        return Ok(file);
    }
    let others = file.lines().filter(|line| !sets(line, name));
    Ok(others.map(|line| format!("{line}\n")).chain([new]).collect())
}

fn sets(line: &str, name: &str) -> bool {
    line.split('=').next().map(str::trim) == Some(name)
}

fn escaped(text: &str, is_special: impl Fn(char) -> bool) -> String {
    text.chars()
        .flat_map(|character| is_special(character).then_some('\\').into_iter().chain([character]))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_tells_its_files_and_the_flags_that_a_takeover_would_lose() {
        let by_hand = "ExecStart=/opt/hostgate agent --state-dir=/srv/a=b \\\n -n c --bootstrap-kubeconfig /t $HOSTGATE_FLAGS\n";
        let installed = |state_dir: &str, kubeconfig: &str, flags, is_overridden| Installed {
            state_dir: state_dir.into(),
            kubeconfig: kubeconfig.into(),
            flags: flag_names(flags),
            is_overridden,
        };
        assert_eq!(parse(SHIPPED), installed(STATE_DIR, KUBECONFIG, "", false));
        assert_eq!(
            parse(&text(BINARY, "/srv/a".as_ref()).unwrap()),
            installed("/srv/a", KUBECONFIG, "", false)
        );
        assert_eq!(parse(by_hand), installed("/srv/a=b", "/t", "--namespace", false));
        assert_eq!(
            parse(&format!("{SHIPPED}ExecStart=\n{by_hand}")),
            installed("/srv/a=b", "/t", "--namespace", true)
        );
        assert!(text(BINARY, "/a\nExecStartPre=/b".as_ref()).is_err());
    }

    #[test]
    fn flags_replace_only_their_own_line_and_stay_text() {
        let flags = ["--adopt".into(), "--name=a \"$b".into()];
        let old = "# mine\r\nHOSTGATE_FLAGS=\"--a \\\r\n --b=c d\"\r\nKUBEADM_SKIP_PHASES=addon";
        assert_eq!(flags_in(old), ["--a", "--b"].map(String::from).into());
        let new = with_flags(old, &flags).unwrap();
        assert_eq!(
            new,
            "# mine\nKUBEADM_SKIP_PHASES=addon\nHOSTGATE_FLAGS=\"--adopt --name=a\\\\ \\\\\\\"\\\\\\$b\"\n"
        );
        assert_eq!(with_flags(&new, &flags).unwrap(), new);
        assert!(with_flags("", &["--name=b\nC=d".into()]).is_err());
    }
}

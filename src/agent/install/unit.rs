//! The text of the agent's systemd unit, and of its environment file.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::api::text::quoted;

const SHIPPED: &str = include_str!("../../../examples/hostgate-agent.service");
pub const BINARY: &str = "/usr/local/bin/hostgate";
pub const KUBECONFIG: &str = "/etc/hostgate/bootstrap.kubeconfig";
pub const STATE_DIR: &str = "/var/lib/hostgate";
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
    let lines = SHIPPED.split_inclusive('\n').skip(1);
    Ok(String::from_iter(lines).replace(BINARY, binary).replace(STATE_DIR, &state_dir))
}

/// What an installed unit starts.
#[derive(Debug, PartialEq)]
pub struct Installed {
    pub state_dir: String,
    /// Its own flags, beyond those of the shipped unit.
    pub flags: Vec<String>,
}

pub fn parse(unit: &str) -> Installed {
    let unit = unit.replace("\\\n", " ");
    let command = unit.lines().filter_map(|line| line.trim().strip_prefix("ExecStart=")).next_back();
    let words = command.unwrap_or_default().split_whitespace().skip(2);
    let mut words = words.flat_map(|word| word.splitn(2, '=')).filter(|word| !word.contains(FLAGS));
    let mut installed = Installed { state_dir: STATE_DIR.into(), flags: Vec::new() };
    while let Some(word) = words.next() {
        match (word, words.clone().next()) {
            ("--state-dir", Some(path)) => installed.state_dir = path.into(),
            ("--bootstrap-kubeconfig", Some(KUBECONFIG)) => {}
            _ => {
                installed.flags.push(word.into());
                continue;
            }
        }
        words.next();
    }
    installed
}

/// The variable that holds these flags. systemd splits it at spaces, and a backslash keeps a character as it is.
pub fn flags_variable(flags: &[String]) -> (String, String) {
    let word = |flag: &String| escaped(flag, |character| !is_plain(character));
    (FLAGS.into(), Vec::from_iter(flags.iter().map(word)).join(" "))
}

/// The environment file with these variables set. Its other lines stay.
pub fn with_variables(file: &str, variables: &[(String, String)]) -> Result<String> {
    let is_set = |line: &str| {
        line.split_once('=').is_some_and(|(old, _)| variables.iter().any(|(name, _)| name == old.trim()))
    };
    // A backslash at the end of a line continues its value.
    let file = file.replace("\r\n", "\n").replace("\\\n", "");
    let mut lines = Vec::from_iter(file.lines().filter(|line| !is_set(line)).map(String::from));
    for (name, value) in variables {
        ensure!(!value.contains(char::is_control), "{name} would hold a control character; remove it");
        lines.push(format!("{name}=\"{}\"", escaped(value, |character| "\\\"$`".contains(character))));
    }
    Ok(lines.into_iter().map(|line| line + "\n").collect())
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
    fn a_unit_tells_its_state_folder_and_the_flags_that_a_takeover_would_lose() {
        let by_hand =
            "[Service]\nExecStart=/opt/hostgate agent --state-dir=/srv/a \\\n  --name b $HOSTGATE_FLAGS\n";
        for (unit, state_dir, flags) in [
            (SHIPPED.into(), STATE_DIR, vec![]),
            (text("/opt/bin/hostgate", "/srv/a".as_ref()).unwrap(), "/srv/a", vec![]),
            (by_hand.into(), "/srv/a", vec!["--name".to_owned(), "b".into()]),
        ] {
            assert_eq!(parse(&unit), Installed { state_dir: state_dir.into(), flags });
        }
        assert!(text(BINARY, "/a\nExecStartPre=/b".as_ref()).is_err());
    }

    #[test]
    fn variables_replace_their_own_lines_and_stay_text() {
        let flags = flags_variable(&["--once".into(), "--name=a \"$b".into()]);
        let old = "# mine\r\nHOSTGATE_FLAGS=\"--a \\\r\n --b\"\r\nKUBEADM_SKIP_PHASES=addon";
        let new = with_variables(old, std::slice::from_ref(&flags)).unwrap();
        assert_eq!(
            new,
            "# mine\nKUBEADM_SKIP_PHASES=addon\nHOSTGATE_FLAGS=\"--once --name=a\\\\ \\\\\\\"\\\\\\$b\"\n"
        );
        assert_eq!(with_variables(&new, &[flags]).unwrap(), new);
        assert!(with_variables("", &[("A".into(), "b\nC=d".into())]).is_err());
    }
}

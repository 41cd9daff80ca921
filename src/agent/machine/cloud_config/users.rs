//! `users`, with the keys that Cluster API writes.

use super::{
    fields::{fields, flag, given, line, list},
    refusal::Refusal,
    yaml::{Node, Value},
};

/// It has no `Debug`, so that its password cannot be logged.
#[derive(PartialEq)]
pub struct User {
    pub name: String,
    pub password_hash: Option<String>,
    pub is_locked: bool,
    pub gecos: Option<String>,
    pub groups: Vec<String>,
    pub primary_group: Option<String>,
    pub home: Option<String>,
    pub shell: Option<String>,
    pub sudo: Vec<String>,
    pub keys: Vec<String>,
}

pub fn users(entries: &Node) -> Result<Vec<User>, Refusal> {
    list(entries, "users must be a list")?.iter().map(user).collect()
}

fn user(entry: &Node) -> Result<User, Refusal> {
    const KEYS: [&str; 11] = [
        "name",
        "passwd",
        "lock_passwd",
        "gecos",
        "groups",
        "primary_group",
        "homedir",
        "shell",
        "sudo",
        "ssh_authorized_keys",
        "inactive",
    ];
    let [user, passwd, lock, gecos, groups, primary_group, home, shell, sudo, keys, inactive] =
        fields(entry, "a user", KEYS)?.map(given);
    // Cluster API writes a boolean, on which cloud-init does nothing.
    inactive.map(flag).transpose()?;
    let names = |node: &Node| -> Result<Vec<String>, Refusal> {
        let all = lines(node)?.join(",");
        all.split(',').map(str::trim).filter(|it| !it.is_empty()).map(|it| name(node, it)).collect()
    };
    let one_name = |node: &Node| name(node, &line(node)?);
    let home = column(home)?;
    if home.as_ref().is_some_and(|home| !home.starts_with('/') || home.split('/').any(|part| part == "..")) {
        return Err(entry.breaks("a user's homedir must be a full path"));
    }
    let sudo =
        sudo.filter(|rules| !matches!(*rules.value, Value::Bool(false))).map_or(Ok(Vec::new()), lines)?;
    if sudo.iter().any(|rule| rule.ends_with('\\')) {
        return Err(entry.breaks("a sudo rule must not end in a backslash"));
    }
    Ok(User {
        name: one_name(user.ok_or(entry.breaks("a user needs a name"))?)?,
        password_hash: column(passwd)?,
        is_locked: lock.map_or(Ok(true), flag)?,
        gecos: column(gecos)?,
        groups: groups.map_or(Ok(Vec::new()), names)?,
        primary_group: primary_group.map(one_name).transpose()?,
        home,
        shell: column(shell)?,
        sudo,
        keys: keys.map_or(Ok(Vec::new()), lines)?,
    })
}

fn name(node: &Node, name: &str) -> Result<String, Refusal> {
    let is_valid = (1..=32).contains(&name.len())
        && !name.starts_with(['-', '.'])
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let rule = "the name of a user or group takes up to 32 letters, digits, `_`, `-` and `.`";
    is_valid.then(|| name.into()).ok_or(node.breaks(rule))
}

/// Of `/etc/passwd` or `/etc/shadow`.
fn column(node: Option<&Node>) -> Result<Option<String>, Refusal> {
    let Some(node) = node else { return Ok(None) };
    let text = line(node)?;
    if text.contains(':') {
        return Err(node.breaks("a user's passwd, gecos, homedir and shell cannot hold a colon"));
    }
    Ok(Some(text).filter(|text| !text.is_empty()))
}

/// One, or a list of them, without repeats.
fn lines(node: &Node) -> Result<Vec<String>, Refusal> {
    let items = if let Value::List(items) = &*node.value { items } else { std::slice::from_ref(node) };
    let mut lines =
        items.iter().filter_map(|item| given(Some(item))).map(line).collect::<Result<Vec<_>, _>>()?;
    let mut seen = std::collections::HashSet::new();
    lines.retain(|line| !line.is_empty() && seen.insert(line.clone()));
    Ok(lines)
}

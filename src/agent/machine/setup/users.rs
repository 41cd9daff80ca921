//! `users`. One that the box has already keeps its account, and gets only the lock, sudo rules and keys.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use crate::agent::{
    machine::cloud_config::User,
    node::changes::{Access, Change, Changes},
};

const SUDOERS: &str = "/etc/sudoers.d/90-cloud-init-users";

pub fn apply(changes: &Changes, user: &User) -> Result<()> {
    let is_new = changes.system.row("/etc/passwd", &user.name).is_none();
    if is_new {
        add(changes, user)?;
    }
    set_lock(changes, user)?;
    if !user.sudo.is_empty() {
        allow_sudo(changes, user)?;
    }
    authorize(changes, user)
}

fn add(changes: &Changes, user: &User) -> Result<()> {
    let (system, name) = (&changes.system, &user.name);
    let is_missing =
        |group: &&String| group.parse::<u32>().is_err() && system.row("/etc/group", group).is_none();
    for group in user.groups.iter().chain(&user.primary_group).filter(is_missing) {
        changes.note(&Change::Group(group.clone()))?;
        system.run("groupadd", &[group])?;
    }
    let defaults = system.run("useradd", &["--defaults"])?;
    let base = defaults.lines().find_map(|line| line.strip_prefix("HOME=")).unwrap_or("/home");
    let home = system.path(user.home.clone().unwrap_or(format!("{base}/{name}")));
    if !home.exists() {
        changes.make_folders(home.parent().unwrap_or(&home))?;
        changes.save_listing(&home)?;
    }
    changes.save(&system.path(format!("/var/mail/{name}")))?;
    if user.primary_group.is_none() && is_missing(&name) {
        changes.note(&Change::Group(name.clone()))?;
    }
    changes.note(&Change::User(name.clone()))?;
    let options = [
        ("comment", user.gecos.clone()),
        ("groups", (!user.groups.is_empty()).then(|| user.groups.join(","))),
        ("home-dir", user.home.clone()),
        ("gid", user.primary_group.clone()),
        ("shell", user.shell.clone()),
    ];
    let options =
        Vec::from_iter(options.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))));
    let arguments = options.iter().map(String::as_str).chain(["--create-home", name]);
    system.run("useradd", &Vec::from_iter(arguments))?;
    if let Some(hash) = &user.password_hash {
        // On a command line, every user could read it.
        system.feed("chpasswd", &["--encrypted"], &format!("{name}:{hash}\n"))?;
    }
    Ok(())
}

/// An account without a password is never unlocked.
fn set_lock(changes: &Changes, User { name, is_locked, .. }: &User) -> Result<()> {
    let system = &changes.system;
    let Some(old) = system.row("/etc/shadow", name).and_then(|row| row.into_iter().nth(1)) else {
        return Ok(());
    };
    let (flag, new) = match old.strip_prefix('!') {
        None if *is_locked => ("--lock", format!("!{old}")),
        Some(hash) if !is_locked && !["", "!"].contains(&hash) => ("--unlock", hash.into()),
        _ => return Ok(()),
    };
    let [old, new] = [old, new].map(|hash| format!("{name}:{hash}:"));
    changes.save_part(&system.path("/etc/shadow"), old.as_bytes(), new.as_bytes())?;
    system.run("usermod", &[flag, name]).map(drop)
}

fn allow_sudo(changes: &Changes, User { name, sudo, .. }: &User) -> Result<()> {
    let system = &changes.system;
    // Without sudo there is no such file. Its package brings one that reads the folder, and would ask before it replaced ours.
    let main = system.read("/etc/sudoers");
    if system.has("/etc/sudoers")
        && !main.lines().any(|line| line.trim().get(1..) == Some("includedir /etc/sudoers.d"))
    {
        changes.append(&system.path("/etc/sudoers"), "#includedir /etc/sudoers.d\n", 0o440)?;
    }
    let folder = system.path("/etc/sudoers.d");
    changes.make_folders(&folder)?;
    changes.note(&Change::Access { path: folder.clone(), access: Access::of(&folder)? })?;
    fs::set_permissions(folder, Permissions::from_mode(0o750))?;
    // Unquoted, `ALL` and `Defaults` would be sudo's own words.
    let who =
        if name.starts_with(|c: char| c.is_ascii_uppercase()) { format!("\"{name}\"") } else { name.clone() };
    let rules: String = sudo.iter().map(|rule| format!("{who} {rule}\n")).collect();
    changes.append(&system.path(SUDOERS), &format!("\n# User rules for {name}\n{rules}"), 0o440)
}

fn authorize(changes: &Changes, User { name, keys, .. }: &User) -> Result<()> {
    let system = &changes.system;
    let row = system.row("/etc/passwd", name).unwrap_or_default();
    let account = || Some((row.get(2)?.parse().ok()?, row.get(3)?.parse().ok()?, row.get(5)?));
    let (user, group, home) = account().context("a user is not in /etc/passwd")?;
    // cloud-init gives even a user without keys the file for them.
    if keys.is_empty() && !system.path(home).is_dir() {
        return Ok(());
    }
    let give = |path: &Path, mode| {
        chown(path, Some(user), Some(group))?;
        fs::set_permissions(path, Permissions::from_mode(mode))
    };
    let folder = system.path(home).join(".ssh");
    let file = folder.join("authorized_keys");
    // The user could lead root to any file with one.
    ensure!(!folder.is_symlink() && !file.is_symlink(), "{} is behind a link; remove that", file.display());
    if changes.make_folders(&folder)?.contains(&folder) {
        give(&folder, 0o700)?;
    }
    let (was_there, old) = (file.exists(), system.read(format!("{home}/.ssh/authorized_keys")));
    let new = keys.iter().filter(|key| !old.lines().any(|line| line == *key));
    changes.append(&file, &String::from_iter(new.map(|key| format!("{key}\n"))), 0o600)?;
    if !was_there {
        give(&file, 0o600)?;
    }
    Ok(())
}

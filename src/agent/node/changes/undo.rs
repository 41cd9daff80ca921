//! Undoes one change. It may never have been made, or be undone already.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::entry::{Access, Change, places_of};
use crate::{
    agent::node::{
        network,
        system::{System, names_in},
    },
    crypto::private_file::{remove_file, sync_folder_of, unfinished, write_as},
};

pub fn undo(system: &System, change: &Change, saved: &Path) -> Result<()> {
    let failed = |path: &PathBuf| format!("cannot restore {}", path.display());
    match change {
        Change::Made(path) => remove_made(path),
        Change::Replaced { path, access } => {
            let content = fs::read(saved).with_context(|| failed(path))?;
            restore(system, path, &content, *access).with_context(|| failed(path))
        }
        Change::ReplacedLink { path, target } => {
            remove_made(path)?;
            symlink(target, path).with_context(|| failed(path))
        }
        Change::Edited { path, old, new, count } if path.is_file() => {
            let mut content = fs::read(path).with_context(|| failed(path))?;
            let places = places_of(new, &content);
            let Some(&at) = places.last().filter(|_| places.len() > *count) else { return Ok(()) };
            // An addition that ended the last line leaves that end, if more has followed.
            let ended_a_line = old.is_empty()
                && new.starts_with(b"\n")
                && content[..at].last().is_some_and(|it| *it != b'\n');
            let kept = usize::from(ended_a_line && at + new.len() < content.len());
            content.splice(at + kept..at + new.len(), old.iter().copied());
            rewrite(system, path, &content)
        }
        Change::Access { path, access } if Access::of(path).is_ok_and(|now| now != *access) => {
            access.give_to(path).with_context(|| failed(path))
        }
        Change::Filled { path, kept: None } => remove_tree(system, path),
        Change::Filled { path, kept: Some(kept) } => {
            let mut added = names_in(path).into_iter().filter(|name| !kept.contains(name));
            added.try_for_each(|name| remove_tree(system, &path.join(name)))
        }
        Change::Mounted { path, count } => {
            let now = system.mount_points().iter().filter(|point| *point == path).count();
            // What is busy, as containerd's disk is, goes once its user has restarted.
            let point = &path.to_string_lossy();
            let unmount =
                |_| system.run("umount", &[point]).or_else(|_| system.run("umount", &["--lazy", point]));
            (*count..now).map(unmount).try_for_each(|outcome| outcome.map(drop))
        }
        Change::User(name) if system.row("/etc/passwd", name).is_some() => {
            // It fails unless the user is logged in.
            let _ = system.run("loginctl", &["terminate-user", name]);
            system.run("userdel", &["--force", name]).map(drop)
        }
        Change::Group(name) if is_removable(system, name) => system.run("groupdel", &[name]).map(drop),
        Change::SwapOff => {
            // A device may have gone since, and the next boot tries again.
            let _ = system.run("swapon", &["--all"]);
            Ok(())
        }
        Change::Enabled(unit) if system.systemctl(&["is-enabled", unit]).is_ok() => {
            // It is not stopped, since something of the owner's may be using it.
            system.systemctl(&["disable", unit]).map(drop)
        }
        // systemd cannot stop a unit that someone has removed already.
        Change::Started(unit) => match system.systemctl(&["stop", unit]) {
            Err(error) if system.systemctl(&["is-active", unit]).is_ok() => Err(error),
            _ => Ok(()),
        },
        Change::Address(address) => network::lasting::remove(system, *address),
        Change::Configured(unit) if system.has_systemd() => {
            system.systemctl(&["daemon-reload"])?;
            // The unit may have gone with its settings, and the owner's own may never have worked.
            let _ = system.systemctl(&["try-restart", unit]);
            Ok(())
        }
        Change::Units if system.has_systemd() => system.systemctl(&["daemon-reload"]).map(drop),
        Change::Network(baseline) => network::restore(system, baseline),
        Change::Edited { .. }
        | Change::Access { .. }
        | Change::User(_)
        | Change::Group(_)
        | Change::Enabled(_)
        | Change::Units
        | Change::Configured(_) => Ok(()),
    }
}

/// The owner may have given the group to a user of their own since.
fn is_removable(system: &System, group: &str) -> bool {
    let id = system.row("/etc/group", group).and_then(|row| row.into_iter().nth(2));
    id.is_some_and(|id| system.read("/etc/passwd").lines().all(|user| user.split(':').nth(3) != Some(&id)))
}

/// Gives a file other content in one step. Its owner and mode stay, and so does a link to it.
pub fn rewrite(system: &System, path: &Path, content: &[u8]) -> Result<()> {
    let rewrite = || restore(system, &path.canonicalize()?, content, Access::of(path)?);
    rewrite().with_context(|| format!("cannot write {}", path.display()))
}

fn restore(system: &System, path: &Path, content: &[u8], access: Access) -> Result<()> {
    if path.is_file() && fs::read(path)? == content && Access::of(path)? == access {
        return Ok(());
    }
    if system.mount_points().iter().any(|point| point == path) {
        // A file that is mounted, as `/etc/hosts` is in a container, cannot be replaced.
        fs::write(path, content)?;
        access.give_to(path)?;
    } else {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        write_as(path, content, |new| access.give_to(new))?;
    }
    system.relabel(path)
}

fn remove_made(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        let _ = fs::remove_dir(path);
    } else {
        remove_file(&unfinished(path))?;
        remove_file(path)?;
    }
    let _ = sync_folder_of(path);
    Ok(())
}

/// Never reaches into a mount, which may be a volume with someone's data.
fn remove_tree(system: &System, path: &Path) -> Result<()> {
    if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return remove_made(path);
    }
    let real = path.canonicalize()?;
    if let Some(point) = system.mount_points().iter().find(|point| point.starts_with(&real)) {
        // A disk that a command of the bootstrap has mounted here is not the agent's to wipe.
        if *point == real {
            return Ok(());
        }
        bail!("{} is still mounted; unmount it", point.display());
    }
    fs::remove_dir_all(path).with_context(|| format!("cannot remove {}", path.display()))?;
    Ok(sync_folder_of(path)?)
}

//! Changes the box so that a cleaning can undo it. Each change is on disk before it is made.
//!
//! The entries are numbered files in a folder, since `node prepare` adds to them from a process of its own.

mod entry;
#[cfg(test)]
mod tests;
mod undo;

use std::{
    cell::Cell,
    fs::{self, DirBuilder},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use self::entry::places_of;
pub use self::entry::{Access, Change};
use super::system::{System, names_in};
use crate::crypto::private_file::{remove_file, sync_folder_of, write_private, write_with_mode};

/// Names the folder to a bootstrap's commands.
pub const FOLDER_VARIABLE: &str = "HOSTGATE_CHANGES";

pub struct Changes {
    pub system: System,
    /// `None` if nothing is recorded.
    folder: Option<PathBuf>,
    last: Cell<u32>,
}

impl Changes {
    pub fn new(system: System, folder: Option<PathBuf>) -> Self {
        let last = folder.as_deref().and_then(|folder| numbers_in(folder).pop());
        Self { system, folder, last: last.unwrap_or(0).into() }
    }

    pub fn note(&self, change: &Change) -> Result<()> {
        self.note_with(change, None)
    }

    fn note_with(&self, change: &Change, content: Option<&[u8]>) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        if self.last.get() == 0 {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.with_context(|| format!("cannot make {}", folder.display()))?;
            sync_folder_of(folder)?;
        }
        self.last.set(self.last.get() + 1);
        let (entry, saved) = files_of(folder, self.last.get());
        content.map(|content| write_private(&saved, content)).transpose()?;
        write_private(&entry, &serde_json::to_vec(change)?)
    }

    /// The paths that were not there before.
    pub fn made(&self) -> Result<Vec<PathBuf>> {
        let Some(folder) = &self.folder else { return Ok(Vec::new()) };
        let mut made = Vec::new();
        for number in numbers_in(folder) {
            if let Change::Made(path) = read(&files_of(folder, number).0)? {
                made.push(path);
            }
        }
        Ok(made)
    }

    /// The last change first. It can be cut off, or fail, and be called again.
    pub fn undo(&self) -> Result<()> {
        let Some(folder) = self.folder.as_deref().filter(|folder| folder.exists()) else { return Ok(()) };
        for number in numbers_in(folder).into_iter().rev() {
            let (entry, saved) = files_of(folder, number);
            undo::undo(&self.system, &read(&entry)?, &saved)?;
            remove_file(&entry)?;
            sync_folder_of(&entry)?;
        }
        fs::remove_dir_all(folder).with_context(|| format!("cannot remove {}", folder.display()))
    }

    /// Before this path is written. A link is saved as a link, and a device or pipe not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        let save = || match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => self.note(&Change::Made(path.into())),
            Err(error) => Err(error.into()),
            Ok(found) if found.is_symlink() => {
                self.note(&Change::ReplacedLink { path: path.into(), target: path.read_link()? })
            }
            Ok(found) if found.is_file() => {
                let change = Change::Replaced { path: path.into(), access: Access::of(path)? };
                self.note_with(&change, Some(&fs::read(path)?))
            }
            Ok(_) => Ok(()),
        };
        save().with_context(|| format!("cannot save {}", path.display()))
    }

    /// Before `old` becomes `new` in this file. For an addition at its end, `old` is empty.
    pub fn save_part(&self, path: &Path, old: &[u8], new: &[u8]) -> Result<()> {
        if !path.is_file() {
            return self.save(path);
        }
        let content = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let count = places_of(new, &content).len();
        self.note(&Change::Edited { path: path.into(), old: old.into(), new: new.into(), count })
    }

    /// Before others put things into this folder, all of which are to go.
    pub fn save_listing(&self, path: &Path) -> Result<()> {
        self.note(&Change::Filled { path: path.into(), kept: path.exists().then(|| names_in(path)) })
    }

    /// Returns those that were missing, each after its parent.
    pub fn make_folders(&self, path: &Path) -> Result<Vec<PathBuf>> {
        let mut missing: Vec<PathBuf> = path
            .ancestors()
            .take_while(|folder| folder.symlink_metadata().is_err())
            .map(Into::into)
            .collect();
        missing.reverse();
        for folder in &missing {
            self.note(&Change::Made(folder.clone()))?;
            fs::create_dir(folder).with_context(|| format!("cannot make {}", folder.display()))?;
            self.system.relabel(folder)?;
        }
        Ok(missing)
    }

    /// Makes or replaces a whole file, in one step.
    pub fn write(&self, path: &Path, content: &(impl AsRef<[u8]> + ?Sized), mode: u32) -> Result<()> {
        self.make_folders(path.parent().unwrap_or(path))?;
        self.save(path)?;
        write_with_mode(path, content.as_ref(), mode)?;
        self.system.relabel(path)
    }

    /// The same, but a file that the owner edits afterwards is theirs, and is not put back.
    pub fn update(&self, path: &Path, content: &str, mode: u32) -> Result<()> {
        if !path.symlink_metadata().is_ok_and(|found| found.is_file()) {
            return self.write(path, content, mode);
        }
        self.save_part(path, &fs::read(path)?, content.as_bytes())?;
        undo::rewrite(&self.system, path, content.as_bytes())
    }

    /// Adds whole lines to a file, in one step. A new file gets this mode.
    pub fn append(&self, path: &Path, lines: &str, mode: u32) -> Result<()> {
        if !path.exists() {
            self.write(path, "", mode)?;
        }
        if lines.is_empty() {
            return Ok(());
        }
        let mut content = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let start = if content.last().is_some_and(|last| *last != b'\n') { "\n" } else { "" };
        let added = format!("{start}{lines}");
        self.save_part(path, b"", added.as_bytes())?;
        content.extend(added.as_bytes());
        undo::rewrite(&self.system, path, &content)
    }

    /// Turns these lines of a file into comments.
    pub fn comment_out(&self, path: &Path, is_chosen: impl Fn(&str) -> bool) -> Result<()> {
        let old = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut new = Vec::new();
        for line in old.split_inclusive(|byte| *byte == b'\n') {
            if is_chosen(&String::from_utf8_lossy(line)) {
                const MARK: &[u8] = b"# Turned off by hostgate: ";
                let text = line.trim_ascii_end();
                self.save_part(path, text, &[MARK, text].concat())?;
                new.extend(MARK);
            }
            new.extend(line);
        }
        if new == old { Ok(()) } else { undo::rewrite(&self.system, path, &new) }
    }

    /// Has systemd start the unit at each boot.
    pub fn enable(&self, unit: &str) -> Result<()> {
        if self.system.systemctl(&["is-enabled", unit]).is_err() {
            self.note(&Change::Enabled(unit.into()))?;
            self.system.systemctl(&["enable", unit])?;
        }
        Ok(())
    }
}

fn numbers_in(folder: &Path) -> Vec<u32> {
    names_in(folder).iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok()).collect()
}

/// An entry, and the content that it has saved.
fn files_of(folder: &Path, number: u32) -> (PathBuf, PathBuf) {
    (folder.join(format!("{number:06}.json")), folder.join(format!("{number:06}.saved")))
}

fn read(entry: &Path) -> Result<Change> {
    let json = fs::read(entry).with_context(|| format!("cannot read {}", entry.display()))?;
    // The parser's own message can quote the entry.
    serde_json::from_slice(&json).ok().with_context(|| {
        format!("{} is damaged, or of a later agent; undo it by hand and remove it", entry.display())
    })
}

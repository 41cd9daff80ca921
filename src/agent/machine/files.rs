//! Writes the files of a cloud-config as cloud-init does, and takes them away again.

use std::{
    collections::BTreeSet,
    fs::{self, OpenOptions, Permissions},
    io::{ErrorKind, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::fs::OFlags;

use super::cloud_config::File;
use crate::{api::text::quoted, crypto::private_file::remove_file};

/// The files and folders that writing these would create, each after its parent.
pub fn to_create(root: &Path, files: &[File]) -> BTreeSet<PathBuf> {
    files.iter().flat_map(|file| missing(&root.join(&file.path))).collect()
}

fn missing(path: &Path) -> Vec<PathBuf> {
    let is_missing =
        |path: &&Path| path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    path.ancestors().take_while(is_missing).map(Into::into).collect()
}

pub fn write(root: &Path, file: &File) -> Result<()> {
    let path = root.join(&file.path);
    let write = || -> Result<()> {
        let id = |name: &Option<String>, table| {
            name.as_ref().map(|name| id_of(name, &root.join(table))).transpose()
        };
        let (user, group) = (id(&file.user, "etc/passwd")?, id(&file.group, "etc/group")?);
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        let mut options = OpenOptions::new();
        // A pipe at that path must not hang the agent.
        options.create(true).write(true).mode(0o600).custom_flags(OFlags::NONBLOCK.bits().cast_signed());
        let mut opened = options.append(file.append).truncate(!file.append).open(&path)?;
        // The mode first, as under cloud-init, so that the owner clears a setuid bit. The content comes last.
        opened.set_permissions(Permissions::from_mode(file.mode))?;
        fchown(&opened, user, group)?;
        Ok(opened.write_all(&file.content)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn id_of(name: &str, table: &Path) -> Result<u32> {
    let rows = fs::read(table).with_context(|| format!("cannot read {}", table.display()))?;
    let rows = String::from_utf8_lossy(&rows);
    let fields = rows.lines().find_map(|row| row.strip_prefix(name)?.strip_prefix(':'));
    let id = fields.and_then(|fields| fields.split(':').nth(1)).unwrap_or(name);
    id.parse().ok().with_context(|| {
        format!(
            "its owner {} is not in {}; add it in bootCommands, or in the image",
            quoted(name),
            table.display()
        )
    })
}

/// Leaves a folder that holds something else by now, or is a mount point.
pub fn remove_created(created: &[PathBuf]) -> Result<()> {
    for path in created.iter().rev() {
        if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let _ = fs::remove_dir(path);
        } else {
            remove_file(path)?;
        }
    }
    Ok(())
}

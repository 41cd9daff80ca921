//! Files that hold secrets.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::Context;

/// Replaces a file in one step. It has mode 0600, and survives a power cut once this returns.
pub fn write_private(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    write_with_mode(path, contents, 0o600)
}

/// The same, with another mode.
pub fn write_with_mode(path: &Path, contents: &[u8], mode: u32) -> anyhow::Result<()> {
    write_as(path, contents, |new| fs::set_permissions(new, Permissions::from_mode(mode)))
}

/// The same. `finish` gives the new file its owner and mode, before it takes the old one's place.
pub fn write_as(
    path: &Path,
    contents: &[u8],
    finish: impl Fn(&Path) -> io::Result<()>,
) -> anyhow::Result<()> {
    let new = unfinished(path);
    let write = || -> io::Result<()> {
        let _ = fs::remove_file(&new);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&new)?;
        file.write_all(contents)?;
        finish(&new)?;
        file.sync_all()?;
        fs::rename(&new, path)?;
        sync_folder_of(path)
    };
    let written = write().inspect_err(|_| drop(fs::remove_file(&new)));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Where a file is until it is whole. The name is fixed, so that the next write removes what a power cut has left.
pub fn unfinished(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.new", path.file_name().unwrap_or_default().display()))
}

/// So that a power cut neither loses this name, nor brings it back.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    File::open(path.parent().unwrap_or(&path))?.sync_all()
}

/// Brings a file, or a folder with all in it, onto the disk. A `sync` of all disks could wait for a dead NFS server.
pub fn sync(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync(&entry?.path()))?;
    }
    if path.exists() {
        File::open(path)?.sync_all()?;
        sync_folder_of(path)?;
    }
    Ok(())
}

/// A folder that is not there counts as removed.
pub fn remove_folder(folder: &Path) -> anyhow::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", folder.display())),
    }
}

/// A file that is not there counts as removed.
pub fn remove_file(path: &Path) -> anyhow::Result<()> {
    let is_absent =
        |error: &io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    // A read-only file system refuses even to remove what is not there.
    let removed = path.symlink_metadata().and_then(|_| fs::remove_file(path));
    removed
        .or_else(|error| if is_absent(&error) { Ok(()) } else { Err(error) })
        .with_context(|| format!("cannot remove {}", path.display()))
}

//! Files that hold secrets.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use anyhow::Context;

/// Replaces a file in one step. It has mode 0600, and survives a power cut once this returns.
pub fn write_private(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    write_with_mode(path, contents, 0o600)
}

/// The same, with another mode.
pub fn write_with_mode(path: &Path, contents: &[u8], mode: u32) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        // tempfile's own calls put the random name into their errors, so that one fault would look like many.
        let create = |path: &Path| File::options().write(true).create_new(true).mode(0o600).open(path);
        let mut file = tempfile::Builder::new().make_in(folder, create)?;
        file.as_file_mut().write_all(contents)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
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

//! The files that a new binary must not be able to spoil for the old one.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    agent::{machine::CHANGES, node::system::names_in},
    crypto::private_file::{remove_file, write_private},
};

/// The others are made anew, or belong to a job that goes on.
const FILES: [&str; 3] = ["state.json", "machine.json", "handover.json"];

pub fn take(state_dir: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let changes = names_in(&state_dir.join(CHANGES)).into_iter().filter(|name| !name.starts_with('.'));
    let files = FILES.map(PathBuf::from).into_iter().chain(changes.map(|name| Path::new(CHANGES).join(name)));
    let present = files.filter(|file| state_dir.join(file).exists());
    present.map(|file| Ok((file.clone(), BASE64_STANDARD.encode(fs::read(state_dir.join(file))?)))).collect()
}

/// A change that a running job has noted since then stays.
pub fn put_back(state_dir: &Path, saved: &BTreeMap<PathBuf, String>) -> Result<()> {
    let mut absent = FILES.into_iter().filter(|file| !saved.contains_key(Path::new(file)));
    absent.try_for_each(|file| remove_file(&state_dir.join(file)))?;
    for (file, contents) in saved {
        let (path, contents) = (state_dir.join(file), BASE64_STANDARD.decode(contents)?);
        if fs::read(&path).ok().as_ref() != Some(&contents) {
            make_folder(&path.with_file_name(""))?;
            write_private(&path, &contents)?;
        }
    }
    Ok(())
}

pub fn make_folder(folder: &Path) -> Result<()> {
    Ok(DirBuilder::new().recursive(true).mode(0o700).create(folder)?)
}

//! Copies of the files that kubeadm is about to write. It syncs none, so a power cut can leave them empty.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    agent::node::system::{System, names_in},
    crypto::private_file::{remove_folder, write_with_mode},
};

#[derive(Clone)]
pub struct Backup {
    pub system: System,
    pub folder: PathBuf,
}

impl Backup {
    /// In place of an earlier one. A file that is not there is left out.
    pub fn take(&self, files: &[String]) -> Result<()> {
        self.discard()?;
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder.join("files"))?;
        let mut present = files.iter().filter(|file| self.system.has(file));
        present.try_for_each(|file| copy(&self.system.path(file), &self.copy_of(file)))
    }

    pub fn discard(&self) -> Result<()> {
        remove_folder(&self.folder)
    }

    pub fn copy_of(&self, file: &str) -> PathBuf {
        self.folder.join("files").join(file.replace('/', ":"))
    }

    pub fn differs(&self, file: &str) -> bool {
        fs::read(self.copy_of(file)).ok() != fs::read(self.system.path(file)).ok()
    }

    /// Puts back the chosen files, unless they are as they were.
    pub fn restore(&self, is_chosen: impl Fn(&str) -> bool) -> Result<()> {
        let files = names_in(&self.folder.join("files")).into_iter().map(|name| name.replace(':', "/"));
        let mut chosen = files.filter(|file| file.starts_with('/') && is_chosen(file) && self.differs(file));
        chosen.try_for_each(|file| copy(&self.copy_of(&file), &self.system.path(&file)))
    }

    /// Puts back those that are missing or empty.
    pub fn mend(&self) -> Result<()> {
        self.restore(|file| self.system.read(file).trim_matches('\0').is_empty())
    }
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let contents = fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
    write_with_mode(to, &contents, from.metadata()?.permissions().mode())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mending_puts_back_only_what_a_power_cut_has_lost() {
        let root = tempfile::tempdir().unwrap();
        let system = System { root: root.path().into() };
        let files = ["/gone", "/empty", "/zeroed", "/new"].map(String::from);
        files.iter().for_each(|file| fs::write(system.path(file), "old").unwrap());
        let backup = Backup { system: system.clone(), folder: system.path("backup") };
        backup.take(&[&files[..], &["/never".into()]].concat()).unwrap();
        fs::remove_file(system.path("/gone")).unwrap();
        for (file, text) in [("/empty", ""), ("/zeroed", "\0\0"), ("/new", "new")] {
            fs::write(system.path(file), text).unwrap();
        }
        backup.mend().unwrap();
        assert_eq!(files.each_ref().map(|file| system.read(file)), ["old", "old", "old", "new"]);
        backup.restore(|_| true).unwrap();
        assert_eq!(system.read("/new"), "old");
        assert!(!system.has("/never"));
    }
}

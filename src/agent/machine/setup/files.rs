//! `write_files`.

use std::{
    fs::{OpenOptions, Permissions},
    io::Write,
    os::unix::fs::{OpenOptionsExt, PermissionsExt, chown, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::fs::OFlags;

use crate::{
    agent::{
        machine::cloud_config::File,
        node::{
            changes::{Access, Change, Changes},
            system::System,
        },
    },
    api::text::quoted,
};

pub fn write(changes: &Changes, file: &File) -> Result<()> {
    let system = &changes.system;
    let named = system.path(&file.path);
    let write = || -> Result<()> {
        let id =
            |name: &Option<String>, table| name.as_ref().map(|name| id_of(system, name, table)).transpose();
        let (user, group) = (id(&file.user, "/etc/passwd")?, id(&file.group, "/etc/group")?);
        for folder in changes.make_folders(named.parent().unwrap_or(&named))? {
            chown(folder, user, group)?;
        }
        let path = behind_links(&named);
        save(changes, &path, file)?;
        let mut options = OpenOptions::new();
        // A pipe at that path must not hang the agent.
        options.create(true).write(true).mode(0o600).custom_flags(OFlags::NONBLOCK.bits().cast_signed());
        let mut opened = options.append(file.append).truncate(!file.append).open(&path)?;
        // The mode first, as under cloud-init, so that the owner clears a setuid bit. The content comes last.
        opened.set_permissions(Permissions::from_mode(file.mode))?;
        fchown(&opened, user, group)?;
        opened.write_all(&file.content)?;
        system.relabel(&path)
    };
    write().with_context(|| format!("cannot write {}", named.display()))
}

fn save(changes: &Changes, path: &Path, file: &File) -> Result<()> {
    if path.starts_with(changes.system.path("/proc")) || path.starts_with(changes.system.path("/sys")) {
        // The kernel's own files cannot be put back, and a reboot resets them.
        Ok(())
    } else if file.append && path.is_file() {
        changes.note(&Change::Access { path: path.into(), access: Access::of(path)? })?;
        changes.save_part(path, b"", &file.content)
    } else {
        changes.save(path)
    }
}

/// Also where the last link leads to nothing yet.
fn behind_links(path: &Path) -> PathBuf {
    let next = |path: &PathBuf| Some(path.parent()?.join(path.read_link().ok()?));
    std::iter::successors(Some(path.into()), next).take(40).last().unwrap_or_default()
}

fn id_of(system: &System, name: &str, table: &str) -> Result<u32> {
    let id = system.row(table, name).and_then(|fields| fields.into_iter().nth(2));
    id.as_deref().unwrap_or(name).parse().ok().with_context(|| {
        format!(
            "its owner {} is not in {table}; files come before users, so add it in bootCommands",
            quoted(name)
        )
    })
}

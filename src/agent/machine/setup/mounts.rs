//! `mounts`.

use anyhow::Result;

use crate::agent::{
    machine::cloud_config::Mount,
    node::{
        changes::{Change, Changes},
        system::System,
    },
};

pub fn apply(changes: &Changes, mounts: &[Mount]) -> Result<()> {
    if mounts.is_empty() {
        return Ok(());
    }
    let system = &changes.system;
    changes.note(&Change::Units)?;
    let points = Vec::from_iter(
        mounts.iter().filter(|it| it.target.starts_with('/')).map(|it| system.path(&it.target)),
    );
    points.iter().try_for_each(|point| changes.make_folders(point).map(drop))?;
    let lines: String = mounts.iter().map(|mount| line(&device(system, &mount.source), mount)).collect();
    for point in points {
        let path = point.canonicalize()?;
        let count = system.mount_points().iter().filter(|mounted| **mounted == path).count();
        changes.note(&Change::Mounted { path, count })?;
    }
    changes.append(&system.path("/etc/fstab"), &lines, 0o644)?;
    // Only these, so that a broken line of the owner's does not fail the run.
    system.feed("mount", &["--all", "--fstab", "/dev/stdin"], &lines)?;
    if system.has_systemd() {
        system.systemctl(&["daemon-reload"])?;
    }
    Ok(())
}

/// To cloud-init, `sdb` is `/dev/sdb`, or its first partition if it has one.
fn device(system: &System, source: &str) -> String {
    let name = source.strip_prefix("/dev/").unwrap_or(source);
    let names = ["1", "p1", ""].map(|partition| format!("{name}{partition}"));
    let is_disk = !name.contains('/') && system.has(format!("/sys/block/{name}"));
    let candidates = if is_disk { &names[..] } else { &names[2..] };
    let is_there = |it: &&String| {
        !it.contains('/')
            && system.has(format!("/sys/class/block/{it}"))
            && (**it == name || system.has(format!("/sys/block/{name}/{it}")))
    };
    candidates.iter().find(is_there).map_or(source.into(), |found| format!("/dev/{found}"))
}

fn line(source: &str, Mount { target, kind, options, dump, pass, .. }: &Mount) -> String {
    let options = format!("{options},comment=cloudconfig");
    let escaped = |field: &str| {
        let escape = |c: char| {
            if c.is_ascii_whitespace() || c == '\\' { format!("\\{:03o}", c as u32) } else { c.into() }
        };
        field.chars().map(escape).collect::<String>()
    };
    let source = escaped(source);
    let source = source.strip_prefix('#').map_or(source.clone(), |rest| format!("\\043{rest}"));
    format!("{source}\t{}\n", [target, kind, &options, dump, pass].map(|field| escaped(field)).join("\t"))
}

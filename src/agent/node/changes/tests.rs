use std::{
    collections::BTreeMap,
    os::unix::fs::{PermissionsExt, symlink},
};

use super::*;

/// Each path's mode, and its content or target.
fn listing(folder: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let describe = |path: PathBuf| {
        let target = path.read_link().map(|target| target.into_os_string().into_encoded_bytes());
        let content = target.or_else(|_| fs::read(&path)).unwrap_or_default();
        (path.clone(), (path.symlink_metadata().unwrap().permissions().mode(), content))
    };
    glob::glob(&format!("{}/**/*", folder.display())).unwrap().map(|path| describe(path.unwrap())).collect()
}

fn a_box() -> (tempfile::TempDir, System) {
    let folder = tempfile::tempdir().unwrap();
    let system = System { root: folder.path().canonicalize().unwrap().join("root") };
    fs::create_dir_all(system.path("etc/cni")).unwrap();
    for (path, content) in [("etc/fstab", "a swap\nb ext4"), ("etc/hosts", "twice\n"), ("etc/cni/own", "own")]
    {
        fs::write(system.path(path), content).unwrap();
    }
    symlink("/dev/null", system.path("etc/masked")).unwrap();
    (folder, system)
}

fn changes_of(system: &System) -> Changes {
    Changes::new(system.clone(), Some(system.root.with_file_name("changes")))
}

const STEPS: [fn(&Changes, &System) -> Result<()>; 9] = [
    |changes, system| changes.save_listing(&system.path("etc/cni")),
    |changes, system| changes.save_listing(&system.path("var")),
    |_, system| {
        Ok(["etc/cni/new/deep", "var/deep"].iter().try_for_each(|it| fs::create_dir_all(system.path(it)))?)
    },
    |changes, system| changes.comment_out(&system.path("etc/fstab"), |line| line.contains("swap")),
    |changes, system| changes.append(&system.path("etc/fstab"), "c xfs\n", 0o600),
    |changes, system| changes.append(&system.path("etc/hosts"), "twice\n", 0o600),
    |changes, system| changes.write(&system.path("etc/masked"), "unit", 0o644),
    |changes, system| changes.write(&system.path("opt/deep/file"), "first", 0o600),
    |changes, system| changes.update(&system.path("etc/cni/own"), "second", 0o600),
];

#[test]
fn a_run_and_its_undoing_can_each_be_cut_off_at_any_step() {
    for done in 0..=STEPS.len() {
        let (_folder, system) = a_box();
        let before = listing(&system.root);
        STEPS[..done].iter().for_each(|step| step(&changes_of(&system), &system).unwrap());
        assert_eq!(listing(&system.root) == before, done < 3);
        // On disk, and never made.
        changes_of(&system).save_part(&system.path("etc/hosts"), b"", b"twice\n").unwrap();
        let folder = system.root.with_file_name("changes");
        // Each is undone twice, as when the power fails before its entry is removed.
        for number in numbers_in(&folder).into_iter().rev() {
            let (entry, saved) = files_of(&folder, number);
            (0..2).for_each(|_| undo::undo(&system, &read(&entry).unwrap(), &saved).unwrap());
            fs::remove_file(entry).unwrap();
        }
        changes_of(&system).undo().unwrap();
        assert_eq!((listing(&system.root), folder.exists()), (before, false));
    }
}

#[test]
fn what_others_have_added_to_an_edited_file_stays() {
    let (_folder, system) = a_box();
    STEPS.iter().for_each(|step| step(&changes_of(&system), &system).unwrap());
    assert_eq!(system.read("etc/fstab"), "# Turned off by hostgate: a swap\nb ext4\nc xfs\n");
    fs::write(system.path("etc/fstab"), format!("first\n{}last\n", system.read("etc/fstab"))).unwrap();
    fs::write(system.path("etc/cni/own"), "edited").unwrap();
    changes_of(&system).undo().unwrap();
    assert_eq!(system.read("etc/cni/own"), "edited");
    assert_eq!(system.read("etc/fstab"), "first\na swap\nb ext4\nlast\n");
}

#[test]
fn a_folder_with_a_mount_in_it_is_not_emptied() {
    let (_folder, system) = a_box();
    changes_of(&system).save_listing(&system.path("var")).unwrap();
    ["var/a volume/data", "proc/self"].iter().for_each(|it| fs::create_dir_all(system.path(it)).unwrap());
    fs::write(system.path("proc/self/mounts"), "nas:/ /var/a\\040volume nfs rw 0 0\n").unwrap();
    assert!(changes_of(&system).undo().unwrap_err().to_string().contains("a volume is still mounted"));
    assert!(system.has("var/a volume/data"));
}

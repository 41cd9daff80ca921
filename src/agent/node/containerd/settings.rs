//! Edits containerd's `config.toml`, in whichever version it is. Its other settings and its comments stay.

use anyhow::{Context, Result, anyhow};
use toml_edit::{DocumentMut, Item, Table, TableLike, value};

pub const CNI_PROGRAMS: &str = "/opt/cni/bin";
const RUNC: &str = "io.containerd.runc.v2";

pub struct Fitted {
    pub text: String,
    /// What was wrong, each to follow "containerd".
    pub faults: Vec<&'static str>,
    /// Where it looked for CNI programs until now.
    pub old_cni_programs: Option<String>,
}

fn table<'a>(parent: &'a mut dyn TableLike, path: &[&str]) -> Result<&'a mut dyn TableLike> {
    path.iter().try_fold(parent, |parent, name| {
        if !parent.contains_key(name) {
            let mut new = Table::new();
            new.set_implicit(true);
            parent.insert(name, Item::Table(new));
        }
        parent
            .get_mut(name)
            .and_then(Item::as_table_like_mut)
            .with_context(|| format!("its `{name}` is not a table"))
    })
}

pub fn fit(text: &str) -> Result<Fitted> {
    // The parser's own message quotes the line, which may hold a registry's password.
    let mut file: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| {
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        anyhow!("line {} is not valid TOML", before.matches('\n').count() + 1)
    })?;
    let mut faults = Vec::new();
    if let Some(disabled) = file.get_mut("disabled_plugins").and_then(Item::as_array_mut) {
        let count = disabled.len();
        disabled.retain(|name| !name.as_str().is_some_and(|name| name.split('.').any(|part| part == "cri")));
        faults.extend((disabled.len() < count).then_some("has its CRI turned off"));
    }
    // Without a version it is 1, which is deprecated, and differs only in the names of plugins.
    let names_plugins =
        |key| file.get(key).is_some_and(|it| it.as_array().is_none_or(|list| !list.is_empty()));
    if !["version", "plugins", "disabled_plugins", "required_plugins"].into_iter().any(names_plugins) {
        file.insert("version", value(2));
    }
    let plugin = match file.get("version").and_then(Item::as_integer) {
        None | Some(..=1) => "cri",
        Some(2) => "io.containerd.grpc.v1.cri",
        Some(_) => "io.containerd.cri.v1.runtime",
    };
    let cri = table(file.as_table_mut(), &["plugins", plugin])?;
    if use_systemds_cgroups(cri)? {
        faults.push("does not use systemd's cgroup driver");
    }
    let cni = table(cri, &["cni"])?;
    let old_cni_programs = point_at_cni_programs(cni);
    faults.extend(old_cni_programs.is_some().then_some("does not look for CNI programs in /opt/cni/bin"));
    Ok(Fitted { text: file.to_string(), faults, old_cni_programs })
}

/// Returns whether that is a change.
fn use_systemds_cgroups(cri: &mut dyn TableLike) -> Result<bool> {
    // The switch of a runtime that is gone. With any other, it keeps the CRI from starting.
    let is_on = |table: &dyn TableLike, key| table.get(key).and_then(Item::as_bool) == Some(true);
    let mut has_changed = is_on(cri, "systemd_cgroup") && cri.remove("systemd_cgroup").is_some();
    let runtimes = table(cri, &["containerd", "runtimes"])?;
    table(runtimes, &["runc"])?.entry("runtime_type").or_insert(value(RUNC));
    for runtime in runtimes.iter_mut().filter_map(|(_, runtime)| runtime.as_table_like_mut()) {
        if runtime.get("runtime_type").and_then(Item::as_str) == Some(RUNC) {
            let options = table(runtime, &["options"])?;
            if !is_on(options, "SystemdCgroup") {
                options.insert("SystemdCgroup", value(true));
                has_changed = true;
            }
        }
    }
    Ok(has_changed)
}

/// Returns the folder that it named instead.
fn point_at_cni_programs(cni: &mut dyn TableLike) -> Option<String> {
    let is_right = |folder: &str| folder.trim_end_matches('/') == CNI_PROGRAMS;
    // containerd 2.1 has a list.
    if let Some(folders) = cni.get_mut("bin_dirs").and_then(Item::as_array_mut).filter(|it| !it.is_empty()) {
        let first = folders.get(0)?.as_str()?.to_owned();
        if folders.iter().any(|folder| folder.as_str().is_some_and(is_right)) {
            return None;
        }
        folders.insert(0, CNI_PROGRAMS);
        return Some(first);
    }
    let old =
        cni.get("bin_dir")?.as_str().filter(|folder| !folder.is_empty() && !is_right(folder))?.to_owned();
    cni.insert("bin_dir", value(CNI_PROGRAMS));
    Some(old)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_is_made_fit_once_and_keeps_the_owners_settings() {
        let v2 = r#"plugins."io.containerd.grpc.v1.cri""#;
        let v3 = "plugins.'io.containerd.cri.v1.runtime'";
        for (old, faults, kept) in [
            (String::new(), 1, "version = 2"),
            (
                "# Docker's\ndisabled_plugins = [\"cri\"]\nroot = '/srv'\n".into(),
                2,
                "root = '/srv'\nversion = 2",
            ),
            (
                "disabled_plugins = [\"cri\", \"zfs\"]\n".into(),
                2,
                "[plugins.cri.containerd.runtimes.runc.options]",
            ),
            (
                format!("version = 2\n[{v2}.cni]\n# Mine\nconf_dir = '/a'\nbin_dir = '/usr/lib/cni'\n"),
                2,
                "# Mine\nconf_dir",
            ),
            (
                format!("version = 2\n{v2} = {{ systemd_cgroup = true, sandbox_image = 'a' }}\n"),
                1,
                "sandbox_image = 'a'",
            ),
            (format!("version = 3\n[{v3}.cni]\nbin_dir = ''\nbin_dirs = ['/a']\n"), 2, "bin_dir = ''"),
            (
                format!("version = 3\n[{v3}.containerd.runtimes.gpu]\nruntime_type = '{RUNC}'\n"),
                1,
                "gpu.options]",
            ),
        ] {
            let fitted = fit(&old).unwrap();
            assert_eq!(fitted.faults.len(), faults, "{old}");
            assert!(
                fitted.text.contains(kept) && fitted.text.contains("SystemdCgroup = true"),
                "{}",
                fitted.text
            );
            assert_eq!(fit(&fitted.text).unwrap().faults, [""; 0], "{}", fitted.text);
        }
    }

    #[test]
    fn a_damaged_file_is_refused_by_its_line_and_not_quoted() {
        assert_eq!(fit("a = 1\npassword = hunter2").err().unwrap().to_string(), "line 2 is not valid TOML");
    }
}

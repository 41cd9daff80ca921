//! Why bootstrap data is refused. The data holds secrets, so a refusal has line numbers and names, and no values.

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "it is Ignition, which only runs at first boot; set `format: cloud-config`, or put it in the image"
    )]
    Ignition,
    #[error(
        "it is not UTF-8 text that starts with #cloud-config; scripts and MIME archives are not supported"
    )]
    NotCloudConfig,
    #[error("it starts as gzip, and is damaged")]
    DamagedGzip,
    #[error("it is over 4 MiB once unpacked and rendered; put large files in the image")]
    TooLarge,
    #[error("its files are over 16 MiB once unpacked; put large files in the image")]
    FilesTooLarge,
    #[error(
        "its template does too much work, or has too much code; do that in preKubeadmCommands, or in the image"
    )]
    RunawayTemplate,
    #[error(
        "line {line} of its template has the unknown variable {name}; ds.meta_data has hostname, local_hostname, \
         name, instance_id, local_ipv4 (given an IPv4 default route), provider_id, providerid and \
         kubernetes_version (given a Machine with a version); find other values in preKubeadmCommands"
    )]
    UnknownVariable { line: usize, name: String },
    #[error(
        "line {line} of its template fails ({kind}); put text that is not Jinja between {{% raw %}} and \
         {{% endraw %}}"
    )]
    Template { line: usize, kind: String },
    #[error("its YAML nests too deeply, or is too large once its aliases are expanded; write it out plainly")]
    RunawayYaml,
    #[error(
        "it has {0}, and only bootcmd, write_files, mounts, users, ntp and runcmd are carried out; do the rest in \
         preKubeadmCommands, or in the image"
    )]
    UnknownKeys(String),
    #[error(
        "line {line} gives {what} {name}, and only {known} are carried out; do the rest in preKubeadmCommands, or \
         in the image"
    )]
    UnknownField { line: usize, what: &'static str, name: String, known: String },
    #[error("line {line}: {what} must be a map")]
    NotAMap { line: usize, what: &'static str },
    #[error("line {line}: {rule}")]
    Invalid { line: usize, rule: &'static str },
}

/// A key or variable as a refusal shows it. What does not look like a name may be a misplaced secret.
pub fn shown(name: &str) -> String {
    let is_word = |word: &str| word.len() <= 28 && word.chars().filter(char::is_ascii_digit).count() <= 2;
    let is_name = (1..=80).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'))
        && name.split('.').all(is_word);
    if is_name { format!("`{name}`") } else { "(not shown)".into() }
}

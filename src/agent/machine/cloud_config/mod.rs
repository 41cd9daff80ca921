//! Reads bootstrap data: the part of cloud-init's cloud-config that Cluster API's bootstrap providers write.
//!
//! Nothing here touches the machine, so all that can be refused is refused before anything changes.

mod commands;
mod engine;
mod fields;
mod files;
mod gzip;
mod mounts;
mod ntp;
mod refusal;
mod template;
#[cfg(test)]
mod tests;
mod users;
mod yaml;

use std::borrow::Cow;

pub use files::File;
pub use mounts::Mount;
pub use refusal::Refusal;
pub use template::Variables;
pub use users::User;
use yaml::Value;

const MAX_DOCUMENT_BYTES: usize = 4 << 20;
const MAX_KEYS_SHOWN: usize = 6;

/// What to do, in this order. It has no `Debug`, so that it cannot be logged.
#[derive(Default, PartialEq)]
pub struct CloudConfig {
    pub bootcmd: Option<String>,
    pub files: Vec<File>,
    pub mounts: Vec<Mount>,
    pub users: Vec<User>,
    /// `None` leaves the clock alone.
    pub ntp_servers: Option<Vec<String>>,
    pub runcmd: Option<String>,
}

pub fn parse(data: &[u8], variables: &Variables) -> Result<CloudConfig, Refusal> {
    let data = if data.starts_with(gzip::MAGIC) {
        Cow::Owned(gzip::unpack(data, MAX_DOCUMENT_BYTES).ok_or(Refusal::DamagedGzip)?)
    } else {
        Cow::Borrowed(data)
    };
    if data.len() > MAX_DOCUMENT_BYTES {
        return Err(Refusal::TooLarge);
    }
    let text = str::from_utf8(&data).map_err(|_| Refusal::NotCloudConfig)?;
    let text = rendered(text.trim_start_matches('\u{feff}'), variables)?;
    if text.len() > MAX_DOCUMENT_BYTES {
        return Err(Refusal::TooLarge);
    }
    match text.split_whitespace().next() {
        Some(first) if first.eq_ignore_ascii_case("#cloud-config") => interpret(&text),
        Some(first) if first.starts_with('{') && text.contains("\"ignition\"") => Err(Refusal::Ignition),
        _ => Err(Refusal::NotCloudConfig),
    }
}

fn rendered<'a>(text: &'a str, variables: &Variables) -> Result<Cow<'a, str>, Refusal> {
    let Some((header, source)) = text.trim_start().split_once('\n') else { return Ok(text.into()) };
    if !header.trim_end().eq_ignore_ascii_case("## template: jinja") {
        return Ok(text.into());
    }
    let header_line = text[..text.len() - source.len()].matches('\n').count();
    // Empty lines stand for the header, so that a refusal's line is the Secret's where a template adds none.
    Ok(("\n".repeat(header_line) + &template::render(source, header_line, variables)?).into())
}

fn interpret(text: &str) -> Result<CloudConfig, Refusal> {
    const KEYS: [&str; 6] = ["bootcmd", "write_files", "mounts", "users", "ntp", "runcmd"];
    let Some(document) = yaml::read(text)? else { return Ok(CloudConfig::default()) };
    let Value::Map(entries) = &*document.value else { return Err(document.breaks("it must be a map")) };
    let unknown: Vec<_> = entries
        .iter()
        .filter(|(key, _)| !key.text().is_some_and(|key| KEYS.contains(&key)))
        .take(MAX_KEYS_SHOWN)
        .map(|(key, _)| format!("{} on line {}", refusal::shown(key.text().unwrap_or_default()), key.line))
        .collect();
    if !unknown.is_empty() {
        return Err(Refusal::UnknownKeys(unknown.join(", ")));
    }
    let [bootcmd, files, mounts, users, ntp, runcmd] =
        KEYS.map(|name| entries.iter().rfind(|(key, _)| key.text() == Some(name)).map(|(_, value)| value));
    let mut files = files.map_or(Ok(Vec::new()), files::files)?;
    files.sort_by_key(|file| file.defer);
    Ok(CloudConfig {
        bootcmd: bootcmd.map_or(Ok(None), commands::script)?,
        files,
        mounts: mounts.map_or(Ok(Vec::new()), mounts::mounts)?,
        users: users.map_or(Ok(Vec::new()), users::users)?,
        ntp_servers: ntp.map_or(Ok(None), ntp::servers)?,
        runcmd: runcmd.map_or(Ok(None), commands::script)?,
    })
}

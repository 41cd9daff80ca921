//! `write_files`. Where cloud-init would warn and guess, this refuses.

use std::path::{Component, Path, PathBuf};

use super::{
    fields::{fields, flag, given, list},
    gzip,
    refusal::Refusal,
    yaml::{Node, Value, base64},
};

pub const MAX_TOTAL_BYTES: usize = 16 << 20;
const DEFAULT_MODE: u32 = 0o644;

/// It has no `Debug`, so that its content cannot be logged.
#[derive(PartialEq)]
pub struct File {
    /// From the root folder, without `.` or `..`.
    pub path: PathBuf,
    pub content: Vec<u8>,
    /// `None` leaves it as it is.
    pub user: Option<String>,
    pub group: Option<String>,
    pub mode: u32,
    pub append: bool,
    /// It is written after all that are not.
    pub defer: bool,
}

pub fn files(entries: &Node) -> Result<Vec<File>, Refusal> {
    let entries = list(entries, "write_files must be a list")?;
    let mut room = MAX_TOTAL_BYTES;
    let mut fit = |file: File| {
        room = room.checked_sub(file.content.len()).ok_or(Refusal::FilesTooLarge)?;
        Ok(file)
    };
    entries.iter().map(|entry| fit(file(entry)?)).collect()
}

fn file(entry: &Node) -> Result<File, Refusal> {
    const KEYS: [&str; 7] = ["path", "content", "encoding", "owner", "permissions", "append", "defer"];
    let [path, content, encoding, owner, permissions, append, defer] = fields(entry, "a file", KEYS)?;
    let (user, group) = user_and_group(owner)?;
    Ok(File {
        path: path.and_then(Node::text).and_then(from_root).ok_or(entry.breaks("a file needs a path"))?,
        content: given(content)
            .map(|content| decode(content, given(encoding)))
            .transpose()?
            .unwrap_or_default(),
        user,
        group,
        mode: given(permissions).map_or(Ok(DEFAULT_MODE), mode)?,
        append: given(append).map_or(Ok(false), flag)?,
        defer: given(defer).map_or(Ok(false), flag)?,
    })
}

fn from_root(path: &str) -> Option<PathBuf> {
    let mut clean = PathBuf::new();
    for component in Path::new(path).components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => drop(clean.pop()),
            _ => {}
        }
    }
    (clean.file_name().is_some() && !path.contains('\0')).then_some(clean)
}

fn decode(content: &Node, encoding: Option<&Node>) -> Result<Vec<u8>, Refusal> {
    let bytes = match &*content.value {
        Value::Text(text) => text.as_bytes(),
        Value::Binary(bytes) => bytes,
        _ => return Err(content.breaks("a file's content must be a string; put it in quotes")),
    };
    let Some(encoding) = encoding else { return Ok(bytes.into()) };
    let unwrap =
        |text| base64(text).ok_or(content.breaks("a file's content is not base64, as its encoding says"));
    let unpack = |packed: &[u8]| {
        gzip::unpack(packed, MAX_TOTAL_BYTES).ok_or(
            content.breaks("a file's content is not gzip, as its encoding says; text needs gzip+base64"),
        )
    };
    match encoding.text().map(|name| name.trim().to_lowercase()).as_deref() {
        Some("" | "text/plain") => Ok(bytes.into()),
        Some("b64" | "base64") => unwrap(bytes),
        Some("gz" | "gzip") => unpack(bytes),
        Some("gz+b64" | "gz+base64" | "gzip+b64" | "gzip+base64") => unpack(&unwrap(bytes)?),
        _ => Err(encoding.breaks("encoding must be base64, gzip, gzip+base64 or text/plain")),
    }
}

fn user_and_group(owner: Option<&Node>) -> Result<(Option<String>, Option<String>), Refusal> {
    let owner = match (owner, given(owner)) {
        (None, _) => "root:root",
        (_, None) => "",
        (_, Some(owner)) => owner.text().ok_or(owner.breaks("owner must be a string, as in root:root"))?,
    };
    let name = |name: &str| {
        let name = name.trim();
        (!matches!(&*name.to_lowercase(), "" | "-1" | "none")).then(|| name.into())
    };
    let (user, group) = owner.split_once(':').unwrap_or((owner, ""));
    Ok((name(user), name(group)))
}

fn mode(permissions: &Node) -> Result<u32, Refusal> {
    let mode = match &*permissions.value {
        Value::Int(mode) => u32::try_from(*mode).ok(),
        // k0smotron writes this for a file without permissions.
        Value::Text(text) if text.trim().is_empty() => Some(DEFAULT_MODE),
        Value::Text(text) => u32::from_str_radix(text.trim().trim_start_matches("0o"), 8).ok(),
        _ => None,
    };
    mode.filter(|mode| *mode <= 0o7777).ok_or(permissions.breaks("permissions must be octal, as in '0640'"))
}

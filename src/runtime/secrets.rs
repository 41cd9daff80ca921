//! Making and storing secrets.

use std::{io::Write, path::Path};

use anyhow::Context;

/// Lower-case letters and digits from the system's generator: good for secrets and for names.
pub fn random_text(length: usize) -> anyhow::Result<String> {
    const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
    let mut text = String::new();
    while text.len() < length {
        let mut byte = [0];
        aws_lc_rs::rand::fill(&mut byte).map_err(|_| anyhow::anyhow!("the system has no random numbers"))?;
        // Throwing away what falls outside the alphabet keeps the choice uniform.
        text.extend(ALPHABET.get(usize::from(byte[0] % 64)).copied().map(char::from));
    }
    Ok(text)
}

/// Replaces a file in one step. It has mode 0600, and survives a power cut once this returns.
pub fn write_private(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let write = || -> std::io::Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        std::fs::File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

//! A command's output: how much of it is kept, and the little that may leave the host, the errors of kubeadm and `node prepare`.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::Path,
};

use crate::agent::node::prepare::FAILURE;

/// Even on a full disk, the last errors stay.
const MIN_BYTES: u64 = 32 << 10;
const MAX_BYTES: u64 = 8 << 20;
const TAIL_BYTES: u64 = 256 << 10;
const MAX_LINES: usize = 5;
/// The secret half of a bootstrap token. A certificate key is longer.
const SHORTEST_SECRET: usize = 16;

/// What a report says of the output in this file.
pub fn summary(path: &Path) -> String {
    let output = String::from_utf8_lossy(&tail(path, TAIL_BYTES).unwrap_or_default()).into_owned();
    let unprepared =
        output.lines().filter_map(|line| line.strip_prefix("error: ")).find(|it| it.starts_with(FAILURE));
    let said = match (unprepared, kubeadm_errors(&output)) {
        (Some(why), _) => format!("; {}", blanked(why)),
        (None, errors) if errors.is_empty() => String::new(),
        (None, errors) => format!("; kubeadm said: {}", errors.join(" ")),
    };
    format!("the output is in {} on the host{said}", path.display())
}

/// Cuts a file that has grown too large for its disk down to its end. Its writer appends, and so is not disturbed.
pub fn trim(path: &Path) -> io::Result<()> {
    let mut file = File::options().append(true).open(path)?;
    let (size, disk) = (file.metadata()?.len(), rustix::fs::fstatvfs(&file)?);
    let room = disk.f_bfree.saturating_mul(disk.f_frsize).saturating_add(size);
    let limit = (room / 2).clamp(MIN_BYTES, MAX_BYTES);
    if size <= limit {
        return Ok(());
    }
    let kept = tail(path, TAIL_BYTES.min(limit / 2))?;
    file.set_len(0)?;
    file.write_all(&kept)
}

pub fn tail(path: &Path, bytes: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut tail) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    file.take(bytes).read_to_end(&mut tail)?;
    Ok(tail)
}

fn kubeadm_errors(output: &str) -> Vec<String> {
    let lines: Vec<_> = output.lines().map(str::trim).collect();
    let is_error = |at: &usize| {
        // Many programs start a line with `error:`. Only kubeadm follows it with this.
        let is_last_word = lines[*at].starts_with("error: ")
            && lines.get(at + 1).is_some_and(|next| next.starts_with("To see the stack trace of this error"));
        let marks = ["[ERROR ", "error execution phase ", "error: error execution phase "];
        is_last_word || marks.iter().any(|mark| lines[*at].starts_with(mark))
    };
    (0..lines.len()).filter(is_error).take(MAX_LINES).map(|at| blanked(lines[at])).collect()
}

/// Blanks each long word, unless it is a name such as `KubeletConfiguration`.
fn blanked(line: &str) -> String {
    let is_separator = |c: char| !c.is_ascii_alphanumeric();
    let blank = |piece: &str| {
        let word = piece.trim_end_matches(is_separator);
        let is_name = word.len() < 40
            && word.chars().all(|c| c.is_ascii_alphabetic())
            && word.contains(|c: char| c.is_ascii_uppercase());
        if word.len() < SHORTEST_SECRET || is_name { piece.into() } else { piece.replace(word, "***") }
    };
    line.split_inclusive(is_separator).map(blank).collect::<Vec<String>>().concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_past_the_limit_is_trimmed_and_to_its_end() {
        for (size, kept) in [(MAX_BYTES, MAX_BYTES), (MAX_BYTES + 1, TAIL_BYTES)] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, "x".repeat(size as usize - 3) + "end").unwrap();
            trim(file.path()).unwrap();
            let left = std::fs::read(&file).unwrap();
            assert_eq!((left.len() as u64, left.ends_with(b"end")), (kept, true));
        }
    }

    #[test]
    fn only_kubeadms_own_errors_are_taken() {
        let output = "\
+ echo '[ERROR secret]'
error: the password secret is wrong
[preflight] Some fatal errors occurred:
\t[ERROR Port-6443]: Port 6443 is in use
error execution phase preflight: one\r
error: error execution phase preflight: two
kubeadm join 10.0.0.1:6443 --token secret
error: invalid KubeletConfiguration
To see the stack trace of this error execute with --v=5 or higher";
        let wanted = [
            "[ERROR Port-6443]: Port 6443 is in use",
            "error execution phase preflight: one",
            "error: error execution phase preflight: two",
            "error: invalid KubeletConfiguration",
        ];
        assert_eq!(kubeadm_errors(output), wanted);
    }

    #[test]
    fn tokens_and_certificate_keys_are_blanked() {
        for (secret, shown) in [
            ("abcdef.0123456789abcdef".into(), "abcdef.***"),
            ("abcdef.abcdefghijklmnop".into(), "abcdef.***"),
            ("0a".repeat(32), "***"),
            ("AB".repeat(32), "***"),
        ] {
            let errors = kubeadm_errors(&format!("[ERROR é]: \"{secret}\", {secret}"));
            assert_eq!(errors, [format!("[ERROR é]: \"{shown}\", {shown}")]);
        }
    }
}

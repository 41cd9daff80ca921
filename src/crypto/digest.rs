//! The SHA-256 of what may be too large to hold in memory.

use std::io::{self, Read};

use aws_lc_rs::digest;

/// In hex.
pub fn sha256(mut input: impl Read) -> io::Result<String> {
    let (mut context, mut piece) = (digest::Context::new(&digest::SHA256), vec![0; 1 << 16]);
    loop {
        match input.read(&mut piece)? {
            0 => return Ok(hex::encode(context.finish())),
            length => context.update(&piece[..length]),
        }
    }
}

//! Random text.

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

//! Random text and bytes.

/// Lower-case letters and digits from the system's generator: good for secrets and for names.
pub fn random_text(length: usize) -> anyhow::Result<String> {
    const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
    let mut text = String::new();
    while text.len() < length {
        let [byte] = random_bytes()?;
        // Throwing away what falls outside the alphabet keeps the choice uniform.
        text.extend(ALPHABET.get(usize::from(byte % 64)).copied().map(char::from));
    }
    Ok(text)
}

pub fn random_bytes<const N: usize>() -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow::anyhow!("the system has no random numbers"))?;
    Ok(bytes)
}

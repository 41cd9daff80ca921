//! Secrets: making them, sealing them, keeping them in files, and proving that a TPM holds them.

pub mod digest;
pub mod private_file;
pub mod random;
pub mod seal;
pub mod tpm;

//! The agent's way to its box's TPM.

mod chip;
mod device;

pub use chip::{Tpm, WrappedKey};

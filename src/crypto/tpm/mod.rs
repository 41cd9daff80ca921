//! TPM 2.0: the keys and the challenge that the agent and the approver both know.

pub mod challenge;
pub mod public;
pub mod wire;

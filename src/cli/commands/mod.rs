//! The flags and the output of each command.

pub mod agent;
mod agent_flags;
mod agent_install;
mod agent_status;
pub mod ca;
pub mod certs;
pub mod check;
pub mod connect;
pub mod doctor;
mod entrance;
pub mod host;
pub mod manifests;
pub mod node;
pub mod release;
pub mod serve;
pub mod status;
pub mod token;
pub mod tpm_id;

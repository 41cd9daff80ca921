//! The `hostgate` binary on a real control plane, under the shipped RBAC.
#![allow(clippy::unwrap_used)]

mod admission;
mod agent;
mod agent_credentials;
mod agent_disk;
mod agent_orders;
mod audit;
mod byoh;
mod compatibility;
mod crashes;
mod doctor;
mod gate;
mod handover;
mod health;
mod identity;
mod import;
mod install;
mod kubeconfigs;
mod library;
mod limits;
mod listening;
mod machine_health;
mod offline;
mod plans;
mod pool;
mod rejoining;
mod requests;
mod roles;
mod serving;
mod status;
mod support;
mod terminal;
mod times;
mod tokens;
mod verdicts;
mod watches;

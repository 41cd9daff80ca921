//! The two webhooks on Clusters.

pub(super) mod document;
pub(super) mod mutate;
pub mod offline;
pub(super) mod validate;

//! What hostgate says of a fleet without changing it: health, the audit trail and metrics.

pub mod audit;
pub mod health;
pub mod metrics;

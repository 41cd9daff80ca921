//! Reading, writing and caching the kinds that hostgate works with. All three programs share it.

pub mod caches;
pub mod cluster_conditions;
pub mod clusters;
pub mod control_planes;
pub mod extension;
pub mod gateway;
pub mod heartbeats;
pub mod hosts;
mod indexes;
pub mod machines;
mod packing;
pub mod waiters;
pub mod webhooks;

//! Bindings of Hosts to Clusters.

pub mod allocate;

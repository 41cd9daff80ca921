//! The built-in sources of hosts, and the one choice between them.

pub mod byoh;
pub mod pool;

use crate::api::{Cluster, settings::Source};

/// The built-in source that decides for a Cluster. `has_byoh` is whether ByoHosts are counted at all.
pub fn choose(cluster: &Cluster, has_byoh: bool) -> Source {
    let is_byo_cluster = has_byoh && cluster.infrastructure_kind() == Some("ByoCluster");
    cluster.settings.source.unwrap_or(if is_byo_cluster { Source::Byoh } else { Source::Host })
}

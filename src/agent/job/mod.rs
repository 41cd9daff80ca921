//! Jobs change the box: a provisioner, a bootstrap, an upgrade or a cleaning. One runner starts them, and one journal records them.

pub mod journal;
pub mod runner;
pub mod upkeep;

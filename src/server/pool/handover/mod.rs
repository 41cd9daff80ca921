//! Telling hosts of another API server, before they need it.

mod deliver;
pub mod record;

pub use deliver::{Choice, Offer, Outcome, Verdict};

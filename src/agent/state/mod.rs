//! What the agent remembers: its identity in `state.json`, and the folder that holds that and the journal.

pub mod folder;
pub mod identity;

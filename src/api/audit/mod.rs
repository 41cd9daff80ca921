//! What happened to a Host, and who did it. Admission records that, and the leader reports it.

pub mod action;
pub mod authors;
pub mod changes;

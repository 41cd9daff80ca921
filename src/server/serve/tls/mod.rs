//! The webhooks' serving certificate: hostgate's own, which `own` rotates, or the user's, which `files` reloads.

pub mod files;
pub mod issue;
pub mod own;
mod resolver;
mod rotation;

pub use resolver::Resolver;

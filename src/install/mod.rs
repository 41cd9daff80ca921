//! What is installed in a cluster: the files of `manifests/`, and the webhook configurations as they stand.

#[cfg(test)]
mod crds;
mod features;
mod render;
pub mod webhooks;

pub use features::Features;
pub use render::{Installation, WebhookUrl};

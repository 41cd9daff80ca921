//! What `hostgate manifests` prints: the files of `manifests/`, with its options applied.

#[cfg(test)]
mod crds;
mod features;
mod render;

pub use features::Features;
pub use render::Installation;

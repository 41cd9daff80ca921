//! The streams of a link, as both its ends use them.

pub mod buffers;
mod messages;
pub mod pipe;

#[cfg(fuzzing)]
pub use messages::Lines;
pub use messages::{Receiver, Sender, TooLarge};

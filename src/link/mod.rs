//! The streams of a link, as both its ends use them.

mod messages;

#[cfg(fuzzing)]
pub use messages::Lines;
pub use messages::{Receiver, Sender, TooLarge};

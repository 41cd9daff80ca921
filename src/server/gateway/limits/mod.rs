//! What keeps one caller from using up what all share.

mod metered;
mod rate;
mod seats;

pub use metered::Metered;
pub use rate::{Rate, RateLimiter};
pub use seats::{Seat, Seats};

//! Reading and checking a certificate request by itself, whoever sent it.

mod der;
pub mod inspect;
pub mod pkcs10;

pub use inspect::requested_key;

//! What a kind must say of itself to be kept in an index.

use super::{lenient::Lenient, terms::Term, watch::Watched};
use crate::api::subject::ObjectKey;

/// The way to a smaller form of an object, and back.
pub struct Packing<K> {
    pub pack: fn(&K) -> Option<Box<[u8]>>,
    pub unpack: fn(&[u8]) -> Option<K>,
}

/// An object that is looked up by another in its namespace, as a Host is by its Cluster.
pub trait Indexed: Watched {
    const PACKING: Option<Packing<Self>> = None;

    /// What can be made of an object that cannot be read whole.
    fn salvage(object: Lenient<Self>) -> Option<Self> {
        object.or_warn()
    }

    /// The other's name; empty if there is none.
    fn parent_name(&self) -> &str;

    fn parent(&self) -> ObjectKey {
        ObjectKey::new(self.meta().namespace.as_deref().unwrap_or_default(), self.parent_name())
    }

    /// What else it is looked up by.
    fn terms(&self) -> Vec<Term> {
        Vec::new()
    }
}

//! Whose limits a request counts against.

use std::time::Duration;

use super::limits::Rate;
use crate::api::{caller::Caller, subject::ObjectKey};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Account {
    Token(ObjectKey),
    Host(ObjectKey),
    /// All the certificates that a Host does not hold. A stolen box must not use up the limits of its replacement.
    FormerHost(ObjectKey),
}

impl Account {
    pub fn of(caller: &Caller, is_held: bool) -> Self {
        match caller {
            Caller::Token(token) => Self::Token(token.clone()),
            Caller::Host { host, .. } if is_held => Self::Host(host.clone()),
            Caller::Host { host, .. } => Self::FormerHost(host.clone()),
        }
    }

    /// Requests of any kind, reports and new links. A token's limits are wider, since a whole fleet may share it.
    pub fn request_rate(&self) -> Rate {
        match self {
            Self::Token(_) => Rate { burst: 2000, every: Duration::from_millis(10) },
            Self::Host(_) | Self::FormerHost(_) => Rate { burst: 100, every: Duration::from_millis(250) },
        }
    }

    /// New CSRs. Each stays in etcd for an hour, whatever its verdict.
    pub fn csr_rate(&self) -> Rate {
        match self {
            Self::Token(_) => Rate { burst: 1000, every: Duration::from_millis(500) },
            Self::Host(_) | Self::FormerHost(_) => Rate { burst: 30, every: Duration::from_mins(1) },
        }
    }

    pub fn max_pending_csrs(&self) -> usize {
        match self {
            Self::Token(_) => 256,
            Self::Host(_) | Self::FormerHost(_) => 8,
        }
    }
}

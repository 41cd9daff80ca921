//! What the two kinds of token have in common.

use std::fmt;

use jiff::Timestamp;

use super::{ledger::Ledger, scope::Scope};
use crate::{
    api::{csr::Door, subject::ObjectKey},
    crypto::random::random_text,
};

/// An id alone does not name a token: each namespace's operator chooses those of its JoinTokens.
#[derive(Clone, Debug, PartialEq)]
pub enum TokenName {
    Bootstrap(String),
    Join(ObjectKey),
}

impl TokenName {
    pub fn new(door: Door, namespace: &str, id: &str) -> Self {
        match door {
            Door::Direct => Self::Bootstrap(id.into()),
            Door::Gateway => Self::Join(ObjectKey::new(namespace, id)),
        }
    }

    pub fn id(&self) -> &str {
        let (Self::Bootstrap(id) | Self::Join(ObjectKey { name: id, .. })) = self;
        id
    }

    pub fn door(&self) -> Door {
        match self {
            Self::Bootstrap(_) => Door::Direct,
            Self::Join(_) => Door::Gateway,
        }
    }
}

impl fmt::Display for TokenName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bootstrap(id) => write!(f, "the bootstrap token {id}"),
            Self::Join(key) => write!(f, "the JoinToken {key}"),
        }
    }
}

/// A stored token, without its secret part: the approver never reads that.
#[derive(Clone, Debug)]
pub struct Token {
    pub id: String,
    pub door: Door,
    pub expires: Option<Timestamp>,
    pub scope: Scope,
    pub ledger: Ledger,
    pub version: Option<String>,
}

impl Token {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

/// A token that is about to be handed out. It has no `Debug`, so that it cannot be logged.
pub struct NewToken {
    pub id: String,
    pub(super) secret: String,
    pub expires: Timestamp,
}

impl NewToken {
    pub fn generate(expires: Timestamp) -> anyhow::Result<Self> {
        let expires = Timestamp::from_second(expires.as_second())?;
        Ok(Self { id: random_text(6)?, secret: random_text(16)?, expires })
    }

    pub fn reveal(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }
}

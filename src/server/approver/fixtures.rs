//! A valid token and request for unit tests to change one field of.

use super::{
    csr::inspect::Request,
    history::History,
    token::{Ledger, Scope, Token},
};
use crate::api::{
    csr::{Door, Requester},
    fixtures::now,
    subject::ObjectKey,
};

pub fn token(uses: u32) -> Token {
    let scope = Scope { uses, ..Scope::default() };
    Token {
        id: "abcdef".into(),
        door: Door::Direct,
        expires: None,
        scope,
        ledger: Ledger::default(),
        version: None,
    }
}

pub fn request(name: &str, key: &str) -> Request {
    Request {
        host: ObjectKey::new("default", name),
        key: key.into(),
        requester: Requester::Token("system:bootstrap:abcdef".into()),
        credential_id: None,
        uid: format!("{name}-{key}"),
        created: now(),
        is_approved_by_other: false,
        attestation: Default::default(),
        history: History::NoHost,
        is_rejoin: false,
    }
}

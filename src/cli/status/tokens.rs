//! Tokens as the commands show them.

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use crate::server::approver::token::{Scope, Token, store};

#[derive(Serialize)]
pub struct TokenView {
    pub id: String,
    #[serde(flatten)]
    pub scope: Scope,
    /// `None` for an unlimited token, whose uses are not counted.
    pub used: Option<usize>,
    pub expires: Option<Timestamp>,
    /// Why the token admits nobody, if it cannot be read.
    pub error: Option<String>,
}

impl TokenView {
    pub fn admits_new_hosts(&self) -> bool {
        self.error.is_none()
            && !self.scope.recover_only
            && self.expires.is_none_or(|expires| expires > Timestamp::now())
            && self.used.is_none_or(|used| used < self.scope.uses as usize)
    }
}

pub async fn list(client: &Client) -> Result<Vec<TokenView>> {
    let listed = |(id, token): (String, Result<Token, String>)| match token {
        Ok(Token { scope, ledger, expires, .. }) => {
            TokenView { id, used: scope.is_limited().then(|| ledger.spent()), scope, expires, error: None }
        }
        Err(fault) => TokenView {
            id,
            scope: Scope::default(),
            used: None,
            expires: None,
            error: Some(format!("it {fault}")),
        },
    };
    Ok(store::list(client).await?.into_iter().map(listed).collect())
}

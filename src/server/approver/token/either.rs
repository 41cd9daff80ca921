//! Reading and revoking a token of either kind, by its name.

use anyhow::Result;
use kube::Client;

use super::{
    join_tokens,
    model::{Token, TokenName},
    store,
};
use crate::api::names::TOKEN_GROUP;

impl TokenName {
    /// The inner error completes the sentence "the token ...".
    pub async fn read(&self, client: &Client) -> Result<Result<Token, String>> {
        match self {
            Self::Bootstrap(id) => store::read(client, id, TOKEN_GROUP).await,
            Self::Join(name) => join_tokens::read(client, name).await,
        }
    }

    /// Returns whether hostgate had such a token.
    pub async fn revoke(&self, client: &Client) -> Result<bool> {
        match self {
            Self::Bootstrap(id) => store::revoke(client, id).await,
            Self::Join(name) => join_tokens::revoke(client, name).await,
        }
    }
}

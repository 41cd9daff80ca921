//! Tokens as the commands show them.

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use crate::{
    api::csr::Door,
    k8s::error::lacks_a_right,
    server::approver::token::{Scope, Token, TokenName, join_tokens, store},
    store::gateway,
};

#[derive(Serialize)]
pub struct TokenView {
    #[serde(skip)]
    pub name: TokenName,
    pub id: String,
    /// Only where there is a gateway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub door: Option<Door>,
    #[serde(flatten)]
    pub scope: Scope,
    /// `None` for an unlimited token, whose uses are not counted.
    pub used: Option<usize>,
    pub expires: Option<Timestamp>,
    /// Why the token admits nobody, if it cannot be read.
    pub error: Option<String>,
}

impl TokenView {
    fn new(name: TokenName, token: Result<Token, String>, has_gateway: bool) -> Self {
        let (id, door) = (name.id().into(), has_gateway.then(|| name.door()));
        match token {
            Ok(Token { scope, ledger, expires, .. }) => {
                let used = scope.is_limited().then(|| ledger.spent());
                Self { name, id, door, scope, used, expires, error: None }
            }
            Err(fault) => {
                let namespace =
                    if let TokenName::Join(key) = &name { Some(key.namespace.clone()) } else { None };
                let scope = Scope { namespace, ..Scope::default() };
                Self { name, id, door, scope, used: None, expires: None, error: Some(format!("it {fault}")) }
            }
        }
    }

    pub fn admits_new_hosts(&self) -> bool {
        self.error.is_none()
            && !self.scope.recover_only
            && self.expires.is_none_or(|expires| expires > Timestamp::now())
            && self.used.is_none_or(|used| used < self.scope.uses as usize)
    }
}

#[derive(Default)]
pub struct Listing {
    pub tokens: Vec<TokenView>,
    /// The tokens that this user may not list.
    pub unseen: Vec<&'static str>,
}

/// The tokens for one namespace or for all. With a gateway, it is enough to have the right to some of them.
pub async fn list(client: &Client, namespace: Option<&str>) -> Result<Listing> {
    let (doors, secrets) = tokio::join!(gateway::doors(client), store::list(client));
    let has_gateway = doors.contains(&Door::Gateway);
    let (mut found, mut unseen) = (Vec::new(), Vec::new());
    let is_refused = |error: &anyhow::Error| has_gateway && lacks_a_right(error);
    let may_list_secrets = !secrets.as_ref().is_err_and(is_refused);
    if may_list_secrets {
        found.extend(secrets?.into_iter().map(|(id, token)| (TokenName::Bootstrap(id), token)));
    } else if doors.contains(&Door::Direct) {
        unseen.push("bootstrap tokens");
    }
    if has_gateway {
        let mut listed = join_tokens::list(client, namespace).await;
        if namespace.is_none() && listed.as_ref().is_err_and(is_refused) {
            unseen.push("the JoinTokens of other namespaces");
            listed = join_tokens::list(client, Some(client.default_namespace())).await;
        }
        if may_list_secrets && listed.as_ref().is_err_and(is_refused) {
            unseen = vec!["JoinTokens"];
        } else {
            found.extend(listed?.into_iter().map(|(key, token)| (TokenName::Join(key), token)));
        }
    }
    let views = found.into_iter().map(|(name, token)| TokenView::new(name, token, has_gateway));
    let is_wanted = |token: &TokenView| {
        token.scope.namespace.as_deref().zip(namespace).is_none_or(|(its, wanted)| its == wanted)
    };
    Ok(Listing { tokens: views.filter(is_wanted).collect(), unseen })
}

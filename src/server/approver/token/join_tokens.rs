//! JoinTokens in the API server. They are read live, since the gateway's own copies may be behind.

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PostParams},
};
use serde_json::json;

use super::{
    ledger::Ledger,
    model::{NewToken, Token},
    scope::Scope,
};
use crate::{
    api::{join_token::JoinToken, names::HOSTGATE, subject::ObjectKey},
    k8s::{lenient::Lenient, watch, written_by},
};

fn api(client: &Client, namespace: &str) -> Api<Lenient<JoinToken>> {
    Api::namespaced(client.clone(), namespace)
}

fn usable(found: &Lenient<JoinToken>) -> Result<Token, String> {
    match found {
        Lenient::Read(stored) => Token::of_join_token(stored),
        Lenient::Unreadable { error, .. } => Err(format!("cannot be read ({error})")),
    }
}

/// The inner error completes the sentence "the token ...".
pub async fn read(client: &Client, name: &ObjectKey) -> Result<Result<Token, String>> {
    let found = api(client, &name.namespace).get_opt(&name.name).await;
    let found = found.with_context(|| format!("cannot read the token {name}"))?;
    Ok(found.as_ref().map_or_else(|| Err("was revoked, or has expired".into()), usable))
}

/// Those of one namespace or of all, the unusable ones too.
pub async fn list(
    client: &Client,
    namespace: Option<&str>,
) -> Result<Vec<(ObjectKey, Result<Token, String>)>> {
    let api = namespace.map_or_else(|| Api::all(client.clone()), |namespace| api(client, namespace));
    let mut tokens = Vec::new();
    let keep = |found: Lenient<JoinToken>| tokens.push((ObjectKey::of(&found), usable(&found)));
    watch::for_each(&api, ListParams::default(), keep).await.context("cannot list tokens")?;
    Ok(tokens)
}

/// Returns the time of creation by the API server's clock.
pub async fn create(client: &Client, namespace: &str, token: &NewToken, scope: &Scope) -> Result<Timestamp> {
    let api = Api::<JoinToken>::namespaced(client.clone(), namespace);
    let created = api.create(&PostParams::default(), &token.to_join_token(namespace, scope)).await;
    let created = created.context("cannot create the JoinToken")?.creation_timestamp();
    Ok(created.context("the API server gave the JoinToken no creation time")?.0)
}

/// Returns whether there was such a token.
pub async fn revoke(client: &Client, name: &ObjectKey) -> Result<bool> {
    match api(client, &name.namespace).delete(&name.name, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        deleted => deleted.map(|_| true).with_context(|| format!("cannot revoke the token {name}")),
    }
}

/// Stores the ledger if the JoinToken is still as `token` was read, and returns its new revision.
pub async fn save_ledger(client: &Client, token: &Token, ledger: &Ledger) -> Result<Option<String>> {
    let api = api(client, token.scope.namespace.as_deref().context("the JoinToken has no namespace")?);
    let patch = Patch::Merge(
        json!({ "metadata": { "resourceVersion": token.version }, "spec": { "ledger": ledger } }),
    );
    let saved = api.patch_metadata(&token.id, &written_by(HOSTGATE), &patch).await;
    Ok(saved.with_context(|| format!("cannot count a use of the token {}", token.id))?.resource_version())
}

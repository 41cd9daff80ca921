//! Token Secrets in the API server. They are never cached: a deleted token still authenticates for some seconds.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PostParams},
};
use serde_json::json;

use super::{
    ledger::{self, Ledger},
    model::{NewToken, Token},
    scope::Scope,
    secret,
};
use crate::{
    api::names::{HOSTGATE, TOKEN_GROUP},
    k8s::written_by,
};

fn api(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), "kube-system")
}

/// The inner error completes the sentence "the token ...".
pub async fn read(client: &Client, id: &str, group: &str) -> Result<Result<Token, String>> {
    let found = api(client)
        .get_opt(&secret::name(id))
        .await
        .with_context(|| format!("cannot read the token {id}"))?;
    Ok(found.map_or_else(|| Err("was revoked, or has expired".into()), |found| Token::read(&found, group)))
}

/// hostgate's tokens by id, the unusable ones too.
pub async fn list(client: &Client) -> Result<Vec<(String, Result<Token, String>)>> {
    let params = ListParams::default().fields(&format!("type={}", secret::TYPE));
    let secrets = api(client).list(&params).await.context("cannot list tokens")?;
    let ours = secrets.iter().filter(|found| secret::is_in_group(found, TOKEN_GROUP));
    Ok(ours
        .map(|found| (found.name_any().replace(&secret::name(""), ""), Token::read(found, TOKEN_GROUP)))
        .collect())
}

/// Returns the time of creation by the API server's clock.
pub async fn create(client: &Client, token: &NewToken, scope: &Scope) -> Result<Timestamp> {
    let created = api(client).create(&PostParams::default(), &token.to_secret(scope)).await;
    let created = created.context("cannot create the token's Secret")?.creation_timestamp();
    Ok(created.context("the API server gave the Secret no creation time")?.0)
}

/// Deletes a token, if it is one of hostgate's. Returns whether it was.
pub async fn revoke(client: &Client, id: &str) -> Result<bool> {
    let revoke = async {
        let name = secret::name(id);
        let is_ours =
            api(client).get_opt(&name).await?.is_some_and(|found| secret::is_in_group(&found, TOKEN_GROUP));
        if is_ours {
            api(client).delete(&name, &DeleteParams::default()).await?;
        }
        kube::Result::<bool>::Ok(is_ours)
    };
    revoke.await.with_context(|| format!("cannot revoke the token {id}"))
}

/// Stores the ledger if the Secret is still as `token` was read, and returns its new revision.
pub async fn save_ledger(client: &Client, token: &Token, ledger: &Ledger) -> Result<Option<String>> {
    let annotations = json!({ ledger::ANNOTATION: serde_json::to_string(ledger)? });
    let patch =
        Patch::Merge(json!({ "metadata": { "resourceVersion": token.version, "annotations": annotations } }));
    let saved = api(client).patch_metadata(&secret::name(&token.id), &written_by(HOSTGATE), &patch).await;
    Ok(saved.with_context(|| format!("cannot count a use of the token {}", token.id))?.resource_version())
}

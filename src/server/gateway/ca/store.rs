//! The Secret `hostgate-ca`.

use anyhow::{Context, Result};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};

use super::Ca;
use crate::api::names::{CA_SECRET, HOSTGATE, SYSTEM_NAMESPACE};

const FILES: [&str; 3] = ["ca.crt", "ca.key", "earlier.crt"];

fn api(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), SYSTEM_NAMESPACE)
}

pub async fn get(client: &Client) -> Result<Option<Secret>> {
    api(client).get_opt(CA_SECRET).await.with_context(|| format!("cannot read the Secret {CA_SECRET}"))
}

pub fn parse(secret: &Secret) -> Result<Ca> {
    let file = |name| Some(String::from_utf8_lossy(&secret.data.as_ref()?.get(name)?.0).into_owned());
    let [certificate, key, earlier] = FILES.map(|name| file(name).unwrap_or_default());
    Ca { certificate, key, earlier }
        .checked()
        .with_context(|| format!("the Secret {CA_SECRET} is damaged, so restore it from a backup"))
}

pub async fn read(client: &Client) -> Result<Option<Ca>> {
    get(client).await?.as_ref().map(parse).transpose()
}

/// Fails unless the Secret is still `old`.
pub async fn save(client: &Client, old: Option<&Secret>, ca: &Ca) -> Result<()> {
    let contents = [&ca.certificate, &ca.key, &ca.earlier].map(|pem| ByteString(pem.clone().into()));
    let labels = Some([("app.kubernetes.io/name".into(), HOSTGATE.into())].into());
    let metadata = ObjectMeta { name: Some(CA_SECRET.into()), labels, ..ObjectMeta::default() };
    let mut secret = old.cloned().unwrap_or(Secret { metadata, ..Secret::default() });
    secret.data = Some(FILES.map(String::from).into_iter().zip(contents).collect());
    let saved = match old {
        Some(_) => api(client).replace(CA_SECRET, &PostParams::default(), &secret).await,
        None => api(client).create(&PostParams::default(), &secret).await,
    };
    saved.map(drop).with_context(|| format!("cannot write the Secret {CA_SECRET}"))
}

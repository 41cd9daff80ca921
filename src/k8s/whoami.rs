//! The name by which the API server knows this client.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client, api::PostParams};
use tokio::{sync::OnceCell, time::sleep};

static OWN: OnceCell<String> = OnceCell::const_new();

/// `None` if the API server does not say. The name only informs, so that stops nothing.
pub async fn username(client: &Client) -> Option<String> {
    let api = Api::<SelfSubjectReview>::all(client.clone());
    api.create(&PostParams::default(), &SelfSubjectReview::default()).await.ok()?.status?.user_info?.username
}

/// The account that this server runs as. It waits until the API server has said.
pub async fn own_account(client: &Client) -> &'static str {
    let ask = async || loop {
        match username(client).await {
            Some(name) => return name,
            None => sleep(Duration::from_millis(500)).await,
        }
    };
    OWN.get_or_init(ask).await
}

/// False until [`own_account`] has its answer.
pub fn is_own_account(username: &str) -> bool {
    OWN.get().is_some_and(|own| own == username)
}

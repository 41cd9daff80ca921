//! The name by which the API server knows this client.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client, api::PostParams};

/// `None` if the API server does not say. The name only informs, so that stops nothing.
pub async fn username(client: &Client) -> Option<String> {
    let api = Api::<SelfSubjectReview>::all(client.clone());
    api.create(&PostParams::default(), &SelfSubjectReview::default()).await.ok()?.status?.user_info?.username
}

//! The joins that wait for a person, or were denied and are not yet cleaned up.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use kube::{Client, ResourceExt};
use serde::Serialize;

use crate::{
    api::{csr::Stage, hardware::HardwareInfo},
    server::approver::joins::{self, Join},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestView {
    pub namespace: String,
    pub name: String,
    /// The name of the CertificateSigningRequest.
    request: String,
    /// `Pending` or `Denied`.
    pub state: &'static str,
    pub reason: Option<String>,
    message: Option<String>,
    key: String,
    pub short_key: String,
    #[serde(rename = "tokenID")]
    pub token_id: String,
    pub created: Option<Timestamp>,
    pub unproven: HardwareInfo,
}

fn view(join: &Join) -> Option<RequestView> {
    let (state, reason, message) = match Stage::of(&join.csr) {
        Stage::Pending => ("Pending", None, None),
        Stage::Refused { reason, message } => ("Denied", Some(reason.into()), Some(message.into())),
        Stage::ApprovedByOther | Stage::Admitted(_) => return None,
    };
    Some(RequestView {
        namespace: join.host.namespace.clone(),
        name: join.host.name.clone(),
        request: join.csr.name_any(),
        state,
        reason,
        message,
        key: join.key.clone(),
        short_key: join.short_key().into(),
        token_id: join.token.id().into(),
        created: join.csr.creation_timestamp().map(|time| time.0),
        unproven: HardwareInfo::from_annotations(join.csr.annotations()),
    })
}

/// A denied agent keeps asking, so each key shows once for a name: as its pending request, or else its last.
pub async fn list(client: &Client, namespace: Option<&str>) -> Result<Vec<RequestView>> {
    let mut joins = joins::list(client).await?;
    joins.retain(|join| namespace.is_none_or(|namespace| namespace == join.host.namespace));
    // Times have whole seconds, and an admission in the same second as a denial is the later one.
    joins.sort_by_key(|join| {
        let stage = Stage::of(&join.csr);
        (stage == Stage::Pending, join.csr.creation_timestamp(), !matches!(stage, Stage::Refused { .. }))
    });
    let last: BTreeMap<_, &Join> = joins.iter().map(|join| ((&join.host, &join.key), join)).collect();
    Ok(last.into_values().filter_map(view).collect())
}

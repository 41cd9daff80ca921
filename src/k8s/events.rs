//! Kubernetes Events. They inform and never hold state, so a failure to write one is only logged.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};

use super::error::explain;
use crate::api::{names::HOSTGATE, text::printable};

#[derive(Clone, Copy, strum::Display)]
pub enum Severity {
    Normal,
    Warning,
}

pub async fn publish(
    client: &Client,
    about: ObjectReference,
    severity: Severity,
    reason: &str,
    message: &str,
) {
    // Events about a cluster-scoped object belong in `default`.
    let api: Api<Event> = Api::namespaced(client.clone(), about.namespace.as_deref().unwrap_or("default"));
    let now = Some(Time(Timestamp::now()));
    let event = Event {
        metadata: ObjectMeta { generate_name: Some("hostgate-".into()), ..ObjectMeta::default() },
        involved_object: about,
        type_: Some(severity.to_string()),
        reason: Some(reason.into()),
        message: Some(printable(message, 1000)),
        source: Some(EventSource { component: Some(HOSTGATE.into()), host: None }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        count: Some(1),
        ..Event::default()
    };
    if let Err(error) = api.create(&PostParams::default(), &event).await {
        tracing::warn!(reason, error = explain(&error.into()), "cannot write an Event");
    }
}

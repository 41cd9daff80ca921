//! Kubernetes Events. They inform and never hold state, so a failure to write one is only logged.

use k8s_openapi::api::core::v1::ObjectReference;
pub use kube::runtime::events::EventType;
use kube::{
    Client,
    runtime::events::{Event, Recorder},
};

use super::error::explain;
use crate::api::{names::HOSTGATE, text::printable};

/// The API server's limit on a note.
const MAX_BYTES: usize = 1024;

pub async fn publish(client: &Client, about: ObjectReference, type_: EventType, reason: &str, message: &str) {
    let mut note = printable(message, MAX_BYTES);
    note.truncate(note.floor_char_boundary(MAX_BYTES));
    let event =
        Event { type_, reason: reason.into(), note: Some(note), action: "Reconcile".into(), secondary: None };
    // A recorder that was kept would fold Events of one reason into a series, and lose their messages.
    let recorder = Recorder::new(client.clone(), HOSTGATE.into());
    if let Err(error) = recorder.publish(&event, &about).await {
        tracing::warn!(reason, error = explain(&error.into()), "cannot write an Event");
    }
}

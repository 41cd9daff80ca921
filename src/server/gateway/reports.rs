//! Stores a host's report, by the rule that the webhooks apply to a host that writes it itself.

use kube::{
    Client, Resource,
    api::{GetParams, Patch},
    core::Request,
};
use serde_json::{Value, json};

use super::refusal::{self, Outcome};
use crate::{
    api::{host::Host, names::GATEWAY, subject::ObjectKey},
    k8s::{clock, written_by},
    server::admission::host::admit_report,
};

/// Controllers write the Host too.
const TRIES: usize = 8;

fn requests(host: &ObjectKey) -> Request {
    Request::new(Host::url_path(&(), Some(&host.namespace)))
}

/// The Host as it is stored now, with the fields that this release does not know.
pub async fn read(client: &Client, host: &ObjectKey) -> Outcome<Value> {
    let request =
        requests(host).get(&host.name, &GetParams::default()).map_err(|_| refusal::unavailable())?;
    client.request(request).await.map_err(refusal::from_api)
}

/// `sent` is the body of an update of the status. Returns the Host as it is then.
pub async fn store(client: &Client, host: &ObjectKey, credential_id: &str, sent: &Value) -> Outcome<Value> {
    for _ in 0..TRIES {
        let stored = read(client, host).await?;
        let status = admit_report(host, credential_id, sent, &stored, clock::now())?;
        match write(client, host, &stored["metadata"]["resourceVersion"], &status).await {
            Err(kube::Error::Api(refusal)) if refusal.code == 409 => {}
            Err(error) => return Err(refusal::from_api(error)),
            Ok(written) if written["status"]["report"]["receivedAt"] == status["report"]["receivedAt"] => {
                return Ok(written);
            }
            Ok(_) => {
                tracing::warn!(%host, "a webhook has undone a report; all replicas must run as one account");
                break;
            }
        }
    }
    Err(refusal::unavailable())
}

async fn write(client: &Client, host: &ObjectKey, revision: &Value, status: &Value) -> kube::Result<Value> {
    // A merge would keep what the last report had, and this one lacks.
    let patch = json!([
        { "op": "add", "path": "/metadata/resourceVersion", "value": revision },
        { "op": "add", "path": "/status", "value": status },
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(patch).map_err(kube::Error::SerdeError)?);
    let request = requests(host).patch_subresource("status", &host.name, &written_by(GATEWAY), &patch);
    client.request(request.map_err(kube::Error::BuildRequest)?).await
}

//! Cluster API's Runtime Extension for updates in place, on the webhooks' port.
//!
//! That port takes no credentials, so the hooks only read. `provider::upgrade` acts on the Machines themselves.

mod decide;

use std::{sync::Arc, time::Instant};

use axum::{
    Json, Router,
    extract::{Request, State},
    http::StatusCode,
    routing::post,
};
use kube::api::ObjectMeta;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::admission::body::{self, Budget, Limits, Rejection};
use crate::{
    api::{
        owner_machine::{self, MachineSpec},
        subject::ObjectKey,
    },
    store::caches::{Caches, MachineCaches},
};

const API_VERSION: &str = "hooks.runtime.cluster.x-k8s.io/v1alpha1";
/// Each hook, and the name of its handler.
const HOOKS: [(&str, &str); 3] = [
    ("CanUpdateMachine", "can-update-machine"),
    ("CanUpdateMachineSet", "can-update-machine-set"),
    ("UpdateMachine", "update-machine"),
];

struct Extension {
    caches: Caches,
    machines: MachineCaches,
    budget: Budget,
}

type Answer = Result<Json<Value>, Rejection>;

/// What hostgate reads of a hook's request. Cluster API itself compares the rest.
#[derive(Deserialize)]
struct Comparison<Spec> {
    current: Objects<Spec>,
    desired: Objects<Spec>,
}

#[derive(Deserialize)]
struct Update {
    desired: Objects<MachineSpec>,
}

#[derive(Deserialize)]
struct Objects<Spec> {
    #[serde(alias = "machineSet")]
    machine: Object<Spec>,
    #[serde(default, rename = "bootstrapConfig")]
    bootstrap_config: Value,
}

#[derive(Deserialize)]
struct Object<Spec> {
    #[serde(default)]
    metadata: ObjectMeta,
    spec: Spec,
}

impl Object<MachineSpec> {
    fn infrastructure_key(&self) -> ObjectKey {
        ObjectKey::new(
            self.metadata.namespace.as_deref().unwrap_or_default(),
            &self.spec.infrastructure_ref.name,
        )
    }
}

#[derive(Deserialize)]
struct MachineSetSpec {
    template: Object<MachineSpec>,
}

pub fn router(caches: Caches, machines: MachineCaches) -> Router {
    let [machine, set, update] =
        HOOKS.map(|(hook, name)| format!("/{API_VERSION}/{}/{name}", hook.to_lowercase()));
    Router::new()
        .route(&format!("/{API_VERSION}/discovery"), post(async || Json(discovery())))
        .route(&machine, post(can_update_machine))
        .route(&set, post(can_update_machine_set))
        .route(&update, post(update_machine))
        .with_state(Arc::new(Extension { caches, machines, budget: Budget::default() }))
}

fn discovery() -> Value {
    let handlers = HOOKS.map(|(hook, name)| {
        json!({ "name": name, "requestHook": { "apiVersion": API_VERSION, "hook": hook }, "failurePolicy": "Fail" })
    });
    json!({ "status": "Success", "handlers": handlers })
}

async fn can_update_machine(State(extension): State<Arc<Extension>>, request: Request) -> Answer {
    let Comparison::<MachineSpec> { current, desired } = extension.read(request).await?;
    let change = extension.change(&current.machine.metadata, &current.machine.spec, &desired.machine.spec);
    let owner = extension.machines.owners.children_of(&current.machine.infrastructure_key()).pop();
    let drift = owner.as_deref().and_then(owner_machine::drift);
    Ok(Json(change.answer_for_a_machine([&current.bootstrap_config, &desired.bootstrap_config], drift)))
}

async fn can_update_machine_set(State(extension): State<Arc<Extension>>, request: Request) -> Answer {
    let Comparison::<MachineSetSpec> { current, desired } = extension.read(request).await?;
    let [old, new] = [&current, &desired].map(|it| &it.machine.spec.template.spec);
    let change = extension.change(&current.machine.metadata, old, new);
    Ok(Json(change.answer("machineSetPatch", |spec| json!({ "spec": { "template": { "spec": spec } } }))))
}

async fn update_machine(State(extension): State<Arc<Extension>>, request: Request) -> Answer {
    let desired = extension.read::<Update>(request).await?.desired.machine;
    let key = desired.infrastructure_key();
    let host =
        extension.machines.machines.get(&key).and_then(|it| extension.caches.hosts.get(&it.host_key()?));
    Ok(Json(decide::progress(&desired.spec, extension.machines.owners.children_of(&key).pop(), host)))
}

impl Extension {
    async fn read<T: DeserializeOwned>(&self, request: Request) -> Result<T, Rejection> {
        let bytes = body::read(request, Limits::LARGE, &self.budget, Instant::now()).await?;
        serde_json::from_slice(&bytes)
            .map_err(|_| (StatusCode::BAD_REQUEST, "this is not the hook's request".into()))
    }

    fn change(&self, object: &ObjectMeta, current: &MachineSpec, desired: &MachineSpec) -> decide::Change {
        let cluster = ObjectKey::new(object.namespace.as_deref().unwrap_or_default(), &current.cluster_name);
        let owned = self.machines.clusters.children_of(&cluster);
        let is_in_place =
            self.machines.clusters.is_synced().then(|| owned.iter().any(|it| it.upgrades_in_place()));
        decide::change(current, desired, is_in_place)
    }
}

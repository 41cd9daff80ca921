//! Any order of joins, claims, deletions, resets, restores and lost writes. Two replicas run the real controllers, on
//! caches that lag. The API server, Cluster API and the boxes are models.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::http::{Method, Request, Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use kube::{Client, client::Body};
use parking_lot::Mutex;
use proptest::{prelude::*, test_runner::TestRunner};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Provider, host, machine};
use crate::{
    api::{
        Plan, Role,
        fixtures::{cluster, consenting, merged, seeded},
        host::Host,
        subject::ObjectKey,
    },
    k8s::{cache::Cache, indexed::Indexed},
    server::pool::life::{self, Transition},
    store::caches::{Caches, MachineCaches},
};

const BOXES: usize = 3;
const MACHINES: usize = 5;
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

static CHANGES: LazyLock<[Transition<'_>; 8]> = LazyLock::new(|| {
    [
        Transition::Bind { cluster: "edge" },
        Transition::Bind { cluster: "other" },
        Transition::Select { cluster: "edge" },
        Transition::Select { cluster: "other" },
        Transition::GiveBack,
        Transition::Plan { plan: Plan::new("edge", "uid-1", Role::Member, None), is_verified: true },
        Transition::WithdrawPlan,
        Transition::Unbind,
    ]
});

#[derive(Clone, Copy, Debug)]
enum Op {
    /// A box reports, and acts on the answer. Without an identity it joins first.
    Report(usize),
    AddMachine,
    DeleteMachine(usize),
    DeleteHost(usize),
    /// `hostgate host reset`, for a box with a new disk.
    Reset(usize),
    /// A token, a selector, the planner or a person tries this transition on a Host.
    Change(usize, &'static Transition<'static>),
    Backup,
    RestoreHost(usize),
    RestoreMachines,
    /// A replica takes one step for each object, on what it last listed or on a new list.
    Work {
        replica: usize,
        lists: bool,
        loss: Option<Loss>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    Requests,
    Answers,
}

/// By plural and name.
type Objects = BTreeMap<(String, String), Value>;

#[derive(Default)]
struct ApiServer {
    objects: Objects,
    revision: u64,
    loss: Option<Loss>,
}

impl ApiServer {
    fn get(&self, plural: &str, name: &str) -> Option<Value> {
        self.objects.get(&(plural.into(), name.into())).cloned()
    }

    fn all(&self, plural: &str) -> Vec<Value> {
        self.objects.iter().filter(|((kind, _), _)| kind == plural).map(|(_, it)| it.clone()).collect()
    }

    fn remove(&mut self, plural: &str, name: &str) {
        self.objects.remove(&(plural.into(), name.into()));
    }

    fn put(&mut self, plural: &str, mut object: Value) -> Value {
        self.revision += 1;
        let metadata = &mut object["metadata"];
        metadata["resourceVersion"] = self.revision.to_string().into();
        let key = (plural.into(), text(&metadata["name"]));
        if metadata["deletionTimestamp"].is_string()
            && metadata["finalizers"][0].is_null()
            && plural != "machines"
        {
            self.objects.remove(&key);
        } else {
            self.objects.insert(key, object.clone());
        }
        object
    }

    /// Under a new UID and without a status, as from a manifest or a backup.
    fn create(&mut self, plural: &str, object: Value) -> Value {
        let metadata = json!({"uid": self.revision.to_string(), "creationTimestamp": Timestamp::now()});
        self.put(plural, merged(object, json!({"metadata": metadata, "status": null})))
    }

    fn change(&mut self, plural: &str, name: &str, change: Value) -> Option<Value> {
        Some(self.put(plural, merged(self.get(plural, name)?, change)))
    }

    fn answer(&mut self, method: &Method, path: &str, mut body: Value) -> Result<Value, (u16, &'static str)> {
        let path = Vec::from_iter(path.split("/default/").nth(1).unwrap().split('/'));
        let [plural, name, ..] = path[..] else { return Ok(body) };
        if plural == "secrets" {
            return Ok(json!({"data": {"value": BASE64_STANDARD.encode("#cloud-config provider_id")}}));
        }
        let stored = self.get(plural, name).ok_or((404, "NotFound"))?;
        if method == Method::GET {
            return Ok(stored);
        }
        let revision = &body["metadata"]["resourceVersion"];
        if revision.is_string() && *revision != stored["metadata"]["resourceVersion"] {
            return Err((409, "Conflict"));
        }
        if let Some(applied) = body.pointer_mut("/status/conditions").filter(|_| plural == "hosts") {
            let conditions = stored["status"]["conditions"].as_array().into_iter().flatten();
            applied.as_array_mut().unwrap().extend(conditions.filter(|it| it["type"] == "Ready").cloned());
        }
        let written = (self.loss != Some(Loss::Requests)).then(|| self.put(plural, merged(stored, body)));
        written.filter(|_| self.loss.is_none()).ok_or((504, "Timeout"))
    }
}

#[derive(Clone, Default)]
struct Disk {
    number: usize,
    /// The id of the claim whose data it has run, and its Machine.
    run: Option<(String, String)>,
    finished: BTreeSet<String>,
}

#[derive(Default)]
struct World {
    api: Arc<Mutex<ApiServer>>,
    disks: [Disk; BOXES],
    backup: Objects,
    machines_made: usize,
    deleted: BTreeSet<String>,
    /// The deleted Machines that a restore has brought back. They name a Host that may have moved on.
    brought_back: BTreeSet<String>,
    /// The Machine and the Host of each claim that was ever recorded, by its id.
    claims: BTreeMap<String, (String, String)>,
    /// The disk that each Machine runs on, and its box.
    running: BTreeMap<String, (usize, usize)>,
    wipes: usize,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn host_name(number: usize) -> String {
    format!("box-{number}")
}

fn machine_name(number: usize) -> String {
    format!("node-{number}")
}

impl World {
    fn replica(&self) -> Provider {
        let api = self.api.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let api = api.clone();
            async move {
                let (request, body) = request.into_parts();
                let body = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
                let answer = api.lock().answer(&request.method, request.uri.path(), body);
                let failure =
                    |(code, reason)| (code, json!({"status": "Failure", "code": code, "reason": reason}));
                let (code, body) = answer.map_or_else(failure, |body| (200, body));
                kube::Result::<_>::Ok(
                    Response::builder().status(code).body(Body::from(body.to_string().into_bytes())).unwrap(),
                )
            }
        });
        let caches = Caches::default();
        let provisioned = json!({"spec": {"paused": false}, "status": {"initialization": {"infrastructureProvisioned": true}}});
        caches.clusters.add_for_tests(cluster(provisioned));
        Provider::new(
            Client::new(service, "default"),
            caches,
            MachineCaches::default(),
            Duration::from_hours(1),
        )
    }

    async fn work(&self, replica: &Provider, lists: bool, loss: Option<Loss>) {
        fn list<K: Indexed>(cache: &Cache<K>, objects: Vec<Value>) {
            cache.fill_for_tests(objects.into_iter().map(|object| serde_json::from_value(object).unwrap()));
        }
        if lists {
            let api = self.api.lock();
            list(&replica.caches.hosts, api.all("hosts"));
            list(&replica.machines, api.all("hostgatemachines"));
            list(&replica.owners, api.all("machines"));
        }
        self.api.lock().loss = loss;
        // A failure only brings another try.
        for name in (0..self.machines_made).map(machine_name) {
            let _ = machine::advance(replica, &ObjectKey::new("default", name)).await;
        }
        for name in (0..BOXES).map(host_name) {
            let _ = host::reconcile(replica, &ObjectKey::new("default", name)).await;
        }
    }

    fn has_joined(&self, number: usize) -> bool {
        let host = self.api.lock().get("hosts", &host_name(number)).unwrap_or_default();
        text(&host["spec"]["identity"]["tokenID"]).parse() == Ok(self.disks[number].number)
    }

    fn report(&mut self, number: usize) {
        let (name, has_joined) = (host_name(number), self.has_joined(number));
        let (mut api, disk) = (self.api.lock(), &mut self.disks[number]);
        let joined = consenting(
            &name,
            json!({"spec": {"clusterName": null, "identity": {"tokenID": disk.number.to_string()}}}),
        );
        let host = api.get("hosts", &name).unwrap_or_else(|| api.create("hosts", json!(*joined)));
        if !has_joined
            && host["spec"]["identity"].is_object()
            && host["spec"]["identity"] != json!(joined.spec.identity)
        {
            // The Host was restored with the identity of an earlier disk.
            return;
        }
        let order = host["spec"]["cleanup"]["id"].as_str();
        let agent = json!({
            "disk": format!("disk-{number}-{}", disk.number), "cleaned": order.filter(|id| disk.finished.contains(*id)),
            "run": disk.run.as_ref().map(|(id, _)| json!({"id": id, "phase": "Succeeded"})),
        });
        let mut report = merged(json!(joined.status.report), json!({"receivedAt": Timestamp::now()}));
        report["agent"] = merged(report["agent"].take(), agent);
        let mut reported = merged(
            host.clone(),
            json!({"spec": {"identity": joined.spec.identity}, "status": {"report": null}}),
        );
        reported["status"]["report"] = report;
        if host["status"]["conditions"].is_null() {
            reported["status"]["conditions"] = json!(joined.status.conditions);
        }
        api.put("hosts", reported);

        let (claim, sealed) = (&host["spec"]["machine"], &host["status"]["bootstrap"]);
        if let Some(order) = order {
            if let Some((_, machine)) = disk.run.take_if(|(id, _)| id == order) {
                self.running.retain(|name, place| *name != machine || *place != (disk.number, number));
                self.wipes += 1;
            }
            disk.finished.insert(order.into());
        } else if sealed["id"].is_string()
            && sealed["id"] == claim["id"]
            && claim["disk"] == format!("disk-{number}-{}", disk.number)
        {
            let (id, machine) = (text(&claim["id"]), text(&claim["name"]));
            if disk.run.is_none() && !disk.finished.contains(&id) {
                let other = self.running.insert(machine.clone(), (disk.number, number));
                assert_eq!(other, None, "{machine} runs on a second disk");
                disk.run = Some((id, machine));
            }
        }
    }

    fn add_machine(&self, name: &str, backed_up: Option<&Value>) {
        let mut api = self.api.lock();
        let metadata = json!({"name": name, "namespace": "default", "labels": {"cluster.x-k8s.io/cluster-name": "edge"}});
        let spec = json!({
            "clusterName": "edge", "bootstrap": {"dataSecretName": "data"},
            "infrastructureRef": {"kind": "HostgateMachine", "name": name},
        });
        let uid =
            api.create("machines", json!({"metadata": metadata, "spec": spec}))["metadata"]["uid"].take();
        // So that it has outlasted the garbage collector.
        api.change("machines", name, json!({"metadata": {"creationTimestamp": LONG_AGO}}));
        let machine =
            backed_up.cloned().unwrap_or(json!({"metadata": metadata, "spec": {"hostSelector": {}}}));
        let owner =
            json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": name, "uid": uid});
        api.create("hostgatemachines", merged(machine, json!({"metadata": {"ownerReferences": [owner]}})));
    }

    async fn take(&mut self, op: Op, replicas: &[Provider]) {
        match op {
            Op::Report(number) => self.report(number),
            Op::AddMachine if self.machines_made < MACHINES => {
                self.add_machine(&machine_name(self.machines_made), None);
                self.machines_made += 1;
            }
            Op::DeleteMachine(number) if number < self.machines_made => {
                let (mut api, name) = (self.api.lock(), machine_name(number));
                let deleted = json!({"metadata": {"deletionTimestamp": Timestamp::now()}});
                let drained = json!({"type": "Deleting", "status": "True", "reason": "WaitingForInfrastructureDeletion"});
                api.change(
                    "machines",
                    &name,
                    merged(deleted.clone(), json!({"status": {"conditions": [drained]}})),
                );
                api.change("hostgatemachines", &name, deleted);
                self.deleted.insert(name);
            }
            Op::AddMachine | Op::DeleteMachine(_) => {}
            Op::DeleteHost(number) => self.api.lock().remove("hosts", &host_name(number)),
            Op::Reset(number) => {
                let cleared =
                    json!({"spec": {"identity": null}, "status": {"report": null, "bootstrap": null}});
                self.api.lock().change("hosts", &host_name(number), cleared);
                self.disks[number] = Disk { number: self.disks[number].number + 1, ..Disk::default() };
            }
            Op::Change(number, transition) => {
                let mut api = self.api.lock();
                if let Some(mut stored) = api.get("hosts", &host_name(number))
                    && let Ok(changed) = life::apply(&Host::deserialize(&stored).unwrap(), transition.clone())
                {
                    stored["spec"] = json!(changed.spec);
                    api.put("hosts", stored);
                }
            }
            Op::Backup => self.backup = self.api.lock().objects.clone(),
            Op::RestoreHost(number) => {
                if let Some(host) = self.backup.get(&("hosts".into(), host_name(number))) {
                    self.api.lock().create("hosts", host.clone());
                }
            }
            Op::RestoreMachines => {
                self.api.lock().objects.retain(|(plural, _), _| plural == "hosts");
                let is_live = |machine: &Value| machine["metadata"]["deletionTimestamp"].is_null();
                for ((plural, name), machine) in &self.backup {
                    if plural == "hostgatemachines" && is_live(machine) {
                        self.add_machine(name, Some(machine));
                        self.brought_back.extend(self.deleted.get(name).cloned());
                    }
                }
            }
            Op::Work { replica, lists, loss } => self.work(&replicas[replica], lists, loss).await,
        }
        // Cluster API deletes a Machine once its infrastructure is gone.
        let mut api = self.api.lock();
        for name in
            self.deleted.iter().filter(|name| api.get("hostgatemachines", name).is_none()).collect::<Vec<_>>()
        {
            api.remove("machines", name);
        }
    }

    fn check(&mut self) {
        let (machines, hosts) =
            ["hostgatemachines", "hosts"].map(|plural| self.api.lock().all(plural)).into();
        let mut taken = BTreeSet::new();
        for machine in &machines {
            let (name, spec) = (text(&machine["metadata"]["name"]), &machine["spec"]);
            if spec["claim"].is_object() {
                let is_alone = self.brought_back.contains(&name) || taken.insert(text(&spec["hostName"]));
                assert!(is_alone, "{} has two Machines", spec["hostName"]);
                self.claims.insert(text(&spec["claim"]["id"]), (name, text(&spec["hostName"])));
            } else if let Some(&(disk, number)) = self.running.get(&name)
                && (disk != self.disks[number].number || !self.has_joined(number))
            {
                // A restore has lost the claim, and no Host is left to tell of it.
                self.running.remove(&name);
            }
        }
        for host in hosts.iter().filter(|host| host["spec"]["cleanup"].is_object()) {
            let (machine, place) = &self.claims[&text(&host["spec"]["cleanup"]["id"])];
            assert_eq!(host["metadata"]["name"], *place, "an order for a Machine of another Host");
            assert!(self.deleted.contains(machine), "an order for {machine}, which nobody has deleted");
        }
    }
}

fn ops() -> impl Strategy<Value = Vec<Op>> {
    let loss = prop_oneof![8 => Just(None), 1 => Just(Some(Loss::Requests)), 1 => Just(Some(Loss::Answers))];
    let op = prop_oneof![
        40 => (0..2usize, prop::bool::weighted(0.8), loss).prop_map(|(replica, lists, loss)| Op::Work { replica, lists, loss }),
        30 => (0..BOXES).prop_map(Op::Report),
        5 => Just(Op::AddMachine),
        4 => (0..MACHINES).prop_map(Op::DeleteMachine),
        1 => (0..BOXES).prop_map(Op::DeleteHost),
        1 => (0..BOXES).prop_map(Op::Reset),
        6 => (0..BOXES, 0..CHANGES.len()).prop_map(|(host, change)| Op::Change(host, &CHANGES[change])),
        3 => Just(Op::Backup),
        2 => (0..BOXES).prop_map(Op::RestoreHost),
        1 => Just(Op::RestoreMachines),
    ];
    prop::collection::vec(op, 0..200)
}

#[test]
fn no_host_has_two_machines_no_machine_two_disks_and_no_box_anothers_order() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let wipes = std::cell::Cell::new(0);
    let outcome = TestRunner::new(seeded(200)).run(&ops(), |ops| {
        runtime.block_on(async {
            let mut world = World::default();
            let replicas = [world.replica(), world.replica()];
            for op in ops {
                world.take(op, &replicas).await;
                world.check();
            }
            wipes.set(wipes.get() + world.wipes);
        });
        Ok(())
    });
    outcome.unwrap();
    assert!(wipes.get() > 20, "only {} Machines went through their whole life", wipes.get());
}

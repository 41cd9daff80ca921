//! The provider beside Cluster API's core manager, on boxes that run real agents and small bootstrap data.

mod claims;
mod cleaning;
mod gateway;
mod giving_back;
mod mishaps;
mod plan_secret;
mod restores;
mod secrecy;
mod tunnel;

use std::sync::LazyLock;

use lab::{Boot, Lab, Management, Manager, TestBox};
use serde_json::{Value, json};
use testbed::{Process, Server, Site, condition, merged, until};

/// Only the boxes may ever hold this.
const SECRET: &str = "the-ca-key-of-the-workload-cluster";
const CONSENT: &str = "--run-bootstrap --cleanup=/opt/wipe";
const WIPE: &str = "#!/bin/sh\n[ ! -e /opt/stuck ] || exit 3\necho wiped >>/var/lib/wipes\n";

fn management(lab: &Lab) -> Management<'_> {
    Management::start(lab, "SecureAccess=true,Provider=true", &[Manager::Core])
}

/// A new namespace, on the management cluster of the tests that neither stop nor reconfigure anything.
fn shared_without_a_cluster() -> Fleet<'static> {
    static LAB: LazyLock<Lab> = LazyLock::new(crate::lab);
    static MANAGEMENT: LazyLock<Management<'static>> = LazyLock::new(|| management(&LAB));
    static SERVER: LazyLock<Server> = LazyLock::new(|| MANAGEMENT.hostgate.serve("--host-timeout=10m"));
    LazyLock::force(&SERVER);
    Fleet::without_a_cluster(&LAB, &MANAGEMENT)
}

fn shared() -> Fleet<'static> {
    shared_without_a_cluster().with_a_cluster()
}

/// One namespace, with the released Cluster `edge`.
struct Fleet<'a> {
    lab: &'a Lab,
    management: &'a Management<'a>,
    site: Site<'a>,
}

/// A box and its agent. Dropping the agent is `kill -9`.
struct Member<'a> {
    agent: Option<Process>,
    kubeconfig: String,
    flags: String,
    machine: TestBox<'a>,
}

impl Member<'_> {
    fn restart(&mut self) {
        self.agent = None;
        until("the agent is gone", || self.machine.sh("pgrep -x hostgate").code == Some(1));
        self.agent = Some(self.machine.agent(&self.kubeconfig, &self.flags).spawn());
    }

    /// The Machines whose data has run here.
    fn runs(&self) -> Vec<String> {
        self.machine.read("/var/lib/runs").lines().map(Into::into).collect()
    }

    fn wipes(&self) -> usize {
        self.machine.read("/var/lib/wipes").lines().count()
    }
}

fn data_of(machine: &str) -> String {
    format!(
        "## template: jinja\n#cloud-config\n\
         write_files:\n- {{path: /etc/given/key, content: '{SECRET} {{{{ ds.meta_data.provider_id }}}}'}}\n\
         runcmd:\n- echo {machine} >>/var/lib/runs\n- cat /etc/given/key\n\
         - mkdir -p /run/cluster-api && touch /run/cluster-api/bootstrap-success.complete\n"
    )
}

impl<'a> Fleet<'a> {
    fn new(lab: &'a Lab, management: &'a Management<'a>) -> Self {
        Self::without_a_cluster(lab, management).with_a_cluster()
    }

    fn with_a_cluster(self) -> Self {
        let released = json!({"labels": {"hostgate.dev/gate": "released"}});
        self.add_cluster(released, json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 1}}));
        self
    }

    fn without_a_cluster(lab: &'a Lab, management: &'a Management<'a>) -> Self {
        Self { lab, management, site: management.hostgate.site() }
    }

    fn add_cluster(&self, metadata: Value, spec: Value) {
        self.create("HostgateCluster", json!({"metadata": {"name": "edge"}, "spec": spec}));
        let spec =
            json!({"controlPlaneEndpoint": null, "infrastructureRef": reference("HostgateCluster", "edge")});
        self.site.try_cluster("edge", json!({"metadata": metadata, "spec": spec})).ok();
    }

    #[track_caller]
    fn set_paused(&self, paused: bool) {
        self.site.admin.patch(&self.site.cluster_path("edge"), json!({"spec": {"paused": paused}})).ok();
    }

    fn all(&self, kind: &str) -> String {
        format!("/apis/{}/namespaces/{}/{}s", api_version(kind), self.site.name, kind.to_lowercase())
    }

    fn path(&self, kind: &str, name: &str) -> String {
        format!("{}/{name}", self.all(kind))
    }

    #[track_caller]
    fn create(&self, kind: &str, object: Value) -> Value {
        let object = merged(object, json!({"apiVersion": api_version(kind), "kind": kind}));
        self.site.admin.create(&self.all(kind), &object).ok()
    }

    /// A light box, whose agent joins with these flags for `token create`.
    fn boot(&self, name: &str, token_flags: &str, flags: &str) -> Member<'a> {
        let mut member = self.boot_without_agent(name, token_flags, flags);
        member.restart();
        member
    }

    fn boot_without_agent(&self, name: &str, token_flags: &str, flags: &str) -> Member<'a> {
        let machine = self.lab.boot(name, Boot::Light);
        machine.write("/opt/wipe", WIPE);
        machine.sh("chmod +x /opt/wipe").ok();
        let (kubeconfig, flags) = (self.kubeconfig(token_flags), format!("--interval=500ms {flags}"));
        Member { agent: None, kubeconfig, flags, machine }
    }

    fn kubeconfig(&self, token_flags: &str) -> String {
        self.management.bootstrap_kubeconfig(&self.site.token(token_flags))
    }

    fn add_data(&self, machine: &str, fields: Value) {
        let secret = json!({"metadata": {"name": machine}, "stringData": fields});
        self.site.admin.create(&format!("/api/v1/namespaces/{}/secrets", self.site.name), &secret).ok();
    }

    /// A Machine, and a HostgateMachine with this spec. Its data is in the Secret of its name.
    fn add_bare_machine(&self, name: &str, spec: Value, labels: Value) {
        self.create("HostgateMachine", json!({"metadata": {"name": name}, "spec": spec}));
        let spec = json!({
            "clusterName": "edge", "bootstrap": {"dataSecretName": name},
            "infrastructureRef": reference("HostgateMachine", name),
        });
        self.create("Machine", json!({"metadata": {"name": name, "labels": labels}, "spec": spec}));
    }

    fn add_machine(&self, name: &str, spec: Value) {
        self.add_data(name, json!({"value": data_of(name), "format": "cloud-config"}));
        self.add_bare_machine(name, spec, json!({}));
    }

    /// The HostgateMachine, once this condition has this reason and these words.
    #[track_caller]
    fn await_condition(&self, name: &str, kind: &str, reason: &str, words: &str) -> Value {
        self.site.admin.await_object(
            &self.path("HostgateMachine", name),
            &format!("is {reason}: {words}"),
            |it| {
                let found = condition(it, kind);
                found["reason"] == reason && testbed::text(&found["message"]).contains(words)
            },
        )
    }

    #[track_caller]
    fn await_machine(&self, name: &str, reason: &str, words: &str) -> Value {
        self.await_condition(name, "Ready", reason, words)
    }

    #[track_caller]
    fn await_gone(&self, kind: &str, name: &str) {
        until(&format!("the {kind} {name} is gone"), || {
            self.site.admin.read(&self.path(kind, name)).code == 404
        });
    }

    /// The Host's line of `host list`, once it has this state.
    #[track_caller]
    fn await_state(&self, host: &str, state: &str) -> Value {
        testbed::eventually(&format!("{host} is {state}"), || {
            let listed = self.site.cli("host list -o json").json();
            listed.as_array()?.iter().find(|it| it["name"] == host && it["state"] == state).cloned()
        })
    }

    /// Returns once the agent has seen the Host as it is now, and has reported again since.
    #[track_caller]
    fn await_reports(&self, host: &str) {
        for _ in 0..3 {
            let last = self.site.host(host)["status"]["report"]["receivedAt"].take();
            let path = self.site.host_path(host);
            self.site.admin.await_object(&path, "reports", |it| it["status"]["report"]["receivedAt"] != last);
        }
    }
}

fn api_version(kind: &str) -> &'static str {
    if kind.starts_with("Hostgate") {
        "infrastructure.cluster.x-k8s.io/v1alpha1"
    } else {
        "cluster.x-k8s.io/v1beta2"
    }
}

fn reference(kind: &str, name: &str) -> Value {
    json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": kind, "name": name})
}

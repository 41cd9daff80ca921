//! One namespace, and the things that people and hosts do in it.

use serde_json::{Value, json};

use crate::{Api, Installation, Ran, Reply, Sandbox, Task, condition, documents, merged, text, until};

pub struct Site<'a> {
    pub hostgate: &'a Installation,
    pub admin: &'a Api,
    pub sandbox: &'a Sandbox,
    pub name: String,
    /// Of Cluster API.
    pub version: &'static str,
}

/// A token that its door knows.
pub struct Token {
    pub id: String,
    pub secret: String,
    /// The bootstrap kubeconfig's file.
    pub file: String,
    pub api: Api,
    /// That of its JoinToken, if it is one.
    pub namespace: Option<String>,
}

impl Token {
    /// The path of its JoinToken or Secret.
    pub fn path(&self) -> String {
        match &self.namespace {
            Some(namespace) => {
                format!("/apis/hostgate.dev/v1alpha1/namespaces/{namespace}/jointokens/{}", self.id)
            }
            None => format!("/api/v1/namespaces/kube-system/secrets/bootstrap-token-{}", self.id),
        }
    }

    /// Its name in the audit log.
    pub fn requester(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("hostgate:token:{namespace}:{}", self.id),
            None => format!("system:bootstrap:{}", self.id),
        }
    }
}

impl<'a> Site<'a> {
    pub(crate) fn new(hostgate: &'a Installation, name: &str) -> Self {
        let (admin, sandbox) = (&hostgate.plane.admin, &hostgate.plane.sandbox);
        Self { hostgate, admin, sandbox, name: name.into(), version: "v1beta2" }
    }

    #[track_caller]
    pub fn cli(&self, arguments: &str) -> Ran {
        let (own, command) = arguments.split_at(arguments.find(" -- ").unwrap_or(arguments.len()));
        self.hostgate.cli(&format!("{own} -n {} {command}", self.name)).run()
    }

    pub fn kubectl(&self, arguments: &str) -> Task<'a> {
        self.hostgate.plane.kubectl(&format!("{arguments} -n {}", self.name))
    }

    pub fn clusters(&self) -> String {
        format!("/apis/cluster.x-k8s.io/{}/namespaces/{}/clusters", self.version, self.name)
    }

    pub fn hosts(&self) -> String {
        format!("/apis/hostgate.dev/v1alpha1/namespaces/{}/hosts", self.name)
    }

    pub fn join_tokens(&self) -> String {
        format!("/apis/hostgate.dev/v1alpha1/namespaces/{}/jointokens", self.name)
    }

    pub fn cluster_path(&self, name: &str) -> String {
        format!("{}/{name}", self.clusters())
    }

    pub fn host_path(&self, name: &str) -> String {
        format!("{}/{name}", self.hosts())
    }

    #[track_caller]
    pub fn cluster(&self, name: &str) -> Value {
        self.admin.get(&self.cluster_path(name))
    }

    #[track_caller]
    pub fn host(&self, name: &str) -> Value {
        self.admin.get(&self.host_path(name))
    }

    /// A valid Cluster, with a merge patch applied.
    pub fn manifest(&self, name: &str, change: Value) -> Value {
        let cluster = json!({
            "apiVersion": format!("cluster.x-k8s.io/{}", self.version), "kind": "Cluster",
            "metadata": { "name": name, "namespace": self.name },
            "spec": { "controlPlaneEndpoint": { "host": "edge.test", "port": 6443 } },
        });
        merged(cluster, change)
    }

    pub fn try_cluster(&self, name: &str, change: Value) -> Reply {
        self.admin.create(&self.clusters(), &self.manifest(name, change))
    }

    /// `settings` are annotations, without the `hostgate.dev/` in front.
    #[track_caller]
    pub fn add_cluster(&self, name: &str, settings: &[(&str, &str)]) -> Value {
        self.try_cluster(name, Self::annotated(settings)).ok()
    }

    #[track_caller]
    pub fn annotate(&self, cluster: &str, settings: &[(&str, &str)]) {
        self.admin.patch(&self.cluster_path(cluster), Self::annotated(settings)).ok();
    }

    pub fn annotated(settings: &[(&str, &str)]) -> Value {
        let annotations = settings.iter().map(|(key, value)| (format!("hostgate.dev/{key}"), *value));
        json!({ "metadata": { "annotations": Value::from_iter(annotations) } })
    }

    /// Adds a guard on Clusters, as another webhook would be. Returns the path whose deletion removes it.
    pub fn enforce(&self, operation: &str, expression: &str, message: &str) -> String {
        self.enforce_on("clusters", operation, json!({ "expression": expression, "message": message }))
    }

    /// The same, for any resource or subresource, with any rule.
    pub fn enforce_on(&self, resource: &str, operation: &str, validation: Value) -> String {
        let rule = json!({
            "apiGroups": ["*"],
            "apiVersions": ["*"],
            "resources": [resource],
            "operations": [operation],
        });
        let selector = json!({ "matchLabels": { "kubernetes.io/metadata.name": self.name } });
        let policy = json!({
            "matchConstraints": { "resourceRules": [rule], "namespaceSelector": selector },
            "validations": [validation],
        });
        let binding = json!({ "policyName": self.name, "validationActions": ["Deny"] });
        let api = "/apis/admissionregistration.k8s.io/v1";
        for (kind, spec) in
            [("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)]
        {
            self.admin
                .create(&format!("{api}/{kind}"), &json!({ "metadata": { "name": self.name }, "spec": spec }))
                .ok();
        }
        format!("{api}/validatingadmissionpolicybindings/{}", self.name)
    }

    /// A Host made in advance.
    #[track_caller]
    pub fn add_host(&self, name: &str, change: Value) -> Value {
        let host =
            json!({ "apiVersion": "hostgate.dev/v1alpha1", "kind": "Host", "metadata": { "name": name } });
        self.admin.create(&self.hosts(), &merged(host, change)).ok()
    }

    /// A Machine and its HostgateMachine, which has this spec, as Cluster API makes them. Its data is the Secret `data`.
    pub fn add_machine(&self, name: &str, cluster: &str, spec: Value) {
        let (namespace, labels) = (&self.name, json!({"cluster.x-k8s.io/cluster-name": cluster}));
        let machine = json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": {"name": name, "labels": labels},
            "spec": {
                "clusterName": cluster, "version": "v1.34.0", "bootstrap": {"dataSecretName": "data"},
                "infrastructureRef": {"kind": "HostgateMachine", "name": name},
            },
        });
        let path = format!("/apis/cluster.x-k8s.io/v1beta2/namespaces/{namespace}/machines");
        let uid = self.admin.create(&path, &machine).ok()["metadata"]["uid"].take();
        let owner = json!({"apiVersion": machine["apiVersion"], "kind": "Machine", "name": name, "uid": uid});
        let own = json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": "HostgateMachine",
            "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]}, "spec": spec,
        });
        self.admin.create(&self.hostgate_machines(), &own).ok();
    }

    /// The bootstrap data of those Machines.
    pub fn add_bootstrap_data(&self) {
        let secret =
            json!({"metadata": {"name": "data"}, "stringData": {"value": "#cloud-config\n# provider_id\n"}});
        self.admin.create(&format!("/api/v1/namespaces/{}/secrets", self.name), &secret).ok();
    }

    pub fn hostgate_machines(&self) -> String {
        format!("/apis/infrastructure.cluster.x-k8s.io/v1alpha1/namespaces/{}/hostgatemachines", self.name)
    }

    /// A released Cluster that is ready for Machines, as Cluster API would mark it.
    pub fn add_provisioned_cluster(&self, name: &str) {
        self.try_cluster(name, json!({"metadata": {"labels": {"hostgate.dev/gate": "released"}}})).ok();
        let provisioned = json!({"status": {"initialization": {"infrastructureProvisioned": true}}});
        self.admin.patch(&format!("{}/status", self.cluster_path(name)), provisioned).ok();
    }

    /// The last report with a new time and this change. The administrator patches it, and others send it as hosts do.
    pub fn report_as(&self, sender: &Api, name: &str, change: Value) -> Reply {
        let mut report = json!({ "time": k8s_openapi::jiff::Timestamp::now() });
        if std::ptr::eq(sender, self.admin) {
            let change = json!({ "status": { "report": merged(report, change) } });
            return sender.patch(&format!("{}/status", self.host_path(name)), change);
        }
        report = merged(
            self.admin
                .read(&self.host_path(name))
                .body
                .pointer("/status/report")
                .cloned()
                .unwrap_or_default(),
            report,
        );
        self.update_status_as(sender, name, json!({ "status": { "report": merged(report, change) } }))
    }

    /// An update of a Host's status, whose body has only the name and `fields`.
    pub fn update_status_as(&self, sender: &Api, name: &str, fields: Value) -> Reply {
        let host =
            json!({ "apiVersion": "hostgate.dev/v1alpha1", "kind": "Host", "metadata": { "name": name } });
        sender.call("PUT", &format!("{}/status", self.host_path(name)), &merged(host, fields))
    }

    /// A Host that has reported without an identity, as the plain agent's does.
    #[track_caller]
    pub fn add_ready_host(&self, name: &str, change: Value) {
        self.add_host(name, change);
        self.report_as(self.admin, name, json!({})).ok();
    }

    /// The Cluster, once its `HostsReady` has this reason and these words.
    #[track_caller]
    pub fn await_cluster(&self, name: &str, reason: &str, words: &str) -> Value {
        self.admin.await_object(&self.cluster_path(name), &format!("is {reason}: {words}"), |cluster| {
            let found = condition(cluster, "HostsReady");
            found["reason"] == reason && text(&found["message"]).contains(words)
        })
    }

    /// The Cluster, once its `HostsHealthy` has this reason and these words.
    #[track_caller]
    pub fn await_health(&self, name: &str, reason: &str, words: &str) -> Value {
        self.admin.await_object(&self.cluster_path(name), &format!("is {reason}: {words}"), |cluster| {
            let found = condition(cluster, "HostsHealthy");
            found["reason"] == reason && text(&found["message"]).contains(words)
        })
    }

    /// The Host, once its `Ready` has this reason.
    #[track_caller]
    pub fn await_host(&self, name: &str, reason: &str) -> Value {
        self.admin
            .await_object(&self.host_path(name), reason, |host| condition(host, "Ready")["reason"] == reason)
    }

    /// The Host, once its running agent has reported again. A linked one must be given a cause, and answers once a ping.
    #[track_caller]
    pub fn await_report(&self, name: &str) -> Value {
        let path = self.host_path(name);
        let report = |host: &Value| host["status"]["report"].clone();
        let last = report(&self.admin.await_object(&path, "has reported", |host| report(host).is_object()));
        if last["agent"]["isLinked"] == true {
            let lost = json!({"status": {"report": {"agentVersion": null}}});
            self.admin.patch(&format!("{path}/status"), lost).ok();
            return self
                .admin
                .await_object(&path, "reports", |host| report(host)["agentVersion"].is_string());
        }
        self.admin.await_object(&path, "reports", |host| report(host)["receivedAt"] != last["receivedAt"])
    }

    /// The reasons of the Events about an object.
    pub fn events(&self, about: &str) -> Vec<String> {
        let path =
            format!("/api/v1/namespaces/{}/events?fieldSelector=involvedObject.name={about}", self.name);
        self.admin.list(&path).iter().map(|event| text(&event["reason"])).collect()
    }

    #[track_caller]
    pub fn token(&self, flags: &str) -> Token {
        self.token_in(&self.cli(&format!("token create {flags}")).ok())
    }

    /// The token of a bootstrap kubeconfig.
    pub fn token_in(&self, kubeconfig: &str) -> Token {
        let mut config = documents(kubeconfig).remove(0);
        // Only the lab's boxes know that name.
        let cluster = &mut config["clusters"][0]["cluster"];
        if text(&cluster["server"]).contains("gateway.test") && cluster["tls-server-name"].is_null() {
            cluster["tls-server-name"] = json!("gateway.test");
            cluster["server"] = json!(format!("https://127.0.0.1:{}", self.hostgate.door_port()));
        }
        let whole = text(&config["users"][0]["user"]["token"]);
        let ((id, secret), api) = (whole.split_once('.').unwrap(), Api::new(&config));
        until("the token authenticates", || api.read("/api").code == 200);
        let file = self.sandbox.write(&self.sandbox.fresh("bootstrap"), kubeconfig);
        let is_a_join_token = self.admin.read(&format!("{}/{id}", self.join_tokens())).code == 200;
        Token {
            id: id.into(),
            secret: secret.into(),
            file,
            api,
            namespace: is_a_join_token.then(|| self.name.clone()),
        }
    }

    /// How many uses are spent, as `token list` says.
    #[track_caller]
    pub fn used(&self, token: &Token) -> u64 {
        let listed = self.cli("token list -o json").json();
        listed.as_array().unwrap().iter().find(|each| each["id"] == token.id).unwrap()["used"]
            .as_u64()
            .unwrap()
    }

    /// The state folder of a machine.
    pub fn disk(&self, machine: &str) -> String {
        format!("{}-{machine}", self.name)
    }

    /// The agent on a machine, whose name is the Host's unless `flags` give another. Unless they say what it runs, it
    /// has a provisioner that succeeds at once.
    pub fn agent(&self, machine: &str, token: &Token, flags: &str) -> Task<'a> {
        let has_work = flags.contains("--provisioner=") || flags.contains("--run-bootstrap");
        let provisioner = if has_work { "" } else { "--provisioner=/bin/true" };
        self.bare_agent(machine, token, &format!("{flags} {provisioner}"))
    }

    /// The same, without that provisioner.
    pub fn bare_agent(&self, machine: &str, token: &Token, flags: &str) -> Task<'a> {
        let name = if flags.contains("--name") { String::new() } else { format!("--name={machine}") };
        let disk = self.disk(machine);
        let command =
            format!("agent --bootstrap-kubeconfig={} --state-dir={disk} {name} {flags}", token.file);
        self.sandbox.task(&self.hostgate.binary, &command)
    }

    /// Runs the agent once, and returns a client with the certificate that it then has.
    #[track_caller]
    pub fn enrol(&self, machine: &str, token: &Token) -> Api {
        self.agent(machine, token, "--once").run().ok();
        Api::new(&documents(&self.sandbox.read(&format!("{}/kubeconfig", self.disk(machine)))).remove(0))
    }
}

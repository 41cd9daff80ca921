//! A network plugin for clusters of stock boxes, and the proof that their Pods talk.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};
use testbed::{merged, within};

use crate::{Lab, PATIENCE, Workload};

impl Lab {
    /// A DaemonSet and its rights. The box must have `loopback` and `portmap` itself.
    pub fn network_plugin(&self, pod_cidr: &str) -> [Value; 4] {
        let name = "network-plugin";
        let metadata = json!({ "name": name, "namespace": "kube-system" });
        let rbac = "rbac.authorization.k8s.io";
        let folders = [("programs", "/opt/cni/bin"), ("settings", "/etc/cni/net.d")];
        let pod = json!({
            "hostNetwork": true, "serviceAccountName": name, "priorityClassName": "system-node-critical",
            "tolerations": [{ "operator": "Exists" }],
            "volumes": folders.map(|(name, path)| json!({ "name": name, "hostPath": { "path": path, "type": "DirectoryOrCreate" } })),
            "containers": [{
                "name": name, "image": self.tools_image(), "command": ["/network-plugin", pod_cidr, "$(NODE)"],
                "env": [{ "name": "NODE", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } }],
                "securityContext": { "capabilities": { "add": ["NET_ADMIN", "NET_RAW"] } },
                "volumeMounts": folders.map(|(name, path)| json!({ "name": name, "mountPath": path })),
            }],
        });
        [
            json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata }),
            json!({
                "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": { "name": name },
                "rules": [{ "apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch"] }],
            }),
            json!({
                "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": { "name": name },
                "roleRef": { "apiGroup": rbac, "kind": "ClusterRole", "name": name },
                "subjects": [{ "kind": "ServiceAccount", "name": name, "namespace": "kube-system" }],
            }),
            merged(owner("DaemonSet", name, pod), json!({ "metadata": metadata })),
        ]
    }
}

impl Workload<'_> {
    /// It does not wait for the Pods.
    pub fn install_network_plugin(&self, pod_cidr: &str) {
        self.apply(&self.lab.network_plugin(pod_cidr));
    }

    /// Waits until a Pod on one Node reaches a Pod on the other by a Service's name. Returns `hello from TO_NODE`.
    #[track_caller]
    pub fn pods_talk(&self, from_node: &str, to_node: &str) -> String {
        let [client, server] = [from_node, to_node].map(|node| format!("web-{}", node.replace('.', "-")));
        self.apply(&[self.web(&client, from_node), self.web(&server, to_node)].concat());
        let request = format!(
            "exec deployment/{client} --namespace=default --request-timeout=20s --pod-running-timeout=5s --
             timeout 5 wget -qO- http://{server}.default.svc.cluster.local"
        );
        let mut last_error = String::new();
        within(PATIENCE, &format!("a Pod on {from_node} reaches one on {to_node}"), || {
            let ran = self.kubectl(&request).run();
            if ran.code == Some(0) {
                return Some(ran.stdout.trim().into());
            }
            if ran.stderr != last_error {
                eprintln!("Pods do not talk yet: {}", ran.stderr.trim());
                last_error = ran.stderr;
            }
            sleep(Duration::from_secs(1));
            None
        })
    }

    /// A web server on a Node, and its Service.
    fn web(&self, name: &str, node: &str) -> [Value; 2] {
        let serve =
            format!("mkdir -p /www && echo hello from {node} >/www/index.html && exec httpd -f -h /www");
        let pod = json!({
            "nodeSelector": { "kubernetes.io/hostname": node },
            "tolerations": [{ "key": "node-role.kubernetes.io/control-plane", "operator": "Exists" }],
            "containers": [{ "name": "web", "image": self.lab.tools_image(), "command": ["sh", "-c", serve] }],
        });
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": { "name": name, "namespace": "default" },
            "spec": { "selector": { "app": name }, "ports": [{ "port": 80 }] },
        });
        [owner("Deployment", name, pod), service]
    }

    /// Tries again while the API server starts.
    fn apply(&self, objects: &[Value]) {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        within(PATIENCE, "the cluster takes the lab's objects", || {
            let ran = self.kubectl("apply --validate=false --request-timeout=10s -f -").stdin(&list).run();
            if ran.code != Some(0) {
                eprintln!("Not applied yet: {}", ran.stderr.lines().last().unwrap_or_default());
                sleep(Duration::from_secs(2));
            }
            (ran.code == Some(0)).then_some(())
        });
    }
}

/// A Deployment or a DaemonSet. Its programs are process 1 and ignore SIGTERM, so a grace period would only delay a drain.
fn owner(kind: &str, name: &str, pod: Value) -> Value {
    let pod = merged(pod, json!({ "terminationGracePeriodSeconds": 1 }));
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": { "name": name, "namespace": "default" },
        "spec": {
            "selector": { "matchLabels": { "app": name } },
            "template": { "metadata": { "labels": { "app": name } }, "spec": pod },
        },
    })
}

//! Clusters with a tunnel, without boxes: a real agent whose journal says that it has run a control-plane Machine.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{Process, Site, condition, merged, text};

const CORE: &str = "cluster.x-k8s.io/v1beta2";
const OWN: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
/// All that a site is. Each has the site's name.
const KINDS: [(&str, &str); 5] = [
    (CORE, "clusters"),
    (OWN, "hostgateclusters"),
    (CORE, "machines"),
    (OWN, "hostgatemachines"),
    ("hostgate.dev/v1alpha1", "hosts"),
];

fn all(site: &Site<'_>, (version, plural): (&str, &str)) -> String {
    format!("/apis/{version}/namespaces/{}/{plural}", site.name)
}

pub fn endpoint_names(site: &Site<'_>) -> Vec<String> {
    let ready = site.admin.list(&all(site, KINDS[1])).into_iter();
    let ready = ready.filter(|it| condition(it, "SiteReachable")["status"] == "True");
    ready.map(|it| text(&it["spec"]["controlPlaneEndpoint"]["host"])).collect()
}

/// Returns the endpoint's name, which leads to `api_server_port` on loopback. The agent dials `gateway_port`.
pub fn build(site: &Site<'_>, name: &str, api_server_port: u16, gateway_port: u16) -> (String, Process) {
    site.add_provisioned_cluster(name);
    let owner = json!({"apiVersion": CORE, "kind": "Cluster", "name": name, "uid": site.cluster(name)["metadata"]["uid"]});
    let reference =
        json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "HostgateCluster", "name": name});
    let spec = json!({"spec": {"infrastructureRef": reference, "controlPlaneEndpoint": null}});
    site.admin.patch(&site.cluster_path(name), spec).ok();
    let own = json!({
        "apiVersion": OWN, "kind": "HostgateCluster", "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"tunnel": true},
    });
    site.admin.create(&all(site, KINDS[1]), &own).ok();
    let path = format!("{}/{name}", all(site, KINDS[1]));
    let ready = site.admin.await_object(&path, "is ready", |it| condition(it, "Ready")["status"] == "True");
    let endpoint = text(&ready["spec"]["controlPlaneEndpoint"]["host"]);

    let token = site.token(&format!("--cluster={name} --server=https://127.0.0.1:{gateway_port}"));
    site.agent(name, &token, "--run-bootstrap --once").run().ok();
    let file = format!("{}/machine.json", site.disk(name));
    let mut journal: Value = site.sandbox.read(&file).parse().unwrap();
    let tunnel = json!({"name": endpoint, "apiServerPort": api_server_port, "isControlPlane": true});
    journal["run"] = json!({"id": name, "phase": "Succeeded", "hasChanged": false, "created": [], "site": {"tunnel": tunnel}});
    site.sandbox.write(&file, journal.to_string());
    let agent = site.agent(name, &token, "--run-bootstrap").spawn();
    let claim = json!({"id": name, "disk": journal["disk"], "begun": true, "provisioned": true});
    site.add_machine(name, name, json!({"hostName": name, "claim": claim}));
    let label = json!({"metadata": {"labels": {"cluster.x-k8s.io/control-plane": ""}}});
    site.admin.patch(&format!("{}/{name}", all(site, KINDS[2])), label).ok();
    site.admin.await_object(&path, "has its box", |it| {
        ["Reachable", "APIServerDown"].contains(&&*text(&condition(it, "SiteReachable")["reason"]))
    });
    (endpoint, agent)
}

/// Writes copies of a site straight into etcd, with a change to each Host. hostgate must be down, and will name them.
pub fn copy(site: &Site<'_>, original: &str, count: usize, mut change: impl FnMut(&mut Value)) {
    let objects = KINDS.map(|kind| site.admin.get(&format!("{}/{original}", all(site, kind))));
    let etcd = site.hostgate.plane.etcd();
    for number in 0..count {
        let name = format!("copy-{number:05}");
        let puts = KINDS.iter().zip(&objects).map(|((version, plural), object)| {
            let uids = objects.iter().map(|it| text(&it["metadata"]["uid"]));
            let json = uids.fold(object.to_string(), |json, uid| {
                json.replace(&uid, &format!("{number:08}{}", &uid[8..]))
            });
            let mut copy: Value = json.replace(original, &name).parse().unwrap();
            copy["metadata"].as_object_mut().unwrap().remove("resourceVersion");
            match *plural {
                "hosts" => change(&mut copy),
                "hostgateclusters" => {
                    copy = merged(copy, json!({"spec": {"controlPlaneEndpoint": null}, "status": null}))
                }
                _ => {}
            }
            let key =
                format!("/registry/{}/{plural}/{}/{name}", version.split('/').next().unwrap(), site.name);
            let [key, value] = [key, copy.to_string()].map(|text| BASE64_STANDARD.encode(text));
            json!({"requestPut": {"key": key, "value": value}})
        });
        etcd.create("/v3/kv/txn", &json!({"success": Vec::from_iter(puts)})).ok();
    }
}

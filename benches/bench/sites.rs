//! A large fleet in minutes: one site is built by real agents, and copies of it are written straight into etcd.

use std::ops::Range;

use axum::http::Request;
use base64::{Engine, prelude::BASE64_STANDARD};
use hostgate::api::{Plan, Role};
use serde_json::{Value, json};
use testbed::{Reply, Site, merged, text};

use crate::{creates, measure::for_each, serving, usage::await_rest};

pub const HOSTS_IN_A_SITE: usize = 10;
/// In the names of the first site. Each copy has its number there instead.
const ORIGINAL: &str = "original";
/// etcd takes 128 writes at a time.
const SITES_IN_A_TRANSACTION: usize = 10;

pub struct Sites<'a> {
    site: &'a Site<'a>,
    cluster: Value,
    hosts: Vec<Value>,
}

/// Ids that are the same on each call, and compress no better than real ones.
struct Ids(fastrand::Rng);

impl Ids {
    fn hex(&mut self, digits: usize) -> String {
        (0..digits).map(|_| self.0.digit(16)).collect()
    }

    fn uid(&mut self) -> String {
        [8, 4, 4, 4, 12].map(|digits| self.hex(digits)).join("-")
    }
}

pub fn cluster_name(number: usize) -> String {
    format!("edge-{number:05}")
}

impl<'a> Sites<'a> {
    /// Builds the first site, whose Hosts have applied their plans, and deletes it again.
    pub fn prepare(site: &'a Site<'a>) -> Self {
        let server = serving::serve(site.hostgate, 0);
        let name = format!("edge-{ORIGINAL}");
        let cluster = merged(creates::cluster(site), Site::annotated(&[("min-hosts", "10")]));
        site.admin.create(&site.clusters(), &merged(cluster, json!({"metadata": {"name": name}}))).ok();
        let token = site.token(&format!("--cluster={name} --uses=10 --label=rack=a"));
        let names: Vec<String> = (0..HOSTS_IN_A_SITE).map(|n| format!("box-{ORIGINAL}-{n}")).collect();
        let agents: Vec<_> =
            names.iter().map(|name| site.agent(name, &token, "--interval=1s").spawn()).collect();
        site.await_health(&name, "Healthy", "");
        drop(agents);
        await_rest(&server);
        drop(server);
        let take = |path: String| {
            let object = site.admin.get(&path);
            site.admin.delete(&path).ok();
            merged(object, json!({"metadata": {"resourceVersion": null}}))
        };
        // Or the garbage collector would delete it later, in a write that counts as hostgate's.
        site.admin.delete(&format!("/api/v1/namespaces/{}/secrets/{name}-hostgate", site.name)).ok();
        let cluster = take(site.cluster_path(&name));
        Self { site, cluster, hosts: names.iter().map(|name| take(site.host_path(name))).collect() }
    }

    /// The Cluster of this number, and its Hosts.
    fn copy(&self, number: usize) -> (Value, Vec<Value>) {
        let (mut ids, old_uid) =
            (Ids(fastrand::Rng::with_seed(number as u64)), text(&self.cluster["metadata"]["uid"]));
        let uid = ids.uid();
        let hash = |uid: &str, role| {
            Plan::new("", uid, role, self.cluster["spec"]["topology"]["version"].as_str()).hash
        };
        let mut changes = vec![(ORIGINAL.to_owned(), format!("{number:05}")), (old_uid.clone(), uid.clone())];
        changes.extend([Role::Initial, Role::Member].map(|role| (hash(&old_uid, role), hash(&uid, role))));
        let renamed = |object: &Value| -> Value {
            changes
                .iter()
                .fold(object.to_string(), |json, (old, new)| json.replace(old, new))
                .parse()
                .unwrap()
        };
        let address = |place: usize| format!("10.{}.{}.{}", number / 256, number % 256, place + 1);
        // If the plans named another address, hostgate would begin by writing every Host.
        let initial = self.hosts.iter().position(|host| host["spec"]["plan"]["role"] == json!(Role::Initial));
        let context = json!({"initialAddress": address(initial.unwrap())});
        let host = |(place, original): (usize, &Value)| {
            let (host, credential) = (renamed(original), format!("X509SHA256={}", ids.hex(64)));
            let mut key = host["spec"]["identity"]["current"].clone();
            key["fingerprint"] = json!(ids.hex(64));
            (key["certificates"][0]["requestUID"], key["certificates"][0]["credentialID"]) =
                (json!(ids.uid()), json!(credential));
            let address = address(place);
            let sealing_key = BASE64_STANDARD.encode([(); 32].map(|()| ids.0.u8(..)));
            let report = json!({
                "credentialID": credential, "addresses": [address, format!("2001:db8::{}:{}", ids.hex(4), ids.hex(4))],
                "hostname": host["metadata"]["name"], "serial": ids.hex(12), "vendor": "Example Inc.", "model": "Edge 100",
                "agent": {"sealingKey": sealing_key, "disk": ids.hex(20), "mainAddress": address},
            });
            let change = json!({
                "metadata": {"uid": ids.uid()}, "spec": {"identity": {"current": key}, "planContext": context},
                "status": {"report": report},
            });
            merged(host, change)
        };
        (renamed(&self.cluster), self.hosts.iter().enumerate().map(host).collect())
    }

    /// Stores the sites with these numbers. hostgate must be down: the objects of a transaction share a revision,
    /// as no two do in Kubernetes, so a watch that resumes among them would miss the rest.
    pub fn add(&self, numbers: Range<usize>) {
        self.add_with(numbers, |_| {});
    }

    /// The same, with a change to each Host.
    pub fn add_with(&self, numbers: Range<usize>, mut change: impl FnMut(&mut Value)) {
        let (etcd, numbers) = (self.site.hostgate.plane.etcd(), Vec::from_iter(numbers));
        let put = |resource: &str, object: &Value| {
            let key =
                format!("/registry/{resource}/{}/{}", self.site.name, text(&object["metadata"]["name"]));
            let [key, value] = [key, object.to_string()].map(|text| BASE64_STANDARD.encode(text));
            json!({"requestPut": {"key": key, "value": value}})
        };
        for numbers in numbers.chunks(SITES_IN_A_TRANSACTION) {
            let mut puts = Vec::new();
            for (cluster, mut hosts) in numbers.iter().map(|number| self.copy(*number)) {
                hosts.iter_mut().for_each(&mut change);
                puts.extend(hosts.iter().map(|host| put("hostgate.dev/hosts", host)));
                puts.push(put("cluster.x-k8s.io/clusters", &cluster));
            }
            etcd.create("/v3/kv/txn", &json!({"success": puts})).ok();
        }
    }

    pub fn hosts_of(&self, numbers: impl Iterator<Item = usize>) -> Vec<Value> {
        numbers.flat_map(|number| self.copy(number).1).collect()
    }

    /// The administrator poses as the host, which hostgate cannot tell from its certificate.
    pub async fn report(&self, host: &Value) -> Reply {
        let (name, report, now) =
            (text(&host["metadata"]["name"]), &host["status"]["report"], jiff::Timestamp::now());
        let request = Request::put(format!("{}/status", self.site.host_path(&name)))
            .header("content-type", "application/json")
            .header("impersonate-user", format!("hostgate:host:{}:{name}", self.site.name))
            .header("impersonate-group", "hostgate:hosts")
            .header(
                "impersonate-extra-authentication.kubernetes.io%2fcredential-id",
                text(&report["credentialID"]),
            );
        let report = merged(report.clone(), json!({"time": now}));
        let body = json!({
            "apiVersion": host["apiVersion"], "kind": "Host", "metadata": {"name": name}, "status": {"report": report},
        });
        self.site.admin.send(request, body.to_string()).await
    }

    pub fn report_all<'h>(&self, hosts: impl Iterator<Item = &'h Value>) {
        for_each(hosts, async |host| drop(self.report(host).await.ok()));
    }
}

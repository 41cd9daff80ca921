//! The whole way from boxes to Nodes, as the node tests, their demo and their benchmark take it.

use std::net::SocketAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{Api, Door, Process, Server, Site, Task, Token, condition, documents, text, tool, within};

use crate::{Balancer, Boot, Debian, Lab, Management, Manager, Mirror, PATIENCE, Release, TestBox, template};

/// A management cluster with all three managers and a running hostgate, a mirror and a load balancer.
pub struct Fleet<'a> {
    pub server: Server,
    pub mirror: Mirror<'a>,
    /// It has port 6443 of every box behind it.
    pub balancer: Balancer,
    pub management: Management<'a>,
    /// What its clusters are built with.
    release: &'a Release,
    lab: &'a Lab,
}

impl<'a> Fleet<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        Self::start_with(lab, &lab.kubernetes, "")
    }

    /// `flags` are for `hostgate serve`.
    pub fn start_with(lab: &'a Lab, release: &'a Release, flags: &str) -> Self {
        Self::start_behind(Door::Direct, lab, release, flags)
    }

    pub fn start_behind(door: Door, lab: &'a Lab, release: &'a Release, flags: &str) -> Self {
        // The flavor `edge` needs it.
        let in_place = if door == Door::Gateway { ",InPlaceUpgrades=true" } else { "" };
        let management =
            Management::start(lab, &format!("{}{in_place}", Management::gates(door)), Manager::ALL);
        let server = management.serve(flags);
        let mirror = lab.mirror();
        if release.version != lab.kubernetes.version {
            mirror.publish_release(release);
        }
        Self { server, mirror, balancer: lab.balancer(), management, release, lab }
    }

    /// `kill -9` of hostgate, and a new start.
    pub fn kill_the_server(&self) -> Server {
        self.server.process.kill();
        self.management.serve("")
    }

    /// The namespace `default`.
    pub fn site(&self) -> Site<'_> {
        self.management.hostgate.site_named("default")
    }

    /// A box with containerd and kubeadm's images. Its agent is not running yet.
    pub fn boot(&self, name: &str) -> TestBox<'a> {
        let new = self.lab.boot(name, Boot::Systemd);
        new.load_kubeadm_images(&self.lab.kubernetes);
        if self.release.version != self.lab.kubernetes.version {
            new.load_kubeadm_images(self.release);
        }
        self.balancer.add_api_server((new.address, 6443));
        new
    }

    /// A box with nothing but Debian.
    pub fn boot_stock(&self, name: &str, debian: Debian) -> TestBox<'a> {
        let new = self.lab.boot(name, Boot::Stock(debian));
        self.lab.publish_images(self.release);
        self.balancer.add_api_server((new.address, 6443));
        new
    }

    /// Starts the box's agent, with `--run-bootstrap`.
    pub fn join(&self, host: &TestBox<'_>, token: &Token, flags: &str) {
        host.enable_agent(&self.management.bootstrap_kubeconfig(token), &format!("--run-bootstrap {flags}"));
    }

    /// Gives the box nothing but the script of `token create`. Returns all that it says.
    ///
    /// The agent's flags may follow the Cluster's name.
    pub fn join_by_script(&self, host: &TestBox<'_>, cluster: &str) -> String {
        let (cluster, flags) = cluster.split_once(' ').unwrap_or((cluster, ""));
        host.write(
            "/run/join.sh",
            &self.site().cli(&format!("token create --cluster {cluster} -o script")).ok(),
        );
        host.sh(&format!("sh /run/join.sh {flags} 2>&1")).ok()
    }

    /// The shipped template's objects, as a List. More than one control-plane Node goes behind the balancer.
    ///
    /// Flags for `clusterctl generate cluster` may follow the name.
    pub fn generate(
        &self,
        name: &str,
        control_planes: usize,
        workers: usize,
        more: &[(&str, &str)],
    ) -> Value {
        let more = [&[("KUBERNETES_RELEASE_URL", self.mirror.url.as_str())], more].concat();
        self.generate_with(name, control_planes, workers, &more, template::for_boxes)
    }

    /// The same for stock boxes: with kubeadm's add-ons, and all preflight checks but [`crate::KERNEL_CHECKS`].
    pub fn generate_stock(
        &self,
        name: &str,
        control_planes: usize,
        workers: usize,
        more: &[(&str, &str)],
    ) -> Value {
        let more = [&[("KUBERNETES_RELEASE_URL", self.mirror.https_url.as_str())], more].concat();
        self.generate_with(name, control_planes, workers, &more, template::for_stock_boxes)
    }

    /// What `clusterctl generate cluster NAME --flavor FLAVOR --kubernetes-version VERSION` prints, for stock boxes. The
    /// network plugin's ConfigMap is made first.
    pub fn generate_shop(&self, name: &str, flavor: &str) -> Value {
        let manifest = self.lab.network_plugin("10.244.0.0/16").map(|object| object.to_string());
        self.management.hostgate.plane.apply(json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "network-plugin" },
            "data": { "plugin.json": format!("[{}]", manifest.join(",")) },
        }));
        self.lab.publish_images(self.release);
        let arguments = format!("{name} --flavor {flavor} --kubernetes-version {}", self.release.version);
        let variables = [("KUBERNETES_RELEASE_URL", self.mirror.https_url.clone())];
        template::generate(&self.management, &arguments, &variables, template::for_stock_boxes)
    }

    /// The Cluster's own API through `hostgate connect`, for as long as the process lives.
    #[track_caller]
    pub fn connect(&self, cluster: &str) -> (Process, Workload<'a>) {
        let connect = self.management.hostgate.cli(&format!("connect {cluster} -- sh -c"));
        let process = connect.arg(r#"cat "$KUBECONFIG"; echo shown >&2; exec sleep infinity"#).spawn();
        process.says("shown");
        let workload = Workload::new(self.lab, &process.stdout());
        (process, workload)
    }

    fn generate_with(
        &self,
        name: &str,
        control_planes: usize,
        workers: usize,
        more: &[(&str, &str)],
        adapt: fn(Value) -> Value,
    ) -> Value {
        let arguments = format!(
            "{name} --target-namespace=default --kubernetes-version={}
             --control-plane-machine-count={control_planes} --worker-machine-count={workers}",
            self.release.version
        );
        let mut variables = Vec::new();
        if control_planes > 1 {
            let endpoint: SocketAddr = self.balancer.address;
            variables.push(("CONTROL_PLANE_ENDPOINT_HOST", endpoint.ip().to_string()));
            variables.push(("CONTROL_PLANE_ENDPOINT_PORT", endpoint.port().to_string()));
        }
        variables.extend(more.iter().map(|(name, value)| (*name, (*value).into())));
        template::generate(&self.management, &arguments, &variables, adapt)
    }

    pub fn machines(&self) -> Vec<Value> {
        self.site().admin.list("/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machines")
    }

    /// The Cluster's own API, once Cluster API has matched this many Machines with Nodes that are Ready.
    #[track_caller]
    pub fn await_nodes(&self, cluster: &str, count: usize) -> Workload<'a> {
        let is_ready = |machine: &&Value| {
            machine["spec"]["clusterName"] == cluster && condition(machine, "NodeReady")["status"] == "True"
        };
        within(PATIENCE, &format!("{cluster} has {count} Nodes"), || {
            (self.machines().iter().filter(is_ready).count() == count).then_some(())
        });
        self.workload(cluster)
    }

    /// The Cluster's own API, as soon as it answers its administrator. Nodes need not be Ready.
    #[track_caller]
    pub fn workload(&self, cluster: &str) -> Workload<'a> {
        let path = format!("/api/v1/namespaces/default/secrets/{cluster}-kubeconfig");
        let admin = self.site().admin;
        let secret = within(PATIENCE, &format!("{cluster} has a kubeconfig"), || {
            Some(admin.read(&path)).filter(|reply| reply.code == 200)
        });
        let kubeconfig = BASE64_STANDARD.decode(text(&secret.body["data"]["value"])).unwrap();
        let mut kubeconfig = documents(&String::from_utf8(kubeconfig).unwrap()).remove(0);
        let server = &mut kubeconfig["clusters"][0]["cluster"];
        // The test has no cluster DNS.
        if let Some(name) =
            text(&server["server"]).strip_suffix(":7445").and_then(|it| it.strip_prefix("https://"))
        {
            server["tls-server-name"] = json!(name);
            server["server"] = json!(format!("https://{}", self.management.tunnel_address()));
        }
        let workload = Workload::new(self.lab, &kubeconfig.to_string());
        within(PATIENCE, &format!("{cluster}'s API answers"), || {
            (workload.admin.read("/api/v1/namespaces/kube-system").code == 200).then_some(())
        });
        workload
    }
}

impl Drop for Fleet<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let shown = self
                .site()
                .kubectl("get clusters,kubeadmcontrolplanes,machines,hostgatemachines,hosts,events")
                .run();
            eprintln!("--- the management cluster has:\n{}", shown.stdout);
        }
    }
}

/// A cluster that runs on boxes.
pub struct Workload<'a> {
    pub admin: Api,
    file: String,
    pub(crate) lab: &'a Lab,
}

impl<'a> Workload<'a> {
    pub fn new(lab: &'a Lab, kubeconfig: &str) -> Self {
        let file = lab.sandbox.write(&lab.sandbox.fresh("workload"), kubeconfig);
        Self { admin: Api::new(&documents(kubeconfig)[0]), file, lab }
    }

    pub fn as_admin(&self, program: impl AsRef<std::path::Path>, arguments: &str) -> Task<'a> {
        self.lab.sandbox.task(program, arguments).env("KUBECONFIG", &self.file)
    }

    pub fn kubectl(&self, arguments: &str) -> Task<'a> {
        self.as_admin(tool("KUBE_BIN_DIR", "kubectl"), arguments)
    }
}

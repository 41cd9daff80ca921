//! hostgate as Pods on a real kubelet, from the static binary and the shipped manifests.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use lab::{
    Boot, Debian, IGNORED_CHECKS, KERNEL_CHECKS, Lab, PATIENCE, TestBox, Workload, prepare_command,
    repository,
};
use serde_json::{Value, json};
use testbed::{documents, eventually, text, tool, until, within};

use crate::{
    agents::{FILE, released},
    lab,
};

const IMAGE: &str = "docker.io/library/hostgate:0.2.0";
const CLUSTERS: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/clusters";

/// One control-plane Node, tainted as kubeadm leaves it.
fn kubeadm_init<'a>(lab: &'a Lab, node: &TestBox<'_>) -> Workload<'a> {
    node.load_kubeadm_images(&lab.kubernetes);
    node.sh(&prepare_command(&lab.mirror(), &lab.kubernetes.version)).ok();
    let (version, ignored) = (&lab.kubernetes.version, IGNORED_CHECKS.join(","));
    node.sh(&format!(
        "kubeadm init --kubernetes-version={version} --skip-phases=addon --ignore-preflight-errors={ignored}"
    ))
    .ok();
    // kube-proxy has no image here. The zeros keep it from settings of the whole kernel.
    std::fs::copy(tool("KUBE_BIN_DIR", "kube-proxy"), node.path("/opt/kube-proxy")).unwrap();
    node.sh("systemd-run /opt/kube-proxy --kubeconfig=/etc/kubernetes/admin.conf --oom-score-adj=0 \
             --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0")
        .ok();
    Workload::new(lab, &node.read("/etc/kubernetes/admin.conf"))
}

/// What a builder makes of the Dockerfile.
fn image(lab: &Lab, name: &str) -> lab::Image {
    let lines = include_str!("../../Dockerfile").lines().filter(|line| !line.starts_with('#'));
    let steps: Vec<_> = lines.filter_map(|line| line.split_once(' ')).collect();
    let [
        ("FROM", "scratch"),
        ("COPY", copy),
        ("COPY", _),
        ("ENV", variable),
        ("USER", user),
        ("ENTRYPOINT", entrypoint),
    ] = steps[..]
    else {
        panic!("the Dockerfile has other steps than this test knows: {steps:?}")
    };
    let config =
        json!({ "User": user, "Env": [variable], "Entrypoint": entrypoint.parse::<Value>().unwrap() });
    lab.image(name, &[(copy.strip_prefix("dist/hostgate ").unwrap(), &lab.binary)], config)
}

/// Copies the release's files to where clusterctl looks, outside the checkout. Returns that folder.
fn download_the_release(lab: &Lab) -> PathBuf {
    let folder = lab.sandbox.path(concat!("infrastructure-hostgate/v", env!("CARGO_PKG_VERSION")));
    std::fs::create_dir_all(&folder).unwrap();
    lab.sandbox.task("cp", "-RT").arg(released("")).arg(&folder).run().ok();
    lab.sandbox.task("sh", "-c").arg("cd \"$0\" && sha256sum --check SHA256SUMS").arg(&folder).run().ok();
    let provider = json!({"name": "hostgate", "type": "InfrastructureProvider", "url": folder.join("infrastructure-components.yaml")});
    lab.sandbox.write("clusterctl.yaml", json!({"providers": [provider]}).to_string());
    folder
}

/// The names of the two Pods, once they are ready and none of `old` is left.
fn await_pods(cluster: &Workload<'_>, namespace: &str, old: &[String]) -> Vec<String> {
    within(PATIENCE, "two new Pods are ready", || {
        let pods = cluster.admin.list(&format!("/api/v1/namespaces/{namespace}/pods"));
        for container in pods.iter().map(|pod| &pod["status"]["containerStatuses"][0]) {
            let is_broken = container["restartCount"].as_u64() > Some(0);
            assert!(!is_broken, "a Pod has failed; is HOSTGATE_BINARY a static build? {container}");
        }
        let names: Vec<String> = pods.iter().map(|pod| text(&pod["metadata"]["name"])).collect();
        let are_ready = pods.iter().all(|pod| testbed::condition(pod, "Ready")["status"] == "True");
        (names.len() == 2 && are_ready && !names.iter().any(|name| old.contains(name))).then_some(names)
    })
}

fn edge() -> Value {
    json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": { "name": "edge" },
        "spec": { "controlPlaneEndpoint": { "host": "edge.test", "port": 6443 } },
    })
}

/// A box joins by token, which releases its Cluster.
fn assert_does_its_job(lab: &Lab, cluster: &Workload<'_>, name: &str) {
    let edge = testbed::merged(edge(), json!({ "metadata": { "name": name } }));
    until("the Service leads to a Pod", || {
        cluster.admin.create(CLUSTERS, &edge).body["spec"]["paused"] == true
    });
    let kubeconfig =
        cluster.as_admin(&lab.binary, &format!("token create --cluster={name} -n default")).run().ok();
    let host = lab.boot(name, Boot::Light);
    let _agent = host.agent(&kubeconfig, "--interval=2s").spawn();
    cluster
        .admin
        .await_object(&format!("{CLUSTERS}/{name}"), "is released", |it| it["spec"]["paused"] == false);
}

#[test]
fn pods_on_a_tainted_node_fail_no_request_through_a_rollout_and_work_as_clusterctl_prints_them_too() {
    let lab = lab();
    let node = lab.boot("management", Boot::Systemd);
    node.load_image(&image(&lab, IMAGE));
    let cluster = kubeadm_init(&lab, &node);
    let crd = documents(include_str!("../testbed/crds/clusters.yaml")).remove(0);
    cluster.kubectl("apply -f -").stdin(crd).run().ok();
    let manifests = cluster.as_admin(&lab.binary, "manifests --feature-gates=SecureAccess=true").run().ok();
    cluster.kubectl("apply -f -").stdin(&manifests).run().ok();

    let old = await_pods(&cluster, "hostgate-system", &[]);
    let taints = cluster.admin.get("/api/v1/nodes/management")["spec"]["taints"].take();
    assert_eq!(taints, json!([{ "key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule" }]));
    let create = || cluster.admin.create(&format!("{CLUSTERS}?dryRun=All"), &edge());
    until("the Service leads to a Pod", || create().code == 201);

    let is_over = AtomicBool::new(false);
    let replies = thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let mut replies = Vec::new();
            while !is_over.load(Relaxed) {
                replies.push(create());
                thread::sleep(Duration::from_millis(20));
            }
            replies
        });
        let rollout = scope.spawn(|| {
            cluster.kubectl("rollout restart deployment/hostgate -n hostgate-system").run().ok();
            await_pods(&cluster, "hostgate-system", &old);
        });
        let outcome = rollout.join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
        traffic.join().unwrap()
    });
    assert!(replies.len() > 20, "only {} requests met the rollout", replies.len());
    for reply in replies {
        assert_eq!(reply.ok()["spec"]["paused"], true);
    }

    // The new Pods run the controllers too.
    assert_does_its_job(&lab, &cluster, "first");
    cluster.as_admin(&lab.binary, "doctor").run().ok();

    cluster.kubectl("delete -f -").stdin(manifests).run().ends(1, "it is kept, since it can hold Hosts");
    let generate = format!(
        "generate provider --infrastructure=hostgate --target-namespace=other {}",
        repository(&lab.sandbox, "")
    );
    let clusterctl = cluster.as_admin(lab::tool("go/clusterctl"), &generate).env("HOSTGATE_IMAGE", IMAGE);
    let components = clusterctl.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true").run().ok();
    cluster.kubectl("apply -f -").stdin(components).run().ok();
    await_pods(&cluster, "other", &[]);
    assert_does_its_job(&lab, &cluster, "second");
    // This cluster has no Machines, since Cluster API itself is not installed.
    let report = cluster.as_admin(&lab.binary, "doctor").run().ends(1, "1 check(s) failed");
    assert!(report.contains("serves no Machines") && report.contains("runs the provider"), "{report}");
}

/// With kubeadm's own kube-proxy and CoreDNS, and another cluster domain than the usual one.
fn kubeadm_init_with_add_ons<'a>(lab: &'a Lab, node: &TestBox<'_>) -> Workload<'a> {
    let version = &lab.kubernetes.version;
    node.sh(&prepare_command(&lab.mirror(), version)).ok();
    let config = [
        json!({"kind": "InitConfiguration", "nodeRegistration": {"taints": [], "ignorePreflightErrors": KERNEL_CHECKS}}),
        json!({
            "kind": "ClusterConfiguration", "kubernetesVersion": version,
            "networking": {"podSubnet": "10.244.0.0/16", "dnsDomain": "office.test"},
        }),
        json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration", "oomScoreAdj": 0,
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        }),
    ];
    let config =
        config.map(|it| testbed::merged(json!({"apiVersion": "kubeadm.k8s.io/v1beta4"}), it).to_string());
    node.write("/run/kubeadm.yaml", &config.join("\n---\n"));
    node.sh("kubeadm init --config=/run/kubeadm.yaml").ok();
    let cluster = Workload::new(lab, &node.read("/etc/kubernetes/admin.conf"));
    cluster.install_network_plugin("10.244.0.0/16");
    cluster
}

/// As Cluster API would make them. Returns the endpoint's name.
fn add_a_site(cluster: &Workload<'_>) -> String {
    let create = |version: &str, kind: &str, owner: Option<&Value>, spec: Value| {
        let owners = Vec::from_iter(owner.map(|it| {
            json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": "edge", "uid": it["metadata"]["uid"]})
        }));
        let labels = json!({
            "hostgate.dev/ignore": "true", "cluster.x-k8s.io/cluster-name": "edge", "cluster.x-k8s.io/control-plane": "",
        });
        let metadata = json!({"name": "edge", "labels": labels, "ownerReferences": owners});
        let path = format!("/apis/{version}/namespaces/default/{}s", kind.to_lowercase());
        cluster
            .admin
            .create(&path, &json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}))
            .ok()
    };
    let (core, own) = ("cluster.x-k8s.io/v1beta2", "infrastructure.cluster.x-k8s.io/v1alpha1");
    let reference = |kind: &str| json!({"kind": kind, "name": "edge"});
    let owner = create(core, "Cluster", None, json!({"infrastructureRef": reference("HostgateCluster")}));
    create(own, "HostgateCluster", Some(&owner), json!({"tunnel": true}));
    let provisioned = json!({"status": {"initialization": {"infrastructureProvisioned": true}}});
    cluster.admin.patch(&format!("{CLUSTERS}/edge/status"), provisioned).ok();
    let data = "#cloud-config\nruncmd: [mkdir -p /run/cluster-api, touch /run/cluster-api/bootstrap-success.complete]";
    add_secret(cluster, "data", data);
    let machine = json!({
        "clusterName": "edge", "bootstrap": {"dataSecretName": "data"}, "infrastructureRef": reference("HostgateMachine"),
    });
    create(own, "HostgateMachine", Some(&create(core, "Machine", None, machine)), json!({}));
    let path = format!("/apis/{own}/namespaces/default/hostgateclusters/edge");
    let ready = cluster
        .admin
        .await_object(&path, "is ready", |it| testbed::condition(it, "Ready")["status"] == "True");
    text(&ready["spec"]["controlPlaneEndpoint"]["host"])
}

fn add_secret(cluster: &Workload<'_>, name: &str, value: &str) {
    let secret = json!({"metadata": {"name": name}, "stringData": {"value": value}});
    cluster.admin.create("/api/v1/namespaces/default/secrets", &secret).ok();
}

#[test]
fn from_the_releases_files_as_pods_behind_its_services_and_coredns_it_leads_a_pod_and_a_person_to_a_shop() {
    let lab = lab();
    let node = lab.boot("management", Boot::Stock(Debian::Bookworm));
    let cluster = kubeadm_init_with_add_ons(&lab, &node);
    let release = download_the_release(&lab);
    std::fs::copy(release.join("hostgate-image.tar"), node.path("/srv/image.tar")).unwrap();
    node.sh("ctr --namespace k8s.io images import --base-name docker.io/library/hostgate /srv/image.tar")
        .ok();
    for crd in [
        include_str!("../testbed/crds/clusters.yaml"),
        include_str!("../testbed/crds/machines.yaml"),
        include_str!("../testbed/crds/extensionconfigs.yaml"),
    ] {
        cluster.kubectl("apply -f -").stdin(crd).run().ok();
    }
    let hostgate = |arguments: &str| cluster.as_admin(release.join(FILE), arguments).run();
    let clusterctl = cluster
        .as_admin(
            lab::tool("go/clusterctl"),
            "generate provider --infrastructure=hostgate --config=clusterctl.yaml",
        )
        .env("HOSTGATE_GATEWAY_URL", format!("https://{}:30443", node.address))
        .env("HOSTGATE_GATEWAY_PORT", "30443");
    let components =
        clusterctl.env("HOSTGATE_IMAGE", IMAGE).env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true").run().ok();
    cluster.kubectl("apply -f -").stdin(components).run().ok();
    let node_port = json!({"spec": {"ports": [{"name": "gateway", "port": 30443, "targetPort": "gateway", "nodePort": 30443}]}});
    cluster.admin.patch("/api/v1/namespaces/hostgate-system/services/hostgate-gateway", node_port).ok();
    let pods = await_pods(&cluster, "hostgate-system", &[]);

    let name = add_a_site(&cluster);
    let shop = lab.shop();
    let host = shop.boot("box", Debian::Trixie);
    host.write("/run/join.sh", &hostgate("token create --cluster=edge -n default -o script").ok());
    host.sh("sh /run/join.sh").ok();
    let server = host.stand_in_api_server(&name);
    let ask =
        format!("kubectl get --raw /who --server=https://{name}:7445 --insecure-skip-tls-verify --token=any");
    cluster.kubectl(&format!("run client --image={} -- sleep infinity", lab.tools_image())).run().ok();
    let from_a_pod = || cluster.kubectl(&format!("exec client -- {ask}")).run();
    assert_eq!(
        eventually("a Pod reaches the box", || Some(from_a_pod()).filter(|it| it.code == Some(0))).stdout,
        "box"
    );

    // Only one Pod holds the link, and the other must hop.
    add_secret(&cluster, "edge-kubeconfig", &server.kubeconfig(&name));
    let connect =
        format!("connect edge -n default -- {} get --raw /who", tool("KUBE_BIN_DIR", "kubectl").display());
    let has_served = |pod: &String| {
        cluster.kubectl(&format!("logs -n hostgate-system {pod}")).run().ok().contains("Connected")
    };
    until("each Pod has served a person", || {
        assert_eq!([hostgate(&connect).ok(), from_a_pod().ok()], ["box"; 2]);
        pods.iter().all(has_served)
    });
    let served =
        cluster.admin.get("/api/v1/namespaces/hostgate-system/configmaps/hostgate-gateway")["data"].take();
    for file in ["hostgate-linux-amd64", "hostgate-linux-arm64"] {
        assert_eq!(served[file], lab.sha256(&release.join(file)));
    }
    // Cluster API itself is not installed here.
    let report = hostgate("doctor").ends(1, "1 check(s) failed");
    assert!(report.contains("has not discovered hostgate's extension"), "{report}");
}

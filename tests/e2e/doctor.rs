//! `hostgate doctor`: each finding, on an installation that really has the fault.

use serde_json::json;
use testbed::{CSRS, Crd, Door, Installation, Part, Plane, VALIDATING, documents, merged, until};

use crate::support::{BINARY, own};

const CLUSTERS: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/clusters";

#[test]
fn it_passes_a_sound_installation_and_names_each_fault_with_its_fix() {
    let hostgate = own();
    let (plane, server) = (&hostgate.plane, hostgate.serve(""));
    // Cluster API's own webhook has this rule.
    hostgate.site_named("default").enforce(
        "CREATE",
        "has(object.spec.infrastructureRef)",
        "it refers to nothing",
    );
    until("the rule is in force", || {
        let reply = plane.admin.create(
            &format!("{CLUSTERS}?dryRun=All"),
            &hostgate.site_named("default").manifest("bare", json!({})),
        );
        reply.body.to_string().contains("it refers to nothing")
    });
    let report = hostgate.cli("doctor").run().ok();
    assert!(report.contains("carry a credential-id"), "{report}");
    assert!(
        report.lines().all(|line| line.starts_with("ok ") || line.starts_with("skip  Provider")),
        "{report}"
    );
    for left_behind in [CSRS, "/api/v1/namespaces/kube-system/secrets", CLUSTERS] {
        assert_eq!(plane.admin.list(left_behind).len(), 0, "{left_behind}");
    }
    let expect = |findings: &[&str]| {
        let report = hostgate.cli("doctor").run().ends(1, "check(s) failed");
        for finding in findings {
            let mut lines =
                report.lines().skip_while(|line| !line.contains(finding) || line.starts_with("ok "));
            assert!(lines.nth(1).is_some_and(|next| next.contains("fix: ")), "{finding}:\n{report}");
        }
    };

    let as_a_node = "--clusterrole=system:certificates.k8s.io:certificatesigningrequests:nodeclient \
                     --group=system:bootstrappers";
    plane.kubectl(&format!("create clusterrolebinding as-a-node {as_a_node}")).run().ok();
    plane.grant("byoh:hosts", "get", "secrets");
    plane.kubectl("create deployment byoh-controller-manager --image=byoh").run().ok();
    let mut webhooks = plane.admin.get(VALIDATING)["webhooks"].take();
    webhooks[1]["clientConfig"]["url"] = json!(format!("https://127.0.0.1:{}/typo", hostgate.port));
    webhooks[2]["clientConfig"] = webhooks[1]["clientConfig"].clone();
    plane.admin.patch(VALIDATING, json!({"webhooks": webhooks})).ok();
    plane.stop(Part::Controllers);
    drop(server);
    expect(&[
        "does not lead to the same server",
        "released.clusters.hostgate.dev leads elsewhere",
        "a dry run of a Cluster failed",
        "the approver did not answer",
        "nothing signs",
        "be approved as a node",
        "byoh:hosts can read every Secret",
        "runs BYOH's own approver",
    ]);

    plane.restart(Part::ApiServer, "--enable-bootstrap-token-auth=false --client-ca-file=apiserver.crt");
    plane.restart(Part::Controllers, "");
    // As BYOH's approver does.
    let approver = plane.admin.clone();
    let _approving = plane.admin.watch(CSRS, move |mut csr| {
        let (approver, path) =
            (approver.clone(), format!("{CSRS}/{}/approval", testbed::text(&csr["metadata"]["name"])));
        csr["status"]["conditions"] = json!([{"type": "Approved", "status": "True"}]);
        tokio::spawn(async move { approver.exchange("PUT", &path, &csr).await });
    });
    until("RBAC is loaded", || hostgate.account.read(CSRS).code == 200);
    expect(&[
        "bootstrap tokens do not authenticate",
        "BYOH's own approver is on",
        "does not accept the signer's certificates",
    ]);
}

#[test]
fn it_warns_of_a_pod_that_is_not_ready_and_of_a_cluster_crd_without_conditions() {
    let plane = Plane::start();
    plane.install(Crd::ClustersV1beta1);
    let hostgate = Installation::by_url(plane, BINARY, "", "");
    let (admin, _server) = (&hostgate.plane.admin, hostgate.serve(""));
    let report = hostgate.cli("doctor").run().ok();
    assert!(!report.contains("warn"), "{report}");

    // There is no scheduler here, so the test writes what one would.
    let objects = documents(&hostgate.cli("manifests").run().ok());
    let template = &objects.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"];
    let pods = "/api/v1/namespaces/hostgate-system/pods";
    admin.create(pods, &merged(template.clone(), json!({"metadata": {"name": "hostgate-1"}}))).ok();
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "untolerated taint"});
    admin.patch(&format!("{pods}/hostgate-1/status"), json!({"status": {"conditions": [unscheduled]}})).ok();

    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/clusters.cluster.x-k8s.io";
    let mut versions = admin.get(path)["spec"]["versions"].take();
    for version in versions.as_array_mut().unwrap() {
        version["schema"]["openAPIV3Schema"]["properties"]["status"] = json!({"type": "object"});
    }
    admin.patch(path, json!({"spec": {"versions": versions}})).ok();

    let report = hostgate.cli("doctor").run().ok();
    for warning in [
        "warn  the Pod hostgate-system/hostgate-1 is not ready: Unschedulable: untolerated taint\n      fix: ",
        "warn  the Cluster CRD is older than Cluster API 1.9",
    ] {
        assert!(report.contains(warning), "{report}");
    }
}

#[test]
fn it_names_what_the_provider_lacks() {
    let hostgate = own();
    let (plane, _server) = (&hostgate.plane, hostgate.serve(""));
    let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    assert!(!plane.admin.get(crds).to_string().contains("hostgatemachines"));
    let is_wanted = |object: &serde_json::Value| {
        object["metadata"]["name"] == "hostgate-provider"
            || object["spec"]["names"]["kind"] == "HostgateCluster"
    };
    let with_provider =
        documents(&hostgate.cli("manifests --feature-gates=SecureAccess=true,Provider=true").run().ok());
    with_provider.iter().filter(|object| is_wanted(object)).for_each(|object| plane.apply(object));
    let without = documents(&hostgate.cli("manifests --feature-gates=SecureAccess=true").run().ok());
    plane.apply(without.iter().find(|object| object["kind"] == "Deployment").unwrap());
    let report = hostgate.cli("doctor").run().ends(1, "3 check(s) failed");
    for finding in ["hostgateclustertemplates", "serves no Machines at v1beta2", "lacks Provider=true"] {
        assert!(report.lines().any(|line| line.starts_with("FAIL") && line.contains(finding)), "{report}");
    }

    let is_missing = |object: &&serde_json::Value| {
        ["Deployment", "CustomResourceDefinition"].iter().any(|kind| object["kind"] == *kind)
    };
    with_provider.iter().filter(is_missing).for_each(|object| plane.apply(object));
    let report = hostgate.cli("doctor").run().ends(1, "1 check(s) failed");
    assert!(
        report.contains("ok    the provider's CRDs are installed") && report.contains("runs the provider"),
        "{report}"
    );
}

#[test]
fn it_names_old_agents_and_then_the_role_that_they_needed() {
    let hostgate = own();
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let token = site.token("");
    let host = site.enrol("box", &token);
    site.report_as(&host, "box", json!({"agentVersion": "0.1.0"})).ok();
    let agents = format!("1 agent(s) are older than 0.2.0: {}/box", site.name);
    assert!(hostgate.cli("doctor").run().ends(1, "1 check(s) failed").contains(&format!("FAIL  {agents}")));

    hostgate.let_old_agents_report();
    until("a patch gets through", || {
        host.patch(&format!("{}/status", site.host_path("box")), json!({})).code == 200
    });
    assert!(hostgate.cli("doctor").run().ok().contains(&format!("warn  {agents}")));

    site.enrol("box", &token);
    let report = hostgate.cli("doctor").run().ends(1, "1 check(s) failed");
    assert!(
        report.contains("the role hostgate-old-agents lets any host read any Host, and no agent needs it")
    );
    let removal = report.lines().find_map(|line| line.split_once("fix: kubectl ")).unwrap().1;
    hostgate.plane.kubectl(removal).run().ok();
    until("it is content", || hostgate.cli("doctor").run().code == Some(0));

    // An old agent that joins now cannot even say its version.
    assert_eq!(site.machine("late").ask(&site.token("").api).verdict(), "Joined");
    assert!(hostgate.cli("doctor").run().ok().contains(&format!("have not reported: {}/late", site.name)));
}

/// Runs it until it has a failure with these words.
#[track_caller]
fn await_failure(hostgate: &Installation, words: &str) {
    until(words, || {
        let report = hostgate.cli("doctor").run().stdout;
        report.lines().any(|line| line.starts_with("FAIL") && line.contains(words))
    });
}

#[test]
fn it_dials_the_gateway_and_tells_silence_from_a_load_balancer_that_ends_tls() {
    let hostgate = Installation::behind(Door::Gateway, BINARY);
    await_failure(&hostgate, "the gateway has not started yet");
    let server = hostgate.serve("--leader-elect=false");
    until("it is content", || hostgate.cli("doctor").run().code == Some(0));
    let report = hostgate.cli("doctor").run().ok();
    assert!(report.contains("ok    the gateway answers at https://127.0.0.1:"), "{report}");
    assert!(!report.contains("warn"), "{report}");

    drop(server);
    await_failure(&hostgate, "the gateway does not answer at");
    // The webhooks' port speaks TLS, with a certificate of another CA.
    let _server =
        hostgate.serve(&format!("--leader-elect=false --gateway-url=https://127.0.0.1:{}", hostgate.port));
    await_failure(&hostgate, "a certificate that is not from hostgate's CA");

    hostgate.plane.kubectl("delete rolebinding -n hostgate-system hostgate-gateway").run().ok();
    await_failure(&hostgate, "the gateway may not read its CA");
}

#[test]
fn it_names_a_missing_ca_and_the_hosts_that_were_restored_without_theirs() {
    let hostgate = Installation::behind(Door::Gateway, BINARY);
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    until("it is content", || hostgate.cli("doctor").run().code == Some(0));
    let identity = |authority: Option<&str>| {
        let certificate = json!({"requestUID": "1", "credentialID": "X509SHA256=1", "authority": authority});
        json!({"spec": {"identity": {"current": {"fingerprint": "a", "certificates": [certificate]}}}})
    };
    let _agent = site.agent("joined", &site.token(""), "").spawn();
    site.await_host("joined", "Reporting");
    site.add_host("direct", identity(None));
    let report = hostgate.cli("doctor").run().ok();
    assert!(
        report.contains(&format!("warn  1 Host(s) joined directly, and cannot report: {}/direct", site.name))
    );

    site.add_host("restored", identity(Some("hostgate-ca-lost")));
    let words = "1 Host(s) have certificates from a CA that the Secret hostgate-ca does not have";
    await_failure(&hostgate, &format!("{words}: {}/restored", site.name));
    let kubectl = |command: &str| hostgate.plane.kubectl(&format!("-n hostgate-system {command}")).run().ok();
    kubectl("annotate secret hostgate-ca cert-manager.io/certificate-name=hostgate-ca");
    await_failure(&hostgate, "the Secret hostgate-ca is cert-manager's");
    kubectl("delete secret hostgate-ca");
    await_failure(&hostgate, "the Secret hostgate-ca is missing");
}

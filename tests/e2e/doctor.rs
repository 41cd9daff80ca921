//! `hostgate doctor`: each finding, on an installation that really has the fault.

use serde_json::json;
use testbed::{CSRS, Part, VALIDATING, until};

use crate::support::own;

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
        plane
            .admin
            .create(
                &format!("{CLUSTERS}?dryRun=All"),
                &hostgate.site_named("default").manifest("bare", json!({})),
            )
            .code
            == 422
    });
    let report = hostgate.cli("doctor").run().ok();
    assert!(
        report.lines().all(|line| line.starts_with("ok ")) && report.contains("carry a credential-id"),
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
    plane.admin.patch(VALIDATING, json!({"webhooks": webhooks})).ok();
    plane.stop(Part::Controllers);
    drop(server);
    expect(&[
        "does not lead to the same server",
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

//! `kubectl replace` with a manifest from Git, which has nothing of what hostgate wrote.

use serde_json::{Value, json};
use testbed::{Ran, Site, merged};

use crate::support::{RELEASED, gate, own, site};

fn replace(site: &Site<'_>, manifest: Value) -> Ran {
    site.kubectl("replace -f -").stdin(manifest).run()
}

fn manifest(name: &str) -> Value {
    json!({"apiVersion": "hostgate.dev/v1alpha1", "kind": "Host", "metadata": {"name": name, "labels": {"rack": "2"}}})
}

#[test]
fn a_replaced_host_keeps_its_identity_its_plan_and_its_ban() {
    let site = site();
    site.add_cluster("edge", &[]);
    let token = site.token("--cluster=edge --uses=0 --label=pool=a");
    let host = site.enrol("box", &token);
    site.cli("host revoke banned --absent").ok();
    let before =
        site.admin.await_object(&site.host_path("box"), "has a plan", |it| it["spec"]["plan"].is_object());

    // As written by hand, and as exported before the box joined.
    for change in [json!({}), json!({"metadata": {"uid": before["metadata"]["uid"]}})] {
        replace(&site, merged(manifest("box"), change)).ends(0, "what hostgate wrote to this Host is kept");
        let after = site.host("box");
        assert_eq!(after["spec"], before["spec"]);
        assert_eq!(after["metadata"]["labels"], json!({"rack": "2", "pool": "a"}));
    }
    site.report_as(&host, "box", json!({})).ok();
    assert_eq!(site.machine("box").ask(&token.api).verdict(), "NameTaken");

    replace(&site, merged(manifest("banned"), json!({"spec": {"revoked": false}}))).ok();
    assert_eq!(site.machine("banned").ask(&token.api).verdict(), "HostRevoked");

    // As exported after the box joined, and before it was stolen.
    site.cli("host revoke box").ok();
    let revoked = site.admin.await_object(&site.host_path("box"), "is no longer told its address", |it| {
        it["spec"]["planContext"]["initialAddress"].is_null()
    });
    replace(&site, merged(before, json!({"metadata": {"resourceVersion": null, "managedFields": null}})))
        .ok();
    assert_eq!(site.host("box")["spec"], revoked["spec"]);
}

#[test]
fn a_replaced_cluster_stays_released_with_its_records_and_nothing_is_replaced_while_hostgate_is_down() {
    let hostgate = own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    site.add_cluster("edge", &[]);
    site.enrol("box", &site.token("--cluster=edge"));
    let before = site.await_cluster("edge", "HostsReported", "");
    replace(&site, site.manifest("edge", json!({"spec": {"controlPlaneEndpoint": null, "paused": false}})))
        .ok();
    let after = site.cluster("edge");
    assert_eq!(after["spec"]["controlPlaneEndpoint"], before["spec"]["controlPlaneEndpoint"]);
    assert_eq!(
        (gate(&after), &after["metadata"]["annotations"]),
        (RELEASED, &before["metadata"]["annotations"])
    );

    drop(server);
    for manifest in [site.manifest("edge", json!({})), manifest("box")] {
        replace(&site, manifest).ends(1, "failed calling webhook");
    }
    site.kubectl("label host box rack=3").run().ok();
    site.cli("host reset box").ok();
}

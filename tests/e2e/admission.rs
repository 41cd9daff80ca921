//! The two Cluster webhooks.

use serde_json::{Value, json};
use testbed::{Ran, Site, merged};

use crate::support::{
    RELEASED, WAITING, gate, settle, shared, site,
    wire::{Dialer, review},
};

/// The commands that create a Cluster, and that update it.
const WRITERS: [(&str, &str); 3] = [
    ("apply", "apply"),
    ("apply --server-side", "apply --server-side --force-conflicts"),
    ("create", "replace"),
];

fn state(paused: Option<bool>, label: Option<&str>) -> Value {
    let labels = label.map(|value| json!({"hostgate.dev/gate": value}));
    json!({"metadata": {"labels": labels}, "spec": {"paused": paused}})
}

/// The Cluster as stored, and the warnings.
fn write(site: &Site<'_>, command: &str, name: &str, change: Value) -> (Value, String) {
    let task = || site.kubectl(&format!("{command} --validate=false -o json -f -"));
    // `replace` reads the revision first, and the gate may write its condition in between.
    let ran = std::iter::repeat_with(|| task().stdin(site.manifest(name, change.clone())).run());
    let ran: Ran = ran.take(5).find(|ran| !ran.stderr.contains("has been modified")).unwrap();
    let warnings = ran.stderr.clone();
    (ran.json(), warnings)
}

#[test]
fn each_create_of_the_mutation_table_by_each_writer() {
    let site = site();
    for (create, _) in WRITERS {
        for (paused, label, stored, warning) in [
            (None, None, WAITING, None),
            (Some(false), None, WAITING, None),
            (Some(true), None, (true, "none"), None),
            (Some(true), Some("waiting"), WAITING, None),
            (None, Some("released"), RELEASED, Some("takes it for a running cluster")),
        ] {
            let (cluster, warnings) = write(&site, create, &site.sandbox.fresh("edge"), state(paused, label));
            assert_eq!(gate(&cluster), stored, "{create} {paused:?} {label:?}");
            assert!(warning.map_or(warnings.is_empty(), |words| warnings.contains(words)), "{warnings}");
        }
    }
}

#[test]
fn each_update_of_the_mutation_table_by_each_writer() {
    let site = site();
    let (gated, labelled, foreign) =
        (state(None, None), state(Some(true), Some("waiting")), state(Some(true), None));
    for (create, update) in WRITERS {
        for (before, after, stored, warns) in [
            (&gated, state(Some(false), None), WAITING, true),
            (&labelled, state(Some(true), None), WAITING, true),
            (&labelled, state(None, None), WAITING, true),
            (&gated, state(Some(false), Some("released")), RELEASED, false),
            (&gated, state(Some(true), Some("released")), (true, "released"), false),
            (&foreign, state(Some(false), None), (false, "none"), false),
        ] {
            let name = site.sandbox.fresh("edge");
            write(&site, create, &name, before.clone());
            let (cluster, warnings) = write(&site, update, &name, after.clone());
            assert_eq!(gate(&cluster), stored, "{update} {after}");
            assert_eq!(
                warnings.contains(&format!("hostgate release {name}")),
                warns,
                "{update} {after} {warnings}"
            );
        }
    }
}

#[test]
fn an_ignored_cluster_or_namespace_is_neither_gated_nor_validated() {
    let (site, ignored_site) = (site(), shared().site_labelled(json!({"hostgate.dev/ignore": "true"})));
    let ignored = json!({"metadata": {"labels": {"hostgate.dev/ignore": "true"}}});
    let invalid = Site::annotated(&[("min-hosts", "none")]);
    for (create, _) in WRITERS {
        let name = site.sandbox.fresh("edge");
        assert_eq!(
            gate(&write(&site, create, &name, merged(ignored.clone(), invalid.clone())).0),
            (false, "none")
        );
        assert_eq!(gate(&write(&ignored_site, create, &name, invalid.clone()).0), (false, "none"));
    }
    // The label is no way out for a Cluster that waits already.
    site.add_cluster("waiting", &[]);
    let escape = merged(ignored, json!({"spec": {"paused": false}}));
    assert_eq!(gate(&site.admin.patch(&site.cluster_path("waiting"), escape).ok()), WAITING);
}

#[test]
fn a_cluster_without_a_spec_or_a_name_is_gated() {
    let bare = json!({"metadata": {"name": null, "generateName": "edge-"}, "spec": null});
    assert_eq!(gate(&site().try_cluster("", bare).ok()), WAITING);
}

#[test]
fn each_refusal_names_the_field_and_its_value() {
    // v1beta1's schema leaves ports to hostgate.
    let site = Site { version: "v1beta1", ..site() };
    let network = |network: Value| json!({"spec": {"clusterNetwork": network}});
    let topology = json!({"class": "small", "classRef": {"name": "small"}, "version": "v1.34"});
    for (change, words) in [
        (
            Site::annotated(&[("min-host", "2")]),
            r#"[hostgate.dev/min-host]: "2" is under an unknown annotation"#,
        ),
        (Site::annotated(&[("min-hosts", "two")]), r#"[hostgate.dev/min-hosts]: "two""#),
        (Site::annotated(&[("host-selector", "a in b")]), r#"[hostgate.dev/host-selector]: "a in b""#),
        (Site::annotated(&[("host-selector", &"a,".repeat(3000))]), "at most 4096 bytes"),
        (Site::annotated(&[("wait-timeout", "soon")]), r#"[hostgate.dev/wait-timeout]: "soon""#),
        (json!({"metadata": {"labels": {"hostgate.dev/gate": "open"}}}), r#"[hostgate.dev/gate]: "open""#),
        (json!({"metadata": {"labels": {"hostgate.dev/gates": "x"}}}), "unknown label"),
        (json!({"metadata": {"name": "a".repeat(64)}}), "must be a label value"),
        (network(json!({"pods": {"cidrBlocks": ["10.0.0.0/33"]}})), r#"pods.cidrBlocks: "10.0.0.0/33""#),
        (network(json!({"services": {"cidrBlocks": ["fd00::"]}})), r#"services.cidrBlocks: "fd00::""#),
        (network(json!({"apiServerPort": 65536})), r#"apiServerPort: "65536""#),
        (json!({"spec": {"controlPlaneEndpoint": {"port": -1}}}), r#"controlPlaneEndpoint.port: "-1""#),
        (json!({"spec": {"topology": topology}}), r#"spec.topology.version: "v1.34""#),
    ] {
        site.try_cluster("edge", change).refused(422, words);
    }
    let reply = site.try_cluster("edge", Site::annotated(&[("min-hosts", "0"), ("version", "new")]));
    assert!(reply.body["message"].to_string().contains("min-hosts]"), "{reply:?}");
    reply.refused(422, "version]");
    site.try_cluster("edge", json!({"spec": {"paused": "yes"}})).refused(400, "spec.paused");

    site.try_cluster("released", state(None, Some("released"))).ok();
    site.admin
        .patch(&site.cluster_path("released"), state(None, Some("waiting")))
        .refused(422, "spec.paused");
}

#[test]
fn overlapping_ranges_get_a_warning() {
    let ranges =
        json!({"pods": {"cidrBlocks": ["10.0.0.0/8"]}, "services": {"cidrBlocks": ["10.96.0.0/12"]}});
    let reply = site().try_cluster("edge", json!({"spec": {"clusterNetwork": ranges}}));
    assert!(reply.code == 201 && reply.warnings.concat().contains("10.96.0.0/12 overlap"), "{reply:?}");
}

#[test]
fn an_update_is_refused_only_for_a_new_fault() {
    let site = site();
    let labels = json!({"hostgate.dev/ignore": "true", "hostgate.dev/gate": "waiting"});
    let spec = json!({"paused": true, "clusterNetwork": {"pods": {"cidrBlocks": ["bad"]}}});
    site.try_cluster("edge", json!({"metadata": {"labels": labels}, "spec": spec})).ok();
    let path = site.cluster_path("edge");
    site.admin.patch(&path, json!({"metadata": {"labels": {"hostgate.dev/ignore": null}}})).ok();
    site.annotate("edge", &[("min-hosts", "2")]);
    site.admin.patch(&path, Site::annotated(&[("min-hosts", "many")])).refused(422, "many");
}

#[test]
fn the_writes_of_clusterctl_move_go_through_untouched() {
    let site = site();
    site.add_ready_host("box", json!({"spec": {"clusterName": "old"}}));
    for (name, label) in [("old", None), ("gated-once", Some("released"))] {
        let created = site.try_cluster(name, state(Some(true), label)).ok();
        settle(&site);
        assert_eq!(gate(&site.cluster(name)), (true, label.unwrap_or("none")));
        let moved = site.admin.patch(&site.cluster_path(name), json!({"spec": {"paused": false}}));
        assert_eq!(moved.warnings, [""; 0]);
        let moved = moved.ok();
        assert_eq!(moved["spec"], merged(created["spec"].clone(), json!({"paused": false})));
        assert_eq!(gate(&moved), (false, label.unwrap_or("none")));
    }
}

#[test]
fn a_malformed_review_admits_nothing_and_says_why() {
    let dialer = Dialer::new(shared());
    let good = review(json!({"metadata": {"name": "edge"}}));
    let changed = |change: Value| merged(good.clone(), change).to_string().into_bytes();
    for path in ["/mutate-cluster", "/validate-cluster", "/mutate-host", "/validate-host"] {
        for body in [
            Vec::new(),
            b"{".to_vec(),
            b"[]".to_vec(),
            b"\xff\xfe{}".to_vec(),
            changed(json!({"request": null})),
            changed(json!({"apiVersion": "admission.k8s.io/v1beta1"})),
            changed(json!({"request": {"uid": ""}})),
            changed(json!({"request": {"object": null}})),
            changed(json!({"request": {"operation": "UPDATE"}})),
            changed(json!({"request": {"operation": "CONNECT"}})),
            changed(json!({"request": {"kind": {"kind": "Pod"}}})),
            changed(json!({"request": {"object": "edge"}})),
            changed(json!({"request": {"object": {"spec": 7}}})),
            changed(json!({"request": {"object": {"metadata": {"labels": []}}}})),
        ] {
            let (code, answer) = dialer.dial().post(path, &body).unwrap();
            let response = serde_json::from_str::<Value>(&answer).unwrap_or_default()["response"].take();
            let is_refusal = response["allowed"] == false
                && response["uid"] == "1"
                && response["status"]["message"].is_string();
            assert!(
                (code == 400 && !answer.is_empty()) || (code == 200 && is_refusal),
                "{path} {code} {answer}"
            );
        }
    }
    dialer.dial().check().unwrap();
}

//! The two Cluster webhooks.

use serde_json::{Value, json};
use testbed::{Ran, Site, merged, text};

use crate::support::{
    RELEASED, WAITING, gate, own, shared, site,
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
    let clusters = [("old", None), ("gated-once", Some("released"))];
    let created = clusters.map(|(name, label)| site.try_cluster(name, state(Some(true), label)).ok());
    site.await_cluster("gated-once", "ReleasedManually", "");
    for ((name, label), created) in clusters.into_iter().zip(created) {
        assert_eq!(gate(&site.cluster(name)), (true, label.unwrap_or("none")));
        let moved = site.admin.patch(&site.cluster_path(name), json!({"spec": {"paused": false}}));
        assert_eq!(moved.warnings, [""; 0]);
        let moved = moved.ok();
        assert_eq!(moved["spec"], merged(created["spec"].clone(), json!({"paused": false})));
        assert_eq!(moved["metadata"]["generation"], 2, "another has written its spec");
        assert_eq!(gate(&moved), (false, label.unwrap_or("none")));
    }
}

#[test]
fn a_malformed_review_admits_nothing_and_says_why() {
    let dialer = Dialer::new(shared());
    let good = review(json!({"metadata": {"name": "edge"}}));
    let changed = |change: Value| merged(good.clone(), change).to_string().into_bytes();
    let not_a_review = [
        (Vec::new(), "EOF while parsing"),
        (b"{".to_vec(), "EOF while parsing"),
        (b"[]".to_vec(), "expected an AdmissionReview"),
        (b"\xff\xfe{}".to_vec(), "not UTF-8"),
        (changed(json!({"request": null})), "missing field `request`"),
        (changed(json!({"apiVersion": "admission.k8s.io/v1beta1"})), "of admission.k8s.io/v1"),
        (changed(json!({"request": {"uid": ""}})), "request.uid"),
    ];
    for path in ["/mutate-cluster", "/validate-cluster", "/mutate-host", "/validate-host"] {
        for (body, words) in &not_a_review {
            let (code, answer) = dialer.dial().post(path, body).unwrap();
            assert!(code == 400 && answer.contains(words), "{path} {code} {answer}");
        }
        let mut unreadable = vec![
            (json!({"object": null}), "lacks the object"),
            (json!({"operation": "UPDATE"}), "lacks the object"),
            (json!({"operation": "CONNECT"}), "unknown variant `CONNECT`"),
            (json!({"kind": {"kind": "Pod"}}), "reviews only"),
        ];
        let mut kind = json!({});
        if path.ends_with("host") {
            kind = json!({"kind": {"group": "hostgate.dev", "kind": "Host"}});
            unreadable.extend([
                (json!({"object": "box"}), "lacks the object"),
                (json!({"userInfo": null}), "lacks userInfo"),
            ]);
        } else {
            unreadable.extend([
                (json!({"object": "edge"}), "expected a Cluster"),
                (json!({"object": {"spec": 7}}), "spec: invalid type"),
                (json!({"object": {"metadata": {"labels": []}}}), "a map of strings"),
            ]);
        }
        for (change, words) in unreadable {
            let request = merged(merged(good["request"].clone(), kind.clone()), change);
            let mut body = good.clone();
            body["request"] = request;
            let (code, answer) = dialer.dial().post(path, body.to_string().as_bytes()).unwrap();
            let response = serde_json::from_str::<Value>(&answer).unwrap()["response"].take();
            assert_eq!((code, &response["allowed"], &response["uid"]), (200, &json!(false), &json!("1")));
            assert!(text(&response["status"]["message"]).contains(words), "{path} {answer}");
        }
    }
    dialer.dial().check().unwrap();
}

#[test]
fn a_restore_by_velero_leaves_a_never_gated_cluster_running_and_a_waiting_one_waiting() {
    let site = site();
    let restored =
        |change: Value| merged(json!({"metadata": {"labels": {"velero.io/restore-name": "r"}}}), change);
    // A new Cluster would be refused for this.
    let reply = site.try_cluster("running", restored(Site::annotated(&[("min-host", "2")])));
    assert!(reply.warnings.concat().contains("restored by Velero"), "{reply:?}");
    assert_eq!(gate(&reply.ok()), (false, "none"));
    let reply = site.try_cluster("waiting", restored(state(None, Some("waiting"))));
    assert_eq!(reply.warnings, [""; 0]);
    assert_eq!(gate(&reply.ok()), WAITING);
}

#[test]
fn a_bad_setting_on_a_released_cluster_is_refused_only_while_hostgate_is_up() {
    let hostgate = own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    let path = site.cluster_path("edge");
    let edit = |change: Value| site.admin.patch(&path, change);
    let labelled =
        |key: &str, value: &str| json!({"metadata": {"labels": {format!("hostgate.dev/{key}"): value}}});
    let topology =
        |version: &str| json!({"spec": {"topology": {"classRef": {"name": "small"}, "version": version}}});
    site.add_cluster("edge", &[("version", "v1.33.0")]);
    edit(merged(state(Some(false), Some("released")), Site::annotated(&[("version", "latest")])))
        .refused(422, "latest");
    assert_eq!(gate(&edit(state(Some(false), Some("released"))).ok()), RELEASED);
    for (change, words) in [
        (Site::annotated(&[("version", "latest")]), "must be a semantic version"),
        (Site::annotated(&[("verison", "v1.34.0")]), "unknown annotation"),
        (labelled("gate", "Released"), r#"[hostgate.dev/gate]: "Released""#),
        (labelled("ignored", "true"), "unknown label"),
        (topology("v1.34"), "spec.topology.version"),
    ] {
        edit(change).refused(422, words);
    }
    for (change, warning) in [
        (Site::annotated(&[("version", "v1.34.0")]), None),
        (Site::annotated(&[("version", "v1.33.9")]), Some("goes down, from v1.34.0 to v1.33.9")),
        (topology("v1.35.0"), Some("skips a minor release")),
    ] {
        let reply = edit(change);
        assert!(
            warning.map_or(reply.warnings.is_empty(), |words| reply.warnings.concat().contains(words)),
            "{reply:?}"
        );
        reply.ok();
    }

    // The API server counts its calls of each webhook.
    let calls = || {
        let metrics = text(&site.admin.get("/metrics"));
        let is_ours = |line: &&str| {
            line.starts_with("apiserver_admission_webhook_request_total")
                && line.contains(r#""released.clusters"#)
        };
        metrics
            .lines()
            .filter(is_ours)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap())
            .sum::<u32>()
    };
    let before = calls();
    assert!(before >= 9, "{before}");
    edit(json!({"metadata": {"labels": {"rack": "7"}, "annotations": {"note": "x"}}, "spec": {"paused": true}})).ok();
    for name in ["by-hand", "by-hosts"] {
        site.add_cluster(name, &[]);
    }
    site.cli("release by-hand").ok();
    for name in ["by-hand", "by-hosts"] {
        site.add_ready_host(name, json!({"spec": {"clusterName": name}}));
        site.admin.await_object(&site.host_path(name), "has a plan", |host| host["spec"]["plan"].is_object());
    }
    site.await_cluster("by-hosts", "HostsReported", "");
    assert_eq!(calls(), before);

    drop(server);
    let stored = edit(Site::annotated(&[("version", "latest")])).ok();
    assert_eq!(stored["metadata"]["annotations"]["hostgate.dev/version"], "latest");
}

//! What holds for any Cluster, and for any bytes.

use base64::{Engine, prelude::BASE64_STANDARD};
use proptest::{collection, option, prelude::*, sample::select};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::review::Webhook;
use crate::api::fixtures::{merged, now, seeded};

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        ".{0,8}".prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            collection::btree_map("[a-z~/]{1,5}", inner, 0..4).prop_map(|map| json!(map)),
        ]
    })
}

fn any_cluster() -> impl Strategy<Value = Value> {
    let gate = option::of(select(&["waiting", "released"][..]));
    let labels = option::of((collection::btree_map("[a-z./~]{1,6}", "[a-z]{0,3}", 0..3), gate));
    let spec = option::of((option::of(any::<bool>()), any_json()));
    (labels, spec, any_json()).prop_map(|(labels, spec, status)| {
        let labels = labels.map(|(others, gate)| merged(json!(others), json!({"hostgate.dev/gate": gate})));
        let spec = spec.map(|(paused, unknown)| json!({"paused": paused, "unknown": unknown}));
        merged(
            json!({}),
            json!({"metadata": {"name": "edge", "uid": "1", "labels": labels}, "spec": spec, "status": status}),
        )
    })
}

fn review(cluster: &Value, old: Option<&Value>) -> Vec<u8> {
    let request = json!({
        "uid": "1", "kind": {"group": "cluster.x-k8s.io", "kind": "Cluster"},
        "operation": if old.is_some() { "UPDATE" } else { "CREATE" }, "object": cluster, "oldObject": old,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
        .to_string()
        .into()
}

fn mutated(cluster: &Value, old: Option<&Value>) -> Value {
    let answer = Webhook::MutateCluster.answer(&review(cluster, old), now()).unwrap();
    let reply: Value = serde_json::from_slice(&answer.encode().unwrap()).unwrap();
    assert_eq!(reply["response"]["allowed"], true, "{reply}");
    let mut cluster = cluster.clone();
    if let Some(patch) = reply["response"]["patch"].as_str() {
        let patch: json_patch::Patch =
            serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
        json_patch::patch(&mut cluster, &patch).unwrap();
    }
    cluster
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn the_patch_changes_only_pause_and_label_and_a_second_pass_nothing(
        cluster in any_cluster(),
        old in option::of(any_cluster()),
    ) {
        let once = mutated(&cluster, old.as_ref());
        let held = merged(
            cluster.clone(),
            json!({"metadata": {"labels": {"hostgate.dev/gate": "waiting"}}, "spec": {"paused": true}}),
        );
        let gate = |cluster: &Value| cluster["metadata"]["labels"]["hostgate.dev/gate"].clone();
        let must_wait = gate(&cluster) != "released"
            && old.as_ref().map_or(cluster["spec"]["paused"] != true, |old| gate(old) == "waiting");
        prop_assert_eq!(&once, if must_wait { &held } else { &cluster });
        prop_assert_eq!(mutated(&once, old.as_ref()), once);
    }

    #[test]
    fn a_review_that_is_cut_short_is_never_answered(cluster in any_cluster(), cut in any::<prop::sample::Index>()) {
        let whole = review(&cluster, None);
        for webhook in Webhook::iter() {
            prop_assert!(webhook.answer(&whole[..cut.index(whole.len())], now()).is_err());
        }
    }
}

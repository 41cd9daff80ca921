//! What holds for any state file: it gives a client or a message, never a panic, and no message quotes a key.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{
    credential::{keys::Keys, send::Connections},
    state::folder::Folder,
};
use crate::{
    api::{Plan, Role, fixtures::seeded},
    k8s::error::explain,
};

struct Sample {
    key: String,
    certificate: String,
    runtime: Runtime,
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["box".into()]).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    Sample { key: made.signing_key.serialize_pem(), certificate: made.cert.pem(), runtime }
});

fn valid() -> Value {
    let credential = json!({
        "endpoint": {
            "server": "https://127.0.0.1:6443", "tls-server-name": "kubernetes", "proxy-url": "http://127.0.0.1:3128",
            "certificate-authority-data": BASE64_STANDARD.encode(&SAMPLE.certificate),
        },
        "host": {"namespace": "default", "name": "box"}, "key": SAMPLE.key, "certificate": SAMPLE.certificate,
        "request": {"name": "hostgate-box-1", "token": "digest"}, "issuedAt": "2030-01-01T00:00:00Z",
    });
    let plan = Plan::new("edge", "uid", Role::Member, Some("v1.34.0"));
    json!({
        "format": 1, "current": credential, "next": credential, "ejected": "why", "seenTokens": ["digest"],
        "appliedPlan": plan.hash, "plan": plan, "adopts": true,
    })
}

/// The JSON pointer of every value in `value`.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children = value.as_object().into_iter().flatten();
    children
        .flat_map(|(name, child)| pointers(child, &format!("{at}/{name}")))
        .chain([at.to_owned()])
        .collect()
}

/// Opens the file as the agent does, and builds a client for each credential. Nothing is sent.
fn messages(file: &[u8]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("state.json"), file).unwrap();
    let folder = match Folder::open(folder.path()) {
        Ok(folder) => folder,
        Err(error) => return vec![explain(&error)],
    };
    let held = folder.state().credentials();
    let connect =
        |credential| SAMPLE.runtime.block_on(Connections::default().get(&Keys::default(), credential));
    let failures = held.current.iter().chain(&held.next).filter_map(|credential| connect(credential).err());
    failures.map(|failure| failure.message).chain(folder.error()).collect()
}

/// Looks for any 12 characters of the key, as they are or encoded for a kubeconfig.
fn check(file: &[u8]) -> Result<(), TestCaseError> {
    let body: String = SAMPLE.key.lines().filter(|line| !line.starts_with("-----")).collect();
    for message in messages(file) {
        prop_assert!(!message.is_empty());
        for secret in [&body, &BASE64_STANDARD.encode(&SAMPLE.key)] {
            prop_assert!(
                (12..=secret.len()).all(|end| !message.contains(&secret[end - 12..end])),
                "{message}"
            );
        }
    }
    Ok(())
}

fn bad_value() -> impl Strategy<Value = Value> {
    let Sample { key, certificate, .. } = &*SAMPLE;
    let texts = [
        "",
        "/",
        "mgmt",
        "mgmt:6443",
        "https://",
        "https://[",
        "http://127.0.0.1",
        "https://127.0.0.1:99999",
        "a b\n",
        "socks5://127.0.0.1",
        "-009999-01-02T01:59:59Z",
        key,
        certificate,
        &key.replace('\n', ""),
        &key.replace("-----\n", " "),
        &key.replace("PRIVATE KEY", "CERTIFICATE"),
        &BASE64_STANDARD.encode(key),
    ]
    .map(Value::from);
    prop_oneof![
        4 => select(texts.to_vec()),
        1 => select(vec![json!(null), json!(true), json!(-1), json!(1e99), json!([key]), json!({ key: key })]),
        1 => any::<String>().prop_map(Value::from),
    ]
}

#[test]
fn the_sample_is_valid_and_each_kind_of_damage_is_named() {
    assert_eq!(messages(valid().to_string().as_bytes()), [""; 0]);
    let other_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    for (pointer, value, words) in [
        ("/current/key", "k", "the key in state.json is damaged"),
        ("/current/key", &other_key, "the certificate in state.json is damaged"),
        ("/current/certificate", "c", "the certificate in state.json is damaged"),
        ("/current/host/name", "a/b", "the name of its Host"),
        ("/current/endpoint/server", "a b", "cannot connect"),
    ] {
        let mut state = valid();
        *state.pointer_mut(pointer).unwrap() = value.into();
        let said = messages(state.to_string().as_bytes()).concat();
        assert!(said.contains(words), "{pointer}: {said}");
    }
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn with_any_value_in_any_field(changes in vec((any::<Index>(), bad_value()), 1..3)) {
        let mut state = valid();
        for (place, value) in changes {
            let pointer = place.get(&pointers(&state, "")).clone();
            state.pointer_mut(&pointer).into_iter().for_each(|field| *field = value.clone());
        }
        check(state.to_string().as_bytes())?;
    }

    #[test]
    fn with_bytes_changed_or_lost(place in any::<Index>(), lost in select(vec![0, 1, 2, 4, 64, 9999]), new in vec(any::<u8>(), 0..3)) {
        let mut file = valid().to_string().into_bytes();
        let start = place.index(file.len());
        let end = file.len().min(start + lost);
        file.splice(start..end, new);
        check(&file)?;
    }
}

//! Generated kubeconfigs and proxy variables give a client or a message. Clients are only built, never used.

use kube::Config;
use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use super::{connect, kubeconfig, proxy::Proxy};
use crate::{
    api::fixtures::seeded,
    k8s::{endpoint::Endpoint, error::explain},
};

const SECRET: &str = "s3cr3t";

/// URLs, tokens and paths, whole and broken. The secret is never where a host's name would be.
fn text() -> impl Strategy<Value = String> {
    let schemes =
        select(vec!["", "https://", "http://", "socks5://", "socks4://", "://", "/", " ", "\u{feff}"]);
    let logins =
        select(vec!["", "me:s3cr3t@", "me:s3cr3t@x@", "me:s3cr3t/@", "me:s3cr3t ^%@", ":s3cr3t#@", "@"]);
    let hosts =
        select(vec!["mgmt.test", "mgmt.test:6443", "[fd00::1]", "[", "]:[", "", ":", "x:s3cr3t", "*", "é"]);
    (schemes, logins, hosts, "[ -/:-@\\n\\r\\t\\x00é]{0,3}")
        .prop_map(|(scheme, login, host, tail)| format!("{scheme}{login}{host}{tail}"))
}

fn value() -> impl Strategy<Value = Value> {
    let odd = vec![
        json!(null),
        json!(""),
        json!(7),
        json!(0.5),
        json!(true),
        json!([SECRET]),
        json!({ "a": SECRET }),
    ];
    let pem = json!("LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCkFBQUEKLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo=");
    prop_oneof![6 => text().prop_map(Value::from), 2 => select(odd), 1 => Just(pem)]
}

/// Every field but `exec`, which would run a generated command.
fn field() -> impl Strategy<Value = (&'static str, &'static str)> {
    let cluster = "server proxy-url tls-server-name certificate-authority certificate-authority-data insecure-skip-tls-verify";
    let user = "token tokenFile username password client-certificate client-certificate-data client-key client-key-data \
                as as-uid as-groups as-user-extra auth-provider";
    let fields = [("cluster", cluster), ("user", user), ("context", "namespace")];
    select(
        fields
            .into_iter()
            .flat_map(|(kind, names)| names.split_whitespace().map(move |name| (kind, name)))
            .collect::<Vec<_>>(),
    )
}

fn valid() -> Value {
    json!({
        "current-context": "a",
        "clusters": [{ "name": "a", "cluster": { "server": "https://mgmt.test", "insecure-skip-tls-verify": true } }],
        "users": [{ "name": "a", "user": { "token": SECRET } }],
        "contexts": [{ "name": "a", "context": { "cluster": "a", "user": "a" } }],
    })
}

/// The error on the way from a file to a client, or else what hosts would be handed.
fn shown(file: &[u8]) -> String {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let _entered = runtime.enter();
    let folder = tempfile::tempdir().unwrap();
    let built = kubeconfig::read(file, &folder.path().join("config")).and_then(|documents| {
        let mut config = kubeconfig::resolve(&documents, None)?;
        connect(config.clone())?;
        config.accept_invalid_certs = false;
        Ok(serde_json::to_string(&Endpoint::for_hosts(&config, None)?)?)
    });
    built.unwrap_or_else(|error| explain(&error))
}

#[test]
fn the_file_that_the_cases_start_from_is_valid() {
    assert_eq!(shown(valid().to_string().as_bytes()), r#"{"server":"https://mgmt.test"}"#);
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_bad_field_never_panics_or_shows_a_secret(changes in prop::collection::vec((field(), value()), 1..4)) {
        let mut file = valid();
        for ((kind, name), value) in changes {
            file[format!("{kind}s")][0][kind][name] = match name {
                "auth-provider" => json!({ "name": "oidc", "config": { "id-token": value } }),
                _ => value,
            };
        }
        let shown = shown(file.to_string().as_bytes());
        prop_assert!(!shown.contains(SECRET), "{shown}");
    }

    #[test]
    fn a_damaged_file_never_panics_or_shows_a_secret(at: prop::sample::Index, cut in 0..12_usize, junk in "[ -/:-@\\[\\]{}|\\n\\t\\x00]{0,4}") {
        let mut file = crate::k8s::yaml::write(&valid()).unwrap().into_bytes();
        let start = at.index(file.len());
        file.splice(start..file.len().min(start + cut), junk.bytes());
        let shown = shown(&file);
        prop_assert!(!shown.contains(SECRET), "{shown}");
    }

    #[test]
    fn proxy_variables_never_panic_or_show_a_password(proxy in text(), exempt in prop::collection::vec(text(), 0..3)) {
        let variable = |name: &str| Some(if name == "NO_PROXY" { exempt.join(",") } else { proxy.clone() });
        if let Err(error) = Proxy::choose(&Config::new("https://mgmt.test".parse().unwrap()), variable) {
            let shown = explain(&error);
            prop_assert!(shown.contains("HTTPS_PROXY") && !shown.contains(SECRET), "{shown}");
        }
    }
}

//! What kubectl can connect with, hostgate can too.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{Plane, Site, Task, documents, free_port, merged, text, tool};

use crate::support::{
    BINARY,
    proxy::{PASSWORD, Proxy},
    site,
};

/// The administrator's kubeconfig, with merge patches for its cluster and its user.
fn kubeconfig(site: &Site<'_>, cluster: Value, user: Value) -> Value {
    let mut config: Value = serde_json::from_str(&site.sandbox.read(Plane::KUBECONFIG)).unwrap();
    for (path, change) in [("/clusters/0/cluster", cluster), ("/users/0/user", user)] {
        let stanza = config.pointer_mut(path).unwrap();
        *stanza = merged(stanza.take(), change);
    }
    config
}

fn save(site: &Site<'_>, contents: impl ToString) -> String {
    site.sandbox.write(&site.sandbox.fresh("kubeconfig"), contents.to_string())
}

fn admin_token(site: &Site<'_>) -> String {
    text(&kubeconfig(site, json!({}), json!({}))["users"][0]["user"]["token"])
}

/// kubectl and hostgate, each about to list Hosts.
fn both<'a>(site: &Site<'a>, files: &str) -> [Task<'a>; 2] {
    let kubectl =
        site.sandbox.task(tool("KUBE_BIN_DIR", "kubectl"), "get --raw /apis/hostgate.dev/v1alpha1/hosts");
    [kubectl, site.sandbox.task(BINARY, "host list")].map(|task| task.env("KUBECONFIG", files))
}

/// An administrator's certificate without the version field, as `openssl x509 -req` long made them.
fn version_1_login(site: &Site<'_>) -> Value {
    use rcgen::SigningKey;
    use x509_parser::prelude::parse_x509_certificate;
    let der = |tag: u8, content: &[u8]| {
        let length = match u16::try_from(content.len()).unwrap().to_be_bytes() {
            [0, short @ ..128] => vec![short],
            [0, long] => vec![0x81, long],
            [high, low] => vec![0x82, high, low],
        };
        [&[tag], length.as_slice(), content].concat()
    };
    let ca_key = rcgen::KeyPair::from_pem(&site.sandbox.read("ca.key")).unwrap();
    let ca = rcgen::Issuer::from_ca_cert_pem(&site.sandbox.read("ca.crt"), &ca_key).unwrap();
    let (key, mut params) = (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
    params.distinguished_name.push(rcgen::DnType::OrganizationName, "system:masters");
    let modern = params.signed_by(&key, &ca).unwrap();
    let fields = parse_x509_certificate(modern.der()).unwrap().1;
    let algorithm = der(0x30, &der(6, fields.signature_algorithm.algorithm.as_bytes()));
    let validity = der(0x30, &[der(0x17, b"200101000000Z"), der(0x18, b"99991231235959Z")].concat());
    let (issuer, subject) = (fields.issuer().as_raw(), fields.subject().as_raw());
    let body = [&[2, 1, 1][..], &algorithm, issuer, &validity, subject, fields.public_key().raw];
    let body = der(0x30, &body.concat());
    let signature = der(3, &[vec![0], ca_key.sign(&body).unwrap()].concat());
    let certificate = pem::Pem::new("CERTIFICATE", der(0x30, &[&body[..], &algorithm, &signature].concat()));
    json!({
        "token": null,
        "client-certificate-data": BASE64_STANDARD.encode(pem::encode(&certificate)),
        "client-key-data": BASE64_STANDARD.encode(key.serialize_pem()),
    })
}

#[test]
fn files_that_kubectl_connects_with_work() {
    let site = site();
    let (token, port) = (admin_token(&site), site.hostgate.plane.port);
    let file = |cluster: Value, user: Value| save(&site, kubeconfig(&site, cluster, user));
    let plain = kubeconfig(&site, json!({}), json!({}));
    let authority = BASE64_STANDARD.encode(site.sandbox.read("ca.crt"));
    for files in [
        file(json!({}), json!({"token": null, "tokenFile": save(&site, format!("{token}\n"))})),
        file(
            json!({"tls-server-name": "", "proxy-url": "", "certificate-authority": ""}),
            json!({"tokenFile": "", "client-key": ""}),
        ),
        file(json!({"certificate-authority-data": "", "certificate-authority": "apiserver.crt"}), json!({})),
        file(
            json!({"certificate-authority-data": format!("{}\n{}\n", &authority[..64], &authority[64..])}),
            json!({}),
        ),
        file(json!({}), version_1_login(&site)),
        format!("absent::{}:{}", save(&site, "current-context: ''\n"), Plane::KUBECONFIG),
        save(&site, format!("current-context: gone\n{}", serde_saphyr::to_string(&plain).unwrap())),
    ] {
        both(&site, &files).into_iter().for_each(|task| drop(task.run().ok()));
    }
    // kubectl gives up on these, though their meaning is plain.
    for files in [
        file(json!({"server": format!("https://me:unused@127.0.0.1:{port}/")}), json!({})),
        file(json!({"server": format!("127.0.0.1:{port}")}), json!({})),
        file(json!({}), json!({"token": format!("{token} \r\n")})),
    ] {
        site.sandbox.task(BINARY, "host list").env("KUBECONFIG", files).run().ok();
    }
}

#[test]
fn the_proxy_is_the_one_that_kubectl_takes() {
    let site = site();
    let proxy = Proxy::to(site.hostgate.plane.port);
    let (http, socks) = (proxy.url("http"), proxy.url("socks5"));
    let remote = json!({"server": "https://mgmt.invalid", "tls-server-name": "localhost"});
    let nowhere = format!("https://localhost:{}", free_port());
    for (cluster, variables, asked) in [
        (json!({}), [("HTTPS_PROXY", http.as_str()), ("NO_PROXY", ",")], None),
        (remote.clone(), [("https_proxy", &http), ("NO_PROXY", ".corp.test,")], Some("mgmt.invalid")),
        (remote.clone(), [("HTTPS_PROXY", &socks), ("no_proxy", "mgmt.invalid:6443")], Some("mgmt.invalid")),
        (remote, [("HTTPS_PROXY", &http["http://".len()..]), ("NO_PROXY", "")], Some("mgmt.invalid")),
        (
            json!({"server": nowhere, "proxy-url": http}),
            [("HTTPS_PROXY", "::"), ("NO_PROXY", "*")],
            Some("localhost"),
        ),
        (
            json!({"server": nowhere, "proxy-url": socks}),
            [("HTTPS_PROXY", ""), ("NO_PROXY", "")],
            Some("localhost"),
        ),
    ] {
        for task in both(&site, &save(&site, kubeconfig(&site, cluster, json!({})))) {
            variables.iter().fold(task, |task, (name, value)| task.env(name, value)).run().ok();
            assert_eq!(proxy.take_asked().first().map(String::as_str), asked, "{variables:?}");
        }
    }
}

#[test]
fn a_host_keeps_to_its_proxy_and_is_never_handed_the_operators() {
    let site = site();
    let (port, proxy) = (site.hostgate.plane.port, Proxy::to(site.hostgate.plane.port));
    let cluster = json!({"server": format!("https://me:{PASSWORD}@localhost:{port}"), "proxy-url": proxy.url("socks5")});
    let operator = save(&site, kubeconfig(&site, cluster, json!({})));
    let hand_out = |command: &str| {
        let handed = site.cli(&format!("{command} --kubeconfig={operator}")).ok();
        assert!(!handed.contains(PASSWORD) && !handed.contains("proxy"), "{command} gave the proxy away");
        handed
    };
    let mut bootstrap = documents(&hand_out("token create")).remove(0);
    let token = site.token_in(&bootstrap.to_string());
    bootstrap["clusters"][0]["cluster"]["server"] = json!(format!("https://localhost:{}", free_port()));
    bootstrap["clusters"][0]["cluster"]["proxy-url"] = json!(proxy.url("http"));
    site.sandbox.write(&token.file, bootstrap.to_string());
    site.agent("box", &token, "--once").run().ok();
    let first = site.host("box")["status"]["report"]["receivedAt"].take();
    // Without the bootstrap file, only the state folder knows the proxy.
    site.sandbox
        .task(BINARY, &format!("agent --once --name=box --state-dir={}", site.disk("box")))
        .run()
        .ok();
    assert_ne!(site.host("box")["status"]["report"]["receivedAt"], first);
    hand_out("host reset box");
}

#[test]
fn a_file_that_cannot_work_gets_its_cause_and_shows_no_secret() {
    let site = site();
    let proxy = Proxy::to(site.hostgate.plane.port);
    let plugin = |script: &str| {
        let plugin =
            json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]});
        json!({"token": null, "exec": plugin})
    };
    let other_key = BASE64_STANDARD.encode(site.sandbox.read("accounts.key"));
    for (cluster, user, words) in [
        (json!({"proxy-url": proxy.url("socks4")}), json!({}), "its scheme is not supported"),
        (
            json!({"proxy-url": proxy.url("http").replace("me:", "you:")}),
            json!({}),
            "proxy authorization required",
        ),
        (
            json!({"proxy-url": format!("socks5://me:{PASSWORD}@127.0.0.1:{}", free_port())}),
            json!({}),
            "through the proxy socks5://127.0.0.1",
        ),
        (json!({"server": format!("https://me:{PASSWORD}")}), json!({}), "write it as https://HOST:PORT"),
        (json!({}), json!({"token": format!("{PASSWORD}\nmore")}), "the token has a line break"),
        (json!({}), json!({"client-key": PASSWORD}), "goes in `client-key-data`"),
        (
            json!({}),
            merged(version_1_login(&site), json!({"client-key-data": other_key})),
            "is not the key of",
        ),
        (json!({}), plugin(&format!("echo {PASSWORD}; exit 3")), "plugin sh failed (exit status: 3)"),
        (
            json!({}),
            plugin(&format!("echo '{{\"status\": \"{PASSWORD}\"}}'")),
            "did not print an ExecCredential",
        ),
    ] {
        let ran =
            site.cli(&format!("host list --kubeconfig={}", save(&site, kubeconfig(&site, cluster, user))));
        assert!(!ran.stderr.contains(PASSWORD), "{}", ran.stderr);
        ran.ends(1, words);
    }
}

//! The exchange itself: what it admits, and all that it must not.

use base64::{Engine, prelude::BASE64_STANDARD};
use lab::Chip;
use rcgen::{KeyPair, PublicKeyData};
use serde_json::{Value, json};
use testbed::{Door, Installation, Request, Site, condition, merged, through_both_doors};

use super::{
    client::{BOUND, ToolKey, ask},
    pin,
};
use crate::lab;

fn await_certified(site: &Site<'_>, name: &str) -> Value {
    site.admin.await_object(&site.host_path(name), "holds a certificate", |host| {
        host["spec"]["identity"]["current"]["certificates"][0]["credentialID"].is_string()
    })
}

fn backdate(site: &Site<'_>, first: &Request<'_>) {
    let mut csr = site.admin.get(&first.path());
    csr["status"]["conditions"][0]["lastUpdateTime"] =
        json!(jiff::Timestamp::now() - jiff::SignedDuration::from_mins(6));
    site.admin.call("PUT", &format!("{}/approval", first.path()), &csr).ok();
}

through_both_doors!(tpm2_tools_join_by_the_exchange_also_through_a_long_wait_for_a_person);
fn tpm2_tools_join_by_the_exchange_also_through_a_long_wait_for_a_person(door: Door) {
    let lab = lab();
    let hostgate = Installation::behind(door, &lab.binary);
    let (server, site, chip) = (hostgate.serve(""), hostgate.site(), Chip::new(&lab.sandbox));
    assert_eq!(hostgate.cli(&format!("tpm-id {}", chip.flag())).run().ok().trim(), chip.id());
    let (key, token) = (ToolKey::new(&chip, "key", BOUND), site.token("--tpm=first-use"));
    let first = ask(&site, &token.api, "box", &key, key.evidence());
    let answer = key.answer(&site, &first);
    assert_eq!((site.admin.list(&site.hosts()).len(), site.used(&token)), (0, 0));
    assert_eq!(ask(&site, &token.api, "box", &key, answer).verdict(), "Joined");
    assert_eq!((&await_certified(&site, "box")["spec"]["tpm"], site.used(&token)), (&json!(chip.id()), 1));

    let manual = site.token("--tpm=pinned --manual");
    pin(&site, "watched", &chip, json!({}));
    let first = ask(&site, &manual.api, "watched", &key, key.evidence());
    let second = ask(&site, &manual.api, "watched", &key, key.answer(&site, &first));
    site.admin.await_object(&second.path(), "has its proof", |it| {
        condition(it, "hostgate.dev/Attested").is_object()
    });
    site.admin.delete(&first.path()).ok();
    site.cli("host approve watched").ok();
    assert_eq!(await_certified(&site, "watched")["status"]["lastDenial"], Value::Null);
    let metrics = server.probe("/metrics").1;
    assert!(
        metrics.lines().filter(|line| line.contains(r#"verdict="denied""#)).all(|line| line.ends_with(" 0"))
    );
}

through_both_doors!(nothing_short_of_a_proof_by_the_right_tpm_spends_a_use_or_writes_a_host);
fn nothing_short_of_a_proof_by_the_right_tpm_spends_a_use_or_writes_a_host(door: Door) {
    let lab = lab();
    let hostgate = Installation::behind(door, &lab.binary);
    let _door = hostgate.keep_the_door_open();
    let (server, site) = (hostgate.serve("--leader-elect=false"), hostgate.site());
    let [chip, thiefs_chip] = [(); 2].map(|()| Chip::new(&lab.sandbox));
    let [token, other_token, plain] =
        ["--tpm=first-use", "--tpm=first-use", ""].map(|flags| site.token(flags));
    pin(&site, "pinned", &chip, json!({}));
    let before = site.host("pinned")["spec"].take();
    let [key, other_key] = ["key", "other"].map(|name| ToolKey::new(&chip, name, BOUND));
    let (thiefs_key, software) = (
        ToolKey::new(&thiefs_chip, "key", BOUND),
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
    );
    let denied = |request: Request<'_>, reason: &str, words: &str| {
        assert_eq!(request.verdict(), reason, "{words}");
        let conditions = site.admin.get(&request.path())["status"]["conditions"].to_string();
        assert!(conditions.contains(words), "{words}: {conditions}");
    };
    let failed = |request, words| denied(request, "AttestationFailed", words);

    denied(ask(&site, &token.api, "new", &software, json!({})), "AttestationRequired", "--tpm");
    denied(ask(&site, &plain.api, "pinned", &software, json!({})), "AttestationRequired", "--tpm");
    denied(
        ask(&site, &site.token("--tpm=pinned").api, "new", &key, key.evidence()),
        "OutOfScope",
        "only pinned",
    );
    failed(ask(&site, &token.api, "pinned", &thiefs_key, thiefs_key.evidence()), "pinned to another TPM");
    failed(
        ask(&site, &token.api, "pinned", &software, key.evidence()),
        "another key than that of its public area",
    );
    let loose = ToolKey::new(&chip, "loose", "sensitivedataorigin");
    failed(ask(&site, &token.api, "pinned", &loose, loose.evidence()), "without fixedTPM");
    for garbage in ["", "AAAA", "not base64", &"A".repeat(4000)] {
        let evidence = merged(key.evidence(), json!({"hostgate.dev/tpm-public-area": garbage}));
        failed(ask(&site, &token.api, "pinned", &key, evidence), "has no public area");
    }

    // A public area can claim anything. The TPM holds no key of that name, so it keeps the secret.
    let (mut area, point) = (chip.read("key.pub"), software.der_bytes());
    area.splice(area.len() - 66.., [&point[1..33], &[0, 32], &point[33..]].concat());
    let forged =
        merged(key.evidence(), json!({"hostgate.dev/tpm-public-area": BASE64_STANDARD.encode(area)}));
    let first = ask(&site, &token.api, "pinned", &software, forged.clone());
    key.activate(&site, &first).ends(1, "integrity check failed");
    let guess = json!({"hostgate.dev/tpm-challenge": first.name, "hostgate.dev/tpm-secret": BASE64_STANDARD.encode([0; 32])});
    failed(ask(&site, &token.api, "pinned", &software, merged(forged, guess)), "wrong secret");

    let first = ask(&site, &token.api, "new", &thiefs_key, thiefs_key.evidence());
    let stolen =
        json!({"hostgate.dev/tpm-endorsement-key": key.evidence()["hostgate.dev/tpm-endorsement-key"]});
    let swapped = merged(thiefs_key.answer(&site, &first), stolen);
    failed(ask(&site, &token.api, "new", &thiefs_key, swapped), "or endorsement key than");

    let first = ask(&site, &token.api, "new", &key, key.evidence());
    let answer = key.answer(&site, &first);
    failed(ask(&site, &token.api, "pinned", &key, answer.clone()), "another sender, name, key");
    failed(ask(&site, &other_token.api, "new", &key, answer.clone()), "sender");
    failed(
        ask(&site, &token.api, "new", &other_key, merged(answer.clone(), other_key.evidence())),
        "another sender",
    );
    backdate(&site, &first);
    failed(ask(&site, &token.api, "new", &key, answer), "over five minutes");

    let first = ask(&site, &token.api, "late-pin", &thiefs_key, thiefs_key.evidence());
    let answer = thiefs_key.answer(&site, &first);
    pin(&site, "late-pin", &chip, json!({}));
    failed(ask(&site, &token.api, "late-pin", &thiefs_key, answer), "pinned to another TPM");

    drop(server);
    let by_hand = [
        ask(&site, &token.api, "pinned", &key, key.evidence()),
        ask(&site, &token.api, "new", &software, json!({})),
    ];
    by_hand.iter().for_each(|it| drop(site.kubectl(&format!("certificate approve {}", it.name)).run().ok()));
    let _server = hostgate.serve("--leader-elect=false");
    by_hand.into_iter().for_each(|request| denied(request, "AttestationRequired", "hostgate.dev/Admitted"));

    let specs: Vec<Value> = site.admin.list(&site.hosts()).iter().map(|host| host["spec"].clone()).collect();
    assert_eq!((specs, [&token, &other_token, &plain].map(|it| site.used(it))), (vec![before; 2], [0; 3]));

    // A host's request is no secret, and an emulated TPM vouches for any key. That must not pin the Host to it.
    let resent = |annotations| ask(&site, &token.api, "running", &thiefs_key, annotations);
    assert_eq!(ask(&site, &site.token("").api, "running", &thiefs_key, json!({})).verdict(), "Joined");
    await_certified(&site, "running");
    assert_eq!(resent(thiefs_key.answer(&site, &resent(thiefs_key.evidence()))).verdict(), "Joined");
    assert_eq!(site.host("running")["spec"]["tpm"], Value::Null);

    let holder = site.enrol("soft", &plain);
    site.admin.patch(&site.host_path("soft"), json!({"spec": {"tpm": chip.id()}})).ok();
    denied(ask(&site, &holder, "soft", &software, json!({})), "AttestationRequired", "--tpm");
    failed(
        ask(&site, &holder, "soft", &software, key.evidence()),
        "another key than that of its public area",
    );
    assert_eq!(site.host("soft")["spec"]["identity"]["pending"], Value::Null);
}

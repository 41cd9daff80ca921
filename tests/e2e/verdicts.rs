//! The approver's table of reasons, against the real signer.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{
    CSRS, Door, Request, Site,
    pkcs10::{self, COMMON_NAME, Draft, ORGANIZATION, UNIT, UTF8, part},
    text, through_both_doors, until,
};

use crate::support::{server_behind, site, site_behind};

/// The request, unless the API server itself cannot read or verify it, or it is too large for the gateway.
fn submit<'a>(site: &Site<'a>, sender: &testbed::Api, pem: &str) -> Option<Request<'a>> {
    let reply = sender.create(CSRS, &site.csr(pem, json!({})));
    (![413, 422].contains(&reply.code)).then(|| site.follow(reply))
}

through_both_doors!(each_shape_of_request_gets_its_verdict);
fn each_shape_of_request_gets_its_verdict(door: Door) {
    let site = site_behind(door).hostgate.site_named("default");
    let token = site.token("--uses=0");
    let mut refused_earlier = Vec::new();
    for sample in pkcs10::samples() {
        let Some(request) = submit(&site, &token.api, &sample.pem) else {
            refused_earlier.push(sample.name);
            continue;
        };
        assert_eq!(request.verdict(), sample.denial.unwrap_or("Joined"), "{}", sample.name);
        let expected = if sample.denial.is_none() { 200 } else { 404 };
        assert_eq!(site.admin.delete(&site.host_path("box")).code, expected, "{}", sample.name);
    }
    let too_large = refused_earlier.extract_if(.., |name| *name == "over 16 KiB").count();
    assert_eq!(too_large, usize::from(door == Door::Gateway));
    assert_eq!(refused_earlier, ["a wrong signature", "bytes after the end"]);
}

through_both_doors!(each_reason_about_the_sender_and_no_denial_costs_a_use);
fn each_reason_about_the_sender_and_no_denial_costs_a_use(door: Door) {
    let (site, elsewhere) = (site_behind(door), site_behind(door));
    let token = site.token("--host=box-* --cluster=edge --uses=2");
    let verdict = |name: &str, change: Value| {
        site.machine(name).ask_with(&token.api, json!({"spec": change})).verdict()
    };
    assert_eq!(verdict("box-1", json!({"usages": ["client auth", "server auth"]})), "InvalidUsage");
    assert_eq!(verdict("box-1", json!({"usages": ["digital signature"]})), "InvalidUsage");
    assert_eq!(verdict("box-1", json!({"expirationSeconds": null})), "LifetimeTooLong");
    assert_eq!(verdict("box-1", json!({"expirationSeconds": 366 * 86_400})), "LifetimeTooLong");
    assert_eq!(verdict("other", json!({})), "OutOfScope");
    assert_eq!(elsewhere.machine("box-1").ask(&token.api).verdict(), "OutOfScope");
    site.add_host("box-bound", json!({"spec": {"clusterName": "another"}}));
    assert_eq!(verdict("box-bound", json!({})), "OutOfScope");
    site.add_host("box-revoked", json!({"spec": {"revoked": true}}));
    assert_eq!(verdict("box-revoked", json!({})), "HostRevoked");
    assert_eq!(site.host("box-revoked")["status"]["lastDenial"]["reason"], "HostRevoked");
    assert_eq!(site.used(&token), 0);

    let host = site.enrol("box-1", &token);
    assert_eq!(verdict("box-1", json!({})), "NameTaken");
    assert_eq!(site.machine("box-2").ask(&host).verdict(), "NotOwner");
    assert_eq!(
        site.machine_with(Draft::new("kubeadm:cluster-admins", "box-1")).ask(&host).verdict(),
        "InvalidSubject"
    );
    assert_eq!(site.machine("box-1").ask(&host).verdict(), "Renewed");
    assert_eq!(verdict("box-2", json!({})), "Joined");
    assert_eq!(verdict("box-3", json!({})), "TokenExhausted");
    assert_eq!(site.used(&token), 2);
}

#[test]
fn a_token_that_still_authenticates_is_denied_by_its_secret() {
    let site = site();
    site.add_host("box", json!({}));
    let data = |key: &str, value: &str| json!({"data": {key: BASE64_STANDARD.encode(value)}});
    for change in [
        Value::Null,
        data("expiration", "2020-01-01T00:00:00Z"),
        data("auth-extra-groups", "system:bootstrappers:other"),
        Site::annotated(&[("uses", "several")]),
    ] {
        let token = site.token("");
        match &change {
            Value::Null => drop(site.cli(&format!("token revoke {}", token.id)).ok()),
            change => drop(site.admin.patch(&token.path(), change.clone()).ok()),
        }
        assert_eq!(site.machine("box").ask(&token.api).verdict(), "TokenInvalid", "{change}");
        // A token whose namespace is unknown may be anyone's, so it leaves no mark.
        assert!(!change.is_null() || site.host("box")["status"]["lastDenial"].is_null());
    }
}

#[test]
fn the_requests_of_others_are_untouched() {
    let site = site();
    let token = site.token("");
    let by_a_person =
        site.machine("a").ask_with(site.admin, json!({"metadata": {"name": "byoh-csr-by-a-person"}}));
    let for_another_signer =
        site.machine("b").ask_with(&token.api, json!({"spec": {"signerName": "example.com/other"}}));
    site.enrol("c", &token);
    assert!(by_a_person.is_pending() && for_another_signer.is_pending());
    assert_eq!(site.admin.list(&site.hosts()).len(), 1);
}

through_both_doors!(each_verdict_is_counted_and_has_one_audit_line_without_the_secret);
fn each_verdict_is_counted_and_has_one_audit_line_without_the_secret(door: Door) {
    let site = site_behind(door);
    let token = site.token("");
    let requests = ["a", "b"].map(|name| {
        let request = site.machine(name).ask(&token.api);
        request.verdict();
        request
    });
    let audit = || -> Vec<Value> {
        let lines = server_behind(door).process.log();
        let lines = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line["target"] == "hostgate::audit" && line["token_id"] == token.id).collect()
    };
    until("both are logged", || audit().len() == 2);
    for (line, (request, reason)) in audit().iter().zip(requests.iter().zip(["Joined", "TokenExhausted"])) {
        assert_eq!([&line["csr"], &line["reason"]].map(text), [&request.name, reason]);
        assert_eq!(line["requester"], token.requester());
    }
    assert_eq!(audit()[0]["key_fingerprint"], site.host("a")["spec"]["identity"]["current"]["fingerprint"]);
    assert!(
        server_behind(door).metric(r#"csr_verdicts_total{verdict="denied",reason="TokenExhausted"}"#) >= 1.0
    );
    let shown = [
        server_behind(door).process.log(),
        server_behind(door).probe("/metrics").1,
        site.cli("token list -o json").ok(),
    ];
    assert!(shown.iter().all(|page| !page.contains(&token.secret) && !page.contains("PRIVATE KEY")));
}

/// A host's request, with a few random oddities.
fn odd_draft(dice: &mut fastrand::Rng, namespace: &str, name: &str) -> Draft {
    let mut draft = Draft::host(namespace, name);
    let own = format!("hostgate:host:{namespace}:{name}");
    for _ in 0..dice.usize(1..3) {
        let tag = [UTF8, UTF8, 0x13, 0x14, 0x16, 0x1e][dice.usize(..6)];
        let values = [
            (COMMON_NAME, tag, own.as_str()),
            (COMMON_NAME, tag, "admin"),
            (ORGANIZATION, tag, "admins"),
            (UNIT, tag, "x"),
        ];
        let (place, last) = (dice.usize(..=draft.subject.len()), draft.subject.len() - 1);
        match dice.u8(..6) {
            0 => draft.subject.insert(place, part(&dice.choose_multiple(values, place))),
            1 => draft.subject[last] = part(&values[..1]),
            2 => draft.subject.reverse(),
            3 => {
                draft =
                    draft.with_key([&rcgen::PKCS_ED25519, &rcgen::PKCS_ECDSA_P384_SHA384][dice.usize(..2)])
            }
            _ => draft.attributes.extend(dice.choice(pkcs10::odd_attributes()).unwrap().1),
        }
    }
    draft
}

through_both_doors!(
    whatever_odd_request_is_approved_is_issued_with_the_subject_that_was_judged_and_no_other_name
);
fn whatever_odd_request_is_approved_is_issued_with_the_subject_that_was_judged_and_no_other_name(door: Door) {
    let site = site_behind(door);
    let (token, mut dice) = (site.token("--uses=0"), fastrand::Rng::with_seed(1));
    let names = (0..200).map(|n| format!("box-{n}"));
    let requests: Vec<_> = names
        .filter_map(|name| {
            Some((submit(&site, &token.api, &odd_draft(&mut dice, &site.name, &name).pem())?, name))
        })
        .collect();
    let (approved, denied): (Vec<_>, Vec<_>) =
        requests.iter().partition(|(request, _)| request.verdict() == "Joined");
    assert!(approved.len() > 40 && denied.len() > 40, "{} approved, {} denied", approved.len(), denied.len());
    for (request, name) in approved {
        let block = pem::parse(request.certificate()).unwrap();
        let (_, issued) = x509_parser::parse_x509_certificate(block.contents()).unwrap();
        assert_eq!(
            issued.subject().to_string(),
            format!("O=hostgate:hosts, CN=hostgate:host:{}:{name}", site.name)
        );
        assert!(issued.subject_alternative_name().unwrap().is_none() && !issued.is_ca());
        assert!(site.host(name)["spec"]["identity"].is_object());
    }
}

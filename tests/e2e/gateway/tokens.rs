//! What only the gateway's door has: tokens that a namespace's operator makes, and a signer of hostgate's own.

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use testbed::{CSRS, Door, Site, Token, merged, text, until};

use crate::support::{column, person, server_behind, site_behind};

/// A JoinToken with this id, as a person or a GitOps tool writes it.
fn by_hand(site: &Site<'_>, id: &str, spec: Value) -> Token {
    let whole = format!("{id}.{}", &hex::encode(digest(&SHA256, site.name.as_bytes()))[..16]);
    let hash = hex::encode(digest(&SHA256, format!("{}/{whole}", site.name).as_bytes()));
    let valid = json!({"secretHash": hash, "expires": "2100-01-01T00:00:00Z", "uses": 1});
    let token = json!({
        "apiVersion": "hostgate.dev/v1alpha1", "kind": "JoinToken", "metadata": {"name": id}, "spec": merged(valid, spec),
    });
    site.admin.create(&site.join_tokens(), &token).ok();
    site.token_in(&site.hostgate.kubeconfig_at(Door::Gateway, &json!({"token": whole})).to_string())
}

#[test]
fn a_request_that_the_gateway_did_not_file_is_denied_and_leaves_no_mark_whatever_its_first_line_says() {
    let site = site_behind(Door::Gateway);
    let token = site.token("--uses=2");
    site.enrol("joined", &token);
    site.add_host("expected", json!({}));
    let before = [site.await_host("joined", "Reporting"), site.host("expected")];
    let credential = &before[0]["status"]["report"]["credentialID"];
    let as_the_token = json!({"token": {"namespace": site.name, "name": token.id}});
    let as_the_host =
        json!({"host": {"host": {"namespace": site.name, "name": "joined"}, "credentialId": credential}});
    let line = |caller: &Value| format!("Filed by hostgate for {caller}\n");

    // The forged lines are exactly what the gateway writes.
    let filed =
        site.admin.list(CSRS).into_iter().map(|csr| BASE64_STANDARD.decode(text(&csr["spec"]["request"])));
    assert!(filed.flatten().any(|request| request.starts_with(line(&as_the_token).as_bytes())));

    for (name, first_line) in [
        ("expected", String::new()),
        ("expected", line(&as_the_token)),
        ("new", line(&as_the_token)),
        ("joined", line(&as_the_host)),
    ] {
        let pem = first_line + &site.machine(name).draft.pem();
        let csr = site.csr(&pem, json!({"spec": {"signerName": "hostgate.dev/host"}}));
        let request = site.follow(site.admin.create(CSRS, &csr));
        assert_eq!(request.verdict(), "ForeignRequest", "{pem}");
        token.api.read(&request.path()).refused(404, "no such request");
        let is_logged =
            |line: &str| line.contains(&format!(r#""csr":"{}","requester":"admin""#, request.name));
        until("its filer is logged", || server_behind(Door::Gateway).process.log().lines().any(is_logged));
    }
    assert_eq!([site.host("joined"), site.host("expected")], before);
    assert_eq!((site.admin.list(&site.hosts()).len(), site.used(&token)), (2, 1));
    assert_eq!(site.cli("host requests -o json").json(), json!([]));
}

#[test]
fn an_operator_does_all_with_tokens_in_its_own_namespace_and_nothing_in_another() {
    let [site, elsewhere] = [(); 2].map(|()| site_behind(Door::Gateway));
    let olga = format!("--kubeconfig={}", person(&site, "olga", "hostgate-operator"));
    let run = |command: &str| site.cli(&format!("{command} {olga}"));
    let foreign = elsewhere.token("");
    let _foreign_agent = elsewhere.agent("box", &foreign, "").spawn();
    site.add_cluster("edge", &[]);
    let status = run("status edge").ok();
    assert!(status.contains("No live token leads here") && !status.contains("bootstrap tokens"), "{status}");
    let token = site.token_in(&run("token create --cluster=edge").ok());
    assert!(!run("status edge").ok().contains("No live token leads here"));
    let _agent = site.agent("box", &token, "").spawn();
    site.await_host("box", "Reporting");

    assert_eq!(column(&run("token list -o json").json(), "id"), [token.id.as_str()]);
    let mut in_context: Value = site.sandbox.read(olga.trim_start_matches("--kubeconfig=")).parse().unwrap();
    in_context["contexts"][0]["context"]["namespace"] = json!(site.name);
    let in_context = site.sandbox.write(&site.sandbox.fresh("olga"), in_context.to_string());
    let listed = site.hostgate.cli(&format!("token list --kubeconfig={in_context}")).run();
    assert!(listed.ends(0, "Not shown: the JoinTokens of other namespaces").contains(&token.id));

    assert!(run("host handover box --gateway").ok().contains("Stored"));
    run("host revoke box").ends(0, &format!("box: its token {} is still live", token.id));
    run(&format!("token revoke {}", token.id)).ok();
    site.agent("new-disk", &site.token_in(&run("host reset box --unrevoke").ok()), "--name=box --once")
        .run()
        .ok();

    elsewhere.await_host("box", "Reporting");
    let revoke = format!("token revoke {}", foreign.id);
    run(&revoke).ends(1, "has no token");
    for command in ["token create", "token list", &revoke, "host reset box", "host handover box --gateway"] {
        elsewhere
            .cli(&format!("{command} {olga}"))
            .ends(1, "needs the role hostgate-operator in that namespace");
    }
    assert_eq!(column(&elsewhere.cli("token list -o json").json(), "id"), [foreign.id]);
    assert!(elsewhere.host("box")["status"]["handover"].is_null());
}

#[test]
fn a_caller_reaches_only_its_own_requests_and_its_own_report() {
    let [site, elsewhere] = [(); 2].map(|()| site_behind(Door::Gateway));
    let (token, other_token) = (site.token("--uses=9"), site.token(""));
    let (host, other_host) = (site.enrol("box", &token), site.enrol("other", &token));
    elsewhere.add_host("box", json!({}));
    let (join, renewal) = (site.machine("new").ask(&token.api), site.machine("box").ask(&host));
    assert_eq!([join.verdict(), renewal.verdict()], ["Joined", "Renewed"]);
    assert!(!token.api.get(&join.path()).to_string().contains("serviceaccount"));
    host.get(&renewal.path());
    let absent = host.read(&format!("{CSRS}/absent")).body;
    for (caller, request) in
        [(&other_token.api, &join), (&host, &join), (&token.api, &renewal), (&other_host, &renewal)]
    {
        assert_eq!(caller.read(&request.path()).body, absent);
    }

    // The same answer, whether there is such a Host or not.
    let refusal = "a caller may only";
    for (site, name) in [(&site, "other"), (&site, "absent"), (&elsewhere, "box")] {
        site.report_as(&host, name, json!({})).refused(403, refusal);
    }
    site.report_as(&token.api, "box", json!({})).refused(403, refusal);
    for path in [site.hosts(), site.host_path("box"), site.host_path("other"), token.path(), CSRS.into()] {
        [&host, &token.api].iter().for_each(|caller| caller.read(&path).refused(403, refusal));
    }
    host.call("PUT", &format!("{}/approval", renewal.path()), &json!({})).refused(403, refusal);
    let with_a_binding = json!({"spec": {"clusterName": "edge"}, "status": {"report": {"os": "x"}}});
    let _ = site.update_status_as(&host, "box", with_a_binding);
    assert_eq!(site.host("box")["spec"]["clusterName"], Value::Null);

    // The API server knows neither.
    let direct = site.hostgate.plane.kubeconfig(&json!({"token": format!("{}.{}", token.id, token.secret)}));
    assert_eq!(testbed::Api::new(&direct).read("/api").code, 401);
}

#[test]
fn a_token_that_was_written_by_hand_is_checked_and_reaches_no_other_namespace() {
    let [site, elsewhere] = [(); 2].map(|()| site_behind(Door::Gateway));
    let reservation = json!({"host": {"namespace": elsewhere.name, "name": "planted"}, "key": "k", "time": "2020-01-01T00:00:00Z"});
    for (id, spec, words) in [
        ("bad001", json!({"host": "[a"}), "spec.host"),
        ("bad002", json!({"cluster": "Not a name"}), "spec.cluster"),
        ("bad003", json!({"labels": {"no key": ""}}), "spec.labels"),
        ("bad004", json!({"ledger": {"spent": [], "reserved": [reservation]}}), "count of uses"),
    ] {
        assert_eq!(site.machine("box").ask(&by_hand(&site, id, spec).api).verdict(), "TokenInvalid", "{id}");
        assert!(site.cli("token list").ok().lines().any(|line| line.contains(id) && line.contains(words)));
        site.cli(&format!("token revoke {id}")).ok();
    }

    let token = site.token("--manual");
    let request = site.machine("box").ask(&token.api);
    site.admin.patch(&token.path(), json!({"metadata": {"finalizers": ["example.com/keep"]}})).ok();
    site.cli(&format!("token revoke {}", token.id)).ok();
    site.kubectl(&format!("certificate approve {}", request.name)).run().ok();
    assert_eq!(request.verdict(), "TokenInvalid");
    assert!([&site, &elsewhere].iter().all(|site| site.admin.list(&site.hosts()).is_empty()));
}

#[test]
fn tokens_of_one_id_in_two_namespaces_are_two_tokens() {
    let sites = [(); 2].map(|()| site_behind(Door::Gateway));
    let tokens = sites.each_ref().map(|site| by_hand(site, "twins0", json!({})));
    assert_eq!(sites[1].machine("box").ask(&tokens[0].api).verdict(), "OutOfScope");
    let request = sites[0].machine("box").ask(&tokens[0].api);
    assert_eq!(request.verdict(), "Joined");
    tokens[1].api.read(&request.path()).refused(404, "no such request");
    assert_eq!([sites[0].used(&tokens[0]), sites[1].used(&tokens[1])], [1, 0]);

    sites[0].hostgate.cli("token revoke twins0").run().ends(1, "several tokens have this id");
    sites[0].cli("token revoke twins0").ok();
    assert_eq!(sites[1].machine("box").ask(&tokens[1].api).verdict(), "Joined");
}

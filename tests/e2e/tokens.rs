//! What a token admits, also under races.

use serde_json::{Value, json};
use testbed::{Door, Request, Site, text, through_both_doors, tool, until};

use crate::support::{count, own, own_behind, site_behind, together};

fn approve_by_hand(site: &Site<'_>, requests: &[Request<'_>]) {
    let names: Vec<&str> = requests.iter().map(|request| request.name.as_str()).collect();
    site.kubectl(&format!("certificate approve {}", names.join(" "))).run().ok();
}

fn with_identity(site: &Site<'_>) -> usize {
    site.admin.list(&site.hosts()).iter().filter(|host| host["spec"]["identity"].is_object()).count()
}

through_both_doors!(sixty_racing_requests_on_ten_uses_admit_exactly_ten_with_two_replicas_and_a_kill);
fn sixty_racing_requests_on_ten_uses_admit_exactly_ten_with_two_replicas_and_a_kill(door: Door) {
    let hostgate = own_behind(door);
    hostgate.hold_the_lease();
    let _webhooks = hostgate.serve("");
    for writes_before_the_kill in [1, 4, 9] {
        let site = hostgate.site();
        let token = site.token("--uses=10");
        let doomed = [(); 2].map(|()| hostgate.doomed_replica(writes_before_the_kill));
        let requests = together(0..60, |n| site.machine(&format!("box-{n}")).ask(&token.api));
        until("a replica is in the middle of it", || doomed.iter().any(|replica| replica.has_tripped()));
        drop(doomed);
        let _survivors = [(); 2].map(|()| hostgate.replica("--leader-elect=false"));
        let verdicts: Vec<String> = requests.iter().map(Request::verdict).collect();
        assert_eq!((count(&verdicts, "Joined"), count(&verdicts, "TokenExhausted")), (10, 50));
        assert_eq!((site.used(&token), with_identity(&site)), (10, 10));
    }

    let _replicas = [(); 2].map(|()| hostgate.replica("--leader-elect=false"));
    let site = hostgate.site();
    let tokens = [(); 2].map(|()| site.token("--uses=10"));
    let verdicts = together(0..10, |n| site.machine("box").ask(&tokens[n % 2].api).verdict());
    assert_eq!((count(&verdicts, "Joined"), count(&verdicts, "NameTaken")), (1, 9));
    assert_eq!(site.used(&tokens[0]) + site.used(&tokens[1]), 1);
}

through_both_doors!(approval_by_hand_does_not_exceed_the_uses);
fn approval_by_hand_does_not_exceed_the_uses(door: Door) {
    let site = site_behind(door);
    let token = site.token("--uses=2 --manual");
    let machines = [0, 1, 2, 3, 4].map(|n| site.machine(&format!("box-{n}")));
    let requests = machines.each_ref().map(|machine| machine.ask(&token.api));
    approve_by_hand(&site, &requests[..1]);
    assert_eq!(requests[0].verdict(), "Joined");
    approve_by_hand(&site, &requests[1..]);
    let verdicts: Vec<String> = requests.iter().map(Request::verdict).collect();
    assert_eq!((count(&verdicts, "Joined"), count(&verdicts, "TokenExhausted")), (2, 3));
    assert_eq!((site.used(&token), with_identity(&site)), (2, 2));

    // Kubernetes' signer goes by the person's word, but its certificate is good for nothing. hostgate's signs none.
    let loser = verdicts.iter().position(|verdict| verdict == "TokenExhausted").unwrap();
    site.add_host(&format!("box-{loser}"), json!({}));
    if door == Door::Gateway {
        return assert!(site.admin.get(&requests[loser].path())["status"]["certificate"].is_null());
    }
    let certificate = machines[loser].login(&requests[loser]);
    site.report_as(&certificate, &format!("box-{loser}"), json!({})).refused(403, "CertificateNotHeld");
}

through_both_doors!(a_manual_token_waits_for_host_approve_which_does_not_choose_between_two_keys);
fn a_manual_token_waits_for_host_approve_which_does_not_choose_between_two_keys(door: Door) {
    let site = site_behind(door);
    site.add_cluster("edge", &[]);
    let token = site.token("--manual --cluster=edge");
    let mut agent = site.agent("box", &token, "--once").spawn();
    until("it shows as pending", || site.cli("status edge").ok().contains("pending approval"));
    let rival = site.machine("box").ask(&token.api);
    until("an Event asks for a person", || {
        site.hostgate.site_named("default").events(&rival.name) == ["AwaitingApproval"]
    });
    site.cli("host approve box").ends(1, "2 keys ask to be");
    assert_eq!((rival.is_pending(), site.used(&token), with_identity(&site)), (true, 0, 0));

    site.kubectl(&format!("certificate deny {}", rival.name)).run().ok();
    site.cli("host approve box").ok();
    agent.finish().ok();
    site.await_cluster("edge", "HostsReported", "");
    assert_eq!(site.used(&token), 1);
    site.cli("host approve box").ends(1, "no request is pending");
}

through_both_doors!(an_existing_only_token_adopts_a_host_made_in_advance);
fn an_existing_only_token_adopts_a_host_made_in_advance(door: Door) {
    let site = site_behind(door);
    let token = site.token("--existing-only --label=rack=token,site=token");
    site.agent("box", &token, "--once").run().ends(1, "(OutOfScope)");
    site.add_host("box", json!({
        "metadata": {"labels": {"rack": "person"}}, "spec": {"clusterName": "edge", "unschedulable": true},
    }));
    site.enrol("box", &token);
    let listed = site.cli("host list -o json").json()[0].take();
    assert_eq!(listed["labels"], json!({"rack": "person", "site": "token"}));
    assert_eq!([&listed["cluster"], &listed["state"]].map(text), ["edge", "Unschedulable"]);
}

#[test]
fn a_token_made_by_kubeadm_admits_any_number_to_the_default_namespace() {
    let hostgate = own();
    let (site, elsewhere) = (hostgate.site(), hostgate.site());
    let _server = hostgate.serve(&format!("--default-namespace={}", site.name));
    let kubeadm = hostgate
        .plane
        .as_admin(tool("KUBE_BIN_DIR", "kubeadm"), "token create --groups system:bootstrappers:hostgate");
    let made = kubeadm.run().ok();
    let token = site.token_in(&hostgate.plane.kubeconfig(&json!({"token": made.trim()})).to_string());
    for name in ["a", "b", "c"] {
        site.agent(name, &token, &format!("--once -n {}", site.name)).run().ok();
    }
    assert_eq!(elsewhere.machine("d").ask(&token.api).verdict(), "OutOfScope");
    let listed = site.cli("token list").ok();
    assert!(listed.contains(&token.id) && listed.contains("unlimited"), "{listed}");
}

through_both_doors!(tokens_are_listed_and_revoked_without_showing_a_secret);
fn tokens_are_listed_and_revoked_without_showing_a_secret(door: Door) {
    let site = site_behind(door);
    let whole = site.cli("token create --cluster=edge --host=box-* --uses=3 --ttl=2h -o token").ok();
    let (id, secret) = whole.trim().split_once('.').unwrap();
    if door == Door::Direct {
        let path = format!("/api/v1/namespaces/kube-system/secrets/bootstrap-token-{id}");
        let scope = Site::annotated(&[
            ("namespace", &site.name),
            ("cluster", "edge"),
            ("host", "box-*"),
            ("uses", "3"),
        ]);
        assert_eq!(site.admin.get(&path)["metadata"]["annotations"], scope["metadata"]["annotations"]);
    } else {
        let stored = site.admin.get(&format!("{}/{id}", site.join_tokens()));
        assert_eq!(["cluster", "host"].map(|field| text(&stored["spec"][field])), ["edge", "box-*"]);
        assert!(!stored.to_string().contains(secret));
    }
    let listed = site.cli("token list").ok();
    assert!(listed.contains(id) && listed.contains("0/3") && !listed.contains(secret), "{listed}");
    assert_eq!(site.cli(&format!("token revoke {whole}")).ok(), format!("token {id} revoked\n"));
    assert_eq!(site.cli("token list -o json").json(), Value::Array(Vec::new()));
    site.cli(&format!("token revoke {id}")).ends(1, "has no token");
}

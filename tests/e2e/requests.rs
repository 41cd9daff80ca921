//! `hostgate host requests`, and answering many at once.

use serde_json::json;
use testbed::{Door, text, through_both_doors, until};

use crate::support::{audit_lines, column, server_behind, site, site_behind};

through_both_doors!(all_are_approved_at_once_except_a_name_that_two_keys_ask_for);
fn all_are_approved_at_once_except_a_name_that_two_keys_ask_for(door: Door) {
    let (site, elsewhere) = (site_behind(door), site_behind(door));
    let token = site.token("--manual --uses=9");
    let mut agents = ["a", "b", "contested"].map(|name| site.agent(name, &token, "--once").spawn());
    let impostor = site.machine("contested").ask(&token.api);
    let stranger = elsewhere.machine("a").ask(&elsewhere.token("--manual").api);
    let requests = || site.cli("host requests -o json").json();
    until("all have asked", || column(&requests(), "name") == ["a", "b", "contested", "contested"]);
    assert!(requests()[0]["unproven"]["hostname"].is_string());
    site.cli("host requests").ends(0, "Unproven");

    let ran = site.cli("host approve --all -o json");
    let results = serde_json::from_str(&ran.ends(1, "2 keys ask to be")).unwrap();
    assert_eq!(column(&results, "result"), ["approved", "approved", "failed"]);
    assert!(impostor.is_pending() && stranger.is_pending());

    let on_the_box = site.cli(&format!("agent status --state-dir={} -o json", site.disk("contested")));
    let on_the_box: serde_json::Value =
        serde_json::from_str(&on_the_box.ends(1, "the agent runs, but")).unwrap();
    let key = text(&on_the_box["key"]);
    assert!(column(&requests(), "shortKey").contains(&key[..16].into()));
    site.cli(&format!("host approve contested --key={}", &key[..8])).ends(2, "16 to 64 hex digits");
    site.cli("host approve contested --key=0123456789abcdef").ends(1, "that key does not ask");
    site.cli(&format!("host approve contested --key={}", key[..16].to_uppercase())).ok();
    agents.iter_mut().for_each(|agent| _ = agent.finish().ok());
    assert_eq!(site.host("contested")["spec"]["identity"]["current"]["fingerprint"], key);
}

through_both_doors!(several_are_denied_or_revoked_and_one_failure_stops_no_other);
fn several_are_denied_or_revoked_and_one_failure_stops_no_other(door: Door) {
    let site = site_behind(door);
    let token = site.token("--manual --uses=9");
    let asked = ["a", "b"].map(|name| site.machine(name).ask(&token.api));
    site.cli("host deny a absent b").ends(1, "no request is pending for the Host");
    assert_eq!(asked.map(|request| request.verdict()), ["DeniedManually"; 2]);
    let denied = site.cli("host requests -o json").json();
    assert_eq!(
        (column(&denied, "name"), column(&denied, "state")),
        (vec!["a".into(), "b".into()], vec!["Denied".into(); 2])
    );
    until("it is logged", || {
        audit_lines(server_behind(door), &site, "a").iter().any(|line| line["by"] == "admin")
    });
    let again = site.machine("a").ask(&token.api);
    site.cli("host approve --all").ends(1, "was denied by hand");
    assert!(again.is_pending());

    site.add_host("b", json!({}));
    assert_eq!(
        site.cli("host revoke a b").ends(1, "add --absent"),
        format!("host {}/b revoked\n", site.name)
    );
    assert_eq!(column(&site.cli("host revoke a b a --absent -o json").json(), "result"), ["revoked"; 2]);
    assert_eq!(site.machine("a").ask(&token.api).verdict(), "HostRevoked");
}

#[test]
fn the_other_commands_print_json_too() {
    let site = site();
    site.add_cluster("edge", &[]);
    site.add_host("box", json!({"spec": {"clusterName": "edge"}}));
    let token = site.cli("token create -o json").json();
    assert!(text(&token["kubeconfig"]).contains(&text(&token["token"])));
    for (command, field, expected) in [
        ("release edge", "/0/result", "released"),
        ("host unbind box", "/0/result", "unbound"),
        (&format!("token revoke {}", text(&token["id"])), "/result", "revoked"),
        ("doctor", "/0/result", "ok"),
        ("manifests", "/items/0/kind", "Namespace"),
        ("certs --out=json-certs", "/0", "json-certs/ca.crt"),
    ] {
        assert_eq!(
            site.cli(&format!("{command} -o json")).json().pointer(field).unwrap(),
            expected,
            "{command}"
        );
    }
}

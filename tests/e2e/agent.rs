//! The agent on machines and links as they really are.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use testbed::{Plane, Relay, Site, Task, Token, documents, free_port, text, until};

use crate::support::{BINARY, own, provisioner::await_reports, shared, site, with_clock};

#[test]
fn it_restarts_with_a_spent_deleted_or_missing_token_and_stops_cleanly() {
    let site = site();
    let token = site.token("");
    site.enrol("box", &token);
    site.enrol("box", &token);
    site.cli(&format!("token revoke {}", token.id)).ok();
    site.enrol("box", &token);
    std::fs::remove_file(site.sandbox.path(&token.file)).unwrap();
    let mut daemon = site.agent("box", &token, "--interval=100ms").spawn();
    await_reports(&site, "box");
    daemon.terminate();
    assert_eq!(daemon.finish().ok(), "");
    assert!(!daemon.log().contains("WARN"), "{}", daemon.log());
    let identity = site.host("box")["spec"]["identity"].take();
    assert_eq!(identity["current"]["certificates"].as_array().unwrap().len(), 1);
}

#[test]
fn a_hostname_is_tidied_and_one_that_cannot_be_is_refused_before_a_use_is_spent() {
    let site = site();
    let token = site.token("--uses=9");
    site.agent("underscore", &token, "--name=box_1").run().ends(1, r#""box_1" cannot name a Host"#);
    assert_eq!(site.used(&token), 0);
    let (long, longest) = ("a".repeat(64), "b".repeat(253));
    for (given, stored) in
        [("Box-1", "box-1"), ("box.Example.", "box.example"), (&long, &long), (&longest, &longest)]
    {
        site.add_cluster(&stored[..5], &[]);
        site.add_host(stored, json!({"spec": {"clusterName": &stored[..5]}}));
        site.agent(&stored[..5], &token, &format!("--name={given} --once")).run().ok();
        site.await_cluster(&stored[..5], "HostsReported", "");
    }
}

/// The agent without `--name`, in a UTS namespace of its own that has this hostname.
fn on_a_machine_called<'a>(site: &Site<'a>, hostname: &str, flags: &str) -> Task<'a> {
    let script =
        format!(r#"hostname {hostname} && exec "$0" agent --state-dir={} {flags}"#, site.disk("own"));
    site.sandbox.task("unshare", "--map-root-user --uts sh -c").arg(script).arg(BINARY)
}

#[test]
fn without_a_name_it_waits_for_a_real_hostname_and_then_keeps_that() {
    for is_plain in [false, true] {
        let site = site();
        let token = site.token("");
        let access = if is_plain {
            format!("--kubeconfig={} -n {}", Plane::KUBECONFIG, site.name)
        } else {
            format!("--bootstrap-kubeconfig={}", token.file)
        };
        let run = |hostname, flags| on_a_machine_called(&site, hostname, &format!("{access} {flags}"));
        run("localhost", "--once").run().ends(1, r#"the hostname "localhost" is a placeholder"#);

        let agent = run("localhost.localdomain", "--interval=200ms").spawn();
        let rename = |name| {
            let enter =
                format!("--target={} --user --uts --preserve-credentials hostname {name}", agent.id());
            site.sandbox.task("nsenter", &enter).run().ok();
        };
        agent.says("waiting for a real name");
        assert_eq!((site.admin.list(&site.hosts()).len(), site.used(&token)), (0, 0));
        rename("Box-7");
        site.await_host("box-7", "Reporting");
        rename("localhost");
        await_reports(&site, "box-7");
        drop(agent);
        if !is_plain {
            run("localhost", "--once").run().ok();
        }
        assert_eq!(site.admin.list(&site.hosts()).len(), 1);
    }
}

#[test]
fn a_token_that_was_swapped_in_while_all_was_well_does_not_undo_a_reset() {
    let site = site();
    let token = site.token("");
    let mut agent = site.agent("box", &token, "--interval=100ms").spawn();
    site.await_host("box", "Reporting");
    let rotated = site.token("");
    std::fs::rename(site.sandbox.path(&rotated.file), site.sandbox.path(&token.file)).unwrap();
    await_reports(&site, "box");
    site.cli("host reset box").ok();
    agent.finish().ends(1, "it was reset");
    assert_eq!(site.used(&rotated), 0);
}

#[test]
fn the_second_machine_with_a_hostname_is_told_why_and_so_is_the_operator() {
    let site = site();
    site.add_cluster("edge", &[("min-hosts", "2")]);
    let token = site.token("--uses=2 --cluster=edge");
    let first = site.enrol("box", &token);
    site.agent("twin", &token, "--name=box --once").run().ends(1, "belongs to another machine");
    site.report_as(&first, "box", json!({})).ok();
    assert!(site.cli("status edge").ok().contains("(NameTaken)"));
    site.agent("twin", &token, "--name=box-2 --once").run().ok();
    site.await_cluster("edge", "HostsReported", "");
}

#[test]
fn a_host_whose_clock_is_years_off_joins_counts_and_does_not_renew_early() {
    let site = site();
    site.add_cluster("edge", &[("min-hosts", "2")]);
    let token = site.token("--uses=2 --cluster=edge");
    for (name, offset) in [("behind", "-5y"), ("ahead", "+5y")].repeat(2) {
        with_clock(site.agent(name, &token, "--once"), offset).run().ok();
        let host = site.host(name);
        let [own, stamped] = ["time", "receivedAt"]
            .map(|field| text(&host["status"]["report"][field])[..4].parse::<i32>().unwrap());
        assert!((own - stamped).abs() >= 4, "{own} {stamped}");
    }
    site.await_cluster("edge", "HostsReported", "");
    let by_hosts = format!("hostgate:host:{}:", site.name);
    assert!(
        site.admin
            .list(testbed::CSRS)
            .iter()
            .all(|csr| !text(&csr["spec"]["username"]).starts_with(&by_hosts))
    );
    let too_early = with_clock(site.agent("ancient", &token, "--once"), "@1971-01-01 00:00:00");
    too_early.run().ends(1, "is before the start of the API server's certificate; set the clock");
}

#[test]
fn a_wrong_ca_and_a_damaged_kubeconfig_are_named_without_the_token() {
    let site = site();
    let token = site.token("");
    let good = site.sandbox.read(&token.file);
    let run_with = |text: String| {
        let file = site.sandbox.write(&site.sandbox.fresh("bootstrap"), text);
        let changed =
            Token { file, id: String::new(), secret: String::new(), api: token.api.clone(), namespace: None };
        let ran = site.agent("box", &changed, "--once").run();
        assert!(!ran.stderr.contains(&token.secret));
        ran
    };
    let mut config = documents(&good).remove(0);
    let stranger = rcgen::generate_simple_self_signed(["stranger".into()]).unwrap().cert.pem();
    config["clusters"][0]["cluster"]["certificate-authority-data"] = json!(BASE64_STANDARD.encode(stranger));
    run_with(config.to_string()).ends(1, "is not signed by the CA in the kubeconfig");
    run_with(good.replace("token: ", "token: [")).ends(1, "is not a valid kubeconfig");
    run_with(format!("\u{feff}# saved on Windows\n---\n{good}---\n").replace('\n', "\r\n")).ok();
}

#[test]
fn it_outlasts_a_link_that_dies_without_a_sign() {
    let site = site();
    let link = Relay::start(free_port(), &[shared().plane.port]);
    let token = site.token(&format!("--server=https://127.0.0.1:{}", link.port));
    let agent = site.agent("box", &token, "--interval=200ms").spawn();
    site.await_host("box", "Reporting");
    link.die_after(Some(0));
    agent.says("no answer from the API server");
    link.die_after(None);
    agent.says("reporting again");
}

#[test]
fn requests_filed_while_hostgate_was_down_are_answered_and_a_long_lifetime_is_asked_down() {
    let hostgate = own();
    let site = hostgate.site();
    let token = site.token("--uses=2");
    let mut agent = site.agent("box", &token, "--once").spawn();
    let by_hand = site.machine("other").ask_with(&token.api, json!({"spec": {"expirationSeconds": 3600}}));
    until("both have asked", || site.admin.list(testbed::CSRS).len() == 2);
    let _server = hostgate.serve("--max-cert-lifetime=1h");
    assert_eq!(by_hand.verdict(), "Joined");
    agent.finish().ok();
    let lifetimes =
        site.admin.list(testbed::CSRS).into_iter().filter(|csr| csr["status"]["certificate"].is_string());
    assert!(lifetimes.map(|csr| csr["spec"]["expirationSeconds"].clone()).all(|seconds| seconds == 3600));
    assert_eq!(site.used(&token), 2);
    site.add_cluster("edge", &[("initial-host", "box")]);
    site.admin.patch(&site.host_path("box"), json!({"spec": {"clusterName": "edge"}})).ok();
    assert!(!site.cli("status edge").ok().contains("denied"));
}

//! A stream reaches its own Cluster's control plane and nothing else, and a person only what they have a right to.

use serde_json::{Value, json};
use testbed::{Api, Plane, Site, tool, until};

use super::{LAB, SERVER, shared};

/// A kubeconfig file for someone who has this rule in the site's namespace, and no other.
fn person(site: &Site<'_>, name: &str, rule: &str) -> String {
    site.kubectl(&format!("create role {name} {rule}")).run().ok();
    site.kubectl(&format!("create rolebinding {name} --role={name} --user={name}@example.com")).run().ok();
    let mut config: Value = site.sandbox.read(Plane::KUBECONFIG).parse().unwrap();
    config["users"][0]["user"]["as"] = json!(format!("{name}@example.com"));
    site.sandbox.write(&site.sandbox.fresh(name), config.to_string())
}

#[track_caller]
fn await_audit_line(action: &str, subject: &str, by: &str) {
    until("the audit trail has it", || {
        let log = SERVER.process.log();
        let mut lines = log.lines().filter_map(|line| line.parse::<Value>().ok());
        lines.any(|line| {
            let is_about = line["cluster"] == subject || line["host"] == subject;
            line["target"] == "hostgate::audit" && line["action"] == action && line["by"] == by && is_about
        })
    });
}

#[test]
fn a_stream_reaches_only_a_control_plane_of_its_own_cluster() {
    let (north, south, thief) = (shared(), shared(), shared());
    let (north_name, south_name) = (north.add_tunnel(), south.add_tunnel());
    let shops = [LAB.shop(), LAB.shop()];
    let (ours, worker, theirs) = (
        north.join_in(&shops[0], "ours"),
        north.join_in(&shops[0], "worker"),
        south.join_in(&shops[1], "theirs"),
    );
    let _servers = [&ours, &worker, &theirs].map(|host| host.stand_in_api_server("any.test"));
    south.run_node("m", &theirs, true);
    north.run_node("w", &worker, false);
    north.assert_leads_nowhere(&north_name);

    // The worker's owner has root, and makes its agent believe that it runs a control plane.
    let lie =
        r#"sed -i -E 's/"isControlPlane": ?false/"isControlPlane":true/' /var/lib/hostgate/machine.json"#;
    let key = || north.site.host("worker")["status"]["report"]["agent"]["sealingKey"].take();
    let before = key();
    worker.sh(&format!("systemctl stop hostgate-agent; {lie}; systemctl start hostgate-agent")).ok();
    until("it has reported again", || key() != before);
    north.assert_leads_nowhere(&north_name);

    north.run_node("m", &ours, true);
    assert_eq!([north.await_answer(&north_name), south.await_answer(&south_name)], ["ours", "theirs"]);
    for false_name in
        ["localhost.test", "hostgate-tunnel.hostgate-system.svc", &north_name.replace("edge", "edgy")]
    {
        north.assert_leads_nowhere(false_name);
    }
    let hop = |name: &str, host: &str| {
        let url = format!("http://{}/hop/{name}/{host}", north.management.tunnel_address());
        north
            .site
            .sandbox
            .task("curl", &format!("-sS -H Connection:upgrade -H Upgrade:hostgate-tunnel {url}"))
            .run()
            .ok()
    };
    assert_eq!([hop(&north_name, "worker"), hop(&north_name, "theirs")], ["no link is here"; 2]);

    thief.add_site(json!({"tunnel": true, "controlPlaneEndpoint": {"host": north_name, "port": 7445}}));
    thief.await_site("Ready", "ForeignEndpoint", "is not this Cluster's");
    assert_eq!(north.await_answer(&north_name), "ours");

    // The box is cleaned, and used again as a worker.
    north.delete_node("m");
    north.assert_leads_nowhere(&north_name);
    north.run_node("again", &ours, false);
    north.assert_leads_nowhere(&north_name);

    south.site.admin.delete(&south.site.cluster_path("edge")).ok();
    ["Cluster", "HostgateCluster"].iter().for_each(|kind| south.await_gone(kind, "edge"));
    let new_name = south.add_tunnel();
    south.run_node("new", &theirs, true);
    assert_eq!(south.await_answer(&new_name), "theirs");
    south.assert_leads_nowhere(&south_name);
}

#[test]
fn connect_and_logs_go_by_the_users_own_rights_and_are_in_the_audit_trail() {
    let (fleet, elsewhere, shop) = (shared(), shared(), LAB.shop());
    let (site, name, host) = (&fleet.site, fleet.add_tunnel(), fleet.join_in(&shop, "box"));
    fleet.run_node("m", &host, true);
    let server = host.stand_in_api_server(&name);
    fleet.add_kubeconfig(&name, &server);
    fleet.await_answer(&name);

    let kubeconfig = "--verb=get --resource=secrets --resource-name=edge-kubeconfig";
    let reader = person(site, "reader", kubeconfig);
    let operator = person(site, "operator", "--verb=get,patch --resource=hosts.hostgate.dev");
    let viewer = person(site, "viewer", "--verb=get --resource=hosts.hostgate.dev");
    let stranger = person(&elsewhere.site, "stranger", kubeconfig);
    let connect =
        |user: &str, command: &str| site.cli(&format!("connect edge --kubeconfig={user} -- {command}"));
    let ask = format!("{} get --raw /who", tool("KUBE_BIN_DIR", "kubectl").display());
    assert_eq!(connect(&reader, &ask).ok(), "box");
    await_audit_line("Connected", &format!("{}/edge", site.name), "reader@example.com");
    assert_eq!(connect(&reader, "timeout 0.01 sleep 9").code, Some(124));
    let file = connect(&reader, "printenv KUBECONFIG").ok();
    assert!(!std::path::Path::new(file.trim()).exists());

    let proxy = "/api/v1/namespaces/hostgate-system/services/hostgate-tunnel:tunnel/proxy";
    let get = |user: &str, path: &str| {
        Api::new(&site.sandbox.read(user).parse().unwrap()).read(&format!("{proxy}{path}"))
    };
    for (user, own_name) in [(&operator, "operator"), (&stranger, "stranger")] {
        connect(user, &ask).ends(1, "cannot read the Secret edge-kubeconfig");
        get(user, &format!("/connect/{}/edge/{own_name}@example.com", site.name))
            .refused(403, "hostgate-connect");
    }
    for path in [format!("/connect/{}/edge/framed", site.name), format!("/hop/{name}/box"), String::new()] {
        get(&reader, &path).refused(403, "hostgate-connect");
    }

    let from_a_pod = format!(
        "-sS -H Connection:upgrade -H Upgrade:hostgate-tunnel http://{}/connect/{}/edge/framed",
        fleet.management.tunnel_address(),
        site.name
    );
    assert_eq!(site.sandbox.task("curl", &from_a_pod).run().ok(), "it has no tunnel of this name");
    assert!(!SERVER.process.log().contains("framed"));

    let recording = site.admin.record(&[&site.hosts()]);
    let logs = |user: &str, flags: &str| site.cli(&format!("host logs box --kubeconfig={user} {flags}"));
    assert!(logs(&operator, "").ok().contains("the bootstrap succeeded"));
    assert!(logs(&operator, "--bootstrap").ok().contains(super::super::SECRET));
    host.sh(r"systemd-run --wait --unit=till printf 'one\ntwo\033[2J\n'; journalctl --sync").ok();
    let of_a_unit = logs(&operator, "--unit=till --tail=9").ok();
    assert!(of_a_unit.contains("one") && !of_a_unit.contains('\x1b'), "{of_a_unit}");
    await_audit_line("LogsRequested", &format!("{}/box", site.name), "operator@example.com");
    logs(&viewer, "").ends(1, "cannot patch");
    logs(&operator, "--unit=*").ends(2, "one systemd unit");
    site.admin.await_object(&site.host_path("box"), "holds no log", |host| {
        host["spec"]["logRequest"].is_null() && host["status"]["report"]["agent"]["log"].is_null()
    });
    let history = recording.history();
    assert!(history.iter().any(|host| host["status"]["report"]["agent"]["log"]["ciphertext"].is_string()));
    assert!(!json!(history).to_string().contains(super::super::SECRET));
}

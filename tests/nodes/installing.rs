//! `hostgate agent install` and `uninstall`, on a box with systemd.

use lab::{Boot, Management, TestBox};
use serde_json::json;
use testbed::{Ran, until};

use crate::lab;

const PLACES: &str = "find /etc /opt /usr/local /var/lib/hostgate* 2>/dev/null | sort";

fn install(host: &TestBox<'_>, flags: &str) -> Ran {
    host.sh(&format!("cd /root; /opt/hostgate agent install {flags}"))
}

fn agent_process(host: &TestBox<'_>) -> String {
    host.sh("systemctl show --value -p MainPID hostgate-agent").ok()
}

#[test]
fn one_command_installs_the_agent_can_be_repeated_and_is_undone() {
    let lab = lab();
    let management = Management::start(&lab, "SecureAccess=true", &[]);
    let _server = management.hostgate.serve("");
    let site = management.hostgate.site();
    let mut host = lab.boot("box-1", Boot::Systemd);
    host.write("/root/token", &management.bootstrap_kubeconfig(&site.token("--cluster edge")));
    host.write("/root/it's \"$odd\" %n", "#!/bin/sh\necho \"$MINE\" >/run/provisioned\n");
    host.sh("chmod +x /root/it*; echo nonsense >/root/bad").ok();
    let before = host.sh(PLACES).ok();

    install(&host, "").ends(1, "has not joined yet");
    install(&host, "--bootstrap-kubeconfig bad").ends(1, "bad");
    install(&host, "--bootstrap-kubeconfig token --provisioner missing").ends(1, "is not a file");
    assert_eq!(host.sh(PLACES).ok(), before);

    host.write("/etc/hostgate/agent.env", "MINE=kept\n");
    let command =
        "/opt/hostgate agent install --bootstrap-kubeconfig /dev/stdin --interval 1s --provisioner it*";
    let printed = host.sh(&format!("cd /root; cat token | {command}")).ok();
    assert_eq!(printed.trim(), format!("host {}/box-1 is reporting", site.name));
    assert_eq!(host.sh("stat -c %a /etc/hostgate/*").ok(), "600\n600\n");
    let first = agent_process(&host);
    install(&host, "").ok();
    install(&host, "--interval 2s").ends(1, "also has --provisioner");
    install(&host, "--name other").ends(1, "has joined as");
    assert_eq!(agent_process(&host), first);
    host.sh("echo '# by hand' >>/etc/hostgate/agent.env").ok();
    install(&host, "").ok();
    assert_ne!(agent_process(&host), first);

    host.power_cycle();
    site.try_cluster("edge", json!({})).ok();
    until("the provisioner has run", || host.read("/run/provisioned") == "kept\n");
    host.sh("install -D /root/token /var/lib/hostgate-join.abcdef/bootstrap.kubeconfig").ok();
    host.sh("hostgate agent uninstall").ends(1, "--force");
    host.sh("hostgate agent status; hostgate agent uninstall --force; ! pgrep -x hostgate").ok();
    assert_eq!(host.sh(PLACES).ok(), before);
    host.sh("/opt/hostgate agent uninstall").ok();

    // Its token is spent, and its name belongs to the key that is gone.
    install(&host, "--bootstrap-kubeconfig token --wait 5s").ends(1, "NameTaken");
}

#[test]
fn it_takes_over_a_unit_that_was_written_by_hand_also_where_usr_is_read_only() {
    let lab = lab();
    let management = Management::start(&lab, "SecureAccess=true", &[]);
    let _server = management.hostgate.serve("");
    let site = management.hostgate.site();
    let host = lab.boot("box-1", Boot::Systemd);
    host.write("/root/token", &management.bootstrap_kubeconfig(&site.token("")));
    let start = "/opt/hostgate agent --bootstrap-kubeconfig /root/token --state-dir /srv/agent --name till";
    host.write("/etc/systemd/system/hostgate-agent.service", &format!("[Service]\nExecStart={start}\n"));
    host.sh("mount --bind -o ro /usr /usr; systemctl start hostgate-agent").ok();
    let identity = site.await_host("till", "Reporting")["spec"]["identity"]["current"]["fingerprint"].take();

    install(&host, "").ends(1, "add --state-dir /srv/agent");
    install(&host, "--state-dir /srv/agent").ends(1, "also has --name");
    install(&host, "--state-dir /srv/agent --name till --run-bootstrap").ok();
    assert_eq!(host.read("/etc/hostgate/bootstrap.kubeconfig"), host.read("/root/token"));
    let taken_over = site.host("till");
    assert!(identity.is_string() && taken_over["spec"]["identity"]["current"]["fingerprint"] == identity);
    assert_eq!(taken_over["status"]["report"]["agent"]["runsBootstrap"], true);
    let program = format!("readlink /proc/{}/exe", agent_process(&host).trim());
    assert_eq!(host.sh(&program).ok(), "/opt/bin/hostgate\n");

    host.sh("/opt/bin/hostgate agent uninstall; test ! -e /opt/bin/hostgate; test -e /srv/agent/state.json")
        .ok();
}

//! A box joins by the shipped unit, and by the cloud-init example.

use lab::{Boot, Management, Manager};
use serde_json::json;
use testbed::until;

use crate::lab;

const CLOUD_INIT: &str = include_str!("../../examples/cloud-init.yaml");

#[test]
fn a_box_joins_by_the_cloud_init_example() {
    let lab = lab();
    let management = Management::start(&lab, "SecureAccess=true", &[Manager::Core]);
    let _server = management.hostgate.serve("");
    let (site, mirror) = (management.hostgate.site(), lab.mirror());
    let kubeconfig = management.bootstrap_kubeconfig(&site.token("--cluster edge"));
    let user_data = CLOUD_INIT
        .replace("REPLACE_WITH_BOOTSTRAP_KUBECONFIG", &kubeconfig.trim().replace('\n', "\n      "))
        .replace(r#"HOSTGATE_FLAGS="""#, "HOSTGATE_FLAGS=--interval=1s")
        .replace("REPLACE_WITH_BINARY_URL", &format!("{}/hostgate", mirror.url))
        .replace("REPLACE_WITH_BINARY_SHA256", &mirror.publish("hostgate", &lab.binary));

    let mut seeded = lab.boot("box-1", Boot::CloudInit(&user_data));
    assert_eq!(site.await_host("box-1", "Reporting")["spec"]["clusterName"], "edge");

    until("only its lack of a gateway stands before an update", || {
        let refusal = site.host("box-1")["status"]["report"]["agent"]["binary"]["refusal"].take();
        refusal.as_str().is_some_and(|why| why.contains("does not report to the gateway"))
    });

    seeded.power_cycle();
    let last_report = || site.host("box-1")["status"]["report"]["time"].take();
    let before = last_report();
    until("it reports after the power cut", || last_report() != before);
}

/// A static glibc would load the module into itself, and can crash.
#[test]
fn the_unit_resolves_a_name_beside_an_nss_module_and_gives_a_provisioner_its_home() {
    let lab = lab();
    let management = Management::start(&lab, "SecureAccess=true", &[]);
    let _server = management.hostgate.serve("");
    let site = management.hostgate.site();
    site.try_cluster("edge", json!({})).ok();

    let host = lab.boot("box-1", Boot::Systemd);
    host.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: myhostname files dns\n");
    // Only that module knows this name.
    host.sh("getent hosts _gateway").ok();
    host.write("/opt/provision", "#!/bin/sh\necho \"$HOME\" >/run/home\n");
    host.sh("chmod +x /opt/provision").ok();
    let kubeconfig = management.bootstrap_kubeconfig(&site.token("--cluster edge"));
    assert!(kubeconfig.contains("https://gateway.test:"));
    host.enable_agent(&kubeconfig, "--provisioner /opt/provision --interval 1s");

    site.await_host("box-1", "Reporting");
    until("the provisioner has run", || host.read("/run/home").ends_with('\n'));
    assert_eq!(host.read("/run/home"), "/root\n");
}

//! What the shipped roles let a person do.

use serde_json::json;

use crate::support::{person, site};

#[test]
fn an_operator_of_one_namespace_manages_its_hosts_and_is_told_what_needs_more() {
    let (site, elsewhere) = (site(), site());
    let olga = format!("--kubeconfig={}", person(&site, "olga", "hostgate-operator"));
    let run = |command: &str| site.cli(&format!("{command} {olga}"));
    site.add_cluster("edge", &[]);
    site.add_cluster("later", &[]);
    run(&format!("host import {}", site.sandbox.write("olgas.csv", "name,cluster\nbox,edge\nspare,\n"))).ok();
    let _agent =
        site.agent("box", &site.token("--existing-only"), "--interval=200ms --cleanup=/bin/true").spawn();
    assert!(run("status edge --wait=80s").ok().contains("Not shown: tokens (you may not list them)"));
    for command in ["status", "status --unhealthy", "host list -o wide", "host get box"] {
        let ran = run(command);
        assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""), "{command}");
    }
    for command in [
        "wait --for=condition=HostsHealthy --timeout=80s cluster edge",
        "get events",
        "label host box rack=a",
        r#"patch host spare --type=merge -p={"spec":{"unschedulable":true}}"#,
    ] {
        site.kubectl(&format!("{command} {olga}")).run().ok();
    }
    for command in ["host clean box", "host unbind spare", "host revoke stranger --absent"] {
        run(command).ok();
    }
    run("host revoke box").ends(0, "cannot tell whether its token");
    site.kubectl(&format!("delete host stranger {olga}")).run().ok();
    let may_patch = |part: &str| site.kubectl(&format!("auth can-i patch hosts {part} {olga}")).run().stdout;
    assert_eq!(["", "--subresource=status"].map(may_patch), ["yes\n", "no\n"]);

    for (command, need) in [
        ("host requests", "requests to join belong to the whole cluster"),
        ("host approve --all", "requests to join belong to the whole cluster"),
        ("host deny box", "requests to join belong to the whole cluster"),
        ("token create", "tokens are Secrets in kube-system"),
        ("token list", "tokens are Secrets in kube-system"),
        ("host reset box --unrevoke", "tokens are Secrets in kube-system"),
        ("host handover spare --server=https://127.0.0.1:1", "tokens are Secrets in kube-system"),
        ("status -A", "this needs rights in every namespace"),
        ("release later", "this needs the right to change Clusters"),
    ] {
        run(command).ends(1, &format!("error: {need}"));
    }
    assert_eq!(site.host("box")["spec"]["revoked"], true);
    elsewhere.cli(&format!("host list {olga}")).ends(1, "needs the role hostgate-operator in that namespace");
}

#[test]
fn view_reads_hosts_and_edit_cannot_write_them() {
    let site = site();
    site.add_host("box", json!({}));
    for role in ["view", "edit"] {
        let kubeconfig = format!("--kubeconfig={}", person(&site, role, role));
        assert!(site.cli(&format!("host list {kubeconfig}")).ok().contains("box"));
        site.cli(&format!("host revoke box {kubeconfig}")).ends(1, "needs the role hostgate-operator");
    }
}

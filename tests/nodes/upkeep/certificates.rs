//! Certificates that end while a shop is cut off, or switched off.

use std::{net::TcpStream, thread::sleep, time::Duration};

use jiff::Timestamp;
use lab::{Debian, Fleet, PATIENCE, TestBox, Workload};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use serde_json::{Value, json};
use testbed::{condition, merged, within};

use super::{JOURNAL, await_health, fleet, lone_box};
use crate::{
    clusters::{INFRASTRUCTURE, MACHINES, machine_on},
    lab,
    shops::{await_machines, await_pods_on_site, failures_of},
};

const KUBELETS: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const API_SERVERS: &str = "/etc/kubernetes/pki/apiserver.crt";

/// All that kubeadm has made end after this long.
fn shorten(host: &TestBox<'_>, seconds: u64) {
    let config = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": "v1.33.4",
        "certificateValidityPeriod": format!("{seconds}s"),
    });
    host.write("/run/short.json", &config.to_string());
    host.sh("kubeadm certs renew all --config /run/short.json").ok();
}

/// The running kubelet does not notice.
fn shorten_the_kubelets(host: &TestBox<'_>, control_plane: &TestBox<'_>, end: Timestamp) {
    let [ca, ca_key] =
        ["crt", "key"].map(|kind| control_plane.read(&format!("/etc/kubernetes/pki/ca.{kind}")));
    let issuer = Issuer::from_ca_cert_pem(&ca, KeyPair::from_pem(&ca_key).unwrap()).unwrap();
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{}", host.name));
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.not_after = time::OffsetDateTime::from_unix_timestamp(end.as_second()).unwrap();
    host.write(KUBELETS, &(params.signed_by(&key, &issuer).unwrap().pem() + &key.serialize_pem()));
}

fn end_of(pem: &str) -> Timestamp {
    let der = pem::parse(pem).unwrap().into_contents();
    let end = x509_parser::parse_x509_certificate(&der).unwrap().1.validity().not_after;
    Timestamp::from_second(end.timestamp()).unwrap()
}

#[track_caller]
fn await_renewal(host: &TestBox<'_>) {
    within(PATIENCE, "the certificates are renewed, and in use", || {
        let is_long = end_of(&host.read(API_SERVERS)) > Timestamp::now() + Duration::from_hours(300 * 24);
        let journal: Value = host.read(JOURNAL).parse().unwrap();
        (is_long && journal["run"]["upkeep"]["renewal"].is_null()).then_some(())
    });
}

#[track_caller]
fn await_the_record(fleet: &Fleet<'_>, host: &TestBox<'_>) {
    let machine = format!("{MACHINES}/{}", machine_on(fleet, "box-1").unwrap());
    within(PATIENCE, "Cluster API knows when they end", || {
        let noted: Timestamp =
            fleet.site().admin.get(&machine)["status"]["certificatesExpiryDate"].as_str()?.parse().unwrap();
        (noted.duration_since(end_of(&host.read(API_SERVERS))).abs().as_secs() < 30).then_some(())
    });
}

/// While another Node has the turn they all wait, and then no two API servers are away at once.
pub fn assert_they_renew_in_turns(cluster: &Workload<'_>, boxes: &[TestBox<'_>]) {
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/hostgate-upkeep";
    let held = json!({"holderIdentity": "another", "renewTime": format!("{:.6}", Timestamp::now())});
    cluster.admin.patch(lease, json!({"spec": held})).ok();
    let servers = || Vec::from_iter(boxes.iter().map(|host| host.sh("pidof kube-apiserver").stdout));
    let before = servers();
    boxes.iter().for_each(|host| shorten(host, 150));
    within(PATIENCE, "they all wait for their turn", || {
        let waits =
            |host: &TestBox<'_>| host.journal("hostgate-agent").contains("the Node another is restarting");
        boxes.iter().all(waits).then_some(())
    });
    assert_eq!(servers(), before);

    let serves = |host: &&TestBox<'_>| TcpStream::connect((host.address, 6443)).is_ok();
    let times_with_two_away = failures_of(
        || boxes.iter().filter(serves).count() + 1 >= boxes.len(),
        || {
            cluster.admin.patch(lease, json!({"spec": {"holderIdentity": null}})).ok();
            boxes.iter().for_each(await_renewal);
        },
    );
    assert_eq!(times_with_two_away, 0);
    assert!(servers().iter().zip(&before).all(|(now, before)| now != before));
}

/// The journal as afb9475 left it: format 1, and nothing of upkeep.
fn make_it_an_old_box(host: &TestBox<'_>) {
    let (old, own): (Value, Value) = (
        include_str!("../../fixtures/afb9475/state/machine.json").parse().unwrap(),
        host.read(JOURNAL).parse().unwrap(),
    );
    let run = json!({"id": own["run"]["id"], "site": own["run"]["site"], "created": []});
    host.write(JOURNAL, &merged(old, json!({"disk": own["disk"], "run": run})).to_string());
}

#[test]
fn certificates_are_renewed_without_an_uplink_and_also_after_they_have_all_ended() {
    let lab = lab();
    let (fleet, shop) = (fleet(&lab), lab.shop());
    let (site, mut host, mut worker) =
        (fleet.site(), lone_box(&fleet, &shop, ""), shop.boot("box-2", Debian::Bookworm));
    site.admin
        .patch(
            &format!("{INFRASTRUCTURE}/hostgateclusters/store-17"),
            json!({"spec": {"upgrade": "Replace"}}),
        )
        .ok();
    fleet.join_by_script(&worker, "store-17");
    site.kubectl("scale machinedeployment store-17-workers --replicas=1").run().ok();
    await_machines(&fleet, 2);
    let cluster = fleet.workload("store-17");
    assert_eq!(cluster.pods_talk("box-1", "box-2"), "hello from box-2");

    shorten(&host, 150);
    let short_end = end_of(&host.read(API_SERVERS));
    await_the_record(&fleet, &host);
    assert!(site.cli("host get box-1").ok().contains("Node certificates end"));
    shop.set_uplink(false);
    await_renewal(&host);
    assert!(Timestamp::now() < short_end + Duration::from_secs(20), "they had ended first");
    let machine = format!("{INFRASTRUCTURE}/hostgatemachines/{}", machine_on(&fleet, "box-1").unwrap());
    within(PATIENCE, "head office is warned", || {
        (condition(&site.admin.get(&machine), "CertificatesEnding")["reason"] == "Overdue").then_some(())
    });
    fleet.server.await_metric("machines_with_ending_certificates", 1);
    shop.set_uplink(true);
    await_the_record(&fleet, &host);
    await_health(&fleet, "Healthy", "");
    await_machines(&fleet, 2);

    host.sh("systemctl stop hostgate-agent").ok();
    shorten(&host, 150);
    host.sh("mv /usr/local/bin/kubeadm /srv; systemctl start hostgate-agent").ok();
    await_health(&fleet, "CertificatesEnding", "this box has no kubeadm");
    host.sh("systemctl stop hostgate-agent; /srv/kubeadm certs renew all; systemctl start hostgate-agent")
        .ok();
    await_health(&fleet, "Healthy", "");
    host.sh("mv /srv/kubeadm /usr/local/bin").ok();

    let end = Timestamp::now() + Duration::from_secs(50);
    shorten_the_kubelets(&worker, &host, end);
    within(PATIENCE, "the worker has left its certificate on its Node", || {
        let node = cluster.admin.get("/api/v1/nodes/box-2");
        (end_of(node["metadata"]["annotations"]["hostgate.dev/kubelet-certificate"].as_str()?) <= end)
            .then_some(())
    });
    shop.set_uplink(false);
    worker.power_off();
    host.sh("systemctl stop hostgate-agent").ok();
    make_it_an_old_box(&host);
    shorten(&host, 1);
    shorten_the_kubelets(&host, &host, end);
    host.power_off();
    sleep(end.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO) + Duration::from_secs(2));
    host.power_on();
    worker.power_on();
    await_renewal(&host);
    await_pods_on_site(&host, "box-1", "box-2");
    await_pods_on_site(&host, "box-2", "box-1");
    shop.set_uplink(true);
    await_machines(&fleet, 2);

    // The agent then gives up at each start.
    site.cli("host revoke box-1").ok();
    within(PATIENCE, "the agent has stopped", || {
        host.sh("systemctl is-active hostgate-agent").code.filter(|code| *code != 0)
    });
    shorten(&host, 1);
    await_renewal(&host);
}

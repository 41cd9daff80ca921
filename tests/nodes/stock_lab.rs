//! The lab's stock boxes, set up by shell.

use std::time::Instant;

use lab::{Boot, Debian, Fault, Fleet, Mirror, TestBox};

use crate::{clusters::apply, lab};

/// The repository has neither curl nor procps, so busybox stands in for both.
const PREPARE: &str = r#"export DEBIAN_FRONTEND=noninteractive
apt-get -qq update
apt-get -qq install --no-install-recommends containerd containernetworking-plugins iptables ca-certificates
mkdir -p /opt/cni/bin /etc/sysctl.d
cp /usr/lib/cni/loopback /usr/lib/cni/portmap /opt/cni/bin
containerd config default | sed 's/SystemdCgroup = false/SystemdCgroup = true/; s|/usr/lib/cni|/opt/cni/bin|' >/tmp/config
mv /tmp/config /etc/containerd/config.toml
systemctl restart containerd
ln -s /opt/busybox /usr/local/bin/sysctl
cat >/usr/local/bin/curl <<'END'
#!/bin/sh
file=-
for last; do [ "$previous" != --output ] || file=$last; previous=$last; done
exec /opt/busybox wget -qO "$file" "$last"
END
chmod +x /usr/local/bin/curl"#;

fn add_busybox(host: &TestBox<'_>) {
    std::fs::copy(lab::tool("roots/prepared/usr/bin/busybox"), host.path("/opt/busybox")).unwrap();
}

#[test]
fn stock_pods_talk() {
    let lab = lab();
    let started = Instant::now();
    let lap = |what: &str| eprintln!("{:?}: {what}", started.elapsed());
    let fleet = Fleet::start(&lab);
    let token = fleet.site().token("--cluster edge");
    lap("fleet");
    let mut boxes = [fleet.boot_stock("old", Debian::Bookworm), fleet.boot_stock("new", Debian::Trixie)];
    lap("booted");
    std::thread::scope(|scope| {
        for host in &boxes {
            add_busybox(host);
            scope.spawn(|| host.sh(PREPARE).ok());
        }
    });
    lap("prepared");
    fleet.join(&boxes[0], &token, "--interval=5s");
    apply(&fleet.site(), fleet.generate_stock("edge", 1, 1, &[]));
    let cluster = fleet.workload("edge");
    lap("API");
    fleet.join(&boxes[1], &fleet.site().token("--cluster edge"), "--interval=5s");
    cluster.install_network_plugin("10.244.0.0/16");
    assert_eq!(cluster.pods_talk("old", "new"), "hello from new");
    lap("talk");
    // kube-proxy is privileged.
    let writable = r#"root=/proc/$(grep -lsx kube-proxy /proc/[0-9]*/comm | cut -d / -f 3)/root
        for file in proc/sys/vm/swappiness proc/sys/kernel/panic sys/kernel/mm/transparent_hugepage/enabled \
          proc/sys/net/ipv4/ip_forward; do
          test -e "$root/$file"
          test ! -w "$root/$file" || echo "$file"
        done"#;
    for host in &boxes {
        assert_eq!(host.sh(writable).ok(), "proc/sys/net/ipv4/ip_forward\n");
    }
    boxes.iter().for_each(TestBox::power_off);
    boxes.iter_mut().for_each(TestBox::power_on);
    lap("booted again");
    assert_eq!(cluster.pods_talk("old", "new"), "hello from new");
    assert_eq!(cluster.pods_talk("new", "old"), "hello from old");
    lap("talk again");
}

#[test]
fn stock_boxes_boot_and_take_a_proxy_and_a_seed() {
    let lab = lab();
    let started = Instant::now();
    let lap = |what: &str| eprintln!("{:?}: {what}", started.elapsed());
    let mirror = lab.mirror();
    for debian in [Debian::Bookworm, Debian::Trixie] {
        let mut host = lab.boot("stock", Boot::Stock(debian));
        lap("booted");
        let look = "ip -4 -br address; cat /etc/resolv.conf /proc/swaps; systemctl --failed; getent hosts gateway.test";
        let seen = host.sh(look).ok();
        assert!(seen.contains(&host.address.to_string()), "{seen}");
        eprintln!("{seen}");
        host.sh("swapoff /no-such-file").ends(16, "Not superuser");
        add_busybox(&host);
        let path = Mirror::release_path(&lab.kubernetes, "kubeadm");
        let fetch = format!("/opt/busybox wget -qc -O /tmp/{debian:?} {}/{path}", mirror.named_url);
        mirror.set_fault(Fault::Stall);
        assert_eq!(host.sh(&format!("timeout 1 {fetch}")).code, Some(124));
        host.sh(&format!("rm /tmp/{debian:?}")).ok();
        mirror.set_fault(Fault::CutAfter(50_000_000));
        assert_ne!(host.sh(&fetch).code, Some(0));
        host.sh(&fetch).ok();
        assert_eq!(mirror.requests().last(), Some(&(path.clone(), 50_000_000)));
        let checksum = std::fs::read_to_string(mirror.folder.join(path + ".sha256")).unwrap();
        assert!(host.sh(&format!("sha256sum /tmp/{debian:?}")).ok().starts_with(&checksum));

        let proxy = lab.proxy_only(&host);
        host.sh(&fetch).ends(1, "refused");
        let apt = format!("DEBIAN_FRONTEND=noninteractive http_proxy={} apt-get -qq", proxy.url);
        host.sh(&format!("{apt} update; {apt} install ca-certificates")).ok();
        let download = format!("https_proxy={} /usr/lib/apt/apt-helper download-file", proxy.url);
        host.sh(&format!("{download} https://{}/v2/pause/manifests/0 /tmp/manifest", lab.registry_name()))
            .ok();
        assert_eq!(proxy.targets().last(), Some(&format!("{}:443", lab.registry_name())));
        if debian == Debian::Trixie {
            host.sh(&format!(
                "{apt} install --no-install-recommends cloud-init sudo; test ! -e /var/log/cloud-init.log"
            ))
            .ok();
            lap("cloud-init installed");
            host.seed("#cloud-config\nruncmd: [sleep 2, touch /done]\n");
            host.power_cycle();
            lap("seeded");
            eprintln!("{}", host.sh("test -e /done; cat /run/cloud-init/cloud.cfg; cloud-init status --long || true; ls /etc/apt/sources.list.d; ! grep 169.254 /var/log/cloud-init.log").ok());
        }
    }
}

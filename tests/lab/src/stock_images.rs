//! The images in the registry: all that kubeadm pulls, and one for the lab's own Pods.

use std::{os::unix::fs::symlink, path::Path};

use serde_json::json;

use crate::{Lab, Release, images::LOADER, tool};

const IPTABLES: &str = "/usr/sbin/iptables /usr/sbin/iptables-save /usr/sbin/iptables-restore \
    /usr/sbin/ip6tables /usr/sbin/ip6tables-save /usr/sbin/ip6tables-restore /usr/lib/*/xtables/*";

impl Lab {
    /// It has busybox, iptables, kubectl, two CNI programs and `/network-plugin`.
    pub fn tools_image(&self) -> String {
        format!("{}/lab/tools:1", self.registry_name())
    }

    /// Puts a release's images into the registry. Those of [`Lab::kubernetes`] are there from the start.
    pub fn publish_images(&self, release: &Release) {
        let name = |part| self.image_name(release, part);
        let on_path = || json!({ "Env": ["PATH=/usr/local/bin:/usr/sbin:/bin"] });
        let install = |layer: &Path, inside: &str, source: &Path| {
            self.sandbox.task("install", "-D").arg(source).arg(layer.join(inside)).run().ok();
        };
        let script = |name: &str| Path::new(env!("CARGO_MANIFEST_DIR")).join(name);

        // Each containerd has its own idea of the tag.
        let pause = format!("{}:*", name("pause").rsplit_once(':').unwrap().0);
        self.push(&pause, json!({ "Entrypoint": ["/pause", "-P"] }), |layer| {
            install(layer, "pause", &tool("roots/prepared/usr/bin/catatonit"));
        });
        self.push(&name("etcd"), on_path(), |layer| install(layer, "usr/local/bin/etcd", &tool("go/etcd")));
        for part in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"] {
            self.push(&name(part), on_path(), |layer| {
                install(layer, &format!("usr/local/bin/{part}"), &release.program(part));
                self.take_from_debian(layer, if part == "kube-proxy" { IPTABLES } else { LOADER });
            });
        }
        self.push(&name("coredns"), json!({ "Entrypoint": ["/start"], "Env": ["PATH=/bin"] }), |layer| {
            install(layer, "coredns", &tool("coredns/bin/coredns"));
            install(layer, "start", &script("coredns.sh"));
            self.add_busybox(layer);
        });
        self.push(&self.tools_image(), on_path(), |layer| {
            install(layer, "usr/local/bin/kubectl", &release.program("kubectl"));
            install(layer, "network-plugin", &script("network-plugin.sh"));
            self.take_from_debian(layer, &format!("{IPTABLES} /usr/lib/cni/bridge /usr/lib/cni/host-local"));
            self.add_busybox(layer);
        });
    }

    /// Copies files of the prepared root, with the libraries that they load. `paths` may have wildcards.
    fn take_from_debian(&self, layer: &Path, paths: &str) {
        let pack = format!(
            r"tar -ch {paths} $(ldd {paths} 2>&1 | grep -o '/[^ ]* (0x' | cut -d ' ' -f 1 | sort -u)"
        );
        let copy =
            self.sandbox.task("bash", "-o pipefail -c").arg(r#"chroot "$0" sh -c "$1" | tar -x -C "$2""#);
        copy.arg(tool("roots/prepared")).arg(pack).arg(layer).run().ok();
    }

    fn add_busybox(&self, layer: &Path) {
        self.take_from_debian(layer, "/bin/busybox");
        let applets = self.sandbox.task(layer.join("bin/busybox"), "--list").run().ok();
        for applet in applets.lines().filter(|applet| *applet != "busybox") {
            symlink("busybox", layer.join("bin").join(applet)).unwrap();
        }
    }
}

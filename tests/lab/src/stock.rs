//! What Debian's installer would leave on a box, and the little more that the shared kernel forces.

use crate::Lab;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Debian {
    /// Debian 12.
    Bookworm,
    /// Debian 13.
    Trixie,
}

impl Debian {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
        }
    }

    /// systemd 257 refuses cgroup v1 without these words. Where v2 is mounted, it keeps that.
    pub(crate) fn init(self) -> &'static [&'static str] {
        match self {
            Self::Bookworm => &["/sbin/init"],
            Self::Trixie => {
                &["/sbin/init", "systemd.unified_cgroup_hierarchy=0", "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"]
            }
        }
    }
}

/// Masked on other boxes. Only the settings of the box's own network can be written.
pub const UNITS: [&str; 2] = ["networking.service", "systemd-sysctl.service"];

/// Its path and its text. Only containerd has it on its `PATH`.
pub const RUNC_WRAPPER: (&str, &str) = ("/opt/box/bin/runc", include_str!("../runc.sh"));

const CONTAINERD_DROP_IN: &str =
    "[Service]\nEnvironment=PATH=/opt/box/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\n";

/// `auto`, since a box has no udev for `allow-hotplug`.
const INTERFACES: &str = "source /etc/network/interfaces.d/*\n\nauto lo\niface lo inet loopback\n\nauto eth0\niface eth0 inet dhcp\n";

/// Paths and contents.
pub fn files(lab: &Lab, name: &str, debian: Debian) -> Vec<(&'static str, String)> {
    let services = lab.services();
    let hosts = format!(
        "127.0.0.1\tlocalhost\n127.0.1.1\t{name}\n\n\
         ::1\tlocalhost ip6-localhost ip6-loopback\nff02::1\tip6-allnodes\nff02::2\tip6-allrouters\n"
    );
    vec![
        ("/etc/hosts", hosts),
        ("/etc/network/interfaces", INTERFACES.into()),
        ("/etc/apt/sources.list", format!("deb [trusted=yes] {}/{} ./\n", services.apt_url, debian.name())),
        ("/etc/cloud/cloud.cfg.d/99-box-apt.cfg", "apt: {preserve_sources_list: true}\n".into()),
        ("/usr/local/share/ca-certificates/lab.crt", services.registry.authority.clone()),
        ("/usr/lib/systemd/system/containerd.service.d/00-box.conf", CONTAINERD_DROP_IN.into()),
    ]
}

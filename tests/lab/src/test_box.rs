//! A box: Debian under runc, with its own disk, processes, name and address.

use std::{
    fs,
    net::Ipv4Addr,
    os::{
        fd::AsFd,
        unix::fs::{PermissionsExt, symlink},
    },
    path::PathBuf,
    time::{Duration, Instant},
};

use rustix::{
    process::{Pid, Signal, kill_process},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};
use testbed::{Ran, Task, until, within};

use crate::{Debian, Image, Lab, PATIENCE, Release, network::mac_address, root, stock, tool};

const UNIT: &str = include_str!("../../../examples/hostgate-agent.service");
const BOOTSTRAP_KUBECONFIG: &str = "/etc/hostgate/bootstrap.kubeconfig";

#[derive(Clone, Copy, PartialEq)]
pub enum Boot<'a> {
    /// Nothing runs but what the test starts. It costs next to nothing.
    Light,
    /// systemd and containerd run. Kubernetes is not installed.
    Systemd,
    /// As `Systemd`, and cloud-init has carried out this user data, from a NoCloud seed on the disk.
    /// The box's name is its `instance-id` and `local-hostname`.
    CloudInit(&'a str),
    /// Debian as it is installed: systemd, a DHCP client and apt. Packages and images come from the gateway.
    Stock(Debian),
}

/// What a box's cable is plugged into.
#[derive(Clone, Copy)]
pub(crate) enum Socket {
    Lab,
    /// With the process that holds its router's network.
    Shop(u32),
}

/// Dropping it pulls the plug.
pub struct TestBox<'a> {
    pub name: String,
    pub address: Ipv4Addr,
    lab: &'a Lab,
    folder: PathBuf,
    socket: Socket,
    is_light: bool,
    stock: Option<Debian>,
    /// Of its first process.
    pid: u64,
}

impl Lab {
    /// Returns once the boot is over.
    pub fn boot(&self, name: &str, boot: Boot<'_>) -> TestBox<'_> {
        self.boot_at(Socket::Lab, name, boot)
    }

    pub(crate) fn boot_at(&self, socket: Socket, name: &str, boot: Boot<'_>) -> TestBox<'_> {
        let folder = self.sandbox.path(&self.sandbox.fresh("box"));
        for part in ["disk", "work", "root", "containerd", "../images"] {
            fs::create_dir_all(folder.join(part)).unwrap();
        }
        let stock = if let Boot::Stock(debian) = boot { Some(debian) } else { None };
        symlink(tool(&format!("roots/{}", stock.map_or("prepared", Debian::name))), folder.join("debian"))
            .unwrap();
        let (address, is_light) = (self.new_address(), boot == Boot::Light);
        let mut new =
            TestBox { name: name.into(), address, lab: self, folder, socket, is_light, stock, pid: 0 };
        new.prepare_disk(boot);
        new.power_on();
        new
    }
}

impl<'a> TestBox<'a> {
    /// A program in the box, as root. `arguments` are split at spaces. Dropping its process is `kill -9` of it alone.
    pub fn task(&self, program: &str, arguments: &str) -> Task<'a> {
        let environment = "HOME=/root PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
        // Unlike nsenter, runc also applies the box's cgroups and capabilities. It cannot pass on a SIGKILL.
        let enter = format!("exec box env {environment} setpriv --pdeathsig KILL {program} {arguments}");
        self.runc(&enter)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Ran {
        let mut process = self.task("sh", "-ec").arg(script).spawn();
        within(PATIENCE, &format!("{script:?} ends on {}", self.name), || {
            (!process.is_running()).then_some(())
        });
        process.finish()
    }

    /// Where the test finds a path of the running box. Links with absolute targets lead out of the box.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.pid).into()
    }

    /// Empty if there is no such file.
    pub fn read(&self, path: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(path)).unwrap_or_default()).into()
    }

    /// Makes the folders too.
    #[track_caller]
    pub fn write(&self, path: &str, contents: &str) {
        let script = r#"mkdir -p "$(dirname "$0")" && cat >"$0""#;
        self.task("sh", "-c").arg(script).arg(path).stdin(contents).run().ok();
    }

    /// The agent, with its state in `/var/lib/hostgate`, for the test to start and to kill.
    pub fn agent(&self, bootstrap_kubeconfig: &str, flags: &str) -> Task<'a> {
        self.write(BOOTSTRAP_KUBECONFIG, bootstrap_kubeconfig);
        let command =
            format!("agent --bootstrap-kubeconfig={BOOTSTRAP_KUBECONFIG} --state-dir=/var/lib/hostgate");
        self.task("/opt/hostgate", &format!("{command} {flags}"))
    }

    /// Has systemd run the agent, from the shipped unit.
    pub fn enable_agent(&self, bootstrap_kubeconfig: &str, flags: &str) {
        self.write(BOOTSTRAP_KUBECONFIG, bootstrap_kubeconfig);
        let others = self.read("/etc/hostgate/agent.env");
        self.write("/etc/hostgate/agent.env", &format!("{others}HOSTGATE_FLAGS=\"{flags}\"\n"));
        self.write("/etc/systemd/system/hostgate-agent.service", UNIT);
        self.sh("ln -sf /opt/hostgate /usr/local/bin/; systemctl enable --now hostgate-agent").ok();
    }

    /// Has cloud-init, once it is installed, carry out this user data at the next boot.
    pub fn seed(&self, user_data: &str) {
        for (path, contents) in root::seed_files(&self.name, user_data) {
            self.write(path, &contents);
        }
        self.task("rm", "-f").arg(root::CLOUD_INIT_OFF).run().ok();
    }

    /// All that a unit has logged.
    pub fn journal(&self, unit: &str) -> String {
        self.sh(&format!("journalctl --sync; journalctl --all --output=cat --unit={unit}")).ok()
    }

    pub fn load_image(&self, image: &Image) {
        self.sh(&format!("ctr --namespace k8s.io images import {}", image.path_in_box)).ok();
    }

    /// Gives containerd the images that kubeadm would pull. There are none of CoreDNS and kube-proxy.
    pub fn load_kubeadm_images(&self, release: &Release) {
        self.lab.kubeadm_images(release).iter().for_each(|image| self.load_image(image));
    }

    /// A socket in the box's network, for a server that the test runs.
    pub(crate) fn listen(&self, port: u16) -> std::net::TcpListener {
        let network = fs::File::open(format!("/proc/{}/ns/net", self.pid)).unwrap();
        let bind = move || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            std::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).unwrap()
        };
        std::thread::spawn(bind).join().unwrap()
    }

    /// A power cut: every process dies, `/run` is lost, and the disk stays.
    pub fn power_off(&self) {
        self.runc("delete --force box").run().ok();
    }

    /// The same, within a few milliseconds of the moment.
    #[track_caller]
    pub fn power_off_when(&self, what: &str, has_come: impl Fn() -> bool) {
        let started = Instant::now();
        while !has_come() {
            assert!(started.elapsed() < PATIENCE, "on {}, it never came to {what}", self.name);
            std::thread::sleep(Duration::from_millis(1));
        }
        kill_process(Pid::from_raw(self.pid.try_into().unwrap()).unwrap(), Signal::KILL).unwrap();
        self.power_off();
    }

    pub fn power_cycle(&mut self) {
        self.power_off();
        self.power_on();
    }

    fn runc(&self, arguments: &str) -> Task<'a> {
        let runc = self.lab.sandbox.task("runc", "--root").arg(self.folder.join("runc"));
        arguments.split_whitespace().fold(runc, Task::arg)
    }

    fn prepare_disk(&self, boot: Boot<'_>) {
        let on_disk = |path: &str| {
            let path = self.folder.join("disk").join(path.trim_start_matches('/'));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        };
        let write = |path: &str, contents: &str| fs::write(on_disk(path), contents).unwrap();
        let mut files = root::files(&self.name, self.address);
        if let Some(debian) = self.stock {
            files.extend(stock::files(self.lab, &self.name, debian));
            fs::create_dir(on_disk("/usr/lib/modules")).unwrap();
            let (path, script) = stock::RUNC_WRAPPER;
            write(path, script);
            fs::set_permissions(on_disk(path), fs::Permissions::from_mode(0o755)).unwrap();
        } else {
            files.extend(root::prepared_files(self.lab, &self.name, self.address));
            if !self.is_light {
                let pause = self.lab.image_name(&self.lab.kubernetes, "pause");
                files.push(("/etc/containerd/config.toml", root::containerd_config(&pause)));
            }
        }
        match boot {
            Boot::CloudInit(user_data) => files.extend(root::seed_files(&self.name, user_data)),
            _ => files.push((root::CLOUD_INIT_OFF, String::new())),
        }
        for (path, contents) in files {
            write(path, &contents);
        }
        for (setting, value) in root::FAKE_SYSCTLS {
            write(&format!("/opt/sysctl/{setting}"), value);
        }
        let is_needed = |unit: &str| self.stock.is_some() && stock::UNITS.contains(&unit);
        for unit in root::MASKED_UNITS.split(' ').filter(|unit| !is_needed(unit)) {
            symlink("/dev/null", on_disk(&format!("/etc/systemd/system/{unit}"))).unwrap();
        }
    }

    pub fn power_on(&mut self) {
        let init: &[&str] = match self.stock {
            Some(debian) => debian.init(),
            None if self.is_light => &["catatonit", "-P"],
            None => &["/sbin/init"],
        };
        let config = root::runc_config(self.lab, &self.name, &self.folder, init);
        fs::write(self.folder.join("config.json"), config.to_string()).unwrap();
        // The overlay is mounted where only the box sees it, and so ends with it.
        let create = r#"cd "$0"
            mount -t overlay -o lowerdir=debian,upperdir=disk,workdir=work box root
            exec runc --root runc create box"#;
        self.lab.sandbox.task("unshare", "--mount sh -ec").arg(create).arg(&self.folder).run().ok();
        self.pid = self.runc("state box").run().json()["pid"].as_u64().unwrap();
        self.plug_in();
        self.runc("start box").run().ok();
        let first = if self.is_light { "catatonit\n" } else { "systemd\n" };
        within(PATIENCE, &format!("{} has started", self.name), || {
            let running = fs::read_to_string(format!("/proc/{}/comm", self.pid));
            (running.expect("the box has stopped") == first).then_some(())
        });
        if !self.is_light {
            within(PATIENCE, &format!("{} has booted", self.name), || {
                let state = self.sh("systemctl is-system-running --wait").stdout;
                ["running", "degraded"].contains(&state.trim()).then_some(())
            });
        }
        if self.stock.is_some() {
            until(&format!("{} has its lease", self.name), || {
                self.sh("ip route show default | grep -q . && grep -q ^nameserver /etc/resolv.conf").code
                    == Some(0)
            });
        }
    }

    fn plug_in(&self) {
        let (Lab { bridge, gateway, sandbox, .. }, Self { address, pid, .. }) = (self.lab, self);
        let mac = mac_address(*address);
        let veth = format!("type veth peer eth0 address {mac} netns {pid}");
        let link = match self.socket {
            Socket::Lab => format!("ip link add box{pid} up master {bridge} {veth}"),
            Socket::Shop(router) => {
                format!("nsenter --target {router} --net ip link add box{pid} up master lan {veth}")
            }
        };
        sandbox.task("env", &link).run().ok();
        if self.stock.is_some() {
            return;
        }
        let inside =
            format!("address add {address}/24 dev eth0\nlink set eth0 up\nroute add default via {gateway}");
        sandbox.task("nsenter", &format!("--target {pid} --net ip -batch -")).stdin(inside).run().ok();
    }

    fn show_last_words(&self) {
        let script = "journalctl --no-pager -n 25 -u hostgate-agent -u hostgate-site; journalctl --no-pager -n 15 -u kubelet; \
                      tail -n 20 /var/lib/hostgate/upkeep.log";
        eprintln!("--- {} said last:\n{}", self.name, self.task("sh", "-c").arg(script).run().stdout);
    }
}

impl Drop for TestBox<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.is_light && self.path("/run/systemd").exists() {
            self.show_last_words();
        }
        let _ = self.runc("delete --force box").run();
    }
}

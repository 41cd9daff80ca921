//! The lab itself: what a box may not reach, and what a run may not leave behind.

use std::{env, fs, path::Path, process::Stdio, thread};

use lab::Boot;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use testbed::{Sandbox, eventually, until};

use crate::lab;

#[test]
fn a_box_has_its_own_disk_and_no_way_out() {
    let lab = lab();
    let (mut first, second) = (lab.boot("first", Boot::Light), lab.boot("second", Boot::Light));
    first.write("/etc/kept", "kept");
    first.write("/run/lost", "lost");
    assert_eq!((first.read("/etc/kept"), second.read("/etc/kept")), ("kept".into(), String::new()));
    assert!(!Path::new("/etc/kept").exists());

    let process = first.task("sleep", "1234").spawn();
    until("it runs", || first.sh("pgrep -x sleep").code == Some(0));
    drop(process);
    until("it is killed", || first.sh("pgrep -x sleep").code == Some(1));

    first.power_cycle();
    assert_eq!((first.read("/etc/kept"), first.read("/run/lost")), ("kept".into(), String::new()));
    first.sh("test ! -w /proc/sys/vm/swappiness; test ! -w /proc/sys/kernel/pid_max").ok();
    let routes = lab.sandbox.task("ip", "-j route").run().json();
    assert!(routes.as_array().unwrap().iter().all(|route| testbed::text(&route["dev"]).starts_with("lab")));
}

const VICTIM: &str = "HOSTGATE_LAB_VICTIM";

#[test]
fn nothing_is_left_after_ctrl_c_or_kill() {
    let lab = lab();
    if let Some(file) = env::var_os(VICTIM) {
        let _running = lab.boot("victim", Boot::Systemd);
        fs::write(file, env::var("HOSTGATE_LAB").unwrap()).unwrap();
        loop {
            thread::park();
        }
    }

    let count =
        |sandbox: &Sandbox, script: &str| sandbox.task("sh", "-c").arg(script).run().ok().lines().count();
    let ends: [fn(Pid) -> rustix::io::Result<()>; 3] = [
        |pid| kill_process_group(pid, Signal::INT),
        |pid| kill_process_group(pid, Signal::KILL),
        |pid| kill_process(pid, Signal::KILL),
    ];
    for end in ends {
        let file = lab.sandbox.fresh("name");
        let mut victim = lab::isolated();
        victim.args(["--exact", "boxes::nothing_is_left_after_ctrl_c_or_kill"]).stdout(Stdio::null());
        std::os::unix::process::CommandExt::process_group(&mut victim, 0);
        let mut victim = victim.env(VICTIM, lab.sandbox.path(&file)).spawn().unwrap();
        let name =
            eventually("its box runs", || Some(lab.sandbox.read(&file)).filter(|name| !name.is_empty()));

        // A cgroup cannot go before its processes, nor a namespace outlast them.
        let cgroups = format!("find /sys/fs/cgroup -name '{name}*' 2>/dev/null; true");
        let processes = format!("grep -ls HOSTGATE_LAB={name} /proc/[0-9]*/environ; true");
        let folder = env::temp_dir().join(&name);
        let left =
            || [count(&lab.sandbox, &cgroups) > 0, count(&lab.sandbox, &processes) > 0, folder.exists()];
        assert_eq!(left(), [true; 3]);
        end(Pid::from_child(&victim)).unwrap();
        assert!(!victim.wait().unwrap().success());
        until("its cgroups, processes and folder are gone", || left() == [false; 3]);
    }
}

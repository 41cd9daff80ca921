//! Moves the whole program into namespaces of its own. `isolate.sh` says what that ensures.

use std::{env, os::unix::process::CommandExt, process::Command};

/// This program, to be run in new namespaces.
pub fn isolated() -> Command {
    assert!(
        rustix::process::geteuid().is_root(),
        "The node tests, their demo and their benchmark need root, to make namespaces, mounts and cgroups."
    );
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/isolate.sh"));
    command.arg(env::current_exe().unwrap());
    command
}

/// Returns the name that all cgroups must start with. Outside the namespaces, it starts the program anew inside them.
pub fn enter() -> String {
    env::var("HOSTGATE_LAB").unwrap_or_else(|_| {
        let error = isolated().args(env::args_os().skip(1)).exec();
        panic!("cannot run isolate.sh: {error}")
    })
}

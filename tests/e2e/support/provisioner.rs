//! A provisioner that writes down each plan that it is given, and fails while it is told to.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::Value;
use testbed::{Site, text};

pub struct Provisioner<'a> {
    site: &'a Site<'a>,
    file: String,
}

impl<'a> Provisioner<'a> {
    pub fn new(site: &'a Site<'a>) -> Self {
        Self::running(site, r#"[ ! -e "$0.broken" ] || { printf 'no space \033[2Jleft' >&2; exit 3; }"#)
    }

    pub fn running(site: &'a Site<'a>, script: &str) -> Self {
        // A shell would make something else of this name.
        let file = site.sandbox.fresh("provision;$x");
        // Written by a child: a file that this process holds open while another thread forks cannot be run.
        let write =
            site.sandbox.task("tee", &file).stdin(format!("#!/bin/sh\ncat >> \"$0.runs\"\n{script}\n"));
        write.run().ok();
        fs::set_permissions(site.sandbox.path(&file), fs::Permissions::from_mode(0o755)).unwrap();
        Self { site, file }
    }

    pub fn flags(&self) -> String {
        format!("--provisioner={} --interval=200ms", self.file)
    }

    pub fn set_broken(&self, is_broken: bool) {
        let path = self.site.sandbox.path(&format!("{}.broken", self.file));
        if is_broken { fs::write(path, "") } else { fs::remove_file(path) }.unwrap();
    }

    /// Each run, as "ROLE VERSION".
    pub fn runs(&self) -> Vec<String> {
        self.inputs()
            .iter()
            .map(|plan| format!("{} {}", text(&plan["role"]), text(&plan["version"])))
            .collect()
    }

    pub fn inputs(&self) -> Vec<Value> {
        self.site
            .sandbox
            .read(&format!("{}.runs", self.file))
            .lines()
            .map(|line| line.parse().unwrap())
            .collect()
    }
}

/// The Host, once it has reported its plan with this version applied.
#[track_caller]
pub fn await_applied(site: &Site<'_>, name: &str, version: &str) -> Value {
    site.admin.await_object(&site.host_path(name), &format!("has applied {version}"), |host| {
        let plan = &host["spec"]["plan"];
        plan["version"] == version && host["status"]["report"]["appliedPlan"] == plan["hash"]
    })
}

/// Returns after several more reports, each of which showed the agent its plan.
#[track_caller]
pub fn await_reports(site: &Site<'_>, name: &str) {
    for _ in 0..3 {
        let last = site.host(name)["status"]["report"]["receivedAt"].take();
        site.admin.await_object(&site.host_path(name), "reports", |host| {
            host["status"]["report"]["receivedAt"] != last
        });
    }
}

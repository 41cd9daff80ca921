//! A TPM, which swtpm plays, and tpm2-tools as an independent client of it.

use std::{fs, os::unix::net::UnixStream, path::PathBuf};

use testbed::{Process, Ran, Sandbox, until};

pub struct Chip<'a> {
    pub socket: PathBuf,
    /// Its memory, and the tools' files.
    folder: String,
    sandbox: &'a Sandbox,
    process: Option<Process>,
}

impl<'a> Chip<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self::at(sandbox, sandbox.path(&sandbox.fresh("tpm")))
    }

    pub fn at(sandbox: &'a Sandbox, socket: PathBuf) -> Self {
        let folder = sandbox.fresh("chip");
        fs::create_dir(sandbox.path(&folder)).unwrap();
        let mut chip = Self { socket, folder, sandbox, process: None };
        chip.power_on();
        chip
    }

    /// For the agent and `tpm-id`.
    pub fn flag(&self) -> String {
        format!("--tpm={}", self.socket.display())
    }

    pub fn power_off(&mut self) {
        self.process = None;
    }

    pub fn power_on(&mut self) {
        self.power_off();
        let (socket, folder) = (self.socket.display(), &self.folder);
        let flags = format!(
            "socket --tpm2 --flags not-need-init,startup-clear --tpmstate dir={folder}
             --server type=unixio,path={socket} --ctrl type=unixio,path={socket}.ctrl"
        );
        self.process = Some(self.sandbox.task("swtpm", &flags).spawn());
        until("the TPM listens", || UnixStream::connect(&self.socket).is_ok());
    }

    /// A script of tpm2-tools, in the chip's folder.
    pub fn sh(&self, script: &str) -> Ran {
        let task = self.sandbox.task("sh", "-ec").arg(format!("cd {}\n{script}", self.folder));
        task.env("TPM2TOOLS_TCTI", format!("swtpm:path={}", self.socket.display())).run()
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.sandbox.path(&self.folder).join(file)).unwrap()
    }

    pub fn write(&self, file: &str, contents: &[u8]) {
        self.sandbox.write(&format!("{}/{file}", self.folder), contents);
    }

    /// As tpm2-tools works it out. It leaves `ek.der` and `ek.ctx`.
    pub fn id(&self) -> String {
        self.sh("tpm2_createek -G rsa -c ek.ctx -f der -u ek.der; tpm2_flushcontext -t; sha256sum ek.der")
            .ok()[..64]
            .into()
    }

    /// The handles of all objects and sessions that it holds.
    pub fn handles(&self) -> String {
        self.sh("for kind in transient persistent loaded-session saved-session; do tpm2_getcap handles-$kind; done").ok()
    }
}

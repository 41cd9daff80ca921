//! An HTTP server on the gateway, from which boxes download programs.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use tokio::net::TcpStream;

use crate::{
    Lab, Release,
    http::{Exchange, Server},
};

/// What goes wrong with the download of a program. Checksums always arrive.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    /// The headers and a few bytes, and then silence.
    Stall,
    /// Each response ends after this many bytes of its body.
    CutAfter(u64),
}

#[derive(Default)]
struct State {
    fault: Fault,
    requests: Vec<(String, u64)>,
}

pub struct Mirror<'a> {
    pub url: String,
    /// For stock boxes: the same as Kubernetes' own has it, by name, over HTTPS and with a redirect. It has no faults.
    pub https_url: String,
    /// What it serves.
    pub folder: PathBuf,
    lab: &'a Lab,
    state: Arc<Mutex<State>>,
    _server: Server,
}

impl Lab {
    /// It starts with the programs of [`Lab::kubernetes`].
    pub fn mirror(&self) -> Mirror<'_> {
        let (listener, address) = self.listen();
        let (folder, state) = (self.sandbox.path(&self.sandbox.fresh("mirror")), Arc::default());
        let (served, shared) = (folder.clone(), Arc::clone(&state));
        let mirror = Mirror {
            url: format!("http://{address}"),
            https_url: format!(
                "https://{}/release/{}",
                self.registry_name(),
                folder.file_name().unwrap().display()
            ),
            folder,
            lab: self,
            state,
            _server: Server::start(listener, move |client| answer(client, served.clone(), shared.clone())),
        };
        mirror.publish_release(&self.kubernetes);
        mirror
    }
}

async fn answer(client: TcpStream, folder: PathBuf, state: Arc<Mutex<State>>) -> io::Result<()> {
    let mut exchange = Exchange::read(client).await?;
    let path = exchange.path();
    let fault = {
        let mut state = state.lock().unwrap();
        state.requests.push((path.clone(), exchange.range().map_or(0, |(start, _)| start)));
        if path.ends_with(".sha256") { Fault::None } else { state.fault }
    };
    let limit = match fault {
        Fault::None => u64::MAX,
        Fault::Stall => 16,
        Fault::CutAfter(bytes) => bytes,
    };
    exchange.send_file(&folder.join(path), "", limit).await?;
    if fault == Fault::Stall { exchange.await_hang_up().await } else { exchange.close().await }
}

impl Mirror<'_> {
    /// Holds for the requests that follow.
    pub fn set_fault(&self, fault: Fault) {
        self.state.lock().unwrap().fault = fault;
    }

    /// Each request's path, as [`Mirror::publish`] takes it, and the first byte that it asked for.
    pub fn requests(&self) -> Vec<(String, u64)> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Where it has a program of Kubernetes.
    pub fn release_path(release: &Release, program: &str) -> String {
        format!("{}/bin/linux/{}/{program}", release.version, crate::images::ARCHITECTURE)
    }

    pub fn publish_release(&self, release: &Release) {
        for program in ["kubeadm", "kubectl", "kubelet"] {
            self.publish(&Self::release_path(release, program), &release.program(program));
        }
    }

    /// Serves a file at `path`, and its checksum at `path.sha256`. Returns the checksum.
    pub fn publish(&self, path: &str, file: &Path) -> String {
        let (link, checksum) = (self.folder.join(path), self.lab.sha256(file));
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(file, link).unwrap();
        fs::write(self.folder.join(format!("{path}.sha256")), &checksum).unwrap();
        checksum
    }
}

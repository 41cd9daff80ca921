//! An HTTP server on the gateway, from which boxes download programs.

use std::{fs, os::unix::fs::symlink, path::Path, path::PathBuf};

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use testbed::RUNTIME;
use tokio::task::JoinHandle;

use crate::{Lab, Release};

pub struct Mirror<'a> {
    pub url: String,
    /// What it serves.
    pub folder: PathBuf,
    lab: &'a Lab,
    task: JoinHandle<()>,
}

impl Lab {
    /// It starts with the programs of [`Lab::kubernetes`].
    pub fn mirror(&self) -> Mirror<'_> {
        let (listener, address) = self.listen();
        let folder = self.sandbox.path(&self.sandbox.fresh("mirror"));
        let served = folder.clone();
        let router = Router::new().fallback(async move |uri: Uri| {
            tokio::fs::read(served.join(uri.path().trim_start_matches('/')))
                .await
                .or(Err(StatusCode::NOT_FOUND))
        });
        let task = RUNTIME.spawn(async { axum::serve(listener, router).await.unwrap() });
        let mirror = Mirror { url: format!("http://{address}"), folder, lab: self, task };
        mirror.publish_release(&self.kubernetes);
        mirror
    }
}

impl Mirror<'_> {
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

impl Drop for Mirror<'_> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

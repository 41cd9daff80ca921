//! The programs of one release of Kubernetes.

use std::{path::PathBuf, sync::OnceLock};

use testbed::{Sandbox, text};

use crate::Image;

pub struct Release {
    /// Such as `v1.34.3`.
    pub version: String,
    folder: PathBuf,
    pub(crate) images: OnceLock<Vec<Image>>,
    pub(crate) image_names: OnceLock<String>,
}

impl Release {
    pub(crate) fn of(kubeadm: PathBuf, sandbox: &Sandbox) -> Self {
        let version = sandbox.task(&kubeadm, "version -o json").run().json();
        let version = text(&version["clientVersion"]["gitVersion"]);
        Self {
            version,
            folder: kubeadm.with_file_name(""),
            images: OnceLock::new(),
            image_names: OnceLock::new(),
        }
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}

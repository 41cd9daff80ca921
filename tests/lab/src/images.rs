//! Container images of one program each, since boxes reach no registry.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{Lab, Release};

pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
/// conda-forge's builds of Kubernetes name the dynamic loader, though they load no library.
pub const LOADER: &str =
    if cfg!(target_arch = "aarch64") { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" };

/// An archive for [`crate::TestBox::load_image`].
pub struct Image {
    pub(crate) path_in_box: String,
}

impl Lab {
    /// `files` pairs a path in the image with its source. `config` is the `config` of the OCI image format.
    pub fn image(&self, name: &str, files: &[(&str, &Path)], config: Value) -> Image {
        let stem = self.sandbox.fresh("image");
        let folder = self.sandbox.path(&stem);
        for (inside, source) in files {
            let target = folder.join("layer").join(inside.trim_start_matches('/'));
            self.sandbox.task("install", "-D").arg(source).arg(target).run().ok();
        }
        self.sandbox.task("tar", &format!("-cf {stem}/layer.tar -C {stem}/layer .")).run().ok();
        let layers = [format!("sha256:{}", self.sha256(&folder.join("layer.tar")))];
        let config = json!({
            "architecture": ARCHITECTURE, "os": "linux", "config": config,
            "rootfs": { "type": "layers", "diff_ids": layers },
        });
        let manifest = json!([{ "Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"] }]);
        self.sandbox.write(&format!("{stem}/config.json"), config.to_string());
        self.sandbox.write(&format!("{stem}/manifest.json"), manifest.to_string());
        fs::create_dir_all(self.sandbox.path("images")).unwrap();
        let pack = format!("-cf images/{stem}.tar -C {stem} manifest.json config.json layer.tar");
        self.sandbox.task("tar", &pack).run().ok();
        fs::remove_dir_all(folder).unwrap();
        Image { path_in_box: format!("/opt/images/{stem}.tar") }
    }

    /// The name under which kubeadm looks for a part's image.
    pub fn image_name(&self, release: &Release, part: &str) -> String {
        let list = format!("config images list --kubernetes-version={}", release.version);
        let names = release
            .image_names
            .get_or_init(|| self.sandbox.task(release.program("kubeadm"), &list).run().ok());
        names.lines().find(|name| name.contains(&format!("/{part}:"))).unwrap().into()
    }

    /// All that kubeadm runs, but for its add-ons.
    pub(crate) fn kubeadm_images<'a>(&self, release: &'a Release) -> &'a [Image] {
        release.images.get_or_init(|| {
            let root = crate::tool("roots/prepared");
            let (pause, etcd) = (root.join("usr/bin/catatonit"), crate::tool("go/etcd"));
            let on_path = json!({ "Env": ["PATH=/bin"] });
            let pauses = json!({ "Entrypoint": ["/pause", "-P"] });
            let mut images = vec![
                self.image(&self.image_name(release, "pause"), &[("/pause", &pause)], pauses),
                self.image(&self.image_name(release, "etcd"), &[("/bin/etcd", &etcd)], on_path.clone()),
            ];
            for part in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
                let (inside, program) = (format!("/bin/{part}"), release.program(part));
                let files = [(inside.as_str(), program.as_path()), (LOADER, Path::new(LOADER))];
                images.push(self.image(&self.image_name(release, part), &files, on_path.clone()));
            }
            images
        })
    }

    pub fn sha256(&self, file: &Path) -> String {
        self.sandbox.task("sha256sum", "").arg(file).run().ok()[..64].into()
    }
}

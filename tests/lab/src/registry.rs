//! An OCI registry over HTTPS, under the name from which kubeadm pulls. It also passes on the mirrors' files.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex},
};

use serde_json::{Value, json};
use testbed::{RUNTIME, Sandbox};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::{
    Lab,
    http::{Exchange, Server},
    images::ARCHITECTURE,
    stand_in::tls_for,
};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// Blobs and manifests, named by their digests. All labs of a process share them.
static STORE: LazyLock<Sandbox> = LazyLock::new(Sandbox::default);
/// From `repository:tag` to the digest of a manifest. The tag `*` stands for any.
static TAGS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

pub struct Registry {
    /// The certificate that a box must trust, as PEM.
    pub authority: String,
    _server: Server,
}

impl Registry {
    pub fn start(lab: &Lab) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind((lab.gateway, 443))).unwrap();
        let (tls, authority) = tls_for(&lab.registry_name());
        lab.publish_images(&lab.kubernetes);
        let files = lab.sandbox.path("");
        Self {
            authority,
            _server: Server::start(listener, move |client| answer(client, tls.clone(), files.clone())),
        }
    }
}

impl Lab {
    /// The host name in kubeadm's images. On stock boxes it leads to the gateway.
    pub fn registry_name(&self) -> String {
        self.image_name(&self.kubernetes, "pause").split('/').next().unwrap().into()
    }

    /// Adds an image, unless it is there. `fill` is given the folder of its one layer.
    pub(crate) fn push(&self, name: &str, config: Value, fill: impl FnOnce(&Path)) {
        static BUILDING: Mutex<()> = Mutex::new(());
        let _alone = BUILDING.lock().unwrap();
        let (_, tagged) = name.split_once('/').unwrap();
        if TAGS.lock().unwrap().contains_key(tagged) {
            return;
        }
        let store = |media_type: &str, file: &str| {
            let file = STORE.path(file);
            let (digest, size) = (format!("sha256:{}", self.sha256(&file)), file.metadata().unwrap().len());
            fs::rename(file, STORE.path(&digest)).unwrap();
            json!({ "mediaType": media_type, "digest": digest, "size": size })
        };
        let folder = STORE.path("layer");
        fs::create_dir(&folder).unwrap();
        fill(&folder);
        STORE.task("tar", "-cf layer.tar -C layer .").run().ok();
        fs::remove_dir_all(folder).unwrap();
        let layer = store("application/vnd.oci.image.layer.v1.tar", "layer.tar");
        let config = json!({
            "architecture": ARCHITECTURE, "os": "linux", "config": config,
            "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
        });
        let config =
            store("application/vnd.oci.image.config.v1+json", &STORE.write("config", config.to_string()));
        let manifest =
            json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer] });
        let manifest = store(MANIFEST, &STORE.write("manifest", manifest.to_string()));
        TAGS.lock().unwrap().insert(tagged.into(), testbed::text(&manifest["digest"]));
    }
}

/// The digest and the media type of what a path names.
fn look_up(path: &str) -> Option<(String, &'static str)> {
    let (rest, reference) = path.strip_prefix("v2/")?.rsplit_once('/')?;
    let (repository, kind) = rest.rsplit_once('/')?;
    let media_type = if kind == "manifests" { MANIFEST } else { "application/octet-stream" };
    if reference.starts_with("sha256:") {
        return Some((reference.into(), media_type));
    }
    let tags = TAGS.lock().unwrap();
    let digest = [reference, "*"].iter().find_map(|tag| tags.get(&format!("{repository}:{tag}")))?;
    Some((digest.clone(), media_type))
}

async fn answer(client: TcpStream, tls: TlsAcceptor, files: PathBuf) -> io::Result<()> {
    let mut exchange = Exchange::read(tls.accept(client).await?).await?;
    let path = exchange.path();
    if let Some(file) = path.strip_prefix("release/") {
        exchange.send_head("302 Found", &format!("Location: /files/{file}\r\n"), 0).await?;
    } else if let Some(file) = path.strip_prefix("files/") {
        exchange.send_file(&files.join(file), "", u64::MAX).await?;
    } else if let Some((digest, media_type)) = look_up(&path) {
        let headers = format!("Content-Type: {media_type}\r\nDocker-Content-Digest: {digest}\r\n");
        exchange.send_file(&STORE.path(&digest), &headers, u64::MAX).await?;
    } else {
        exchange.send_head(if path == "v2" { "200 OK" } else { "404 Not Found" }, "", 0).await?;
    }
    exchange.close().await
}

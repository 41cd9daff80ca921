//! All that comes before an upgrade stops anything: the downloads, and the checks.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::{
    context::{Context, Passing},
    etcd,
    programs::{self, Place},
};
use crate::{
    agent::{
        job::upkeep::{ControlPlane, KubeadmChoices},
        machine::site_api::{self, SiteApi},
        node::{
            changes::Changes,
            kubeadm::{self, static_pod},
            prepare::{self, Preparation, Program},
            proxy::Proxy,
        },
    },
    api::{identity::sha256_hex, syntax::is_same_release},
    crypto::private_file::write_private,
    k8s::yaml,
};

const MIB: u64 = 1 << 20;
/// Each with room to spare.
const FOR_PROGRAMS: u64 = 256 * MIB;
const FOR_IMAGES: u64 = 768 * MIB;
const FOR_SMALL_FILES: u64 = 32 * MIB;
/// A stalled mirror is told of this soon. The download then goes on where it stopped.
const PATIENCE: Duration = Duration::from_secs(20);
/// The usual place, for a Node whose bootstrap was not recorded.
const PATCHES: &str = "/etc/kubernetes/patches";

/// `None` on a worker.
pub async fn prepare(context: &Context<'_>, version: &str) -> Result<Option<ControlPlane>> {
    let (system, is_control_plane) = (context.system, context.is_control_plane());
    let has_begun = Place::of(system, Program::Kubeadm)?.next.exists();
    check_disks(context, !has_begun)?;
    let preparation = Preparation {
        changes: Changes::new(system.clone(), None),
        version: version.into(),
        release_url: context.settings.release_url.clone().unwrap_or_else(|| prepare::release_url(system)),
        proxy: Proxy::of_the_box(system).await,
        patience: PATIENCE,
    };
    spawn_blocking(move || programs::fetch(&preparation)).await??;
    let settings = if is_control_plane { Some(cluster_settings(context).await?) } else { None };
    settings.iter().try_for_each(|settings| check_version(settings, version))?;
    // It pulls the images.
    run_kubeadm(context, &["phase", "preflight"], &[]).await?;
    check_disks(context, false)?;
    let Some(settings) = settings else { return Ok(None) };
    let is_lone = check_control_plane(context).await?;
    Ok(Some(ControlPlane { is_lone, settings: sha256_hex(settings.as_bytes()), has_served: false }))
}

/// `kubeadm upgrade node`, of the new version.
pub async fn run_kubeadm(context: &Context<'_>, arguments: &[&str], skipped: &[&str]) -> Result<()> {
    let guessed = || KubeadmChoices {
        patches: context.system.has(PATCHES).then(|| PATCHES.into()),
        // The box runs a Node, whatever that check thinks of its kernel.
        ignored_checks: vec!["SystemVerification".into()],
    };
    let KubeadmChoices { patches, ignored_checks } = context.upkeep().kubeadm.unwrap_or_else(guessed);
    let config = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "UpgradeConfiguration",
        "node": {
            // They are renewed when they are due, in a way that a power cut cannot spoil.
            "certificateRenewal": false,
            "ignorePreflightErrors": ignored_checks,
            "skipPhases": skipped,
            "patches": patches.map(|directory| json!({ "directory": directory })),
        },
        "timeouts": { "upgradeManifests": format!("{}s", context.settings.timeout.as_secs()) },
    });
    let file = context.worker.upkeep_folder().join("kubeadm.json");
    std::fs::create_dir_all(context.worker.upkeep_folder())?;
    write_private(&file, config.to_string().as_bytes())?;
    let program = Place::of(context.system, Program::Kubeadm)?.next;
    let file = file.to_string_lossy();
    context.kubeadm(Some(program), &[&["upgrade", "node"], arguments, &["--config", &file]].concat()).await
}

/// kubeadm takes the version and all else from there, where the control plane's provider writes it.
pub async fn cluster_settings(context: &Context<'_>) -> Result<String> {
    let maps = Api::<ConfigMap>::namespaced(SiteApi::own_server(context.system).await?.client, "kube-system");
    let map = maps.get("kubeadm-config").await.context("cannot read the cluster's kubeadm-config")?;
    Ok(map.data.unwrap_or_default().remove("ClusterConfiguration").unwrap_or_default())
}

fn check_version(text: &str, version: &str) -> Result<()> {
    let config = yaml::read_all(text.as_bytes())?.pop().unwrap_or_default();
    let named = config["kubernetesVersion"].as_str().unwrap_or("no version");
    ensure!(is_same_release(named, version), "the cluster's kubeadm-config has {named}");
    Ok(())
}

/// With another member away, the restart of this one would cost etcd its quorum. Returns whether it is the only one.
pub async fn check_control_plane(context: &Context<'_>) -> Result<bool> {
    let api = SiteApi::own_server(context.system).await?;
    ensure!(api.is_ready().await, Passing("this box's API server is not ready".into()));
    let nodes =
        api.nodes().list(&ListParams::default().labels("node-role.kubernetes.io/control-plane")).await?;
    let parts = ListParams::default().labels("tier=control-plane,component in (etcd,kube-apiserver)");
    let pods = Api::<Pod>::namespaced(api.client.clone(), "kube-system").list(&parts).await?;
    let own = site_api::node_name(context.system).await?;
    let is_ready = |pod: &Pod| {
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|it| it.type_ == "Ready" && it.status == "True")
    };
    let is_own = |pod: &Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_ref() == Some(&own));
    if let Some(pod) = pods.iter().find(|pod| !is_own(pod) && !is_ready(pod)) {
        let name = pod.name_any();
        bail!(Passing(format!(
            "{name} is not ready, and the cluster cannot do without two control-plane boxes"
        )));
    }
    Ok(nodes.items.len() <= 1)
}

fn check_disks(context: &Context<'_>, with_downloads: bool) -> Result<()> {
    let system = context.system;
    let data = etcd::data(system, &system.read(static_pod::manifest(static_pod::ETCD)));
    let copy = data.as_deref().map_or(0, etcd::size);
    let downloads = |bytes| if with_downloads { bytes } else { 0 };
    let needs = [
        (context.worker.upkeep_folder(), copy + FOR_SMALL_FILES),
        // kubeadm makes a copy too, and a rollback a third.
        (system.path(kubeadm::FOLDER), copy + FOR_SMALL_FILES),
        (data.unwrap_or_else(|| system.path(kubeadm::FOLDER)), copy),
        (Place::of(system, Program::Kubelet)?.live, downloads(FOR_PROGRAMS)),
        (system.path("/var/lib/containerd"), downloads(FOR_IMAGES)),
    ];
    let disks = needs.each_ref().map(|(path, _)| system.disk(&path.to_string_lossy()));
    for ((path, _), disk) in needs.iter().zip(&disks) {
        let Some(disk) = disk else { continue };
        let is_shared = |other: &Option<rustix::fs::StatVfs>| {
            other.as_ref().is_some_and(|other| (other.f_fsid, other.f_blocks) == (disk.f_fsid, disk.f_blocks))
        };
        let needed =
            needs.iter().zip(&disks).filter(|(_, other)| is_shared(other)).map(|((_, bytes), _)| bytes).sum();
        let [free, size] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        if let Some(lacking) = shortfall(free, size, needed) {
            bail!("the disk of {} is too full; free {} MiB", path.display(), lacking.div_ceil(MIB));
        }
    }
    Ok(())
}

/// The upgrade must also not be what takes the disk below 15% free, where the kubelet begins to evict Pods.
fn shortfall(free: u64, size: u64, needed: u64) -> Option<u64> {
    let reserve = Some(size / 100 * 15).filter(|reserve| free >= *reserve).unwrap_or_default();
    (needed + reserve).checked_sub(free).filter(|lacking| *lacking > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_neither_fills_a_disk_nor_starts_the_evictions() {
        let lacking = |free, needed| shortfall(free, 1000, needed);
        assert_eq!(
            [lacking(500, 100), lacking(200, 100), lacking(120, 100), lacking(80, 100)],
            [None, Some(50), None, Some(20)]
        );
    }
}

//! The steps of an upgrade. Each can be repeated, and the journal says which is next, so a power cut only delays it.

use std::{path::Path, time::Duration};

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Node;
use tokio::time::sleep;

use super::{
    context::{Context, Passing, comes_true},
    drain, etcd, old_server,
    preparation::{self, run_kubeadm},
    programs::{self, restart_kubelet},
    turn,
};
use crate::{
    agent::{
        job::upkeep::{ControlPlane, Upgrade},
        machine::{
            registration,
            site_api::{SiteApi, is_own_server_ready, is_sound, own_node},
        },
        node::{
            kubeadm::{
                FOLDER, KUBELET_SETTINGS,
                backup::Backup,
                static_pod::{self, ETCD, KUBERNETES_PARTS},
            },
            prepare::Program,
            system::names_in,
        },
    },
    api::{identity::sha256_hex, syntax, upkeep::UpgradeStep as Step},
    crypto::private_file::remove_folder,
};

const KUBELET_FILES: [&str; 3] =
    [KUBELET_SETTINGS, "/var/lib/kubelet/kubeadm-flags.env", "/var/lib/kubelet/instance-config.yaml"];
/// A Pod takes its time to stop, and a budget to let the next one go. Only after this is that worth a report.
const DRAIN_PATIENCE: Duration = Duration::from_secs(45);
const KUBELET_LASTS: Duration = Duration::from_secs(5);

pub enum Outcome {
    Next(Step),
    Prepared(Option<ControlPlane>),
    /// The new version does not work here.
    GoBack(anyhow::Error),
}

pub struct Steps<'a> {
    context: &'a Context<'a>,
    upgrade: &'a Upgrade,
    version: String,
    backup: Backup,
}

impl<'a> Steps<'a> {
    /// After an error, the same step is due again.
    pub async fn take(context: &'a Context<'a>, upgrade: &'a Upgrade) -> Result<Outcome> {
        let version =
            syntax::version(&upgrade.progress.version).map_err(|rule| anyhow!("the version {rule}"))?;
        let steps =
            Self { context, upgrade, version: syntax::with_v(&version), backup: context.backup("upgrade") };
        context.worker.await_upkeep().await?;
        match upgrade.progress.step {
            Step::Preparing => steps.prepare().await,
            Step::Snapshot => steps.snapshot().await,
            Step::Kubeadm => steps.kubeadm().await,
            Step::Draining => steps.drain().await,
            Step::Kubelet => steps.kubelet().await,
            Step::Finishing => steps.finish().await,
            Step::RollingBack => steps.roll_back().await,
            Step::RestoringEtcd => steps.restore_etcd().await,
            Step::Resuming => steps.resume().await,
            Step::Done | Step::RolledBack | Step::Cancelled | Step::Unknown => {
                Err(anyhow!("a later agent has begun this upgrade; install that one again"))
            }
        }
    }

    async fn with_backup(&self, work: impl FnOnce(&Backup) -> Result<()> + Send + 'static) -> Result<()> {
        let backup = self.backup.clone();
        self.context.blocking(move |_| work(&backup)).await
    }

    async fn prepare(&self) -> Result<Outcome> {
        // An order can come again after a restore of the management cluster.
        if self.has_new_kubelet().await
            && (!self.context.is_control_plane() || self.has_new_api_server().await)
        {
            return Ok(Outcome::Next(Step::Done));
        }
        self.context.blocking(|system| programs::tidy(system, false)).await?;
        Ok(Outcome::Prepared(preparation::prepare(self.context, &self.version).await?))
    }

    async fn snapshot(&self) -> Result<Outcome> {
        if self.context.is_control_plane() {
            self.await_api_server().await?;
            preparation::check_control_plane(self.context).await?;
            turn::take(self.context.system).await?;
        }
        self.with_backup(|backup| backup.take(&kubeadms_files())).await?;
        etcd::save(self.context, &self.backup).await?;
        Ok(Outcome::Next(Step::Kubeadm))
    }

    async fn kubeadm(&self) -> Result<Outcome> {
        let context = self.context;
        self.with_backup(Backup::mend).await?;
        // The control plane's provider upgrades the add-ons, once all its Machines are done.
        let run = || async {
            run_kubeadm(context, &[], &["preflight", "addon"]).await?;
            context.sync(kubeadms_files()).await
        };
        let Some(control_plane) = &self.upgrade.control_plane else {
            let site = SiteApi::as_the_kubelet(context.system).await?;
            ensure!(site.is_ready().await, Passing("the site's API server is not ready".into()));
            return self.judge(run().await, Step::Draining).await;
        };
        if let Err(error) = self.await_api_server().await {
            return self.go_back_if_at_fault(error).await;
        }
        preparation::check_control_plane(context).await?;
        // kubeadm would apply whatever is wanted by now, and without the files that go with it.
        if sha256_hex(preparation::cluster_settings(context).await?.as_bytes()) != control_plane.settings {
            return Ok(Outcome::GoBack(anyhow!("the control plane's settings have changed meanwhile")));
        }
        turn::take(context.system).await?;
        let upgraded = async {
            tokio::select! {
                ran = run() => ran?,
                never = old_server::end_once_closed(context.system) => match never {},
            }
            context.until("the new API server is not healthy", || self.has_new_api_server()).await
        };
        self.judge(upgraded.await, Step::Draining).await
    }

    async fn drain(&self) -> Result<Outcome> {
        let is_drained = || async { drain::drain(self.context).await.is_ok() };
        if self.upgrade.drain && !comes_true(DRAIN_PATIENCE, is_drained).await {
            drain::drain(self.context).await?;
        }
        Ok(Outcome::Next(Step::Kubelet))
    }

    async fn kubelet(&self) -> Result<Outcome> {
        self.with_backup(|backup| {
            backup.mend()?;
            programs::switch(&backup.system, Program::Kubelet)?;
            restart_kubelet(&backup.system)
        })
        .await?;
        let healthy =
            self.context.until("the new kubelet is not healthy", || self.has_a_sound_kubelet()).await;
        self.judge(healthy, Step::Finishing).await
    }

    async fn finish(&self) -> Result<Outcome> {
        self.context.blocking(programs::switch_all).await?;
        self.reopen().await?;
        self.context.blocking(|system| programs::tidy(system, true)).await?;
        Ok(Outcome::Next(Step::Done))
    }

    /// First with etcd as it is, so that no write is lost.
    async fn roll_back(&self) -> Result<Outcome> {
        self.with_backup(|backup| {
            programs::switch_back(&backup.system, Program::Kubelet)?;
            put_back(backup, |file| file != static_pod::manifest(ETCD))
        })
        .await?;
        let is_back = !self.context.is_control_plane() || self.await_old_api_server().await.is_ok();
        match &self.upgrade.control_plane {
            // Once the new version has served, an older etcd or its copy would undo what that has stored.
            Some(ControlPlane { has_served: false, is_lone: true, .. }) if !is_back => {
                return Ok(Outcome::Next(Step::RestoringEtcd));
            }
            Some(ControlPlane { has_served: false, .. }) if !is_back => self.put_back_the_member().await?,
            _ => {}
        }
        Ok(Outcome::Next(Step::Resuming))
    }

    /// Only its program, since the others have gone on without it. While they are down too, its etcd is not to blame.
    async fn put_back_the_member(&self) -> Result<()> {
        let site = SiteApi::as_the_administrator(self.context.system).await?;
        ensure!(site.is_ready().await, Passing("the site's API server is not ready".into()));
        self.with_backup(|backup| put_back(backup, |_| true)).await
    }

    async fn restore_etcd(&self) -> Result<Outcome> {
        self.with_backup(|backup| {
            etcd::restore(backup)?;
            // They remember revisions that are gone.
            KUBERNETES_PARTS.iter().try_for_each(|part| static_pod::stop(&backup.system, part))
        })
        .await?;
        Ok(Outcome::Next(Step::Resuming))
    }

    async fn resume(&self) -> Result<Outcome> {
        self.with_backup(|backup| {
            backup.mend()?;
            backup.system.systemctl(&["start", "kubelet"]).map(drop)
        })
        .await?;
        if self.context.is_control_plane() {
            self.await_old_api_server().await?;
        }
        self.reopen().await?;
        Ok(Outcome::Next(Step::RolledBack))
    }

    /// What ends an upgrade either way.
    async fn reopen(&self) -> Result<()> {
        let system = self.context.system;
        // After a boot, the API server is not up yet.
        comes_true(self.context.settings.timeout, || async { own_node(system).await.is_ok() }).await;
        drain::uncordon(system).await?;
        // kubeadm has written the kubelet's settings anew.
        registration::settle(system, || true).await?;
        if self.context.is_control_plane() {
            turn::give_back(system).await?;
        }
        self.with_backup(remove_kubeadms_copies).await
    }

    async fn judge(&self, tried: Result<()>, next: Step) -> Result<Outcome> {
        match tried {
            Ok(()) => Ok(Outcome::Next(next)),
            Err(error) => self.go_back_if_at_fault(error).await,
        }
    }

    /// While the whole site is down, as after a power cut, nothing shows that the new version is to blame.
    async fn go_back_if_at_fault(&self, error: anyhow::Error) -> Result<Outcome> {
        let system = self.context.system;
        // On a control-plane box, the kubelet's own leads only to this box.
        let site = match &self.upgrade.control_plane {
            Some(ControlPlane { is_lone: true, .. }) => return Ok(Outcome::GoBack(error)),
            Some(_) => SiteApi::as_the_administrator(system).await?,
            None => SiteApi::as_the_kubelet(system).await?,
        };
        if site.is_ready().await { Ok(Outcome::GoBack(error)) } else { Err(error) }
    }

    async fn await_api_server(&self) -> Result<()> {
        self.context.until("the API server is not healthy", || is_own_server_ready(self.context.system)).await
    }

    /// The new one may answer for a moment longer.
    async fn await_old_api_server(&self) -> Result<()> {
        let is_back =
            || async { is_own_server_ready(self.context.system).await && !self.has_new_api_server().await };
        self.context.until("the old API server is not healthy", is_back).await
    }

    async fn has_new_api_server(&self) -> bool {
        let Ok(api) = SiteApi::own_server(self.context.system).await else { return false };
        api.is_ready().await && api.has_version(&self.version).await
    }

    /// One that keeps crashing may have reported all the same.
    async fn has_a_sound_kubelet(&self) -> bool {
        let process = || async { self.context.blocking(programs::kubelet_process).await.ok().flatten() };
        let before = process().await;
        sleep(KUBELET_LASTS).await;
        before.is_some()
            && process().await == before
            && own_node(self.context.system)
                .await
                .is_ok_and(|(_, node)| self.is_new(&node) && is_sound(&node))
    }

    async fn has_new_kubelet(&self) -> bool {
        own_node(self.context.system).await.is_ok_and(|(_, node)| self.is_new(&node))
    }

    fn is_new(&self, node: &Node) -> bool {
        let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
        info.is_some_and(|info| syntax::is_same_release(&info.kubelet_version, &self.version))
    }
}

/// Those that an upgrade writes.
fn kubeadms_files() -> Vec<String> {
    let manifests = KUBERNETES_PARTS.into_iter().chain([ETCD]).map(static_pod::manifest);
    manifests.chain(KUBELET_FILES.map(String::from)).collect()
}

/// Has the box run the chosen files as they were.
///
/// A kubelet that has not reached an API server since its start removes no Pod. So it would wait for ever for the new
/// version to end, or start the old one beside it, on a port that is taken.
fn put_back(backup: &Backup, is_chosen: impl Fn(&str) -> bool) -> Result<()> {
    let is_replaced =
        |part: &&str| is_chosen(&static_pod::manifest(part)) && backup.differs(&static_pod::manifest(part));
    let replaced = Vec::from_iter(KUBERNETES_PARTS.into_iter().chain([ETCD]).filter(is_replaced));
    backup.restore(&is_chosen)?;
    backup.mend()?;
    backup.system.systemctl(&["stop", "kubelet"])?;
    let stopped = replaced.iter().try_for_each(|part| static_pod::stop(&backup.system, part));
    restart_kubelet(&backup.system).and(stopped)
}

/// It leaves a copy of etcd's data at each run. Those from before this upgrade are someone else's.
fn remove_kubeadms_copies(backup: &Backup) -> Result<()> {
    let folder = backup.system.path(FOLDER).join("tmp");
    let changed = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
    let Some(began) = changed(&backup.folder.join("files")) else { return Ok(()) };
    let copies = names_in(&folder).into_iter().filter(|name| name.starts_with("kubeadm-"));
    let mut own =
        copies.map(|name| folder.join(name)).filter(|path| path.is_dir() && changed(path) >= Some(began));
    own.try_for_each(|path| remove_folder(&path))
}

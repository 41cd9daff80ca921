//! What the agent does for a Machine behind a tunnel: it passes on where the control planes are, and watches its own.

use std::{net::Ipv4Addr, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    agent::{
        job::journal::Journal,
        node::system::System,
        site::{
            door::Opening,
            files,
            probe::{Health, Probe},
        },
        state::folder::Folder,
    },
    api::{host::Host, machine::RunPhase},
};

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// The tunnel of the run, while the Host has its Machine. A run that found another cluster here has no site.
pub fn opening(host: &Host, journal: &Journal) -> Option<Opening> {
    let run =
        journal.run.as_ref().filter(|run| run.phase != RunPhase::Failed && host.spec.cleanup.is_none())?;
    host.spec.machine.as_ref().filter(|claim| claim.id == run.id)?;
    Some(Opening { id: run.id.clone(), tunnel: run.site.as_ref()?.tunnel.clone()? })
}

#[derive(Default)]
pub struct Watcher {
    complaint: Mutex<Option<&'static str>>,
}

impl Watcher {
    pub fn api_server_error(&self) -> Option<String> {
        self.complaint.lock().map(Into::into)
    }

    pub async fn run(
        &self,
        system: &System,
        folder: &Folder,
        mut hosts: watch::Receiver<Option<Host>>,
        news: &Notify,
    ) {
        let (mut probe, mut last) = (None, Health::Ready);
        loop {
            let found = hosts.borrow_and_update().as_ref().and_then(|host| {
                Some((opening(host, &folder.journal())?.tunnel, host.status.control_planes.clone()))
            });
            let mut health = Health::Ready;
            match found {
                Some((tunnel, control_planes)) => {
                    let system = system.clone();
                    if let Ok(Err(error)) =
                        spawn_blocking(move || files::update_control_planes(&system, &control_planes)).await
                    {
                        tracing::warn!("cannot pass on the addresses of the control planes: {error:#}");
                    }
                    if tunnel.is_control_plane {
                        probe = probe.or_else(|| {
                            Probe::new((Ipv4Addr::LOCALHOST, tunnel.api_server_port).into()).ok()
                        });
                    }
                    if let Some(probe) = &probe {
                        health = probe.ask().await;
                    }
                }
                None => probe = None,
            }
            // Each change is a write, so one slow answer is not worth telling.
            if (health == last || health == Health::Ready)
                && std::mem::replace(&mut *self.complaint.lock(), health.complaint()) != health.complaint()
            {
                news.notify_one();
            }
            last = health;
            let pause = if folder
                .journal()
                .run
                .is_some_and(|run| run.phase == RunPhase::Running || run.site.is_some())
            {
                LOOK_EVERY
            } else {
                Duration::MAX
            };
            let _ = timeout(pause, hosts.changed()).await;
        }
    }
}

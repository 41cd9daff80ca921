//! The agent replaces its own program, on an order in its Host.

mod fetch;
mod record;
mod saved_state;
pub mod trial;

use std::{
    fs::File,
    future::pending,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::anyhow;
use kube::Client;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::sleep,
};

pub use self::fetch::tidy;
use self::{
    fetch::Failure,
    record::{Phase, Record},
};
use super::state::folder::Folder;
use crate::{
    api::{
        host::Host,
        update::{BinaryReport, UpdateOrder, UpdateState},
    },
    crypto::{digest::sha256, private_file::remove_file},
    k8s::{
        backoff::Backoff,
        error::{explain, for_a_report},
    },
};

/// For so long, the answer may be from a replica of the last release.
const ROLLOUT: Duration = Duration::from_secs(20);
const NO_GATEWAY: &str = "it does not report to the gateway; run `hostgate host handover --gateway`";

/// Only `hostgate agent` has these. A program that embeds the agent is not the gateway's to replace.
#[derive(Clone)]
pub struct Settings {
    pub program: PathBuf,
    /// Why it must not be replaced.
    pub refusal: Option<&'static str>,
}

pub struct Updater<'a> {
    settings: Option<&'a Settings>,
    state_dir: &'a Path,
    folder: &'a Folder,
    digest: Option<String>,
    memory: Mutex<Memory>,
    /// The order that is yet to be carried out.
    order: watch::Sender<Option<UpdateOrder>>,
    pub news: Notify,
}

#[derive(Default)]
struct Memory {
    record: Option<Record>,
    /// Why the binary cannot be had.
    failure: Option<String>,
    /// Both as of the last report, and only while that was accepted.
    gateway: Option<Client>,
    is_linked: bool,
}

impl<'a> Updater<'a> {
    pub async fn new(settings: Option<&'a Settings>, state_dir: &'a Path, folder: &'a Folder) -> Self {
        let own = || File::open("/proc/self/exe").and_then(sha256).ok();
        let digest = if settings.is_some() { spawn_blocking(own).await.ok().flatten() } else { None };
        let mut record = Record::read(state_dir);
        // The end of a trial could not be written. What it saved is older than what this agent is about to do.
        let is_left_over =
            |it: &&mut Record| matches!(it.phase, Phase::Due | Phase::Trying) && !trial::is_on_trial();
        if let Some(record) = record.as_mut().filter(is_left_over) {
            record.saved.clear();
            record.note_an_interruption();
            let _ = record.write(state_dir).or_else(|_| remove_file(&Record::path(state_dir)));
        }
        let memory = Mutex::new(Memory { record, ..Memory::default() });
        Self {
            settings,
            state_dir,
            folder,
            digest,
            memory,
            order: watch::Sender::default(),
            news: Notify::new(),
        }
    }

    fn refusal(&self) -> Option<&'static str> {
        let has_a_gateway =
            self.folder.state().credentials().current.is_none_or(|it| it.endpoint.is_gateway());
        self.settings?.refusal.or((!has_a_gateway).then_some(NO_GATEWAY))
    }

    pub fn report(&self) -> Option<BinaryReport> {
        let memory = self.memory.lock();
        let mut update = memory.record.as_ref().map(Record::progress);
        if let Some((update, why)) = update.as_mut().zip(memory.failure.clone()) {
            update.state = UpdateState::UpdateFailed;
            update.message = Some(why);
        }
        Some(BinaryReport { digest: self.digest.clone()?, refusal: self.refusal().map(Into::into), update })
    }

    pub fn note_a_failed_report(&self) {
        self.memory.lock().gateway = None;
        self.change(|record| record.iter_mut().for_each(|record| record.note_a_report(false)));
    }

    /// Takes the Host that a report returned, and the client that has sent it.
    pub fn offer(&self, host: &Host, gateway: Option<Client>) {
        if self.digest.is_none() || self.refusal().is_some() || trial::is_on_trial() {
            return;
        }
        self.memory.lock().gateway = gateway;
        self.memory.lock().is_linked = host.is_linked();
        let order = host.spec.update.as_ref();
        let record = self.change(|record| {
            record.iter_mut().for_each(|record| record.note_a_report(true));
            if record.as_ref().map(|record| &record.order) != order {
                *record = order.cloned().map(Record::new);
            }
            if let Some(record) = record.as_mut().filter(|it| Some(&it.order.digest) == self.digest.as_ref())
            {
                record.phase = Phase::Done;
            }
        });
        let due = record.filter(|record| record.phase == Phase::Wanted).map(|record| record.order);
        self.order.send_if_modified(|known| std::mem::replace(known, due.clone()) != due);
    }

    fn change(&self, change: impl FnOnce(&mut Option<Record>)) -> Option<Record> {
        let mut memory = self.memory.lock();
        let before = memory.record.clone();
        change(&mut memory.record);
        if memory.record != before {
            memory.failure = None;
            // On a full disk the update stops by itself, at its download or its trial.
            let _ = match &memory.record {
                Some(record) => record.write(self.state_dir),
                None => remove_file(&Record::path(self.state_dir)),
            };
            self.news.notify_one();
        }
        memory.record.clone()
    }

    /// Whether the order that this program is being tried for has been withdrawn or replaced.
    pub fn is_tried_in_vain(&self, host: &Host) -> bool {
        let tried = self.memory.lock().record.as_ref().map(|record| record.order.digest.clone());
        trial::is_on_trial()
            && tried.is_some_and(|tried| host.spec.update.as_ref().is_none_or(|it| it.digest != tried))
    }

    /// Carries out each order. It ends only with the process.
    pub async fn run(&self, may_restart: impl Fn() -> bool) {
        let Some(Settings { program, .. }) = self.settings else { return pending().await };
        let mut orders = self.order.subscribe();
        loop {
            let order = orders.borrow_and_update().clone();
            let work = async {
                match order {
                    Some(order) => self.carry_out(&order, program, &may_restart).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                () = work => {}
                _ = orders.changed() => {}
            }
            if self.order.borrow().is_none() {
                let _ = fetch::tidy(program, None);
            }
        }
    }

    async fn carry_out(&self, order: &UpdateOrder, program: &Path, may_restart: impl Fn() -> bool) {
        let started = Instant::now();
        let mut outage = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        // Each try may download it all again.
        let mut refusal = Backoff::new(Duration::from_secs(10), Duration::from_hours(6));
        loop {
            let gateway = self.memory.lock().gateway.clone();
            let outcome = match &gateway {
                Some(gateway) => fetch::stage(gateway, program, &order.digest).await,
                None => Err(Failure::Passing(anyhow!("the gateway is out of reach"))),
            };
            let error = match outcome {
                Ok(()) if may_restart() => self.start_the_trial(program),
                Err(Failure::Lasting(error)) => error,
                Err(Failure::NotServed) if started.elapsed() > ROLLOUT => {
                    anyhow!("the gateway does not serve the ordered binary")
                }
                waiting => {
                    if let Err(Failure::Passing(error)) = waiting {
                        tracing::debug!("the update waits: {}", explain(&error));
                    }
                    sleep(outage.next()).await;
                    continue;
                }
            };
            tracing::warn!("cannot update the agent: {}", explain(&error));
            self.memory.lock().failure = Some(for_a_report(&error));
            self.news.notify_one();
            sleep(refusal.next()).await;
        }
    }

    /// It returns only an error.
    fn start_the_trial(&self, program: &Path) -> anyhow::Error {
        let memory = self.memory.lock();
        let due = memory.record.clone().map(|it| Record {
            phase: Phase::Due,
            needs_a_link: memory.is_linked,
            ..it
        });
        match self
            .folder
            .check_writable()
            .map_err(anyhow::Error::msg)
            .and(due.map_or(Ok(()), |it| it.write(self.state_dir)))
        {
            Ok(()) => trial::restart(program),
            Err(error) => error,
        }
    }
}

//! Takes the steps that `decide` chooses, and tells the reports how they went.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    cloud_config::{self, Variables},
    decide::{Facts, JobStep, admits_plans, decide},
    logs::{Logs, Sources},
    pace::{self, Outlook},
    registration, tunnel,
    upkeep::{self, Keeper},
    work::Worker,
};
use crate::{
    agent::{
        job::journal::{AppliedPlan, Bootstrap, Journal},
        node::{
            check::{self, Finding},
            route::main_address,
            system::System,
        },
        site::door::Opening,
        state::folder::Folder,
    },
    api::{
        host::Host,
        machine::{self, AgentReport, Run, RunPhase},
        subject::ObjectKey,
    },
    crypto::seal::{Key, Purpose},
    k8s::{
        backoff::Backoff,
        error::{explain, for_a_report},
    },
};

const SURVEY_EVERY: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub struct Settings {
    pub run_bootstrap: bool,
    /// What cleans, without `cleanup`.
    pub kubeadm: PathBuf,
    pub cleanup: Option<PathBuf>,
    pub time_limit: Duration,
    pub upkeep: upkeep::Settings,
}

pub struct Machine<'a> {
    settings: Settings,
    folder: &'a Folder,
    worker: Worker,
    key: Key,
    /// As the last report returned it.
    host: watch::Sender<Option<Host>>,
    memory: Mutex<Memory>,
    logs: Logs,
    tunnel: tunnel::Watcher,
    /// Held while the provisioner or a cleaning runs.
    turn: tokio::sync::Mutex<()>,
    keeper: Keeper,
    /// There is something to report at once.
    pub news: Notify,
}

/// What a restart may forget.
struct Memory {
    free_since: Instant,
    /// The last claim whose data was awaited, and since when.
    claim: Option<(String, Instant)>,
    /// The id of the order that last failed, and why.
    failure: Option<(String, String)>,
    /// What the box lacked when the agent last looked, and when that was.
    survey: Option<(check::Facts, Instant)>,
}

impl<'a> Machine<'a> {
    pub fn open(settings: Settings, system: System, state_dir: &Path, folder: &'a Folder) -> Result<Self> {
        let state_dir = state_dir.canonicalize().context("cannot find the state folder")?;
        let cleanup = settings.cleanup.as_ref().map(std::path::absolute).transpose()?;
        let worker = Worker::new(system, state_dir, settings.kubeadm.clone(), cleanup, settings.time_limit);
        if folder.journal().running_bootstrap().is_some_and(|run| !run.outlives_agent) {
            let outcome = worker.judge_interrupted(folder).map_err(|error| for_a_report(&error));
            folder.record_eventually(|journal| journal.end_run(outcome, worker.distributions()));
        }
        Ok(Self {
            worker,
            settings,
            folder,
            key: Key::generate()?,
            host: watch::Sender::default(),
            memory: Mutex::new(Memory {
                free_since: Instant::now(),
                claim: None,
                failure: None,
                survey: None,
            }),
            logs: Logs::default(),
            tunnel: tunnel::Watcher::default(),
            turn: tokio::sync::Mutex::default(),
            keeper: Keeper::default(),
            news: Notify::new(),
        })
    }

    /// The key that this process opens all sealed text with.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// `None` before the first report.
    fn ask<T>(&self, question: impl FnOnce(&Facts) -> T) -> Option<T> {
        let host = self.host.borrow();
        Some(question(&Facts {
            host: host.as_ref()?,
            journal: &self.folder.journal(),
            sealing_key: self.key.public(),
            consents: self.settings.run_bootstrap,
            has_own_cleanup: self.settings.cleanup.is_some(),
        }))
    }

    fn step(&self) -> JobStep {
        self.ask(decide).unwrap_or(JobStep::Rest)
    }

    pub fn report(&self) -> AgentReport {
        let (journal, failure) = (self.folder.journal(), self.memory.lock().failure.clone());
        let (cleaned, cleanup_error) = match self.step() {
            JobStep::Cleaned(id) => (Some(id), None),
            JobStep::CannotClean(why) => (None, Some(why.into())),
            JobStep::UndoRun(id) | JobStep::UndoPlan(id) | JobStep::Dismiss(id) => {
                (None, failure.filter(|(failed, _)| *failed == id).map(|(_, why)| why))
            }
            _ => (None, None),
        };
        AgentReport {
            node: self.keeps_a_node().then(|| self.upkeep().upkeep().report()),
            findings: if self.is_free() { self.findings() } else { Vec::new() },
            runs_bootstrap: self.settings.run_bootstrap,
            cleans: self.settings.cleanup.is_some(),
            attempted_plan: journal.attempted_plan,
            sealing_key: Some(self.key.public().into()),
            // Data must not be promised to an id that a restart would lose.
            disk: self.folder.error().is_none().then_some(journal.disk),
            main_address: main_address().map(|address| address.to_string()),
            runs_sites: self.settings.run_bootstrap && self.worker.can_run_a_site(),
            lasting_address: journal
                .run
                .as_ref()
                .and_then(|run| Some(run.site.as_ref()?.address?.to_string())),
            api_server_error: self.tunnel.api_server_error(),
            log: self.logs.answer(),
            run: journal.run.map(|Bootstrap { id, phase, message, .. }| Run { id, phase, message }),
            last_run_failed: journal.last_run_failed,
            found_nothing: cleaned.is_some() && cleaned == journal.dismissed,
            cleaned,
            cleanup_error,
            ..AgentReport::default()
        }
    }

    /// What the link's streams may be for.
    pub fn opening(&self) -> Option<Opening> {
        self.ask(|facts| tunnel::opening(facts.host, facts.journal))?
    }

    fn is_free(&self) -> bool {
        self.settings.run_bootstrap && self.folder.journal().run.is_none()
    }

    fn findings(&self) -> Vec<machine::Finding> {
        let foreign = self.worker.trace().and_then(|trace| Finding::foreign(&trace.to_string()));
        let state_disk = self.folder.error().and_then(|error| Finding::state_disk(&error));
        let others = self.memory.lock().survey.as_ref().map(|(facts, _)| check::judge(facts));
        foreign.iter().chain(&state_disk).chain(others.iter().flatten()).map(Finding::for_a_report).collect()
    }

    /// Looks at a free box, if that is due. A disk that hangs holds up no report.
    pub async fn survey(&self) {
        if !self.is_free() {
            self.memory.lock().survey = None;
        } else if self.memory.lock().survey.as_ref().is_none_or(|(_, at)| at.elapsed() > SURVEY_EVERY) {
            let system = self.worker.system.clone();
            if let Ok(facts) = tokio::task::spawn_blocking(move || check::Facts::of(&system)).await {
                // A trace is looked for at each report, and says more than a process.
                let running = facts.running.clone().filter(|_| facts.trace.is_none());
                self.memory.lock().survey =
                    Some((check::Facts { trace: None, running, ..facts }, Instant::now()));
            }
        }
    }

    /// Whether the Host's Machine has built this box, and is not being deleted.
    fn runs_a_live_machine(&self) -> bool {
        let is_alive = |Facts { host, journal, .. }: &Facts| {
            let run = journal.run.as_ref().filter(|run| run.phase == RunPhase::Succeeded);
            host.spec.cleanup.is_none()
                && run.zip(host.spec.machine.as_ref()).is_some_and(|(a, b)| a.id == b.id)
        };
        self.ask(is_alive) == Some(true)
    }

    async fn keep_surveying(&self) {
        let mut hosts = self.host.subscribe();
        while hosts.changed().await.is_ok() {
            self.survey().await;
        }
    }

    /// Once for each start of the agent, and for each Machine.
    async fn settle_registrations(&self) {
        loop {
            self.until(|_| self.runs_a_live_machine()).await;
            let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
            while self.runs_a_live_machine() {
                match registration::settle(&self.worker.system, || self.runs_a_live_machine()).await {
                    Ok(true) => self.until(|_| !self.runs_a_live_machine()).await,
                    // The site's API server is often not up yet.
                    Ok(false) | Err(_) => sleep(backoff.next()).await,
                }
            }
        }
    }

    fn upkeep(&self) -> upkeep::Context<'_> {
        let Self { settings, worker, folder, news, .. } = self;
        upkeep::Context { settings: &settings.upkeep, worker, system: &worker.system, folder, news }
    }

    fn keeps_a_node(&self) -> bool {
        self.settings.run_bootstrap && upkeep::is_a_node(&self.folder.journal(), &self.worker.system)
    }

    async fn keep_up(&self) {
        let is_cleaning = |step: &JobStep| matches!(step, JobStep::UndoRun(_));
        let is_wanted = || self.keeps_a_node() && !is_cleaning(&self.step());
        self.keeper.run(&self.upkeep(), is_wanted, || self.until(is_cleaning)).await;
    }

    /// An agent that can no longer report must still finish an upgrade, and renew the site's certificates.
    pub async fn finish_upkeep(&self) {
        self.keeper.until_at_rest().await;
    }

    /// Takes the Host that a report returned.
    pub fn offer(&self, host: &Host) {
        // A daemon that a job has started may write to its output for ever.
        self.worker.trim_output();
        let before = self.step();
        self.host.send_replace(Some(host.clone()));
        if self.keeps_a_node() && upkeep::take_order(&self.upkeep(), host) {
            self.keeper.wake();
        }
        match self.step() {
            // This cannot wait for a run under way.
            JobStep::Dismiss(id) => drop(self.dismiss(&id)),
            step if step == before => {}
            JobStep::Await(id) => {
                let claim = &mut self.memory.lock().claim;
                *claim = claim.take().filter(|(known, _)| *known == id).or(Some((id, Instant::now())));
            }
            JobStep::CannotRun(why) => tracing::warn!("not running the Machine's bootstrap data: {why}"),
            JobStep::CannotClean(why) => {
                tracing::warn!("not cleaning: {why}");
                self.news.notify_one();
            }
            JobStep::Cleaned(_) => self.news.notify_one(),
            JobStep::Rest
            | JobStep::Run(_)
            | JobStep::Resume(_)
            | JobStep::UndoRun(_)
            | JobStep::UndoPlan(_) => {}
        }
    }

    /// The longest that the next report may wait.
    pub fn pace(&self) -> Duration {
        let (step, memory) = (self.step(), self.memory.lock());
        let claim = memory.claim.as_ref().filter(|_| matches!(step, JobStep::Await(_)));
        let outlook = self.ask(|facts| Outlook {
            is_free: facts.consents && facts.journal.run.is_none(),
            free_for: memory.free_since.elapsed(),
            claimed_for: claim.map(|(_, since)| since.elapsed()),
            expected_until: facts.host.status.machine_expected_until,
            received_at: facts.host.received_at(),
        });
        if outlook.is_some_and(pace::is_eager) { pace::QUICK_INTERVAL } else { Duration::MAX }
    }

    #[cfg(test)]
    pub fn let_time_pass(&self, time: Duration) {
        let mut memory = self.memory.lock();
        memory.free_since -= time;
        memory.claim.iter_mut().for_each(|(_, since)| *since -= time);
    }

    pub fn admits_plans(&self) -> bool {
        self.ask(admits_plans) == Some(true)
    }

    /// Whether `--adopt` counts. After a cleaning it does not, until the agent has once run without it.
    pub fn admits_adoption(&self, is_asked: bool) -> bool {
        self.folder.record_eventually(|journal| journal.is_adoption_spent &= is_asked);
        is_asked && !self.folder.journal().is_adoption_spent
    }

    /// Whether no job would lose its outcome with this process.
    pub fn allows_a_restart(&self) -> bool {
        let is_cleaning = matches!(self.step(), JobStep::UndoRun(_)) && self.memory.lock().failure.is_none();
        self.turn.try_lock().is_ok() && !is_cleaning && self.folder.journal().allows_a_restart()
    }

    /// While this is held, no cleaning starts.
    pub async fn turn(&self) -> impl Sized {
        self.turn.lock().await
    }

    /// Takes each step as it comes due, for ever.
    pub async fn run(&self) {
        let system = &self.worker.system;
        let sources = Sources {
            system: system.clone(),
            bootstrap_output: self.worker.bootstrap_output(),
            upkeep_output: self.worker.upkeep_output(),
            consents: self.settings.run_bootstrap,
        };
        let mut hosts = self.host.subscribe();
        hosts.mark_changed();
        tokio::join!(
            self.take_steps(),
            self.keep_surveying(),
            self.keep_up(),
            self.settle_registrations(),
            self.logs.serve(sources, hosts.clone(), &self.news),
            self.tunnel.run(system, self.folder, hosts, &self.news),
        );
    }

    async fn take_steps(&self) {
        if self.folder.journal().run.is_some() {
            self.worker.repeat_boot_commands().await;
        }
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(5));
        loop {
            let step = self.step();
            let retry_in = match self.take(&step).await {
                Some(Err(_)) => backoff.next(),
                _ => Duration::MAX,
            };
            if timeout(retry_in, self.until(|now| *now != step)).await.is_ok() {
                backoff.reset();
            }
        }
    }

    /// Takes the step that is due, if any. Data is sealed to a new process only after its first report, so this
    /// waits for that, and reports must go on meanwhile.
    pub async fn run_once(&self) -> Option<Result<(), String>> {
        if timeout(pace::EAGER_FOR, self.until(|now| !matches!(now, JobStep::Await(_)))).await.is_err() {
            return Some(Err(
                "a Machine has claimed this Host, and its data has not come; is hostgate up?".into()
            ));
        }
        self.take(&self.step()).await
    }

    pub fn has_work(&self) -> bool {
        !matches!(self.step(), JobStep::Rest | JobStep::CannotRun(_))
    }

    async fn until(&self, is_reached: impl Fn(&JobStep) -> bool) {
        let mut hosts = self.host.subscribe();
        while !is_reached(&self.step()) && hosts.changed().await.is_ok() {}
    }

    /// `None` if there is nothing to do or to tell.
    async fn take(&self, step: &JobStep) -> Option<Result<(), String>> {
        tokio::select! {
            outcome = self.do_job(step) => outcome,
            never = self.worker.limit_output() => match never {},
        }
    }

    async fn do_job(&self, step: &JobStep) -> Option<Result<(), String>> {
        Some(match step {
            JobStep::Rest | JobStep::Await(_) | JobStep::CannotRun(_) => return None,
            JobStep::Run(id) => self.bootstrap(id).await,
            JobStep::Resume(id) => self.see_through(id, self.worker.await_bootstrap(self.folder)).await,
            JobStep::UndoRun(id) => self.conclude(id, self.undo_run(id).await),
            JobStep::UndoPlan(id) => {
                let _turn = self.turn().await;
                // The order may have been withdrawn while the provisioner ran.
                (self.step() == *step).then_some(())?;
                self.conclude(id, self.undo_plan(id).await)
            }
            JobStep::Dismiss(id) => self.dismiss(id),
            JobStep::CannotClean(why) => Err((*why).into()),
            JobStep::Cleaned(_) => Ok(()),
        })
    }

    async fn bootstrap(&self, id: &str) -> Result<(), String> {
        let host = self.host.borrow().clone().ok_or("no report has been answered")?;
        if let Err(error) = self.folder.record(|journal| journal.run = Some(Bootstrap::new(id))) {
            tracing::warn!("cannot begin the bootstrap: {}", explain(&error));
            return Err(for_a_report(&error));
        }
        tracing::info!(id, "running the bootstrap data");
        self.news.notify_one();
        self.see_through(id, self.carry_out(id, &host)).await
    }

    /// Records how a bootstrap ends.
    async fn see_through(&self, id: &str, run: impl Future<Output = Result<()>>) -> Result<(), String> {
        let outcome = tokio::select! {
            outcome = run => outcome.map_err(|error| for_a_report(&error)),
            () = self.until(|now| matches!(now, JobStep::UndoRun(_))) => Err("it was ended by the order to clean".into()),
        };
        self.worker.trim_output();
        while let Err(error) =
            self.folder.record(|journal| journal.end_run(outcome.clone(), self.worker.distributions()))
        {
            tracing::warn!("cannot record how the bootstrap ended: {}", explain(&error));
            self.news.notify_one();
            sleep(Duration::from_secs(5)).await;
        }
        self.worker.remove_script();
        self.keeper.wake();
        match &outcome {
            Ok(()) => tracing::info!(id, "the bootstrap succeeded"),
            Err(why) => tracing::warn!(id, "the bootstrap failed, and will not be repeated: {why}"),
        }
        self.news.notify_one();
        outcome
    }

    async fn carry_out(&self, id: &str, host: &Host) -> Result<()> {
        const REFUSED: &str = "the bootstrap data is refused, and nothing was changed";
        let (given, key) = (host.status.bootstrap.as_ref().context(REFUSED)?, ObjectKey::of(host));
        let data =
            self.key.open(&key, Purpose::Bootstrap { id }, &given.sealed.ciphertext).context(REFUSED)?;
        let version = given.kubernetes_version.as_ref();
        let kubernetes_version = version.and_then(|version| version.trim_start_matches('v').parse().ok());
        let main = main_address().and_then(|main| if let IpAddr::V4(v4) = main { Some(v4) } else { None });
        let lasting = given.site.as_ref().and_then(|site| Some(site.address?.addr()));
        let variables = Variables { host: key, local_ipv4: lasting.or(main), kubernetes_version };
        let config = tokio::task::spawn_blocking(move || cloud_config::parse(&data, &variables)).await;
        let config = config.map_err(|_| anyhow!(REFUSED))?.context(REFUSED)?;
        self.worker.bootstrap(config, host, given.clone(), self.folder).await
    }

    async fn undo_run(&self, id: &str) -> Result<()> {
        tracing::info!(id, "cleaning up after the Machine");
        let _turn = self.keeper.turn().await;
        self.worker.undo_run(&self.folder.journal().run.context("no run has begun")?).await?;
        self.finish(id, |journal| journal.run = None)
    }

    async fn undo_plan(&self, id: &str) -> Result<()> {
        tracing::info!(id, "cleaning up after the plan");
        self.worker.undo_plan().await?;
        self.finish(id, |journal| {
            journal.attempted_plan = None;
            journal.applied = AppliedPlan::default();
            journal.is_adoption_spent = true;
        })
    }

    fn dismiss(&self, id: &str) -> Result<(), String> {
        self.conclude(id, self.finish(id, |journal| journal.dismissed = Some(id.into())))
    }

    fn finish(&self, id: &str, forget: impl FnOnce(&mut Journal)) -> Result<()> {
        self.folder.record(|journal| {
            forget(journal);
            journal.finished.push(id.into());
        })
    }

    /// Makes known how a try to obey an order ended.
    fn conclude(&self, id: &str, outcome: Result<()>) -> Result<(), String> {
        let (outcome, mut memory) = (outcome.map_err(|error| for_a_report(&error)), self.memory.lock());
        let failure = outcome.clone().err().map(|why| (id.into(), why));
        match &outcome {
            Ok(()) => {
                tracing::info!(id, "nothing that the cleanup order names is left");
                memory.free_since = Instant::now();
            }
            Err(_) if failure == memory.failure => return outcome,
            Err(why) => tracing::warn!(id, "the cleaning failed, and will be tried again: {why}"),
        }
        memory.failure = failure;
        self.news.notify_one();
        outcome
    }
}

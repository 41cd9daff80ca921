//! Carries out the actions of the lifecycle, and tells it what came of them.

use std::{path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{sync::Notify, time::Instant};

use super::{
    background::{Patience, Tasks},
    bootstrap::Bootstrap,
    gateway,
    handover::{self, Follower},
    keys::{self, Keys},
    lifecycle::{self, Action, Answer, Event, Facts, Lifecycle, Receipt, Reply, Request, Wait},
    link::LinkHooks,
    request,
    send::Connections,
};
use crate::{
    agent::{
        error::{AgentError, Kind, fatal},
        facts::{host_name, name_for},
        settings::Agent,
        state::{
            folder::Folder,
            identity::{Credential, Credentials, KeyHandle},
        },
        update::trial,
    },
    api::{
        host::{Host, Report},
        text::printable,
    },
    crypto::seal::Key,
    k8s::error::explain,
};

/// Reports with the host's own certificate, and gets a new one when the answers call for it.
pub struct Driver<'a> {
    agent: &'a Agent,
    folder: &'a Folder,
    bootstrap_path: Option<&'a Path>,
    runs_once: bool,
    keys: Keys,
    connections: Connections,
    new_key: Tasks<(), KeyHandle>,
    /// By name.
    requests: Tasks<String, Answer>,
    lifecycle: Lifecycle,
    handovers: handover::Store,
    /// While the own server fails, and there is a handover.
    follower: Option<Follower>,
    /// Why the last handover could not be stored.
    handover_error: Option<String>,
    /// Why it has not been followed to the cluster's other door.
    door_error: Option<String>,
    clock_error: Option<String>,
    /// Told when the next report should not wait for its interval.
    news: Arc<Notify>,
    started: Instant,
    /// The problems that are logged already, and still last.
    logged: Vec<String>,
}

impl<'a> Driver<'a> {
    pub fn new(
        agent: &'a Agent,
        folder: &'a Folder,
        bootstrap_path: Option<&'a Path>,
        runs_once: bool,
        hooks: LinkHooks,
    ) -> Result<Self, AgentError> {
        let (keys, mut credentials) = (Keys::new(agent.tpm.as_deref()), folder.state().credentials());
        if keys.has_tpm() {
            credentials.drop_unused_software_key();
        }
        if let Some(current) = &credentials.current
            && let Some(chosen) = &agent.name
            && host_name(Some(chosen))? != current.host.name
        {
            return Err(Kind::Fatal.because(format!(
                "the state folder belongs to the Host {}; drop --name, or use another --state-dir",
                current.host
            )));
        }
        Ok(Self {
            agent,
            folder,
            bootstrap_path,
            runs_once,
            keys,
            connections: if runs_once {
                Connections::default()
            } else {
                Connections::with_links(hooks.clone())
            },
            new_key: Tasks::default(),
            requests: Tasks::default(),
            lifecycle: Lifecycle::new(credentials, agent.cert_lifetime),
            handovers: handover::Store::open(&agent.state_dir),
            follower: None,
            handover_error: None,
            door_error: None,
            clock_error: None,
            news: hooks.news,
            started: Instant::now(),
            logged: Vec::new(),
        })
    }

    /// With the host's own certificate, once that has reported.
    pub fn client(&self) -> Option<kube::Client> {
        self.connections.client(&self.folder.state().credentials().current?)
    }

    /// Reports to the host's own server or, if its Host is gone there or it keeps failing, to that of a handover.
    pub async fn report(&mut self, report: &Report) -> Result<Host, AgentError> {
        // What it stores may yet be put back.
        if trial::is_on_trial() {
            return self.run_round(report).await;
        }
        let failure = match self.run_round(report).await {
            Ok(host) => {
                self.handovers.note_success();
                self.follow_a_rotation().await;
                return Ok(self.change_the_door(report).await.unwrap_or(host));
            }
            Err(failure) => failure,
        };
        let Some(handover) = self.handover().cloned() else { return Err(failure) };
        if !self.handovers.note_failure(failure.kind, Timestamp::now()) {
            return Err(failure);
        }
        match self.follow(&handover, report).await {
            Ok(host) => Ok(host),
            Err(there) => {
                // A Host that is gone here may yet arrive there, for as long as the token lasts.
                let may_arrive = failure.kind == Kind::Fatal && there.kind != Kind::Unauthorized;
                let (kind, server) =
                    (if may_arrive { there.kind } else { failure.kind }, &handover.to.cluster.server);
                let message =
                    format!("{}; and at {server}, from the handover: {}", failure.message, there.message);
                Err(kind.because(printable(&message, 3000)))
            }
        }
    }

    async fn follow(&mut self, handover: &handover::Handover, report: &Report) -> Result<Host, AgentError> {
        let Lifecycle { credentials, lifetime_seconds, .. } = &self.lifecycle;
        let follower = Follower::resume(self.follower.take(), handover, credentials, *lifetime_seconds);
        let attempt = self.follower.insert(follower).try_once(&handover.to, &self.keys, report).await;
        let (credential, host) = attempt.map_err(|failure| failure.at(&handover.to.cluster))?;
        self.switch_to(credential).await;
        Ok(host)
    }

    /// Follows a handover to the cluster's other door. Until that works, the old one stays in use.
    async fn change_the_door(&mut self, report: &Report) -> Option<Host> {
        let current = self.lifecycle.credentials.current.as_ref()?;
        let Some(handover) = self.handover().filter(|it| it.changes_the_door_of(&current.endpoint)).cloned()
        else {
            self.follower = None;
            self.door_error = None;
            return None;
        };
        let followed = self.follow(&handover, report).await;
        let server = &handover.to.cluster.server;
        self.door_error =
            followed.as_ref().err().map(|it| format!("cannot change over to {server} yet: {}", it.message));
        followed.ok()
    }

    /// Trusts only the gateway's new CA, once it has named it.
    async fn follow_a_rotation(&mut self) -> Option<()> {
        let current = self.lifecycle.credentials.current.as_ref()?;
        let new = gateway::after_a_rotation(&current.endpoint, &self.connections.authority(current)?)?;
        tracing::info!("the gateway has a new CA");
        let (old, left_behind) = (current.endpoint.clone(), self.bootstrap_fingerprint().await);
        let Credentials { current, next, .. } = &mut self.lifecycle.credentials;
        current
            .iter_mut()
            .chain(next)
            .filter(|held| held.endpoint == old)
            .for_each(|held| held.endpoint = new.clone());
        self.handovers.follow_a_rotation(&old, &new);
        self.store_new_endpoint(left_behind);
        Some(())
    }

    async fn bootstrap_fingerprint(&self) -> Option<String> {
        self.read_bootstrap_file().await.ok().map(|file| file.fingerprint())
    }

    /// `left_behind` is the bootstrap kubeconfig that still names the old one.
    fn store_new_endpoint(&self, left_behind: Option<String>) {
        self.folder.update_eventually(|state| {
            state.set_credentials(&self.lifecycle.credentials);
            state.outdated_bootstrap = left_behind.or(state.outdated_bootstrap.take());
        });
        // A link opens with the next report.
        self.news.notify_one();
    }

    /// The handover that this host would follow.
    pub fn handover(&self) -> Option<&handover::Handover> {
        let Credentials { current, next, .. } = &self.lifecycle.credentials;
        self.handovers.for_credential(current.as_ref().or(next.as_ref())?)
    }

    /// Stores the handover that the answer to a report holds. Returns whether it is new.
    pub async fn take_handover(&mut self, host: &Host, key: &Key) -> bool {
        let Some(current) = &self.lifecycle.credentials.current else { return false };
        // A rollback would drop what it has confirmed.
        if trial::is_on_trial() {
            return false;
        }
        let taken = self.handovers.take(host, key, current).await;
        self.handover_error =
            taken.as_ref().err().map(|error| format!("cannot store the handover: {}", explain(error)));
        taken
            .ok()
            .flatten()
            .inspect(|new| tracing::info!(server = new.to.cluster.server, "stored a handover"))
            .is_some()
    }

    async fn switch_to(&mut self, credential: Credential) {
        tracing::info!(server = credential.endpoint.server, "followed the handover");
        let Credentials { current, next, .. } = &self.lifecycle.credentials;
        // With an old certificate, the token may still be needed once the old CA is withdrawn.
        let has_used_token =
            current.iter().chain(next).all(|held| held.certificate != credential.certificate);
        let left_behind = self.bootstrap_fingerprint().await;
        self.lifecycle.switch_to(credential);
        self.store_new_endpoint(left_behind);
        if has_used_token && self.folder.error().is_none() {
            self.handovers.remove();
        }
        self.handovers.note_success();
        self.follower = None;
    }

    /// A single run has no later round to pick up the TPM's work.
    fn patience(&self, can_report: bool) -> Patience {
        if can_report && !self.runs_once { Patience::Brief } else { Patience::UntilDone }
    }

    /// Runs one round of the lifecycle.
    async fn run_round(&mut self, report: &Report) -> Result<Host, AgentError> {
        let name = name_for(self.agent);
        let mut facts = Facts {
            bootstrap: self.read_bootstrap().await,
            name,
            uptime: Duration::ZERO,
            wants_new_key: false,
            has_handover: self.handover().is_some(),
            is_on_trial: trial::is_on_trial(),
        };
        let (mut event, mut accepted) = (Event::Start, None);
        let outcome = loop {
            facts.uptime = self.started.elapsed();
            let (lifecycle, action) = lifecycle::next(self.lifecycle.clone(), &facts, event);
            let before = std::mem::replace(&mut self.lifecycle, lifecycle);
            self.log_changes(&before);
            if matches!(action, Action::Report(..) | Action::Finish(_)) {
                self.folder.update_eventually(|state| state.set_credentials(&self.lifecycle.credentials));
            }
            let patience = self.patience(accepted.is_some());
            let happened = match action {
                Action::Report(credential, wait) => {
                    let (reply, host) = self.send(&credential, wait, report).await;
                    accepted = host.or(accepted);
                    let lacks_a_tpm = self.keys.has_tpm()
                        && (credential.key.tpm_blob().is_none()
                            || accepted.as_ref().is_some_and(Host::lacks_proof));
                    let authority = self.connections.authority(&credential);
                    facts.wants_new_key = lacks_a_tpm
                        || authority.is_some_and(|named| gateway::is_by_an_earlier_ca(&credential, &named));
                    if let Reply::Accepted(Some(Receipt { at, .. })) = reply {
                        self.clock_error = gateway::clock_problem(Timestamp::now(), at)
                            .filter(|_| credential.endpoint.is_gateway());
                    }
                    Ok(Event::Reported(reply))
                }
                Action::MakeKey => self.make_key(patience).await.map(Event::KeyMade),
                Action::NameRequest(host) => {
                    request::new_name(&host).map(Event::RequestNamed).map_err(Into::into)
                }
                Action::Save => self.save().map(|()| Event::Saved),
                Action::Request(request) => {
                    self.request(request, &facts, patience).await.map(Event::Answered)
                }
                Action::Finish(outcome) => break outcome,
            };
            event = happened.unwrap_or_else(Event::Failed);
        };
        self.connections.close_unused(&self.lifecycle.credentials);
        let Credentials { current, next, .. } = &self.lifecycle.credentials;
        outcome.map_err(|failure| match next.as_ref().or(current.as_ref()) {
            Some(credential) => failure.at(&credential.endpoint),
            None => failure,
        })?;
        self.log_problems(&facts);
        accepted.ok_or_else(|| Kind::Transient.because("no report was accepted"))
    }

    async fn send(&mut self, credential: &Credential, wait: Wait, report: &Report) -> (Reply, Option<Host>) {
        let current = self.lifecycle.credentials.current.as_ref();
        let patience = self.patience(current.and_then(|current| self.connections.client(current)).is_some());
        match self.connections.get_with(&self.keys, credential, patience).await {
            Ok(_) => self.connections.send(&self.keys, credential, wait, report).await,
            Err(failure) => (Reply::Failed(failure), None),
        }
    }

    async fn make_key(&mut self, patience: Patience) -> Result<KeyHandle, AgentError> {
        if !self.keys.has_tpm() {
            return self.keys.generate();
        }
        let keys = self.keys.clone();
        self.new_key.run((), patience, async move { keys.generate() }).await
    }

    /// A file that still names the server from before a handover must never lead back there.
    async fn read_bootstrap(&self) -> Result<Bootstrap, String> {
        let mut bootstrap = self.read_bootstrap_file().await?;
        if let Some(current) = &self.lifecycle.credentials.current
            && self.folder.state().outdated_bootstrap == Some(bootstrap.fingerprint())
        {
            bootstrap.endpoint = current.endpoint.clone();
            bootstrap.namespace = current.host.namespace.clone();
        }
        Ok(bootstrap)
    }

    async fn read_bootstrap_file(&self) -> Result<Bootstrap, String> {
        let path = self.bootstrap_path.ok_or("no --bootstrap-kubeconfig is given")?;
        Bootstrap::read(path, self.agent.namespace.as_deref()).await.map_err(|error| explain(&error))
    }

    fn save(&self) -> Result<(), AgentError> {
        let saved = self.folder.update(|state| state.set_credentials(&self.lifecycle.credentials));
        saved.map_err(|error| Kind::Transient.because(error.to_string()))
    }

    async fn request(
        &mut self,
        request: Request,
        facts: &Facts,
        patience: Patience,
    ) -> Result<Answer, AgentError> {
        let is_in_tpm = request.key.tpm_blob().is_some();
        let client = match (&request.renews, &facts.bootstrap) {
            // Not the kept connection: a report that found it in use would need another, and so the TPM.
            (Some(current), _) if is_in_tpm => keys::connect(current, self.keys.open(&current.key)?).await?,
            (Some(current), _) => self.connections.get(&self.keys, current).await?.client,
            (None, Ok(bootstrap)) => bootstrap.connect().await.map_err(fatal)?,
            (None, Err(why)) => return Err(Kind::Fatal.because(why)),
        };
        let (name, key) = (request.name.clone(), self.keys.open(&request.key)?);
        let exchange = async move {
            key.check()?;
            Ok(request::create_and_wait(client, &request, &key).await?)
        };
        if !is_in_tpm {
            return exchange.await;
        }
        self.requests.retain(|begun| *begun == name);
        self.requests.run(name, patience, exchange).await
    }

    fn log_changes(&self, before: &Lifecycle) {
        let Some(current) = &self.lifecycle.credentials.current else { return };
        match &before.credentials.current {
            Some(old) if old.certificate == current.certificate && old.endpoint == current.endpoint => {}
            Some(old) if old.certificate == current.certificate => {
                tracing::info!(host = %current.host, "reporting with the bootstrap kubeconfig's new server settings");
            }
            _ => tracing::info!(host = %current.host, "reporting with a new certificate"),
        }
    }

    /// Logs each problem that does not stop the reports, once.
    fn log_problems(&mut self, facts: &Facts) {
        // A host that has joined needs no bootstrap kubeconfig, so only one that is there can be at fault.
        let unreadable =
            facts.bootstrap.as_ref().err().filter(|_| self.bootstrap_path.is_some_and(Path::exists));
        let unreadable = unreadable.map(|why| format!("ignoring the bootstrap kubeconfig: {why}"));
        let disk_error = self.folder.error();
        let others = [&self.handover_error, &self.door_error, &self.clock_error];
        let problems: Vec<String> = self
            .lifecycle
            .problems()
            .chain(unreadable)
            .chain(others.into_iter().flatten().cloned())
            .collect();
        for problem in problems.iter().filter(|problem| !self.logged.contains(problem)) {
            // The folder has logged its own.
            if !disk_error.as_ref().is_some_and(|error| problem.ends_with(error)) {
                tracing::warn!("{problem}");
            }
        }
        self.logged = problems;
    }
}

//! Carries out the actions of the lifecycle, and tells it what came of them.

use std::{path::Path, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    bootstrap::Bootstrap,
    keys::{KeyStore, SoftwareKeys},
    lifecycle::{self, Action, Answer, Event, Facts, Lifecycle, Reply, Request, Wait},
    request::{self, PATIENCE, pause_between_polls},
    send::Connections,
};
use crate::{
    agent::{
        Agent,
        facts::host_name,
        state::{Credential, Folder},
        trouble::{Kind, Trouble, fatal},
    },
    api::host::{Host, Report},
    k8s::error::explain,
};

/// Reports with the host's own certificate, and gets a new one when the answers call for it.
pub struct Driver<'a> {
    agent: &'a Agent,
    folder: &'a Folder,
    bootstrap_path: Option<&'a Path>,
    keys: Box<dyn KeyStore>,
    connections: Connections,
    lifecycle: Lifecycle,
    started: Instant,
    /// The problems that are logged already, and still last.
    logged: Vec<String>,
}

impl<'a> Driver<'a> {
    pub fn new(
        agent: &'a Agent,
        folder: &'a Folder,
        bootstrap_path: Option<&'a Path>,
    ) -> Result<Self, Trouble> {
        let credentials = folder.state().credentials();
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
            keys: Box::new(SoftwareKeys),
            connections: Connections::default(),
            lifecycle: Lifecycle::new(credentials, agent.cert_lifetime),
            started: Instant::now(),
            logged: Vec::new(),
        })
    }

    /// Runs one round of the lifecycle.
    pub async fn report(&mut self, report: &Report) -> Result<Host, Trouble> {
        let name = host_name(self.agent.name.as_deref());
        let mut facts = Facts { bootstrap: self.read_bootstrap().await, name, uptime: Duration::ZERO };
        let (mut event, mut accepted) = (Event::Start, None);
        let outcome = loop {
            facts.uptime = self.started.elapsed();
            let (lifecycle, action) = lifecycle::next(self.lifecycle.clone(), &facts, event);
            let before = std::mem::replace(&mut self.lifecycle, lifecycle);
            self.log_changes(&before);
            if matches!(action, Action::Report(..) | Action::Finish(_)) {
                self.folder.update_eventually(|state| state.set_credentials(&self.lifecycle.credentials));
            }
            let happened = match action {
                Action::Report(credential, wait) => {
                    let (reply, host) = self.send(&credential, wait, report).await;
                    accepted = host.or(accepted);
                    Ok(Event::Reported(reply))
                }
                Action::MakeKey => self.keys.generate().map(Event::KeyMade),
                Action::NameRequest(host) => {
                    request::new_name(&host).map(Event::RequestNamed).map_err(Into::into)
                }
                Action::Save => self.save().map(|()| Event::Saved),
                Action::Request(request) => self.request(&request, &facts).await.map(Event::Answered),
                Action::Finish(outcome) => break outcome,
            };
            event = happened.unwrap_or_else(Event::Failed);
        };
        self.connections.close_unused(&self.lifecycle.credentials);
        outcome?;
        self.log_problems(&facts);
        accepted.ok_or_else(|| Kind::Transient.because("no report was accepted"))
    }

    async fn read_bootstrap(&self) -> Result<Bootstrap, String> {
        let path = self.bootstrap_path.ok_or("no --bootstrap-kubeconfig is given")?;
        Bootstrap::read(path, self.agent.namespace.as_deref()).await.map_err(|error| explain(&error))
    }

    fn save(&self) -> Result<(), Trouble> {
        let saved = self.folder.update(|state| state.set_credentials(&self.lifecycle.credentials));
        saved.map_err(|error| Kind::Transient.because(error.to_string()))
    }

    async fn send(&mut self, credential: &Credential, wait: Wait, report: &Report) -> (Reply, Option<Host>) {
        let connection = match self.connections.get(&*self.keys, credential).await {
            Ok(connection) => connection,
            Err(trouble) => return (Reply::Failed(trouble), None),
        };
        if wait == Wait::Briefly {
            let silence = || (Reply::Failed(Kind::Transient.because("no answer: timed out")), None);
            return timeout(PATIENCE, connection.send(report)).await.unwrap_or_else(|_| silence());
        }
        let started = Instant::now();
        loop {
            match connection.send(report).await {
                (Reply::NotRecorded(_), _) if wait == Wait::UntilRecorded && started.elapsed() < PATIENCE => {
                    pause_between_polls(started).await
                }
                answer => return answer,
            }
        }
    }

    async fn request(&mut self, request: &Request, facts: &Facts) -> Result<Answer, Trouble> {
        let client = match (&request.renews, &facts.bootstrap) {
            (Some(current), _) => self.connections.get(&*self.keys, current).await?.client,
            (None, Ok(bootstrap)) => bootstrap.connect().await.map_err(fatal)?,
            (None, Err(why)) => return Err(Kind::Fatal.because(why)),
        };
        let key = self.keys.open(&request.key)?;
        Ok(request::follow(client, request, &*key).await?)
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
        let problems: Vec<String> = self.lifecycle.problems().chain(unreadable).collect();
        for problem in problems.iter().filter(|problem| !self.logged.contains(problem)) {
            // The folder has logged its own.
            if !disk_error.as_ref().is_some_and(|error| problem.ends_with(error)) {
                tracing::warn!("{problem}");
            }
        }
        self.logged = problems;
    }
}

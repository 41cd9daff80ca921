//! Reporting under an identity of the host's own: joining, renewing and recovering as the answers require.
//!
//! A token is used only for the first join, after the certificate has ended, or when it is a different one.
//! Otherwise a machine with a fleet's token on its disk would undo its own removal.

use std::{path::Path, time::Duration};

use tokio::time::Instant;

use super::{
    bootstrap::Bootstrap,
    request::{Answer, Requester, new_key, pause_between_polls},
    send::{Reply, Sender, validity},
};
use crate::{
    agent::{
        Agent,
        facts::host_name,
        state::{Credential, Folder, State},
        trouble::{Kind, Trouble, fatal},
    },
    api::{
        csr::MIN_LIFETIME_SECONDS,
        denial::Reason,
        host::{Host, Report},
        subject::ObjectKey,
    },
    k8s::error::explain,
};

/// How long to wait for an answer before saying so, and before a renewal lets the next report go first.
const PATIENCE: Duration = Duration::from_secs(5);
/// If a certificate is not recorded by then, its CSR is probably gone.
const RECORDING_TIMEOUT: Duration = Duration::from_secs(45);

pub struct Enrolled<'a> {
    agent: &'a Agent,
    folder: &'a Folder,
    bootstrap_path: Option<&'a Path>,
    sender: Sender,
    lifetime_seconds: i32,
    issued_at: Instant,
}

impl<'a> Enrolled<'a> {
    pub fn new(
        agent: &'a Agent,
        folder: &'a Folder,
        bootstrap_path: Option<&'a Path>,
    ) -> Result<Self, Trouble> {
        if let Some(current) = folder.state().current
            && let Some(chosen) = &agent.name
            && host_name(Some(chosen))? != current.host.name
        {
            let message = format!(
                "the state folder belongs to the Host {}; drop --name, or use another --state-dir",
                current.host
            );
            return Err(Kind::Fatal.because(message));
        }
        let lifetime_seconds =
            i32::try_from(agent.cert_lifetime.as_secs()).unwrap_or(i32::MAX).max(MIN_LIFETIME_SECONDS);
        let (sender, issued_at) = (Sender::default(), Instant::now());
        Ok(Self { agent, folder, bootstrap_path, sender, lifetime_seconds, issued_at })
    }

    pub async fn report(&mut self, report: &Report) -> Result<Host, Trouble> {
        // The new certificate goes first: if an answer was lost, it may have retired the old one already.
        if let Some(host) = self.report_with_next(report).await? {
            return Ok(host);
        }
        if let Some(current) = self.folder.state().current {
            // A token that is there while all is well is not the different one that brings a removed host back.
            let token = self.bootstrap().await.ok().filter(|token| {
                token.endpoint == current.endpoint && *self.namespace_for(token) == current.host.namespace
            });
            match self.sender.send(&current, report).await {
                Ok(Reply::Accepted(host)) => {
                    self.folder.update(|state| {
                        state.ejected = None;
                        token.inspect(|token| state.note_token(&token.digest));
                    })?;
                    return self.carry_on(&current, *host, report).await;
                }
                Ok(Reply::Withdrawn { why, .. }) => self.folder.update(|state| eject(state, why))?,
                Ok(Reply::Ended) => {}
                Err(trouble) if self.is_pointed_elsewhere(&current, &trouble).await => {}
                Err(trouble) => return Err(trouble),
            }
        }
        if self.folder.state().next.is_none_or(|next| next.certificate.is_none()) {
            self.join().await?;
            if let Some(host) = self.report_with_next(report).await? {
                return Ok(host);
            }
        }
        Err(Kind::Waiting.because("hostgate has not yet accepted the new certificate"))
    }

    /// `None` if there is no new certificate, or it cannot report.
    async fn report_with_next(&mut self, report: &Report) -> Result<Option<Host>, Trouble> {
        let Some(next) = self.folder.state().next.filter(|next| next.certificate.is_some()) else {
            return Ok(None);
        };
        let started = Instant::now();
        loop {
            match self.sender.send(&next, report).await? {
                Reply::Accepted(host) => {
                    self.folder.update(|state| (state.current, state.ejected) = (state.next.take(), None))?;
                    tracing::info!(host = %next.host, "reporting with a new certificate");
                    return Ok(Some(*host));
                }
                Reply::Withdrawn { may_be_recorded: true, .. }
                    if self.issued_at.elapsed() < RECORDING_TIMEOUT =>
                {
                    if started.elapsed() < PATIENCE {
                        pause_between_polls(started).await;
                        continue;
                    }
                }
                Reply::Ended | Reply::Withdrawn { may_be_recorded: true, .. } => {
                    self.folder.update(State::forget_request)?
                }
                Reply::Withdrawn { why, .. } => self.folder.update(|state| {
                    state.next = None;
                    if state.current.is_none() {
                        eject(state, why);
                    }
                })?,
            }
            return Ok(None);
        }
    }

    async fn carry_on(&mut self, current: &Credential, host: Host, report: &Report) -> Result<Host, Trouble> {
        if !host.received_at().zip(validity(current)).is_some_and(|(now, validity)| validity.is_due(now)) {
            return Ok(host);
        }
        let renewed = async {
            self.renew(current).await?;
            self.report_with_next(report).await
        };
        Ok(match renewed.await {
            Ok(newer) => newer.unwrap_or(host),
            Err(trouble) => {
                tracing::warn!("cannot renew the certificate yet: {}", trouble.message);
                host
            }
        })
    }

    async fn renew(&mut self, current: &Credential) -> Result<(), Trouble> {
        match self.folder.state().next {
            Some(next) if next.certificate.is_some() => return Ok(()),
            Some(next)
                if next.key != current.key
                    && next.host == current.host
                    && next.endpoint == current.endpoint => {}
            _ => {
                let next =
                    Credential { key: new_key()?, request: None, certificate: None, ..current.clone() };
                self.folder.update(|state| state.next = Some(next))?;
            }
        }
        let client = self.sender.client(current).await?;
        self.obtain(client, None).await?.map_or(Ok(()), |(_, denial)| Err(denial))
    }

    async fn join(&mut self) -> Result<(), Trouble> {
        let bootstrap = self.usable_bootstrap().await?;
        loop {
            let state = self.folder.state();
            let next = self.next_for_join(&state, &bootstrap)?;
            let has_another_key =
                state.ejected.is_none() && state.current.is_some_and(|current| current.key != next.key);
            self.folder.update(|state| state.next = Some(next))?;
            match self.obtain(bootstrap.client.clone(), Some(&bootstrap.digest)).await {
                Ok(None) => return Ok(()),
                // The renewal that the certificate's end cut short had not reached the Host.
                Ok(Some((Some(Reason::NameTaken), _))) if has_another_key => {
                    self.folder.update(|state| state.next = None)?
                }
                Ok(Some((_, denial))) => return Err(denial),
                Err(trouble) if trouble.kind == Kind::Unauthorized => {
                    return Err(Kind::Unauthorized.because(
                        "the API server does not accept the bootstrap token: it has expired, was revoked, or is \
                         another cluster's; make a new one with `hostgate token create`",
                    ));
                }
                Err(trouble) => return Err(trouble),
            }
        }
    }

    fn namespace_for<'b>(&'b self, bootstrap: &'b Bootstrap) -> &'b str {
        self.agent.namespace.as_deref().unwrap_or(&bootstrap.namespace)
    }

    /// Keeps a key that the Host may hold already, since asking for that again spends no use.
    fn next_for_join(&self, state: &State, bootstrap: &Bootstrap) -> Result<Credential, Trouble> {
        let known = state.current.as_ref().map(|current| current.host.name.as_str());
        let name = host_name(self.agent.name.as_deref().or(known))?;
        let host = ObjectKey::new(self.namespace_for(bootstrap), name);
        let held = state.next.as_ref().or(state.current.as_ref().filter(|_| state.ejected.is_none()));
        let key = held.map_or_else(new_key, |held| Ok(held.key.clone()))?;
        let begun =
            state.next.as_ref().filter(|next| next.host == host && next.endpoint == bootstrap.endpoint);
        let request = begun.and_then(|next| next.request.clone());
        Ok(Credential { endpoint: bootstrap.endpoint.clone(), host, key, request, certificate: None })
    }

    /// Stores the certificate, or returns the denial.
    async fn obtain(
        &mut self,
        client: kube::Client,
        token: Option<&str>,
    ) -> Result<Option<(Option<Reason>, Trouble)>, Trouble> {
        let (folder, lifetime_seconds) = (self.folder, &mut self.lifetime_seconds);
        let certificate =
            match (Requester { folder, client, token, lifetime_seconds, patience: PATIENCE }).obtain().await?
            {
                Answer::Issued(certificate) => certificate,
                Answer::Denied(reason, denial) => return Ok(Some((reason, denial))),
            };
        self.issued_at = Instant::now();
        folder.update(|state| {
            if let Some(next) = &mut state.next {
                (next.request, next.certificate) = (None, Some(certificate));
            }
            token.inspect(|digest| state.note_token(digest));
            if state.ejected.take().is_some() {
                state.current = None;
            }
        })?;
        Ok(None)
    }

    async fn bootstrap(&self) -> anyhow::Result<Bootstrap> {
        Bootstrap::read(
            self.bootstrap_path.ok_or_else(|| anyhow::anyhow!("no --bootstrap-kubeconfig is given"))?,
        )
        .await
    }

    async fn usable_bootstrap(&self) -> Result<Bootstrap, Trouble> {
        let state = self.folder.state();
        match (self.bootstrap().await, state.ejected) {
            (Ok(bootstrap), ejected)
                if ejected.is_none() || !state.seen_tokens.contains(&bootstrap.digest) =>
            {
                Ok(bootstrap)
            }
            (_, Some(why)) => Err(Kind::Fatal.because(format!(
                "{why}. To join again, start the agent with a new token, from `hostgate host reset` or \
                 `hostgate token create`"
            ))),
            (Err(error), None) if state.current.is_some() => Err(Kind::Refused.because(format!(
                "the certificate has ended, and a token is needed to recover: {}",
                explain(&error)
            ))),
            (bootstrap, None) => bootstrap.map_err(fatal),
        }
    }

    /// A new token leads out of a cluster that has moved, or has changed its CA.
    async fn is_pointed_elsewhere(&self, current: &Credential, trouble: &Trouble) -> bool {
        self.bootstrap().await.is_ok_and(|bootstrap| {
            !self.folder.state().seen_tokens.contains(&bootstrap.digest)
                && (trouble.kind == Kind::Unauthorized || bootstrap.endpoint != current.endpoint)
        })
    }
}

fn eject(state: &mut State, why: String) {
    // A renewal under way dies with the certificate. A join with a new token, begun since, goes on.
    if state.ejected.replace(why).is_none() {
        state.next = None;
    }
}

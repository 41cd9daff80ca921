//! `hostgate connect`.

use std::{ffi::OsString, io::Write, net::Ipv4Addr, os::unix::process::ExitStatusExt, process::ExitStatus};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::TcpListener,
    process::Child,
    signal::unix::{SignalKind, signal},
};

use crate::{
    api::{subject::ObjectKey, syntax},
    cli::{
        connect::{Credentials, Passage},
        output::remark,
        process::Exit,
        target::Target,
    },
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The Cluster's name
    #[arg(value_parser = syntax::object_name)]
    cluster: String,
    /// What to run [default: your shell]
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let client = target.client().await?;
    let cluster = ObjectKey::new(client.default_namespace(), args.cluster);
    let credentials = Credentials::read(&client, &cluster).await?;
    let passage = Passage::new(client, cluster.clone(), credentials.server_name.clone()).await?;
    // kubectl would only say that the connection was closed.
    passage.open().await?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let mut kubeconfig = tempfile::Builder::new().prefix("hostgate-").suffix(".kubeconfig").tempfile()?;
    kubeconfig.write_all(credentials.kubeconfig(listener.local_addr()?)?.as_bytes())?;
    let mut words = args.command.into_iter();
    let program = words.next().unwrap_or_else(|| {
        remark(&format!("connected to {cluster}; leave this shell to disconnect"));
        std::env::var_os("SHELL").unwrap_or("/bin/sh".into())
    });
    let mut command = tokio::process::Command::new(&program);
    command.args(words).env("KUBECONFIG", kubeconfig.path()).kill_on_drop(true);
    let child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    let status = tokio::select! {
        status = wait_for(child) => status?,
        failure = passage.serve(listener) => match failure? {},
    };
    match status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .and_then(|code| u8::try_from(code).ok())
    {
        Some(0) => Ok(()),
        code => Err(Exit(code.unwrap_or(1)).into()),
    }
}

/// No signal ends this process before its child, so that the kubeconfig is removed.
async fn wait_for(mut child: Child) -> Result<ExitStatus> {
    // The terminal sends these to the child too.
    let _ignored = [signal(SignalKind::interrupt())?, signal(SignalKind::quit())?];
    let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    loop {
        let signal = tokio::select! {
            status = child.wait() => return Ok(status?),
            _ = terminate.recv() => Signal::TERM,
            _ = hangup.recv() => Signal::HUP,
        };
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process(pid, signal);
        }
    }
}

//! Answers `hostgate host logs`. The text leaves the box only sealed to the command that asks.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
};

use super::output;
use crate::{
    agent::node::system::System,
    api::{
        host::Host,
        logs::{LogAnswer, LogRequest, MAX_SEALED_LOG_LENGTH, unit_name},
        subject::ObjectKey,
    },
    crypto::seal::{self, MAX_PLAIN_BYTES, Purpose},
    k8s::error::for_a_report,
};

const MAX_LINES: u32 = 5000;

#[derive(Clone)]
pub struct Sources {
    pub system: System,
    pub bootstrap_output: PathBuf,
    pub upkeep_output: PathBuf,
    /// Whoever may run commands here as root may read the logs too, and nobody else.
    pub consents: bool,
}

#[derive(Default)]
pub struct Logs(Mutex<Option<LogAnswer>>);

impl Logs {
    pub fn answer(&self) -> Option<LogAnswer> {
        self.0.lock().clone()
    }

    /// Answers each request once, and forgets the answer when the request is gone.
    pub async fn serve(&self, sources: Sources, mut hosts: watch::Receiver<Option<Host>>, news: &Notify) {
        while hosts.changed().await.is_ok() {
            let asked = hosts.borrow().as_ref().and_then(|host| {
                let is_fresh = |request: &LogRequest| host.received_at() < Some(request.until);
                Some((ObjectKey::of(host), host.spec.log_request.clone().filter(is_fresh)?))
            });
            if asked.as_ref().map(|(_, request)| &request.id)
                == self.0.lock().as_ref().map(|answer| &answer.id)
            {
                continue;
            }
            let sources = sources.clone();
            let answer =
                spawn_blocking(move || asked.map(|(host, request)| sources.answer(&host, request))).await;
            *self.0.lock() = answer.ok().flatten();
            news.notify_one();
        }
    }
}

impl Sources {
    fn answer(&self, host: &ObjectKey, request: LogRequest) -> LogAnswer {
        let sealed = self.read(&request).and_then(|text| seal_the_end(host, &request, &text));
        let error = sealed.as_ref().err().map(for_a_report);
        LogAnswer { id: request.id, ciphertext: sealed.ok(), error }
    }

    fn read(&self, request: &LogRequest) -> Result<Vec<u8>> {
        ensure!(self.consents, "its agent runs without --run-bootstrap, and so shows no log");
        if request.upgrade == Some(true) {
            return read_output(&self.upkeep_output, "upgrade");
        }
        let Some(unit) = &request.unit else { return read_output(&self.bootstrap_output, "bootstrap") };
        let unit = format!("--unit={}", unit_name(unit).map_err(|rule| anyhow!("the request {rule}"))?);
        let lines = format!("--lines={}", request.lines.min(MAX_LINES));
        Ok(self
            .system
            .run("journalctl", &["--no-pager", "--quiet", "--output=short-iso", &lines, &unit])?
            .into())
    }
}

fn read_output(path: &Path, job: &str) -> Result<Vec<u8>> {
    ensure!(path.exists(), "no {job} has run on it since it was last cleaned");
    output::tail(path, MAX_PLAIN_BYTES as u64).with_context(|| format!("cannot read the {job}'s output"))
}

/// The lines that were asked for, or as many of the last as fit in a report.
fn seal_the_end(host: &ObjectKey, request: &LogRequest, text: &[u8]) -> Result<String> {
    let lines = text.split_inclusive(|byte| *byte == b'\n').rev().take(request.lines as usize);
    let mut length = lines.map(<[u8]>::len).sum::<usize>().min(MAX_PLAIN_BYTES);
    loop {
        match seal::seal(
            &request.recipient,
            host,
            Purpose::Log { id: &request.id },
            &text[text.len() - length..],
        ) {
            Ok(sealed) if sealed.len() <= MAX_SEALED_LOG_LENGTH => return Ok(sealed),
            Ok(_) | Err(seal::Error::TooLarge) => length = length / 4 * 3,
            Err(error) => return Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::fixtures::now, crypto::seal::Key};

    fn read_back(text: &[u8], lines: u32) -> Vec<u8> {
        let (key, host) = (Key::generate().unwrap(), ObjectKey::new("a", "box"));
        let request = LogRequest {
            id: "1".into(),
            recipient: key.public().into(),
            unit: None,
            upgrade: None,
            lines,
            until: now(),
        };
        let sealed = seal_the_end(&host, &request, text).unwrap();
        assert!(sealed.len() <= MAX_SEALED_LOG_LENGTH);
        key.open(&host, Purpose::Log { id: "1" }, &sealed).unwrap()
    }

    #[test]
    fn the_answer_is_the_last_lines_or_as_much_of_the_end_as_fits() {
        assert_eq!(read_back(b"a\nb\nc\n", 2), b"b\nc\n");
        assert_eq!(read_back(b"", 2), b"");
        let noise = Vec::from_iter((0..2 << 20).map(|_| fastrand::u8(11..)));
        let end = read_back(&noise, 1);
        assert!(end.len() > 20_000 && noise.ends_with(&end));
    }
}

//! How the agent on this machine is doing, from its state folder alone.

use std::{path::Path, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

pub use super::status_file::Work;
use super::{
    credential::keys::public_half,
    state::{folder::Folder, identity::Credential},
    status_file::{self, LastError, StatusFile},
};
use crate::api::{identity::sha256_hex, time};

/// How long a report can take to fail.
const SLACK: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
pub enum Activity {
    Reporting,
    NotReporting,
    Stopped,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub state: Activity,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub server: Option<String>,
    /// The fingerprint of the key in use or, before the first report, of the one that asks to join.
    pub key: Option<String>,
    pub certificate_expires: Option<Timestamp>,
    pub last_report: Option<Timestamp>,
    pub last_error: Option<LastError>,
    #[serde(flatten)]
    pub work: Work,
}

pub fn read(folder: &Path) -> Result<Status> {
    let (state, is_running) = Folder::peek(folder)?;
    let (credentials, status) = (state.credentials(), status_file::read(folder));
    let activity = activity(is_running, &status, Timestamp::now());
    // A host that was removed asks with a new key, and that is the one to compare.
    let credential = match credentials.ejected {
        Some(_) => credentials.next.or(credentials.current),
        None => credentials.current.or(credentials.next),
    };
    let key = credential.as_ref().and_then(|credential| public_half(&credential.key));
    let (namespace, name) = credential
        .as_ref()
        .map(|it| it.host.clone())
        .or(status.host)
        .map(|it| (it.namespace, it.name))
        .unzip();
    Ok(Status {
        state: activity,
        namespace,
        name,
        key: key.map(|key| sha256_hex(&key)),
        certificate_expires: credential.as_ref().and_then(certificate_end),
        server: credential.map(|credential| credential.endpoint.server),
        last_report: status.last_report,
        last_error: status.last_error,
        work: status.work,
    })
}

fn certificate_end(credential: &Credential) -> Option<Timestamp> {
    let block = pem::parse(credential.certificate.as_ref()?).ok()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(block.contents()).ok()?;
    Some(time::from_second(certificate.validity().not_after.timestamp()))
}

fn activity(is_running: bool, status: &StatusFile, now: Timestamp) -> Activity {
    let is_fresh = |at| now.duration_since(at).unsigned_abs() <= status.interval.saturating_add(SLACK);
    if !is_running {
        Activity::Stopped
    } else if status.is_accepted && status.last_report.is_some_and(is_fresh) {
        Activity::Reporting
    } else {
        Activity::NotReporting
    }
}

#[cfg(test)]
mod tests {
    use super::{Activity::*, *};
    use crate::api::fixtures::now;

    #[test]
    fn only_a_running_agent_whose_last_try_was_lately_accepted_is_reporting() {
        for (is_running, is_accepted, seconds_ago, expected) in [
            (true, true, Some(60), Reporting),
            (true, true, Some(61), NotReporting),
            (true, false, Some(1), NotReporting),
            (true, false, None, NotReporting),
            (false, true, Some(1), Stopped),
        ] {
            let last_report = seconds_ago.map(|seconds| now() - Duration::from_secs(seconds));
            let status = StatusFile {
                is_accepted,
                last_report,
                interval: Duration::from_secs(30),
                ..StatusFile::default()
            };
            assert_eq!(activity(is_running, &status, now()), expected);
        }
    }
}

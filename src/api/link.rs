//! What an agent and the gateway say to each other on the link.
//!
//! The agent dials, with its certificate. Inside TLS is HTTP/2 with the roles reversed: the gateway opens each stream,
//! and both sides write to it. The first stream, [`MESSAGES`], carries these types as lines of JSON.
//!
//! A later release may add fields, messages and streams. Either side skips a field or message that it does not know,
//! and the agent answers an unknown stream with 404. Any other change needs a new [`PROTOCOL`], offered beside this one.

use std::time::Duration;

use jiff::Timestamp;
use kube::{api::ObjectMeta, core::Status};
use serde::{Deserialize, Serialize};

use super::host::{Host, HostSpec, HostStatus, Report};

/// Offered by ALPN, so that the version is in the first bytes of a connection.
pub const PROTOCOL: &[u8] = b"hostgate/1";
pub const MESSAGES: &str = "/messages";
/// A stream that carries one connection to the box's own API server. Its authority is the Cluster's tunnel name, and
/// the header [`MACHINE`] has the id of the claim. The agent answers 200 only if both are its own.
pub const API_SERVER: &str = "/api-server";
pub const MACHINE: &str = "hostgate-machine";

/// The schema keeps a report well below this.
pub const MAX_BYTES_TO_GATEWAY: usize = 64 * 1024;
/// More than etcd stores in one object.
pub const MAX_BYTES_TO_AGENT: usize = 2 * 1024 * 1024;
/// A side that has heard nothing for this long drops the link.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(45);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ToGateway {
    /// Answered by `Accepted` or `Refused`.
    Report {
        report: Box<Report>,
        /// That of the last Host that the agent has seen. It must not get an older one from a replica that is behind.
        revision: Option<String>,
    },
    /// Answered by `Pong`.
    Ping,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ToAgent {
    /// The first message.
    Welcome {
        ping_every_millis: u32,
        /// The CA to trust from now on, in PEM.
        authority: String,
    },
    Accepted {
        host: Box<SentHost>,
        time: Timestamp,
    },
    /// As the API server would have refused the report. In place of `Welcome`, it has the agent dial again later.
    Refused {
        status: Box<Status>,
    },
    Changed {
        host: Box<SentHost>,
    },
    /// The Host no longer has this agent's report, as after a restore, or beside a copy of the box.
    ReportWanted,
    Pong {
        time: Timestamp,
    },
    #[serde(other)]
    Unknown,
}

/// A Host with its status.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SentHost {
    metadata: ObjectMeta,
    spec: HostSpec,
    status: HostStatus,
}

impl SentHost {
    pub fn of(host: &Host) -> Box<Self> {
        let metadata = ObjectMeta { managed_fields: None, annotations: None, ..host.metadata.clone() };
        Box::new(Self { metadata, spec: host.spec.clone(), status: host.status.clone() })
    }
}

impl From<SentHost> for Host {
    fn from(SentHost { metadata, spec, status }: SentHost) -> Self {
        Self { metadata, spec, status, unreadable: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_message_or_field_of_a_later_release_is_skipped() {
        let later = json!({"type": "upgrade", "steps": [{"name": "drain"}]});
        assert!(matches!(ToGateway::deserialize(&later).unwrap(), ToGateway::Unknown));
        assert!(matches!(ToAgent::deserialize(&later).unwrap(), ToAgent::Unknown));
        assert!(matches!(
            ToGateway::deserialize(json!({"type": "ping", "load": 3})).unwrap(),
            ToGateway::Ping
        ));

        let report = json!({"type": "report", "urgent": true, "report": {"os": "Linux", "gpus": 2, "agent": {"x": 1}}});
        let ToGateway::Report { report, .. } = ToGateway::deserialize(report).unwrap() else { panic!() };
        assert_eq!(report.os.as_deref(), Some("Linux"));

        let changed =
            json!({"type": "changed", "why": "", "host": {"spec": {"clusterName": "shop", "later": {}}}});
        let ToAgent::Changed { host } = ToAgent::deserialize(changed).unwrap() else { panic!() };
        assert_eq!(Host::from(*host).cluster_name(), Some("shop"));
    }
}

//! The certificates that `kubeadm certs renew` makes anew, and when they are due.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use x509_parser::parse_x509_certificate;

use super::{
    FOLDER,
    static_pod::{API_SERVER, StaticPod},
};
use crate::{
    agent::node::system::System,
    api::time::from_second,
    k8s::{client::certificates, yaml},
};

const OF_KUBERNETES: [&str; 3] = ["apiserver", "apiserver-kubelet-client", "front-proxy-client"];
/// Those for an external etcd are the user's.
const OF_A_LOCAL_ETCD: [&str; 4] =
    ["apiserver-etcd-client", "etcd/server", "etcd/peer", "etcd/healthcheck-client"];
const KUBECONFIGS: [&str; 4] = ["admin", "super-admin", "controller-manager", "scheduler"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Life {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Life {
    pub fn of(der: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(der).ok()?;
        let validity = certificate.validity();
        Some(Self {
            start: from_second(validity.not_before.timestamp()),
            end: from_second(validity.not_after.timestamp()),
        })
    }

    /// kubeadm dates each certificate from the start of its CA, so only the file shows how old it is.
    fn written_at(self, time: Timestamp) -> Self {
        Self { start: time.max(self.start).min(self.end), ..self }
    }

    /// When this share of it is left.
    fn with_only(self, share: i64) -> Timestamp {
        let (start, end) = (self.start.as_second(), self.end.as_second());
        from_second(end - (end - start) / share)
    }

    pub fn renew_at(self) -> Timestamp {
        self.with_only(3)
    }

    pub fn overdue_at(self) -> Timestamp {
        self.with_only(6)
    }
}

/// Where the CAs are.
pub fn folder(system: &System) -> String {
    let pod = StaticPod::read(system, API_SERVER);
    let folder = pod.as_ref().and_then(|pod| Path::new(pod.flag("tls-cert-file")?).parent());
    folder.map_or(format!("{FOLDER}/pki"), |folder| folder.display().to_string())
}

/// With their keys.
pub fn files(system: &System) -> Vec<String> {
    let folder = folder(system);
    let of_etcd = OF_A_LOCAL_ETCD.into_iter().filter(|_| system.has(format!("{folder}/etcd/server.crt")));
    let pairs = OF_KUBERNETES.into_iter().chain(of_etcd);
    let pairs = pairs.flat_map(|name| ["crt", "key"].map(|kind| format!("{folder}/{name}.{kind}")));
    pairs.chain(KUBECONFIGS.map(|name| format!("{FOLDER}/{name}.conf"))).collect()
}

pub fn lives(system: &System) -> Vec<Life> {
    let life = |file: &String| {
        let text = system.read(file);
        let pem = if file.ends_with(".conf") { client_certificate(&text)? } else { text.into_bytes() };
        let written = system.path(file).metadata().ok()?.modified().ok()?.try_into().ok()?;
        Some(Life::of(certificates(&pem).first()?)?.written_at(written))
    };
    files(system).iter().filter(|file| !file.ends_with(".key")).filter_map(life).collect()
}

fn client_certificate(kubeconfig: &str) -> Option<Vec<u8>> {
    let config = yaml::read_all(kubeconfig.as_bytes()).ok()?.pop()?;
    BASE64_STANDARD.decode(config["users"][0]["user"]["client-certificate-data"].as_str()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_life_counts_from_the_writing_of_its_file() {
        let life = Life { start: from_second(0), end: from_second(3600) };
        let due = |written| life.written_at(from_second(written)).renew_at().as_second();
        assert_eq!([due(3000), due(0), due(-600), due(9000)], [3400, 2400, 2400, 3600]);
        assert_eq!(life.overdue_at().as_second(), 3000);
    }
}

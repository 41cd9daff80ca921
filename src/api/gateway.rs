//! How boxes and people find and recognise the gateway.

use std::{collections::BTreeMap, fmt, str::FromStr};

use axum::http::Uri;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use x509_parser::x509::X509Name;

/// The organization in the name of the gateway's CA. By it the agent tells a gateway from an API server.
pub const CA_ORGANIZATION: &str = "hostgate.dev/gateway";

/// A known caller gets the agent below this path, with `.gz` after the file's name. With the query `sha256=DIGEST`, it
/// gets only that one.
pub const AGENT_PATH: &str = "/agent/";
/// What `uname -m` prints, and the file for that.
pub const AGENT_FILES: [(&str, &str); 2] =
    [("x86_64", "hostgate-linux-amd64"), ("aarch64", "hostgate-linux-arm64")];

pub fn agent_file(architecture: &str) -> Option<&'static str> {
    AGENT_FILES.into_iter().find(|(known, _)| *known == architecture).map(|(_, file)| file)
}

/// The common name, if this is the name of a gateway's CA.
pub fn authority_name<'a>(name: &'a X509Name<'_>) -> Option<&'a str> {
    name.iter_organization().find(|organization| organization.as_str() == Ok(CA_ORGANIZATION))?;
    name.iter_common_name().next()?.as_str().ok()
}

pub fn is_its_authority(certificate_der: &[u8]) -> bool {
    x509_parser::parse_x509_certificate(certificate_der)
        .is_ok_and(|(_, certificate)| authority_name(certificate.subject()).is_some())
}

/// `https://HOST[:PORT]`, without a trailing slash.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    url: String,
    host: String,
    port: u16,
}

impl Origin {
    /// A DNS name, or an address without brackets.
    pub(crate) fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = text.trim_end_matches('/');
        let authority = url.parse::<Uri>().ok().and_then(|uri| uri.into_parts().authority);
        let plain = authority.filter(|authority| {
            let port = authority.port_u16().map(|port| format!(":{port}")).unwrap_or_default();
            !authority.host().is_empty() && url == format!("https://{}{port}", authority.host())
        });
        let plain = plain.ok_or("must be https://HOST:PORT, with no path")?;
        Ok(Self { url: url.into(), host: plain.host().into(), port: plain.port_u16().unwrap_or(443) })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

/// The gateway's answer to `GET /version` by a known caller.
#[derive(Serialize, Deserialize)]
pub struct About {
    /// The CA to trust from now on, in PEM.
    pub authority: Option<String>,
}

/// The data of the ConfigMap `hostgate-gateway`, which every user of the cluster may read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    /// `--gateway-url`.
    pub url: String,
    /// In PEM.
    #[serde(rename = "ca.crt")]
    pub authority: String,
    /// When a replica last confirmed this. While one runs, that is under a minute ago.
    pub confirmed_at: Timestamp,
    /// The feature gate `DirectAccess`.
    #[serde(serialize_with = "as_text", deserialize_with = "from_text")]
    pub direct_access: bool,
    /// The SHA-256 of each agent that it hands out, by the name of its file.
    #[serde(flatten)]
    pub agents: BTreeMap<String, String>,
}

impl Published {
    pub fn agent_digest(&self, architecture: &str) -> Option<&str> {
        self.agents.get(agent_file(architecture)?).map(String::as_str)
    }
}

/// A ConfigMap holds only text.
fn as_text<S: Serializer>(flag: &bool, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(flag)
}

fn from_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_only_a_scheme_a_host_and_a_port() {
        for good in ["https://a.example", "https://127.0.0.1:9443/", "https://[::1]:9443"] {
            assert!(good.parse::<Origin>().is_ok(), "{good}");
        }
        for bad in [
            "http://a:1",
            "a:1",
            "https://a/x",
            "https://u@a",
            "https://a?q",
            "https://a:99999",
            "https://:1",
        ] {
            assert!(bad.parse::<Origin>().is_err(), "{bad}");
        }
    }
}

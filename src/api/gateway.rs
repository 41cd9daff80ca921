//! How boxes and people find and recognise the gateway.

use std::{fmt, str::FromStr};

use axum::http::Uri;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The organization in the name of the gateway's CA. By it the agent tells a gateway from an API server.
pub const CA_ORGANIZATION: &str = "hostgate.dev/gateway";

pub fn is_its_authority(certificate_der: &[u8]) -> bool {
    x509_parser::parse_x509_certificate(certificate_der).is_ok_and(|(_, certificate)| {
        certificate.subject().iter_organization().any(|name| name.as_str() == Ok(CA_ORGANIZATION))
    })
}

/// `https://HOST[:PORT]`, without a trailing slash.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    url: String,
    host: String,
}

impl Origin {
    /// A DNS name, or an address without brackets.
    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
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
        let host = plain.ok_or("must be https://HOST:PORT, with no path")?.host().to_owned();
        Ok(Self { url: url.into(), host })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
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
}

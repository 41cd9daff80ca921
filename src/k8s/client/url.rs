//! The URL of a server or a proxy. No error quotes it, since it may hold a password.

use anyhow::{Context, Result, ensure};
use axum::http::{Uri, uri::Authority};

const MAX_LENGTH: usize = 4096;

pub struct Url<'a> {
    /// In lower case.
    pub scheme: String,
    pub userinfo: Option<&'a str>,
    /// The host, and perhaps a port.
    pub address: Authority,
    path: &'a str,
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str, default_scheme: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(text.len() <= MAX_LENGTH, "it is longer than {MAX_LENGTH} bytes");
        let (scheme, rest) = text.split_once("://").unwrap_or((default_scheme, text));
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (userinfo, address) = match authority.rsplit_once('@') {
            Some((userinfo, address)) => (Some(userinfo), address),
            None => (None, authority),
        };
        let is_whole = |address: &Authority| {
            !address.host().is_empty() && (address.port().is_some() || address.host() == address.as_str())
        };
        let address = address.parse().ok().filter(is_whole).context("it has no valid host and port")?;
        Ok(Self { scheme: scheme.to_ascii_lowercase(), userinfo, address, path })
    }
}

/// An API server's URL, without any user and password in it. The scheme is `https` unless it says `http`.
pub fn server(text: &str) -> Result<Uri> {
    let Url { scheme, address, path, .. } = Url::parse(text, "https")?;
    ensure!(matches!(scheme.as_str(), "https" | "http"), "its scheme is not https or http");
    let path = path.split(['?', '#']).next().unwrap_or_default();
    format!("{scheme}://{address}{path}").parse().ok().context("its path is not valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_gets_a_scheme_and_loses_its_password() {
        for (text, expected) in [
            ("mgmt.test:6443", Ok("https://mgmt.test:6443/")),
            ("mgmt.test", Ok("https://mgmt.test/")),
            ("[fd00::1]:6443", Ok("https://[fd00::1]:6443/")),
            (" HTTPS://mgmt.test/k8s/c@1?x#y\n", Ok("https://mgmt.test/k8s/c@1")),
            ("https://me:p@ss@mgmt.test:6443", Ok("https://mgmt.test:6443/")),
            ("http://127.0.0.1:8001", Ok("http://127.0.0.1:8001/")),
            ("https://me:pass/word@mgmt.test", Err("it has no valid host and port")),
            ("https://mgmt.test:65536", Err("it has no valid host and port")),
            ("https://:6443", Err("it has no valid host and port")),
            ("/api", Err("it has no valid host and port")),
            ("ftp://mgmt.test", Err("its scheme is not https or http")),
        ] {
            let found = server(text).map(|url| url.to_string()).map_err(|error| error.to_string());
            assert_eq!(found.as_deref().map_err(String::as_str), expected, "{text}");
        }
    }
}

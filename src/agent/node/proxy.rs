//! The box's proxy. Downloads and image pulls use it. The site's own addresses, and kubeadm, never do.

use std::env;

use ipnet::IpNet;

use super::route::own_networks;
use crate::api::machine::ClusterNetwork;

/// The variables that can hold a password. kubeadm copies them into the control plane's Pods.
pub const URL_VARIABLES: [&str; 6] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];
pub const EXEMPT_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];

/// It has no `Debug`, so that its password cannot be logged.
#[derive(Clone)]
pub struct Proxy {
    pub https: String,
    pub http: String,
    /// The entries of `NO_PROXY`.
    pub exempt: Vec<String>,
}

fn variable(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| env::var(name).ok()).find(|value| !value.trim().is_empty())
}

impl Proxy {
    /// From the variables, or else `fallback`. One proxy serves both schemes, unless each has its own.
    pub fn of_the_box(fallback: Option<String>) -> Option<Self> {
        let https = variable(&URL_VARIABLES).or(fallback)?.trim().to_owned();
        let http = variable(&URL_VARIABLES[2..4]).map_or(https.clone(), |url| url.trim().into());
        let given = variable(&EXEMPT_VARIABLES).unwrap_or_default();
        let mut proxy = Self { https, http, exempt: Vec::new() };
        proxy.exempt(given.split(',').map(|entry| entry.trim().into()));
        proxy.exempt(["localhost", "127.0.0.1", "::1", ".svc", ".cluster.local"].map(String::from));
        proxy.exempt(sysinfo::System::host_name());
        // Not every program reads a range, so the box's own addresses are named too.
        proxy.exempt(own_networks().iter().flat_map(|own| [own.addr().to_string(), own.trunc().to_string()]));
        Some(proxy)
    }

    pub fn exempt(&mut self, entries: impl IntoIterator<Item = String>) {
        for entry in entries {
            if !entry.is_empty() && !self.exempt.contains(&entry) {
                self.exempt.push(entry);
            }
        }
    }

    pub fn exempt_cluster(&mut self, cluster: &ClusterNetwork) {
        self.exempt(cluster.ranges().iter().map(IpNet::to_string).chain(cluster.endpoint_host.clone()));
    }

    pub fn no_proxy(&self) -> String {
        // Among other entries, a star means nothing to curl.
        if self.exempt.iter().any(|entry| entry == "*") { "*".into() } else { self.exempt.join(",") }
    }

    /// In both cases, since Go prefers one and apt reads only the other.
    pub fn variables(&self) -> Vec<(String, String)> {
        let all = [("HTTPS_PROXY", &self.https), ("HTTP_PROXY", &self.http), ("NO_PROXY", &self.no_proxy())];
        let both =
            |(name, value): (&str, &String)| [name.into(), name.to_lowercase()].map(|it| (it, value.clone()));
        all.into_iter().flat_map(both).collect()
    }
}

/// A program's words without the user and password of any URL.
pub fn without_logins(text: &str) -> String {
    let blank = |word: &str| match (word.find("://"), word.rfind('@')) {
        (Some(scheme), Some(at)) if scheme < at => format!("{}://***{}", &word[..scheme], &word[at..]),
        _ => word.into(),
    };
    text.split_inclusive(char::is_whitespace).map(blank).collect()
}

/// A script in which kubeadm starts without the proxy variables.
pub fn hide_from_kubeadm(script: &str) -> String {
    let unset = format!("env{} ", URL_VARIABLES.map(|name| format!(" -u {name}")).concat());
    let pieces = Vec::from_iter(script.split_inclusive([' ', '\t', '\n', ';', '&', '|', '(', '`']));
    let word =
        |piece: &'_ str| piece.trim_matches(|c: char| c.is_whitespace() || "'\";&|)`".contains(c)).to_owned();
    let mut hidden = String::new();
    for (at, piece) in pieces.iter().enumerate() {
        let next = pieces[at + 1..].iter().map(|piece| word(piece)).find(|next| !next.is_empty());
        let is_kubeadm = word(piece).rsplit('/').next() == Some("kubeadm") && piece.ends_with([' ', '\t']);
        if is_kubeadm && matches!(next.as_deref(), Some("init" | "join" | "upgrade")) {
            // A quote that this word does not close opens a script, as after `sh -c`.
            let opens_script = piece.starts_with(['\'', '"']) && piece.matches(['\'', '"']).count() == 1;
            let (quote, rest) = piece.split_at(opens_script.into());
            hidden.extend([quote, &unset, rest]);
        } else {
            hidden += piece;
        }
    }
    hidden
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubeadm_loses_the_proxy_however_it_is_started_and_nothing_else_does() {
        let unset = hide_from_kubeadm("kubeadm init").replace("kubeadm init", "");
        assert!(unset.starts_with("env -u HTTPS_PROXY -u https_proxy"));
        for marked in [
            "@kubeadm init --config /a  && echo success >/b\ncurl kubeadm\n",
            "true&&@/usr/bin/kubeadm  join;sh -c '@kubeadm join'",
            "@'kubeadm' 'init'",
            "command -v kubeadm\ninit 6; kubeadm version",
        ] {
            assert_eq!(hide_from_kubeadm(&marked.replace('@', "")), marked.replace('@', &unset));
        }
    }

    #[test]
    fn a_login_is_blanked() {
        let said = "proxy 'http://me:p@ss@proxy.test:1' and http://a.test/b fail for me@home";
        assert_eq!(without_logins(said), said.replace("me:p@ss", "***"));
    }
}

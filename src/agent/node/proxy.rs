//! The box's proxy. Downloads and image pulls use it. The site's own addresses, and kubeadm, never do.

use std::{env, path::Path};

use ipnet::IpNet;

use super::{route::own_networks, system::System};
use crate::{api::machine::ClusterNetwork, k8s::client::load_kubeconfig};

pub const KUBECONFIG: &str = "/etc/hostgate/bootstrap.kubeconfig";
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
    /// From the variables, or else the installed agent's `proxy-url`. One serves both schemes, unless each has its own.
    pub async fn of_the_box(system: &System) -> Option<Self> {
        let https = match variable(&URL_VARIABLES) {
            Some(url) => url.trim().into(),
            None => load_kubeconfig(Some(&system.path(KUBECONFIG)), None).await.ok()?.proxy_url?.to_string(),
        };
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

    pub fn exemptions(&self) -> [(&'static str, String); 2] {
        EXEMPT_VARIABLES.map(|name| (name, self.no_proxy()))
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

/// A program that starts the real kubeadm without the proxy variables, for scripts that find it on their `PATH`.
pub fn wrapper(kubeadm: &Path) -> String {
    format!("#!/bin/sh\nunset {}\nexec '{}' \"$@\"\n", URL_VARIABLES.join(" "), kubeadm.display())
}

/// The same for the lines that begin with kubeadm, as Cluster API's does. It may have been installed just before.
pub fn hide_from_kubeadm(script: &str) -> String {
    let unset = format!("env{} ", URL_VARIABLES.map(|name| format!(" -u {name}")).concat());
    let hidden = |line: &str| {
        let mut words = line.split_whitespace().map(|word| word.trim_matches(['\'', '"']));
        let is_kubeadm = words
            .next()
            .is_some_and(|first| first.rsplit('/').next() == Some("kubeadm") && !first.contains('='));
        let makes_pods = words.any(|word| ["init", "join", "upgrade"].contains(&word));
        if is_kubeadm && makes_pods { format!("{unset}{line}") } else { line.into() }
    };
    let (mut result, mut is_continued) = (String::new(), false);
    for line in script.split_inclusive('\n') {
        result += &if is_continued { line.into() } else { hidden(line) };
        is_continued = line.ends_with("\\\n");
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubeadms_own_lines_lose_the_proxy_and_other_text_stays() {
        let unset = hide_from_kubeadm("kubeadm init").replace("kubeadm init", "");
        assert!(unset.starts_with("env -u HTTPS_PROXY -u https_proxy"));
        for marked in [
            "@kubeadm init --config /a  && echo success >/b\ncurl kubeadm\n",
            "true\n@/usr/bin/kubeadm --v=5  join\n@'kubeadm' 'init'",
            "command -v kubeadm\necho \"kubeadm init done\" \\\n kubeadm join\nkubeadm version",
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

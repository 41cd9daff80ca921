//! Which proxy a server is reached through, by kubectl's rules, and the connection through it.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use axum::http::{Uri, uri::Authority};
use hyper_rustls::MaybeHttpsStream;
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use kube::Config;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::{tls::Tls, url::Url};

pub const FORM: &str = "write it as http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT, \
                        with any USER:PASSWORD@ percent-encoded";

/// Opens a stream to the API server, on which TLS has yet to start.
pub type Route = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub struct Proxy(Intercept);

/// A proxy's URL with its scheme and port spelled out, and with its user and password.
pub fn parse(text: &str) -> Result<Uri> {
    let Url { scheme, userinfo, address, .. } = Url::parse(text, "http")?;
    ensure!(
        matches!(scheme.as_str(), "http" | "https" | "socks5" | "socks5h"),
        "its scheme is not supported"
    );
    let userinfo = userinfo.map(|userinfo| userinfo.replace('@', "%40") + "@").unwrap_or_default();
    let port = if scheme.starts_with("socks") && address.port().is_none() { ":1080" } else { "" };
    format!("{scheme}://{userinfo}{address}{port}").parse().ok().context("its user or password is not valid")
}

impl Proxy {
    /// A kubeconfig's `proxy-url` always applies. Otherwise the variables do, except to loopback and inside a Pod.
    pub fn choose(config: &Config, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let server = &config.cluster_url;
        let through = |url: &Uri| {
            let proxy = Matcher::builder().all(url.to_string()).build().intercept(server);
            proxy.map(|proxy| Some(Self(proxy))).context("it is not a proxy's URL")
        };
        if let Some(url) = &config.proxy_url {
            return through(url).with_context(|| format!("cannot use `proxy-url` ({FORM})"));
        }
        let either_case = |name: &str| {
            [name.to_owned(), name.to_lowercase()]
                .iter()
                .filter_map(|name| variable(name))
                .find(|value| !value.trim().is_empty())
        };
        let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
        let no_proxy = either_case("NO_PROXY").unwrap_or_default();
        // Only the in-cluster account has a CA file that is read again.
        let is_in_cluster = config.root_cert_file.is_some();
        let Some(url) = either_case(name).filter(|_| !is_in_cluster && !is_exempt(server, &no_proxy)) else {
            return Ok(None);
        };
        parse(&url).and_then(|url| through(&url)).with_context(|| format!("cannot use {name} ({FORM})"))
    }
}

/// hyper-util matches names and networks as curl does. Go's other forms are turned into those first.
pub fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 });
    let is_loopback = host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback());
    let entries = || no_proxy.split(',').map(str::trim);
    let for_this_port = entries().filter_map(|entry| match entry.parse::<Authority>() {
        Ok(address) if address.port_u16().is_some_and(|only| only != port) => None,
        Ok(address) => Some(address.host().trim_start_matches('*').trim_matches(['[', ']']).to_owned()),
        Err(_) => Some(entry.to_owned()),
    });
    // To Go, `.corp.test` does not cover `corp.test` itself.
    let exempt: Vec<String> = for_this_port
        .filter(|entry| !entry.strip_prefix('.').is_some_and(|domain| domain.eq_ignore_ascii_case(host)))
        .collect();
    let matcher = Matcher::builder().all("http://proxy.invalid").no(exempt.join(",")).build();
    is_loopback || entries().any(|entry| entry == "*") || matcher.intercept(server).is_none()
}

pub fn route(proxy: Option<Proxy>, tcp: HttpConnector, tls: &Tls) -> Route {
    let Some(Proxy(proxy)) = proxy else {
        return Route::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
    };
    // This URL has no user or password.
    let url = proxy.uri().clone();
    let route = if url.scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
        let mut socks = SocksV5::new(url.clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        Route::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from))
    } else {
        // As with kubectl, an https proxy is verified by the kubeconfig's CAs.
        let mut tunnel = Tunnel::new(url.clone(), tls.over(tcp));
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        Route::new(tunnel.map_err(BoxError::from))
    };
    Route::new(route.map_err(move |source| Unreachable { proxy: url.clone(), source }.into()))
}

#[derive(Debug, thiserror::Error)]
#[error("cannot connect through the proxy {proxy}")]
struct Unreachable {
    proxy: Uri,
    source: BoxError,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(config: &Config, variables: &[(&str, &str)]) -> Result<Option<Intercept>> {
        let variable =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into());
        Ok(Proxy::choose(config, variable)?.map(|Proxy(proxy)| proxy))
    }

    fn server(url: &str) -> Config {
        Config::new(url.parse().unwrap())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (url, no_proxy, is_proxied) in [
            ("https://mgmt.corp.test", "", true),
            ("https://mgmt.corp.test", ".corp.test,", false),
            ("https://mgmt.corp.test", ", ,a b,10.0.0.0/99, CORP.test", false),
            ("https://mgmt.corp.test", "*.corp.test", false),
            ("https://mgmt.corp.test", "orp.test", true),
            ("https://corp.test", ".corp.test", true),
            ("https://mgmt.corp.test", "corp.test:443", false),
            ("https://mgmt.corp.test:6443", "corp.test:443", true),
            ("https://192.0.2.1:6443", "*", false),
            ("https://192.0.2.1:6443", "192.0.2.1:6443", false),
            ("https://192.0.2.1:6443", "192.0.2.0/24", false),
            ("https://192.0.2.1:6443", "192.0.3.0/24", true),
            ("https://[fd00::1]:6443", "fd00::1", false),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", false),
            ("https://[fd00::1]:6443", "fd00::/8", false),
            ("https://localhost:6443", "", false),
            ("https://127.0.0.2:6443", "", false),
            ("https://[::1]:6443", "", false),
        ] {
            let variables = [("HTTPS_PROXY", "proxy.test:3128"), ("NO_PROXY", ""), ("no_proxy", no_proxy)];
            assert_eq!(chosen(&server(url), &variables).unwrap().is_some(), is_proxied, "{url} {no_proxy}");
        }
    }

    #[test]
    fn proxy_url_wins_over_every_variable_and_a_pod_goes_direct() {
        let variables = [("HTTPS_PROXY", "http://other.test"), ("NO_PROXY", "*")];
        let mut config = server("https://127.0.0.1:6443");
        config.proxy_url = Some(parse("SOCKS5://me:p@ss%2F@proxy.test").unwrap());
        let proxy = chosen(&config, &variables).unwrap().unwrap();
        assert_eq!(proxy.uri(), "socks5://proxy.test:1080/");
        assert_eq!(proxy.raw_auth(), Some(("me", "p@ss/")));

        let mut in_cluster = server("https://192.0.2.1");
        in_cluster.root_cert_file = Some("ca.crt".into());
        assert!(chosen(&in_cluster, &variables[..1]).unwrap().is_none());
    }

    #[test]
    fn a_bad_variable_is_an_error_only_where_it_would_be_used() {
        let variables = [("https_proxy", "ftp://me:password@proxy.test")];
        let error = format!("{:#}", chosen(&server("https://mgmt.test"), &variables).unwrap_err());
        assert!(
            error.contains("HTTPS_PROXY") && error.contains("scheme") && !error.contains("password"),
            "{error}"
        );
        assert!(chosen(&server("https://localhost"), &variables).unwrap().is_none());
    }
}

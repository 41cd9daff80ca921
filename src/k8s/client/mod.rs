//! A client that takes what kubectl takes, and on which no call waits for ever.
//!
//! kube's own loader and connector refuse or panic on kubeconfigs that kubectl accepts, and their errors quote
//! passwords. So only its layers are used here.

mod dialer;
pub mod kubeconfig;
mod login;
#[cfg(test)]
mod properties;
pub mod proxy;
mod retry;
mod tls;
pub mod url;

use std::{path::Path, time::Duration};

use anyhow::Result;
use hyper_util::{
    client::legacy::{Client as HttpClient, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use rustls::sign::CertifiedKey;
use tower::{BoxError, ServiceBuilder, timeout::TimeoutLayer, util::BoxCloneService};

pub use self::{
    dialer::Dialer,
    tls::{certificates, is_for_a_gateway},
};
use self::{login::TokenFile, proxy::Proxy, tls::Tls};

/// The time for a connection and a response's headers, at each try. Above the webhooks' 10 s, so that their errors
/// arrive.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Reads `path`, or without one what kubectl would read.
///
/// The result's `proxy_url` is the kubeconfig's own; [`connect`] reads the proxy variables. Its `token` is also set
/// when the kubeconfig has a `tokenFile`.
pub async fn load_kubeconfig(path: Option<&Path>, context: Option<String>) -> Result<Config> {
    let path = path.map(Path::to_owned);
    tokio::task::spawn_blocking(move || kubeconfig::load(path.as_deref(), context.as_deref())).await?
}

/// Makes no connection yet.
pub fn connect(config: Config) -> Result<Client> {
    connect_as(config, None)
}

/// With a client certificate whose key no kubeconfig can hold.
pub fn connect_as(config: Config, identity: Option<CertifiedKey>) -> Result<Client> {
    let proxy = Proxy::choose(&config, |name| std::env::var(name).ok())?;
    connect_through(proxy, config, identity)
}

/// Whatever the proxy variables say.
pub fn connect_directly(config: Config) -> Result<Client> {
    connect_through(None, config, None)
}

fn connect_through(proxy: Option<Proxy>, config: Config, identity: Option<CertifiedKey>) -> Result<Client> {
    install_crypto_provider();
    let tls = Tls::new(&config, identity)?;
    let route = proxy::route(proxy, tcp(), &tls);
    let http: HttpClient<_, Body> =
        HttpClient::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(tls.over(route));
    let token_file = TokenFile::of(&config.auth_info)?;
    let other_login = match token_file {
        Some(_) => None,
        // kube panics on a plugin's token that HTTP cannot carry, and offers no way to see the token first.
        None => std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| config.auth_layer()))
            .map_err(|_| {
                anyhow::anyhow!("the credential plugin printed a token with a line break; mend the plugin")
            })?
            .map_err(|error| anyhow::Error::from_boxed(login::without_output(error.into())))?,
    };
    let one_try = ServiceBuilder::new()
        .layer(TimeoutLayer::new(CALL_TIMEOUT))
        .map_err(login::without_output)
        .map_request(move |request| match &token_file {
            Some(file) => file.authorize(request),
            None => request,
        })
        .option_layer(other_login)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    let one_try = BoxCloneService::new(one_try);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .service_fn(move |request| retry::send(one_try.clone(), request));
    Ok(Client::new(service, config.default_namespace))
}

/// Without these options a new connection stalls for 40 ms, and a dead one for ever.
fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(3));
    tcp
}

pub fn install_crypto_provider() {
    // An error means that the program has chosen one already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

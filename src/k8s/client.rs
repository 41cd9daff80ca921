//! Finding a cluster, and a client on which no call waits for ever.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow};
use hyper_util::{
    client::legacy::{Client as HttpClient, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ClientBuilder, ConfigExt},
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use tower::{BoxError, ServiceBuilder, timeout::TimeoutLayer};

/// The time for a connection and a response's headers. Above the webhooks' 10 s, so that their errors arrive.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Reads `path`, or without one what kubectl would read.
pub async fn load_kubeconfig(path: Option<&Path>, context: Option<String>) -> Result<Config> {
    let load = async {
        let kubeconfig = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions { context, ..Default::default() }).await
    };
    let name =
        path.map_or_else(|| "(from KUBECONFIG or ~/.kube/config)".into(), |path| path.display().to_string());
    load.await.map_err(without_contents).with_context(|| format!("cannot use the kubeconfig {name}"))
}

/// The YAML parser quotes the lines around a fault, and those may hold a token or a key.
fn without_contents(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::Parse(fault) => {
            anyhow!("it is not a valid kubeconfig, near line {}", fault.location().map_or(1, |at| at.line()))
        }
        other => other.into(),
    }
}

pub fn connect(mut config: Config) -> Result<Client> {
    // kube would retry for minutes behind the caller's own backoff.
    config.default_retry = false;
    let timeout = TimeoutLayer::new(CALL_TIMEOUT);
    if config.proxy_url.is_some() {
        return Ok(ClientBuilder::try_from(config)?.with_layer(&timeout).build());
    }
    // kube's own connector sets neither of these: a new connection would stall for 40 ms, a dead one for ever.
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(3));
    install_crypto_provider();
    let http: HttpClient<_, Body> = HttpClient::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(timeout)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

pub fn install_crypto_provider() {
    // An error means that the program has chosen one already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

//! `hostgate serve`.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use super::manifests::FeatureGates;
use crate::{
    api::{names::SYSTEM_NAMESPACE, syntax},
    cli::{logging::LogFormat, process::stop_signal, target::Target},
    server::{
        approver::Approver,
        gate::Gate,
        gateway::{DEFAULT_MAX_LINKS, Gateway},
        serve::{Certificate, Server, controllers::Controllers, tls::files::Files},
    },
    store::{
        caches::{Caches, MachineCaches},
        heartbeats::MAX_HOSTS_IN_A_LEASE,
    },
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Where to serve the webhooks, over HTTPS; `[::]` is IPv4 and IPv6
    #[arg(long, default_value = "[::]:9443", value_name = "ADDRESS")]
    listen: SocketAddr,
    /// Where to serve /healthz, /readyz and /metrics, over HTTP
    #[arg(long, default_value = "[::]:8080", value_name = "ADDRESS")]
    metrics_listen: SocketAddr,
    /// Where the gateway takes the connections of boxes
    #[arg(long, default_value = "[::]:8443", value_name = "ADDRESS")]
    gateway_listen: SocketAddr,
    /// How many links each replica holds; up to 20000, at 64 KiB each
    #[arg(long, default_value_t = DEFAULT_MAX_LINKS, value_name = "NUMBER")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_HOSTS_IN_A_LEASE as u64))]
    gateway_max_links: usize,
    /// The folder with hostgate-linux-amd64 and hostgate-linux-arm64, for boxes to fetch. The image has one [default: only this program]
    #[arg(long, env = "HOSTGATE_AGENT_DIR", value_name = "FOLDER")]
    agent_dir: Option<PathBuf>,
    /// Where Cluster API and `hostgate connect` reach the sites that have a tunnel
    #[arg(long, default_value = "[::]:7445", value_name = "ADDRESS")]
    tunnel_listen: SocketAddr,
    /// The address at which the other replicas reach --tunnel-listen, if that names none
    #[arg(long, env = "POD_IP", value_name = "IP")]
    pod_ip: Option<IpAddr>,
    #[command(flatten)]
    gates: FeatureGates,
    /// Serve this certificate instead of hostgate's own, and leave the caBundle alone
    #[arg(long, requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The lifetime of hostgate's own CA and certificate; at least 10s
    #[arg(long, default_value = "90d", value_parser = at_least::<10>)]
    tls_lifetime: Duration,
    /// The longest certificate that a host may ask for; at least 10m
    #[arg(long, default_value = "365d", value_parser = at_least::<600>)]
    max_cert_lifetime: Duration,
    /// How long a Host counts after a report
    #[arg(long, default_value = "2m", value_parser = syntax::duration)]
    host_timeout: Duration,
    /// The namespace of tokens that name none
    #[arg(long, default_value = "default", value_parser = syntax::namespace)]
    default_namespace: String,
    /// How long to go on serving after SIGTERM
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    shutdown_delay: Duration,
    /// Run the controllers only while holding the Lease
    #[arg(long, default_value_t = true, action = clap::ArgAction::Set, value_name = "true|false")]
    leader_elect: bool,
    /// The form of the log
    #[arg(long, value_enum, default_value = "text")]
    pub log_format: LogFormat,
}

pub fn at_least<const SECONDS: u64>(text: &str) -> Result<Duration, String> {
    Some(syntax::duration(text)?)
        .filter(|duration| duration.as_secs() >= SECONDS)
        .ok_or(format!("must be at least {SECONDS}s"))
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let stop = stop_signal()?;
    let (features, client) = (args.gates.features()?, target.client().await?);
    // Outside a Pod, ignore the context's namespace: the TLS Secret must not land wherever a person last worked.
    let has_own_namespace = target.namespace.is_some() || target.is_in_cluster();
    let approver = Approver::new(client.clone())
        .default_namespace(args.default_namespace)
        .max_cert_lifetime(args.max_cert_lifetime)
        .byoh(features.byoh())
        .gateway(features.gateway())
        .direct_access(features.direct_access());
    let caches = Caches::default();
    let gateway = args.gates.gateway_url.map(|url| {
        let mut gateway = Gateway::new(client.clone(), url)
            .host_timeout(args.host_timeout)
            .direct_access(features.direct_access());
        if let Some(folder) = args.agent_dir {
            gateway = gateway.agent_dir(folder);
        }
        gateway.max_links(args.gateway_max_links).replica(caches.hosts.clone(), true).map(Arc::new)
    });
    let server = Server {
        namespace: if has_own_namespace { client.default_namespace() } else { SYSTEM_NAMESPACE }.into(),
        listen: args.listen,
        metrics_listen: args.metrics_listen,
        gateway_listen: args.gateway_listen,
        tunnel_listen: args.tunnel_listen,
        pod_ip: args.pod_ip,
        certificate: match args.tls_cert.zip(args.tls_key) {
            Some((certificate, key)) => Certificate::Files(Files { certificate, key }),
            None => Certificate::Own { lifetime: args.tls_lifetime },
        },
        controllers: Controllers {
            host_timeout: args.host_timeout,
            gate: Gate::new(client.clone()).host_timeout(args.host_timeout).byoh(features.byoh()),
            approver: features.secure_access().then(|| approver.into()),
            gateway: gateway.transpose()?,
            caches,
            machine_caches: features.provider().then(MachineCaches::default),
            upgrades_in_place: features.in_place_upgrades(),
            client,
        },
        leader_elect: args.leader_elect,
        shutdown_delay: args.shutdown_delay,
    };
    server.run(stop).await
}

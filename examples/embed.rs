//! A controller and an agent of your own, built from hostgate's library.
//!
//! ```text
//! embed controller ADDRESS CERTS_DIR [GATEWAY_ADDRESS]    # with KUBECONFIG set, and the files of `hostgate certs`
//! embed agent BOOTSTRAP_KUBECONFIG STATE_DIR NAME
//! ```

use axum::{Router, routing::get};
use axum_server::tls_rustls::RustlsConfig;
use hostgate::{
    BoxError, BoxFuture,
    agent::{Agent, Provisioner},
    api::{Cluster, Plan},
    approver::{Approver, Check, Opinion, Request},
    gate::{Gate, HostSource, Readiness, Waker},
    gateway::Gateway,
};

/// Admits only hosts that are named after their serial number.
struct SerialNumbers;

impl Check for SerialNumbers {
    fn check<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Opinion, BoxError>> {
        let is_known = request.name().starts_with("sn-");
        Box::pin(async move {
            Ok(if is_known { Opinion::NoObjection } else { Opinion::Deny("name the host sn-SERIAL".into()) })
        })
    }
}

/// Rented machines, which the vendor's system counts in an annotation on the Cluster.
struct Vendor;

const DELIVERED: &str = "example.com/machines-delivered";

impl HostSource for Vendor {
    fn serves(&self, cluster: &Cluster) -> bool {
        cluster.annotation(DELIVERED).is_some()
    }

    /// The gate sees changes to Clusters by itself. A source with an inventory of its own calls the `Waker`.
    fn watch(&self, _: Waker) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    fn prepare<'a>(&'a self, cluster: &'a Cluster) -> BoxFuture<'a, Result<Readiness, BoxError>> {
        Box::pin(async move {
            let delivered = cluster.annotation(DELIVERED).unwrap_or_default().parse()?;
            Ok(Readiness::of(delivered).missing("waiting for the vendor"))
        })
    }
}

struct Announce;

impl Provisioner for Announce {
    fn apply<'a>(&'a self, plan: &'a Plan) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            println!("becoming the {} host", plan.role);
            Ok(())
        })
    }
}

async fn controller(address: &str, certs: &str, gateway_address: Option<&str>) -> Result<(), BoxError> {
    let (client, has_gateway) = (kube::Client::try_default().await?, gateway_address.is_some());
    if let Some(address) = gateway_address {
        let gateway = Gateway::new(client.clone(), format!("https://{address}").parse()?);
        tokio::spawn(gateway.run(tokio::net::TcpListener::bind(address).await?));
    }
    let approver =
        Approver::new(client.clone()).gateway(has_gateway).direct_access(!has_gateway).check(SerialNumbers);
    let gate = Gate::new(client).gateway(has_gateway).source(Vendor);
    tokio::spawn(async move { tokio::join!(approver.run(), gate.run()) });

    let app = Router::new().route("/version", get(async || "1.0")).merge(hostgate::admission::router());
    let tls = RustlsConfig::from_pem_file(format!("{certs}/tls.crt"), format!("{certs}/tls.key")).await?;
    let address: std::net::SocketAddr = address.parse()?;
    Ok(axum_server::bind_rustls(address, tls).serve(app.into_make_service()).await?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["controller", address, certs] => controller(address, certs, None).await,
        ["controller", address, certs, gateway] => controller(address, certs, Some(gateway)).await,
        ["agent", bootstrap, state_dir, name] => {
            let agent =
                Agent::new(state_dir).bootstrap_kubeconfig(bootstrap).name(name).provisioner(Announce);
            Ok(tokio::spawn(async move { agent.run().await }).await??)
        }
        _ => Err("usage: embed controller ADDRESS CERTS_DIR [GATEWAY_ADDRESS] | embed agent KUBECONFIG STATE_DIR NAME".into()),
    }
}

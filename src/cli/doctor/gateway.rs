//! Whether a host could join through the gateway: its CRD, its rights, its CA, and the way to its public address.

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::{
    api::core::v1::Secret, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, Config, ResourceExt, api::ListParams};

use super::{
    findings::{Findings, listed},
    gates::Gates,
    rights::{Question, Right},
};
use crate::{
    api::{
        gateway::Published,
        host::Host,
        identity::Key,
        names::{CA_SECRET, GATEWAY, GATEWAY_SIGNER, SYSTEM_NAMESPACE},
        subject::ObjectKey,
    },
    k8s::{
        client::{certificates, connect},
        error::certificate_fault,
    },
    server::gateway::ca,
    store,
};

const CRD: &str = "jointokens.hostgate.dev";
const REINSTALL: &str = "apply the manifests with Gateway=true again; if you have switched the gate off, delete the \
                         objects of the component gateway, except its CRD";
const CERTIFICATES: &str = "certificates.k8s.io";
/// One right of each rule, and the name that it is limited to.
const NEEDED: [(Right, &str); 10] = [
    (("create", CERTIFICATES, "certificatesigningrequests", "file requests"), ""),
    (("update", CERTIFICATES, "certificatesigningrequests/status", "store certificates"), ""),
    (("approve", CERTIFICATES, "signers", "approve for its signer"), GATEWAY_SIGNER),
    (("sign", CERTIFICATES, "signers", "sign for its signer"), GATEWAY_SIGNER),
    (("create", "hostgate.dev", "hosts", "create Hosts"), ""),
    (("watch", "hostgate.dev", "jointokens", "watch JoinTokens"), ""),
    (("patch", "hostgate.dev", "jointokens", "count the uses of JoinTokens"), ""),
    (("get", "", "secrets", "read its CA"), CA_SECRET),
    (("patch", "", "configmaps", "publish its address"), GATEWAY),
    (("watch", "coordination.k8s.io", "leases", "watch its replicas' Leases"), ""),
];

pub async fn check(client: &Client, gates: &Gates, findings: &mut Findings<'_>) -> Result<()> {
    findings.check(is_installed(client, gates).await, REINSTALL)?;
    authority(client, gates, findings).await?;
    let published = store::gateway::published(client).await.and_then(|published| {
        published.with_context(|| format!("the ConfigMap {GATEWAY} is missing, so no gateway runs"))
    });
    match published {
        Ok(published) => dial(&published, findings).await,
        Err(error) => {
            let fix = "run `hostgate serve` with Gateway=true and --gateway-url, and read its log";
            findings.check(Err::<&str, _>(error), fix).map(drop)
        }
    }
}

async fn is_installed(client: &Client, gates: &Gates) -> Result<&'static str> {
    if let Some((name, _)) = gates.deployments.iter().find(|(_, features)| !features.gateway()) {
        return Err(anyhow!("the Deployment {name} lacks Gateway=true"));
    }
    let crd = Api::<CustomResourceDefinition>::all(client.clone()).get_opt(CRD).await?;
    crd.with_context(|| format!("the CRD {CRD} is not installed"))?;
    let mut lacking = Vec::new();
    for (right, name) in NEEDED {
        let question = Question::for_the_account(right).named(name).within(SYSTEM_NAMESPACE);
        lacking.extend(question.grant(client).await?.is_none().then_some(right.3));
    }
    ensure!(lacking.is_empty(), "the gateway may not {}", lacking.join(", "));
    Ok("the gateway has its CRD and its rights")
}

async fn authority(client: &Client, gates: &Gates, findings: &mut Findings<'_>) -> Result<()> {
    let names = match ca::store::get(client).await?.map(|secret| ca_names(&secret)) {
        Some(Ok(names)) => names,
        Some(Err((error, fix))) => return findings.check(Err::<&str, _>(error), fix).map(drop),
        None => {
            let fix = "restore it from a backup; hostgate makes a new one only if no Host has a certificate of the old";
            return findings
                .check(Err::<&str, _>(anyhow!("the Secret {CA_SECRET} is missing")), fix)
                .map(drop);
        }
    };
    let (mut orphaned, mut direct) = (Vec::new(), Vec::new());
    let note = |host: Host| {
        let Some(identity) = host.spec.identity.as_ref().filter(|_| !host.is_revoked()) else { return };
        let authorities = Vec::from_iter(identity.authorities());
        if authorities.is_empty() && identity.keys().any(Key::has_certificate) {
            direct.push(ObjectKey::of(&host).to_string());
        } else if !authorities.is_empty() && !names.iter().any(|name| authorities.contains(&name.as_str())) {
            orphaned.push(ObjectKey::of(&host).to_string());
        }
    };
    store::hosts::for_each(client, None, ListParams::default(), None, note).await?;
    let outcome = orphaned.is_empty().then_some("the gateway has its CA, and no Host needs another").with_context(|| {
        let (count, listed) = (orphaned.len(), listed(&orphaned));
        format!("{count} Host(s) have certificates from a CA that the Secret {CA_SECRET} does not have: {listed}")
    });
    findings.check(
        outcome,
        "restore that Secret from the Hosts' backup, or give each box a token from `hostgate token create --recover-only`",
    )?;
    if gates.gateway_only && !direct.is_empty() {
        findings.warn(
            &format!("{} Host(s) joined directly, and cannot report: {}", direct.len(), listed(&direct)),
            "switch DirectAccess on until `hostgate host handover --gateway` has moved them",
        )?;
    }
    Ok(())
}

/// The names of the CAs in the Secret, or what is wrong with it and the fix.
fn ca_names(secret: &Secret) -> Result<Vec<String>, (anyhow::Error, &'static str)> {
    if secret.annotations().contains_key("cert-manager.io/certificate-name") {
        let fix =
            "apply the manifests, which move cert-manager's CA to hostgate-webhook-ca, and then delete it";
        return Err((
            anyhow!("the Secret {CA_SECRET} is cert-manager's, and the gateway needs that name"),
            fix,
        ));
    }
    ca::store::parse(secret).map(|ca| ca.names()).map_err(|error| (error, "restore it from a backup"))
}

/// Calls the gateway as a box would.
async fn dial(Published { url, authority, .. }: &Published, findings: &mut Findings<'_>) -> Result<()> {
    let ask = async {
        let mut config = Config::new(url.parse()?);
        config.root_cert = Some(certificates(authority.as_bytes()).iter().map(|der| der.to_vec()).collect());
        anyhow::Ok(connect(config)?.apiserver_version().await?)
    };
    let (outcome, fix) = match ask.await {
        Ok(_) => (Ok(format!("the gateway answers at {url}")), ""),
        Err(error) if certificate_fault(&error).is_some() => (
            Err(anyhow!("{url} answers with a certificate that is not from hostgate's CA")),
            "let the load balancer pass TCP through to the Service hostgate-gateway, and not end TLS",
        ),
        Err(error) => (
            Err(anyhow!("the gateway does not answer at {url}: {}", error.root_cause())),
            "see that the name leads to the address in `kubectl get service -n hostgate-system hostgate-gateway`, and \
             that this machine may reach it",
        ),
    };
    findings.check(outcome, fix).map(drop)
}

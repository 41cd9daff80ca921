//! Whether a host could join: tokens authenticate, the approver answers, and the signer's certificates work.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};
use kube::{
    Api, Client, Config,
    api::{DeleteParams, PostParams},
    config::AuthInfo,
};
use rcgen::KeyPair;
use tokio::time::{Instant, sleep};

use super::findings::Findings;
use crate::{
    api::{
        csr::{self, Csr, MIN_LIFETIME_SECONDS, Stage, signing_request},
        names::CREDENTIAL_ID,
    },
    crypto::random::random_text,
    k8s::client::connect,
    server::approver::token::{NewToken, Scope, store},
};

const PATIENCE: Duration = Duration::from_secs(10);
/// A user without rights, so that the probes' certificates are good for nothing.
const PROBE_USER: &str = "hostgate:doctor";

pub const BYOH_FIX: &str =
    "set MANUAL_CSR_APPROVAL=enable on BYOH's controller, and turn on hostgate's feature gate BYOH";

pub async fn check(client: &Client, config: &Config, findings: &mut Findings<'_>) -> Result<()> {
    let token = NewToken::generate(Timestamp::now().checked_add(Duration::from_mins(5))?)?;
    let suffix = random_text(8)?;
    let names = [format!("hostgate-doctor-{suffix}"), format!("byoh-csr-hostgate-doctor-{suffix}")];
    let scope = Scope { host: Some(names[0].clone()), existing_only: true, uses: 1, ..Scope::default() };
    store::create(client, &token, &scope).await?;

    let probes = Probes { csrs: Api::all(client.clone()), config, key: KeyPair::generate()? };
    let outcome = async {
        probes.with_a_token(&token, &names[0], findings).await?;
        probes.with_a_certificate(&names[1], findings).await
    };
    let outcome = outcome.await;
    for name in &names {
        // It may never have been made, and Kubernetes cleans up any that stays.
        let _ = probes.csrs.delete(name, &DeleteParams::default()).await;
    }
    store::revoke(client, &token.id).await?;
    outcome
}

/// Asks until there is an answer, and returns the last error if none comes in time.
async fn eventually<T>(patience: Duration, ask: impl AsyncFn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        match ask().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
            outcome => return outcome,
        }
    }
}

async fn who_am_i(client: &Client) -> Result<UserInfo> {
    let review =
        Api::all(client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await?;
    Ok(review.status.and_then(|status| status.user_info).unwrap_or_default())
}

struct Probes<'a> {
    csrs: Api<Csr>,
    config: &'a Config,
    key: KeyPair,
}

impl Probes<'_> {
    fn client(&self, auth_info: AuthInfo) -> Result<Client> {
        let mut config = self.config.clone();
        config.auth_info = auth_info;
        connect(config)
    }

    async fn send(&self, api: &Api<Csr>, name: &str) -> Result<()> {
        let csr = csr::new(name, signing_request(&self.key, None, PROBE_USER)?, MIN_LIFETIME_SECONDS);
        api.create(&PostParams::default(), &csr).await.map(drop).context("cannot create a CSR")
    }

    async fn with_a_token(&self, token: &NewToken, name: &str, findings: &mut Findings<'_>) -> Result<()> {
        let client = self.client(AuthInfo { token: Some(token.reveal().into()), ..AuthInfo::default() })?;
        let user = eventually(PATIENCE / 3, async || who_am_i(&client).await).await;
        let authenticates =
            user.map(|_| "bootstrap tokens authenticate").context("bootstrap tokens do not authenticate");
        let fix = "start kube-apiserver with --enable-bootstrap-token-auth, or use the gateway with DirectAccess=false";
        if !findings.check(authenticates, fix)? {
            return Ok(());
        }
        let denied = async {
            self.send(&Api::all(client.clone()), name).await?;
            eventually(PATIENCE, async || match Stage::of(&self.csrs.get(name).await?) {
                Stage::Refused { reason: "InvalidSubject", .. } => {
                    Ok("the approver denies a token's request for another subject")
                }
                Stage::Pending => bail!("the approver did not answer a token's request"),
                _ => bail!("something other than hostgate answered a token's request"),
            })
            .await
        };
        let fix = "run `hostgate serve` with --feature-gates SecureAccess=true, and no other approver for these tokens";
        findings.check(denied.await, fix).map(drop)
    }

    /// The request is named `byoh-csr-*`, which BYOH's own approver would approve if it were on.
    async fn with_a_certificate(&self, name: &str, findings: &mut Findings<'_>) -> Result<()> {
        self.send(&self.csrs, name).await?;
        sleep(Duration::from_secs(1)).await;
        let csr = self.csrs.get(name).await?;
        let is_pending = Stage::of(&csr) == Stage::Pending;
        let untouched = is_pending.then_some("nothing approves a request for being named byoh-csr-*");
        findings.check(
            untouched.context("BYOH's own approver is on: any token can become an administrator"),
            BYOH_FIX,
        )?;
        if is_pending {
            let approved = csr::with_condition(csr, "Approved", true, "Probe", "by `hostgate doctor`");
            self.csrs.replace_subresource("approval", name, &PostParams::default(), &approved).await?;
        }
        let signed = eventually(PATIENCE, async || {
            let pem = csr::certificate(&self.csrs.get(name).await?).map(|pem| BASE64_STANDARD.encode(pem));
            pem.context("nothing signs kubernetes.io/kube-apiserver-client requests")
        });
        let fix = "run kube-controller-manager's csrsigning controller with --cluster-signing-cert-file and -key-file";
        let certificate = match signed.await {
            Ok(certificate) => {
                findings.check(Ok("the signer signs client certificates"), fix).map(|_| certificate)?
            }
            Err(error) => return findings.check(Err::<&str, _>(error), fix).map(drop),
        };
        let client = self.client(AuthInfo {
            client_certificate_data: Some(certificate),
            client_key_data: Some(BASE64_STANDARD.encode(self.key.serialize_pem()).into()),
            ..AuthInfo::default()
        })?;
        let named = async {
            let user = who_am_i(&client)
                .await
                .map_err(|_| anyhow!("the API server does not accept the signer's certificates"))?;
            ensure!(
                user.extra.is_some_and(|extra| extra.contains_key(CREDENTIAL_ID)),
                "certificates carry no credential-id"
            );
            Ok("certificates authenticate, and carry a credential-id")
        };
        let fix = "use Kubernetes 1.32 or later, with the signer's CA in --client-ca-file, and no proxy that ends TLS";
        findings.check(named.await, fix).map(drop)
    }
}

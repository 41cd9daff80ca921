//! `hostgate token`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use axum::http::Uri;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use serde_json::json;

use super::entrance::{self, Entrance};
use crate::{
    api::{
        csr::{Door, is_token_id},
        syntax,
    },
    cli::{
        join_script,
        output::{Format, in_or_ago, json, print, remark, table},
        process::Usage,
        status::tokens::{self, Listing, TokenView},
        target::Target,
    },
    k8s::{client::connect, endpoint::Login},
    server::approver::token::{self, NewToken, Scope, TokenName},
    store::gateway,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token, and print a bootstrap kubeconfig with it
    Create(Box<Create>),
    /// List the tokens of every namespace, or with -n of one, without their secrets
    List(Format),
    /// Delete a token. Hosts that joined with it stay
    Revoke {
        /// The part of the token before the dot
        id: String,
        /// Only a JoinToken, if tokens of both kinds have this id
        #[arg(long, conflicts_with = "direct")]
        gateway: bool,
        /// Only a bootstrap token
        #[arg(long)]
        direct: bool,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub struct Create {
    /// Bind the hosts to this Cluster; without it they join the pool unbound
    #[arg(long, value_parser = syntax::object_name)]
    cluster: Option<String>,
    /// Admit only names that match
    #[arg(long, value_name = "GLOB", value_parser = token::host_glob)]
    host: Option<String>,
    /// Admit only Hosts that were made in advance
    #[arg(long)]
    existing_only: bool,
    /// How many hosts it admits; up to 1000, or 0 for any number
    #[arg(long, default_value = "1", value_parser = token::uses)]
    uses: u32,
    /// A label for the Hosts; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = syntax::label, value_delimiter = ',')]
    label: Vec<(String, String)>,
    /// Leave each request pending until `hostgate host approve`
    #[arg(long)]
    manual: bool,
    /// Admit nobody new: only give new certificates to hosts whose Hosts hold their keys, however many
    #[arg(long, conflicts_with_all = ["uses", "label"])]
    recover_only: bool,
    /// Admit only keys in a TPM: of Hosts that have a pin, or also of others, which are then pinned
    #[arg(long, value_name = "pinned|first-use", value_parser = token::tpm_policy)]
    tpm: Option<token::TpmPolicy>,
    #[command(flatten)]
    handout: Handout,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Kubeconfig,
    Token,
    Json,
    /// A shell script that installs the agent from the gateway
    Script,
    /// That script, as user data
    CloudInit,
}

/// How a new token reaches its host.
#[derive(clap::Args)]
pub struct Handout {
    /// How long the token lasts
    #[arg(long, default_value = "24h", value_parser = super::serve::at_least::<1>)]
    ttl: Duration,
    /// Make a bootstrap token for the API server, even if there is a gateway
    #[arg(long)]
    direct: bool,
    /// The address that hosts dial [default: the gateway's, or else the kubeconfig's]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    server: Option<String>,
    /// What to print
    #[arg(short, long, value_enum, default_value = "kubeconfig")]
    output: Form,
}

pub fn https_url(text: &str) -> Result<String, &'static str> {
    let is_https = text.parse::<Uri>().is_ok_and(|url| url.scheme_str() == Some("https"));
    if is_https { Ok(text.into()) } else { Err("must be a URL such as https://HOST:PORT") }
}

/// A token that exists, and the text that hands it over.
pub struct Minted {
    pub name: TokenName,
    pub text: String,
    /// By the API server's clock.
    pub created: Timestamp,
}

impl Handout {
    /// What to print where no token is needed.
    pub fn without_a_token(&self) -> Result<String> {
        match self.output {
            Form::Json => json(&json!({ "id": null, "token": null, "expires": null, "kubeconfig": null })),
            Form::Kubeconfig | Form::Token | Form::Script | Form::CloudInit => Ok(String::new()),
        }
    }

    pub async fn mint(&self, target: &Target, scope: Scope) -> Result<Minted> {
        let config = target.config().await?;
        let namespace = config.default_namespace.clone();
        let token = NewToken::generate(Timestamp::now().checked_add(self.ttl)?)?;
        let client = connect(config.clone())?;
        let entrance = Entrance::choose(&client, entrance::wanted(false, self.direct)).await?;
        // First, so that a failure leaves no token behind.
        let kubeconfig = || {
            let endpoint = entrance.endpoint(&config, self.server.as_deref())?;
            endpoint.kubeconfig(&namespace, &Login::Token(&token.reveal()))
        };
        let script = || match &entrance {
            Entrance::Gateway(published) if self.server.is_none() => {
                join_script::render(published, &token.reveal(), &kubeconfig()?)
            }
            _ => bail!(Usage(
                "this output needs the gateway at its own address, and so neither --direct nor --server"
            )),
        };
        let text = match self.output {
            Form::Token => token.reveal() + "\n",
            Form::Kubeconfig => kubeconfig()?,
            Form::Script => script()?,
            Form::CloudInit => join_script::as_cloud_config(&script()?)?,
            Form::Json => json(&json!({
                "id": token.id, "token": token.reveal(), "expires": token.expires, "kubeconfig": kubeconfig()?,
            }))?,
        };
        if entrance.door() == Door::Direct
            && matches!(Api::<Namespace>::all(client.clone()).get_opt(&namespace).await, Ok(None))
        {
            remark(&format!(
                "warning: the namespace {namespace} does not exist; hosts will wait until it does"
            ));
        }
        let (name, created) = entrance.store(&client, &namespace, &token, scope).await?;
        remark(&format!("token {} created; it expires at {}", token.id, token.expires));
        Ok(Minted { name, text, created })
    }
}

pub async fn run(command: Command, target: &Target) -> Result<()> {
    match command {
        Command::Create(create) => {
            let Create { cluster, host, existing_only, uses, label, manual, recover_only, tpm, handout } =
                *create;
            let labels = label.into_iter().collect();
            let uses = if recover_only { 0 } else { uses };
            let scope = Scope {
                namespace: None,
                cluster,
                host,
                existing_only,
                uses,
                labels,
                manual,
                recover_only,
                tpm,
            };
            print(&handout.mint(target, scope).await?.text)
        }
        Command::List(format) => {
            let Listing { tokens, unseen } =
                tokens::list(&target.client().await?, target.namespace.as_deref()).await?;
            unseen.iter().for_each(|what| remark(&format!("Not shown: {what} (you may not list them).")));
            print(&format.render(&tokens, |tokens| as_table(tokens))?)
        }
        Command::Revoke { id, gateway, direct, format } => {
            // The whole token is taken too, and never echoed.
            let id = id.split('.').next().unwrap_or_default();
            ensure!(
                is_token_id(id),
                Usage("a token's id is six lower-case letters and digits; see `hostgate token list`")
            );
            let client = target.client().await?;
            let name = find(&client, target, id, entrance::wanted(gateway, direct)).await?;
            let was_ours = name.revoke(&client).await?;
            ensure!(was_ours, "hostgate has no token {id}; see `hostgate token list`");
            let result = json!({ "id": id, "result": "revoked" });
            print(&format.render(&result, |_| Ok(format!("token {id} revoked\n")))?)
        }
    }
}

/// The one token that an id means. To revoke another in its place would leave a leaked one live.
async fn find(client: &Client, target: &Target, id: &str, door: Option<Door>) -> Result<TokenName> {
    if door == Some(Door::Direct) || (door.is_none() && !gateway::is_on(client).await) {
        return Ok(TokenName::Bootstrap(id.into()));
    }
    let Listing { tokens, unseen } = tokens::list(client, target.namespace.as_deref()).await?;
    let mut names: Vec<TokenName> = tokens.into_iter().map(|token| token.name).collect();
    names.retain(|name| name.id() == id && door.is_none_or(|door| door == name.door()));
    match &names[..] {
        [only] => Ok(only.clone()),
        [] if unseen.is_empty() => bail!("hostgate has no token {id} here; see `hostgate token list`"),
        [] => {
            bail!("found no token {id}, but you may not list {}; ask an administrator", unseen.join(" or "))
        }
        _ => bail!(
            "several tokens have this id: {}; choose with -n, --gateway or --direct",
            names.iter().map(TokenName::to_string).collect::<Vec<_>>().join(", ")
        ),
    }
}

fn as_table(tokens: &[TokenView]) -> Result<String> {
    let rows = tokens.iter().map(|TokenView { id, door, scope, used, expires, error, .. }| {
        if let Some(error) = error {
            return [id, scope.namespace.as_deref().unwrap_or_default(), "", "", "", "", error]
                .map(String::from);
        }
        let flags = [
            (*door == Some(Door::Direct), "direct"),
            (scope.existing_only, "existing-only"),
            (scope.manual, "manual"),
            (scope.recover_only, "recover-only"),
        ];
        let flags = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag.to_owned());
        let flags = flags.chain(scope.tpm.map(|policy| format!("tpm:{policy}")));
        let notes: Vec<String> =
            flags.chain(scope.labels.iter().map(|(key, value)| format!("{key}={value}"))).collect();
        [
            id.clone(),
            scope.namespace.clone().unwrap_or_default(),
            scope.cluster.clone().unwrap_or_default(),
            scope.host.clone().unwrap_or_default(),
            used.map_or_else(|| "unlimited".into(), |used| format!("{used}/{}", scope.uses)),
            expires.map_or_else(|| "never".into(), in_or_ago),
            notes.join(","),
        ]
    });
    table(["ID", "NAMESPACE", "CLUSTER", "HOST", "USED", "EXPIRES", "NOTES"], rows, true)
}

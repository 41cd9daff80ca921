//! `hostgate host approve` and `hostgate host deny`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use kube::{Client, ResourceExt};

use super::names::keys;
use crate::{
    api::{manual_approval::Decision, subject::ObjectKey, syntax},
    cli::{
        output::{Format, remark},
        process::Usage,
        results::{Done, Results},
    },
    k8s::whoami,
    server::approver::joins::{self, Join, SHORT_KEY},
};

const AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub struct Approve {
    /// The Hosts' names
    #[arg(value_name = "NAME", required_unless_present = "all", value_parser = syntax::object_name)]
    pub names: Vec<String>,
    /// Approve every pending request of the namespace, except for a name that was denied, or that two keys ask for
    #[arg(long, conflicts_with_all = ["names", "key"])]
    all: bool,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(clap::Args)]
pub struct Deny {
    /// The Hosts' names
    #[arg(value_name = "NAME", required = true, value_parser = syntax::object_name)]
    pub names: Vec<String>,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(clap::Args)]
pub struct Choice {
    /// Only the request with this key: its first 16 digits or more
    #[arg(long, value_name = "FINGERPRINT", value_parser = fingerprint)]
    key: Option<String>,
    #[command(flatten)]
    format: Format,
}

fn fingerprint(text: &str) -> Result<String, String> {
    if (SHORT_KEY..=64).contains(&text.len()) && text.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        Ok(text.to_ascii_lowercase())
    } else {
        Err(format!("must be {SHORT_KEY} to 64 hex digits, as `hostgate host requests` shows them"))
    }
}

/// No `names` means all.
pub async fn run(
    decision: Decision,
    names: &[String],
    Choice { key, format }: &Choice,
    client: &Client,
) -> Result<()> {
    ensure!(key.is_none() || names.len() == 1, Usage("--key goes with one name"));
    let (joins, user) = (joins::unadmitted(client).await?, whoami::username(client).await);
    let mut hosts = keys(client, names);
    if names.is_empty() {
        let pending = joins.iter().filter(|join| join.may_be_approved).map(|join| &join.host);
        let here: BTreeSet<_> = pending.filter(|host| host.namespace == client.default_namespace()).collect();
        hosts.extend(here.into_iter().cloned());
    }
    if hosts.is_empty() {
        remark("no request is pending");
    }
    let answer_for = async |host: &ObjectKey| {
        ensure!(
            !names.is_empty() || !joins::was_denied_by_hand(&joins, host),
            "{host} was denied by hand, and asks again; to admit it after all, approve it by name"
        );
        answer(client, &joins::choose(&joins, host, key.as_deref())?, decision, user.as_deref()).await
    };
    let mut outcomes = stream::iter(&hosts).map(answer_for).buffered(AT_ONCE).zip(stream::iter(&hosts));
    let mut results = Results::new(format, hosts.len());
    while let Some((outcome, host)) = outcomes.next().await {
        results.add(host, outcome)?;
    }
    results.finish(if decision == Decision::Approve { "host(s) not approved" } else { "host(s) not denied" })
}

/// `requests` are all of one Host and key.
async fn answer(client: &Client, requests: &[&Join], decision: Decision, user: Option<&str>) -> Result<Done> {
    let result = if decision == Decision::Approve { "approved" } else { "denied" };
    let (mut lines, mut is_judged) = (Vec::new(), true);
    for join in requests {
        joins::answer(client, join, decision, user).await?;
        is_judged &= decision == Decision::Deny || joins::await_admission(client, join).await?;
        lines.push(format!(
            "host {} {result}: request {}, key {}",
            join.host,
            join.csr.name_any(),
            join.short_key()
        ));
    }
    let warning = (!is_judged).then(|| "hostgate has not judged the request yet; is it running?".into());
    Ok(Done::new(result, lines.join("; ")).warning(warning))
}

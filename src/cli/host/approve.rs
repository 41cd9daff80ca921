//! `hostgate host approve`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use kube::{Api, Client, ResourceExt, api::PostParams};
use tokio::time::{sleep, timeout};

use crate::{
    api::{
        csr::{
            Csr, Stage, {self},
        },
        subject::ObjectKey,
    },
    cli::{
        output::{remark, say},
        requests::{
            Join, {self},
        },
    },
};

pub async fn run(client: &Client, host: &ObjectKey) -> Result<()> {
    let mut joins = requests::list(client).await?;
    joins.retain(|join| join.may_be_approved && join.host == *host);
    let keys: BTreeSet<&str> = joins.iter().map(|join| join.key.as_str()).collect();
    if keys.len() > 1 {
        for Join { csr, key, token_id, .. } in &joins {
            remark(&format!("{}  key {key}  token {token_id}", csr.name_any()));
        }
        bail!(
            "{} keys ask to be {host}; compare them with the one that the host logs, \
             then run `kubectl certificate approve NAME`",
            keys.len()
        );
    }
    ensure!(!joins.is_empty(), "no request is pending for the Host {host}; see `hostgate host list`");
    let api: Api<Csr> = Api::all(client.clone());
    for Join { csr, key, .. } in joins {
        let name = csr.name_any();
        let approved =
            csr::with_condition(csr, "Approved", true, "ApprovedManually", "by `hostgate host approve`");
        api.replace_subresource("approval", &name, &PostParams::default(), &approved)
            .await
            .context("cannot approve")?;
        match timeout(Duration::from_secs(10), admission(&api, &name)).await {
            Ok(admitted) => admitted?,
            Err(_) => remark("warning: hostgate has not judged the request yet; is it running?"),
        }
        say(&format!("host {host} approved: request {name}, key {key}"))?;
    }
    Ok(())
}

/// A person's approval does not lift hostgate's own checks, such as the token's uses.
async fn admission(api: &Api<Csr>, name: &str) -> Result<()> {
    loop {
        match Stage::of(&api.get(name).await?) {
            Stage::Refused { reason, message } => {
                bail!("hostgate did not admit the host ({reason}): {message}")
            }
            Stage::Admitted(_) => return Ok(()),
            Stage::Pending | Stage::ApprovedByOther => sleep(Duration::from_millis(50)).await,
        }
    }
}

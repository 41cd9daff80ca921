//! `hostgate host approve`.

use anyhow::{Result, bail};
use kube::{Client, ResourceExt};

use crate::{
    api::subject::ObjectKey,
    approver::joins::{self, Join, Pending},
    cli::output::{remark, say},
};

pub async fn run(client: &Client, host: &ObjectKey) -> Result<()> {
    let pending = match joins::pending_for(client, host).await? {
        Pending::OneKey(pending) => pending,
        Pending::None => bail!("no request is pending for the Host {host}; see `hostgate host list`"),
        Pending::SeveralKeys(pending) => {
            for Join { csr, key, token_id, .. } in &pending {
                remark(&format!("{}  key {key}  token {token_id}", csr.name_any()));
            }
            bail!(
                "{} keys ask to be {host}; compare them with the one that the host logs, \
                 then run `kubectl certificate approve NAME`",
                pending.iter().map(|join| &join.key).collect::<std::collections::BTreeSet<_>>().len()
            );
        }
    };
    for join in pending {
        if !joins::approve(client, &join).await? {
            remark("warning: hostgate has not judged the request yet; is it running?");
        }
        say(&format!("host {host} approved: request {}, key {}", join.csr.name_any(), join.key))?;
    }
    Ok(())
}

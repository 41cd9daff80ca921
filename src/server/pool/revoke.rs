//! Banning a Host.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::{Client, ResourceExt};

use crate::{
    api::{
        audit::authors, host::Host, identity::Identity, names::annotation::CHANGED_BY, subject::ObjectKey,
    },
    store::hosts,
};

pub struct Ban<'a> {
    pub client: &'a Client,
    /// Who revokes. Admission notes that too, but a revoke must also leave a trace while hostgate is down.
    pub user: Option<String>,
    /// Whether to ban a name that has no Host, by making one.
    pub even_if_absent: bool,
}

impl Ban<'_> {
    /// Returns the ids of the tokens that the machine is known to have held.
    pub async fn revoke(&self, key: &ObjectKey) -> Result<Vec<String>> {
        if hosts::get(self.client, key).await?.is_none() {
            ensure!(
                self.even_if_absent,
                "there is no Host {key}; see `hostgate host list -A`, or to ban the name anyway, add --absent"
            );
            hosts::save(self.client, None, &self.signed(&Host::named(key))).await?;
            return Ok(Vec::new());
        }
        let identity = hosts::edit(self.client, key, |host| Ok(self.signed(&host))).await?.spec.identity;
        Ok(identity
            .into_iter()
            .flat_map(|held| [Some(held.token_id), held.recovery_token_id])
            .flatten()
            .collect())
    }

    fn signed(&self, old: &Host) -> Host {
        let mut new = revoked(old.clone());
        let authors =
            self.user.as_ref().and_then(|user| authors::after(Some(old), &new, user, Timestamp::now()));
        new.annotations_mut().extend(authors.map(|json| (CHANGED_BY.into(), json)));
        new
    }
}

fn revoked(mut host: Host) -> Host {
    host.spec.revoked = Some(true);
    // Without its keys, the old certificate stays dead even if the ban is lifted.
    host.spec.identity = host.spec.identity.map(|held| Identity { current: None, pending: None, ..held });
    host
}

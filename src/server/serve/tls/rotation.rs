//! The contents of the Secret `hostgate-tls`, and the next step of their rotation.
//!
//! After a third of the lifetime a new CA and certificate are staged, and that CA joins the `caBundle`. Once
//! every API server has had time to see it, the staged certificate is served. The old CA stays in the bundle
//! for one more turn, for replicas that have yet to switch.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;

use super::{
    issue::{BACKDATING, Issued},
    resolver::Pair,
};

#[derive(Clone, Default, PartialEq)]
pub struct Keyring {
    pub previous_ca: Option<String>,
    pub serving: Option<Issued>,
    pub staged: Option<Issued>,
}

#[derive(Debug, PartialEq)]
pub enum RotationStep {
    Rest,
    Stage,
    Promote,
    /// Nothing that is stored can serve, so there is no overlap to keep.
    Replace,
}

pub struct Wanted<'a> {
    pub names: &'a [String],
    pub lifetime: Duration,
    pub now: Timestamp,
}

impl Issued {
    pub fn pair(&self) -> anyhow::Result<Pair> {
        Pair::read(self.certificate.as_bytes(), self.key.as_bytes())
    }

    /// How long it has left, if it can serve all the names now.
    fn left(&self, wanted: &Wanted<'_>) -> Option<Duration> {
        let pair = self.pair().ok().filter(|pair| wanted.names.iter().all(|name| pair.is_for(name)))?;
        if pair.not_before > wanted.now {
            return None;
        }
        Some(pair.not_after.duration_since(wanted.now)).filter(SignedDuration::is_positive)?.try_into().ok()
    }
}

impl Keyring {
    pub fn read(data: &BTreeMap<String, ByteString>) -> Self {
        let text = |key: &str| String::from_utf8(data.get(key)?.0.clone()).ok();
        let issued = |ca: &str, certificate: &str, key: &str| {
            Some(Issued { ca: text(ca)?, certificate: text(certificate)?, key: text(key)? })
        };
        Self {
            previous_ca: text("previous-ca.crt"),
            serving: issued("ca.crt", "tls.crt", "tls.key"),
            staged: issued("next-ca.crt", "next.crt", "next.key"),
        }
    }

    pub fn data(&self) -> BTreeMap<String, ByteString> {
        let mut entries: Vec<(&str, &String)> =
            self.previous_ca.iter().map(|ca| ("previous-ca.crt", ca)).collect();
        if let Some(Issued { ca, certificate, key }) = &self.serving {
            entries.extend([("ca.crt", ca), ("tls.crt", certificate), ("tls.key", key)]);
        }
        if let Some(Issued { ca, certificate, key }) = &self.staged {
            entries.extend([("next-ca.crt", ca), ("next.crt", certificate), ("next.key", key)]);
        }
        entries.into_iter().map(|(name, pem)| (name.into(), ByteString(pem.clone().into()))).collect()
    }

    pub fn bundle(&self) -> ByteString {
        let live = self.serving.iter().chain(&self.staged).map(|issued| &issued.ca);
        ByteString(live.chain(&self.previous_ca).flat_map(|ca| ca.bytes()).collect())
    }

    /// `published_for` is how long both webhook configurations have had this bundle.
    pub fn next_step(&self, wanted: &Wanted<'_>, published_for: Option<Duration>) -> RotationStep {
        let Some(left) = self.serving.as_ref().and_then(|serving| serving.left(wanted)) else {
            return RotationStep::Replace;
        };
        let settle = (wanted.lifetime / 10).min(Duration::from_mins(10));
        match self.staged.as_ref().and_then(|staged| staged.left(wanted)) {
            Some(_) if published_for.is_some_and(|time| time >= settle) => RotationStep::Promote,
            Some(_) => RotationStep::Rest,
            // The second case is a shorter --tls-lifetime than before.
            None if left < wanted.lifetime * 2 / 3 || left > wanted.lifetime + BACKDATING => {
                RotationStep::Stage
            }
            None => RotationStep::Rest,
        }
    }

    /// This keyring with `serving` in service, and nothing staged.
    pub fn switched_to(self, serving: Option<Issued>) -> Self {
        Self { previous_ca: self.serving.map(|old| old.ca), serving, staged: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::fixtures::now, server::serve::tls::issue::issue};

    const DAY: Duration = Duration::from_hours(24);

    fn issued(name: &str) -> Option<Issued> {
        Some(issue(&[name.into()], 90 * DAY, now()).unwrap())
    }

    #[test]
    fn a_certificate_is_staged_early_and_served_only_once_its_ca_is_known() {
        let settled = Some(Duration::from_mins(10));
        let ahead = || Some(issue(&["svc".into()], 90 * DAY, now() + 100 * DAY).unwrap());
        for (serving, staged, day, lifetime, published_for, expected) in [
            (None, None, 0, 90, None, RotationStep::Replace),
            (issued("other"), None, 0, 90, None, RotationStep::Replace),
            (issued("svc"), None, 90, 90, None, RotationStep::Replace),
            (ahead(), None, 0, 90, None, RotationStep::Replace),
            (issued("svc"), ahead(), 31, 90, settled, RotationStep::Stage),
            (issued("svc"), None, 29, 90, settled, RotationStep::Rest),
            (issued("svc"), None, 31, 90, settled, RotationStep::Stage),
            (issued("svc"), None, 0, 7, settled, RotationStep::Stage),
            (issued("svc"), issued("other"), 31, 90, settled, RotationStep::Stage),
            (issued("svc"), issued("svc"), 31, 90, None, RotationStep::Rest),
            (issued("svc"), issued("svc"), 31, 90, Some(Duration::from_mins(9)), RotationStep::Rest),
            (issued("svc"), issued("svc"), 31, 90, settled, RotationStep::Promote),
        ] {
            let wanted = Wanted { names: &["svc".into()], lifetime: lifetime * DAY, now: now() + day * DAY };
            let keyring = Keyring { previous_ca: None, serving, staged };
            assert_eq!(keyring.next_step(&wanted, published_for), expected, "day {day} of {lifetime}");
        }
    }

    #[test]
    fn the_secret_keeps_its_keys() {
        let keyring = Keyring { previous_ca: Some("old".into()), serving: issued("a"), staged: issued("b") };
        let names =
            ["ca.crt", "next-ca.crt", "next.crt", "next.key", "previous-ca.crt", "tls.crt", "tls.key"];
        assert!(keyring.data().keys().eq(names) && Keyring::read(&keyring.data()) == keyring);
    }
}

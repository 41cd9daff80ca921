//! The names and paths by which a caller asks for a Cluster's tunnel.

use super::{identity::sha256_hex, names::SYSTEM_NAMESPACE, subject::ObjectKey};

/// Of the endpoint: in the management cluster, and on each box.
pub const PORT: u16 = 7445;
/// The Service in front of every replica's `--tunnel-listen`. Each Cluster's name is an alias of it.
pub const SERVICE: &str = "hostgate-tunnel";
/// What a request to the listener upgrades to: the bytes of one connection.
pub const UPGRADE: &str = "hostgate-tunnel";
/// The header in which `hostgate connect` gives the tunnel's name. A stranger's Pod does not know that.
pub const NAME_HEADER: &str = "hostgate-tunnel-name";

const PREFIX: &str = "tunnel-";
/// With the other parts, it fills the 63 characters of a Service's name.
const READABLE_LENGTH: usize = 30;
pub const NONCE_LENGTH: usize = 6;
const DIGEST_LENGTH: usize = 16;

/// A new name for a Cluster's endpoint.
///
/// The digest keeps another namespace from claiming it. The nonce keeps it from a later Cluster of the same name.
pub fn name(cluster: &ObjectKey, nonce: &str) -> String {
    let readable = String::from_iter(cluster.name.replace('.', "-").chars().take(READABLE_LENGTH));
    let digest = sha256_hex(format!("{cluster}/{nonce}").as_bytes());
    format!("{PREFIX}{readable}-{nonce}-{}.{SYSTEM_NAMESPACE}.svc", &digest[..DIGEST_LENGTH])
}

pub fn is_name_of(text: &str, cluster: &ObjectKey) -> bool {
    let nonce = service_of(text).and_then(|service| service.rsplit('-').nth(1));
    let is_plain = |nonce: &&str| {
        nonce.len() == NONCE_LENGTH && nonce.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
    };
    nonce.filter(is_plain).is_some_and(|nonce| name(cluster, nonce) == text)
}

/// The Service that makes a name resolve.
pub fn service_of(name: &str) -> Option<&str> {
    name.strip_suffix(".svc")?.strip_suffix(SYSTEM_NAMESPACE)?.strip_suffix('.')
}

/// What an HTTP request to the tunnel's listener asks for.
#[derive(Debug, PartialEq)]
pub enum Ask {
    /// By `hostgate connect`. The API server lets it through only with the caller's own name.
    Connect { cluster: ObjectKey, user: String },
    /// By another replica, for a link that this one may hold.
    Hop { name: String, host: String },
}

impl Ask {
    /// Before percent-encoding.
    pub fn path(&self) -> String {
        match self {
            Self::Connect { cluster, user } => format!("/connect/{cluster}/{}", user.replace('/', "|")),
            Self::Hop { name, host } => format!("/hop/{name}/{host}"),
        }
    }

    pub fn parse(path: &str) -> Option<Self> {
        match Vec::from_iter(path.split('/'))[..] {
            ["", "connect", namespace, name, user] => {
                Some(Self::Connect { cluster: ObjectKey::new(namespace, name), user: user.replace('|', "/") })
            }
            ["", "hop", name, host] => Some(Self::Hop { name: name.into(), host: host.into() }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::syntax;

    #[test]
    fn a_name_is_a_services_and_belongs_to_one_cluster() {
        let long = "7.store".repeat(9);
        for own in ["store-17", &long].map(|cluster| ObjectKey::new("north", cluster)) {
            let name = name(&own, "a1b2c3");
            assert!(syntax::is_namespace(service_of(&name).unwrap()), "{name}");
            assert!(is_name_of(&name, &own));
            assert!(!is_name_of(&name, &ObjectKey::new("south", &own.name)));
            assert!(!is_name_of(&name, &ObjectKey::new("north", format!("{}x", own.name))));
            assert!(!is_name_of(&name.replace("a1b2c3", "a1b2c4"), &own));
        }
    }

    #[test]
    fn a_user_of_an_identity_provider_fits_in_the_path() {
        let ask =
            Ask::Connect { cluster: ObjectKey::new("north", "a"), user: "https://id.example/#7".into() };
        assert_eq!(Ask::parse(&ask.path()), Some(ask));
    }
}

//! The two ways by which hosts reach hostgate, so that one test can take either.

use std::{path::Path, sync::atomic::Ordering};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Crd, Installation, Plane, Server, text};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Door {
    Direct,
    Gateway,
}

/// For each function that takes a [`Door`], makes the tests `NAME::direct` and `NAME::gateway`.
#[macro_export]
macro_rules! through_both_doors {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn direct() {
                super::$name($crate::Door::Direct);
            }

            #[test]
            fn gateway() {
                super::$name($crate::Door::Gateway);
            }
        }
    )+};
}

impl Installation {
    /// With only this door, beside the Cluster CRD. The gateway's is on a control plane as managed ones are.
    pub fn behind(door: Door, binary: impl AsRef<Path>) -> Self {
        if door == Door::Direct {
            return Self::standard(binary);
        }
        let plane = Plane::managed();
        plane.install(Crd::Clusters);
        Self::by_url(plane, binary, "SecureAccess=true,Gateway=true,DirectAccess=false", "")
    }

    /// The door that a new token leads to.
    pub fn door(&self) -> Door {
        if self.gates.contains("Gateway=true") { Door::Gateway } else { Door::Direct }
    }

    /// The port of that door.
    pub fn door_port(&self) -> u16 {
        match self.door() {
            Door::Direct => self.plane.port,
            Door::Gateway => self.gateway_port,
        }
    }

    /// Lets hosts file requests while no controller runs. For the gateway, that takes a replica that never leads, and
    /// so any other needs `--leader-elect=false`.
    pub fn keep_the_door_open(&self) -> Option<Server> {
        (self.door() == Door::Gateway).then(|| {
            self.hold_the_lease();
            self.has_a_doorkeeper.store(true, Ordering::Relaxed);
            self.replica(&format!("--gateway-listen=127.0.0.1:{}", self.gateway_port))
        })
    }

    /// The certificate and key of the CA that signs for this door, in PEM.
    pub fn authority(&self, door: Door) -> [String; 2] {
        ["ca.crt", "ca.key"].map(|name| match door {
            Door::Direct => self.plane.sandbox.read(name),
            Door::Gateway => {
                let secret = self.plane.admin.get("/api/v1/namespaces/hostgate-system/secrets/hostgate-ca");
                String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"][name])).unwrap()).unwrap()
            }
        })
    }

    /// A kubeconfig for this door, with this `user` stanza.
    pub fn kubeconfig_at(&self, door: Door, user: &Value) -> Value {
        let mut config = self.plane.kubeconfig(user);
        if door == Door::Gateway {
            config["clusters"][0]["cluster"] = json!({
                "server": format!("https://127.0.0.1:{}", self.gateway_port),
                "certificate-authority-data": BASE64_STANDARD.encode(&self.authority(door)[0]),
            });
        }
        config
    }
}

//! What a box must know to keep its cluster running without the management cluster.
//!
//! The doc comments are the CRD's descriptions.

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The condition of a HostgateCluster that has a tunnel.
pub const SITE_REACHABLE: &str = "SiteReachable";

/// The reasons of `SiteReachable`: the first leg, from the box outwards, that does not work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumIter)]
pub enum Leg {
    NoControlPlane,
    NoLink,
    #[strum(serialize = "APIServerDown")]
    ApiServerDown,
    Connecting,
    #[strum(serialize = "ClusterAPICutOff")]
    ClusterApiCutOff,
    Reachable,
}

/// A Machine's part in a site with a tunnel or with lasting addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Site {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<Tunnel>,
    /// The Machine's lasting address, with the length of `nodeCIDR`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub address: Option<Ipv4Net>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tunnel {
    /// The endpoint's name.
    pub name: String,
    /// Where each control-plane box's API server listens.
    pub api_server_port: u16,
    pub is_control_plane: bool,
}

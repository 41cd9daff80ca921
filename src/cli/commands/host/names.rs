//! The Hosts that a command line names.

use kube::Client;

use crate::{
    api::{subject::ObjectKey, syntax},
    cli::output::Format,
};

#[derive(clap::Args)]
pub struct Name {
    /// The Host's name
    #[arg(value_parser = syntax::object_name)]
    pub name: String,
}

impl Name {
    pub fn key(&self, client: &Client) -> ObjectKey {
        ObjectKey::new(client.default_namespace(), &self.name)
    }
}

#[derive(clap::Args)]
pub struct One {
    #[command(flatten)]
    pub name: Name,
    #[command(flatten)]
    pub format: Format,
}

/// Each name once, in the order given.
pub fn keys(client: &Client, names: &[String]) -> Vec<ObjectKey> {
    let mut seen = std::collections::BTreeSet::new();
    let first_mentions = names.iter().filter(|name| seen.insert(*name));
    first_mentions.map(|name| ObjectKey::new(client.default_namespace(), name)).collect()
}

//! `hostgate tpm-id`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::{
    agent::tpm::Tpm,
    cli::output::{Format, print},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The TPM's device, or a Unix socket that speaks the same
    #[arg(long, default_value = "/dev/tpmrm0", value_name = "PATH")]
    tpm: PathBuf,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: &Args) -> Result<()> {
    let id = Tpm::at(&args.tpm).endorsement_key()?.id();
    print(&args.format.render(&json!({ "tpm": id }), |_| Ok(format!("{id}\n")))?)
}

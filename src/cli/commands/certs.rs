//! `hostgate certs`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::{
    api::{syntax, text::printable},
    cli::output::{Format, print},
    crypto::private_file::write_private,
    server::serve::tls::issue::issue,
};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write to. Files that are there are replaced
    #[arg(long, default_value = "certs", value_name = "DIR")]
    out: PathBuf,
    /// A name or address that the API server will call; may be repeated
    #[arg(long, value_parser = server_name, value_delimiter = ',',
          default_values = ["localhost", "127.0.0.1", "hostgate.hostgate-system.svc"])]
    host: Vec<String>,
    /// How long the certificate lasts
    #[arg(long, default_value = "365d", value_parser = syntax::duration)]
    lifetime: Duration,
    #[command(flatten)]
    format: Format,
}

fn server_name(text: &str) -> Result<String, &'static str> {
    rustls::pki_types::ServerName::try_from(text)
        .map(|_| text.into())
        .map_err(|_| "must be a DNS name or an IP address")
}

pub fn run(args: &Args) -> Result<()> {
    let issued = issue(&args.host, args.lifetime, Timestamp::now())?;
    std::fs::create_dir_all(&args.out).with_context(|| format!("cannot create {}", args.out.display()))?;
    let files = [("ca.crt", issued.ca), ("tls.crt", issued.certificate), ("tls.key", issued.key)];
    files.iter().try_for_each(|(name, pem)| write_private(&args.out.join(name), pem.as_bytes()))?;
    let paths = files.map(|(name, _)| args.out.join(name).display().to_string());
    print(
        &args
            .format
            .render(&paths, |paths| Ok(paths.iter().map(|path| printable(path, 4000) + "\n").collect()))?,
    )
}

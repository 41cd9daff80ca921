//! `hostgate host requests`.

use anyhow::Result;
use kube::Client;

use crate::cli::{
    output::{Format, print, remark, span, table},
    status::requests::{self, RequestView},
    target::Reach,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: &Args, client: &Client) -> Result<()> {
    let namespace = args.reach.namespace(client);
    let requests = requests::list(client, namespace).await?;
    let heads =
        ["NAMESPACE", "NAME", "STATE", "KEY", "TOKEN", "AGE", "HOSTNAME*", "SERIAL*", "MODEL*", "DENIED AS"];
    print(
        &args
            .format
            .render(&requests, |requests| table(heads, requests.iter().map(row), namespace.is_none()))?,
    )?;
    if !requests.is_empty() && !args.format.is_json() {
        remark("* Unproven: the box says so itself.");
    }
    Ok(())
}

fn row(request: &RequestView) -> [String; 10] {
    let said = &request.unproven;
    [
        request.namespace.clone(),
        request.name.clone(),
        request.state.into(),
        request.short_key.clone(),
        request.token_id.clone(),
        request.created.map(span).unwrap_or_default(),
        said.hostname.clone().unwrap_or_default(),
        said.serial.clone().unwrap_or_default(),
        super::get::make_and_model(said),
        request.reason.clone().unwrap_or_default(),
    ]
}

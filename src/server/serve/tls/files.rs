//! `--tls-cert` and `--tls-key`. They are read again every second, which also follows Kubernetes' symlink swap.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};

use super::resolver::{Pair, Resolver};
use crate::k8s::error::explain;

pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

async fn read(path: &Path) -> Result<Vec<u8>> {
    let text =
        tokio::fs::read_to_string(path).await.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

impl Files {
    pub async fn load(&self, resolver: &Resolver) -> Result<()> {
        let pair = Pair::read(&read(&self.certificate).await?, &read(&self.key).await?);
        let context = || format!("cannot serve {} with {}", self.certificate.display(), self.key.display());
        pair.and_then(|pair| resolver.serve(pair)).with_context(context)
    }

    pub async fn keep_loading(&self, resolver: &Resolver) {
        let mut last_fault = None;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let fault = self.load(resolver).await.err().map(|error| explain(&error));
            if fault.is_some() && fault != last_fault {
                tracing::warn!(error = fault, "keeping the last good certificate");
            }
            last_fault = fault;
        }
    }
}

//! Fetches a program of Kubernetes, checked, and resumed also after a power cut.

use std::{
    fs::{self, File, Permissions},
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use axum::http::{Response, StatusCode, Uri, header};
use ureq::{
    Agent, Body,
    tls::{RootCerts, TlsConfig},
};

use crate::{
    agent::node::{
        proxy::{Proxy, without_logins},
        system::names_in,
    },
    crypto::{
        digest::sha256,
        private_file::{remove_file, sync_folder_of},
    },
    k8s::client::proxy,
};

/// Far above the kubelet's size. It keeps a mirror that never ends from filling the disk.
const MAX_BYTES: u64 = 1 << 30;

/// A mirror that gives a few bytes at each try has stalled too.
const LEAST_PROGRESS: u64 = 64 << 10;

pub struct Mirror {
    agent: Agent,
    /// Of the folder with the programs.
    url: String,
    /// How long it may give nothing.
    patience: Duration,
}

/// Why a try has ended.
enum Failure {
    Passing(anyhow::Error),
    Lasting(anyhow::Error),
}

impl Mirror {
    pub fn new(url: String, proxy: Option<&Proxy>, patience: Duration) -> Result<Self> {
        let parsed: Uri = url.parse().ok().context("--release-url is not a URL")?;
        let through = |it: &Proxy| {
            let url = proxy::parse(if parsed.scheme_str() == Some("http") { &it.http } else { &it.https })?;
            anyhow::Ok(ureq::Proxy::new(&url.to_string())?)
        };
        let proxy = proxy.filter(|it| !proxy::is_exempt(&parsed, &it.no_proxy())).map(through).transpose();
        let one_try = Some(patience.min(Duration::from_secs(30)));
        let config = Agent::config_builder()
            .proxy(proxy.with_context(|| format!("cannot use the proxy ({})", proxy::FORM))?)
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            // The checksum comes the same way, so a redirect must not leave TLS.
            .https_only(parsed.scheme_str() == Some("https"))
            .http_status_as_error(false)
            .timeout_resolve(one_try)
            .timeout_connect(one_try)
            .timeout_per_read(one_try);
        Ok(Self { agent: config.build().into(), url, patience })
    }

    /// `target` is replaced in one step, and only by a file with the right checksum.
    pub fn fetch(&self, program: &str, target: &Path) -> Result<()> {
        let url = format!("{}/{program}", self.url);
        let fetched = self.fetch_checked(&url, program, target);
        fetched.map_err(|error| anyhow!(without_logins(&format!("cannot fetch {url}: {error:#}"))))
    }

    fn fetch_checked(&self, url: &str, program: &str, target: &Path) -> Result<()> {
        let checksum = self.retry(|| 0, || self.checksum(url))?;
        let (folder, stem) = (target.parent().unwrap_or(target), format!(".{program}.part-"));
        let name = format!("{stem}{}", &checksum[..16]);
        let outdated = names_in(folder).into_iter().filter(|old| old.starts_with(&stem) && *old != name);
        outdated.into_iter().try_for_each(|old| remove_file(&folder.join(old)))?;
        let part = folder.join(name);
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        // A power cut can leave a wrong end on the part, so that gets a second try from the start.
        for _ in 0..=u8::from(part.exists()) {
            self.retry(|| size(&part), || self.complete(url, &part))?;
            if sha256(File::open(&part)?)? == checksum {
                fs::set_permissions(&part, Permissions::from_mode(0o755))?;
                File::open(&part)?.sync_all()?;
                fs::rename(&part, target)?;
                return Ok(sync_folder_of(target)?);
            }
            remove_file(&part)?;
        }
        bail!("it does not have the checksum in {program}.sha256, and was not installed; check the mirror")
    }

    /// Tries until `progress` has stood still for too long.
    fn retry<T>(&self, progress: impl Fn() -> u64, attempt: impl Fn() -> Result<T, Failure>) -> Result<T> {
        let (mut best, mut since) = (progress(), Instant::now());
        loop {
            let error = match attempt() {
                Ok(done) => return Ok(done),
                Err(Failure::Lasting(error)) => return Err(error),
                Err(Failure::Passing(error)) => error,
            };
            if progress() > best + LEAST_PROGRESS {
                (best, since) = (progress(), Instant::now());
            } else if since.elapsed() < self.patience {
                sleep(Duration::from_secs(1));
            } else {
                let waited = humantime::format_duration(self.patience);
                return Err(
                    error.context(format!("the mirror has stalled or been out of reach for {waited}"))
                );
            }
        }
    }

    fn get(&self, url: &str, from: u64) -> Result<Response<Body>, Failure> {
        let mut request = self.agent.get(url);
        if from > 0 {
            request = request.header(header::RANGE, format!("bytes={from}-"));
        }
        let response = request.call().map_err(|error| Failure::Passing(error.into()))?;
        let status = response.status();
        match status.as_u16() {
            200 | 206 | 416 => Ok(response),
            408 | 429 | 500.. => Err(Failure::Passing(anyhow!("the answer is {status}"))),
            407 => Err(Failure::Lasting(anyhow!("the proxy answers {status}; check its user and password"))),
            _ => {
                Err(Failure::Lasting(anyhow!("the answer is {status}; check the version and --release-url")))
            }
        }
    }

    fn checksum(&self, url: &str) -> Result<String, Failure> {
        let mut text = Vec::new();
        let body = self.get(&format!("{url}.sha256"), 0)?.into_body().into_reader();
        body.take(1024).read_to_end(&mut text).map_err(|error| Failure::Passing(error.into()))?;
        // `sha256sum` prints the file's name after it.
        let first = String::from_utf8_lossy(&text).split_whitespace().next().map(str::to_lowercase);
        let checksum = first.filter(|it| hex::decode(it).is_ok_and(|bytes| bytes.len() == 32));
        checksum.ok_or_else(|| {
            Failure::Lasting(anyhow!("its .sha256 is no checksum; a login page may be in the way"))
        })
    }

    /// Adds the rest to `part`.
    fn complete(&self, url: &str, part: &Path) -> Result<(), Failure> {
        let on_disk = |error| {
            Failure::Lasting(anyhow!("cannot write into {}: {error}", part.with_file_name("").display()))
        };
        let mut file = File::options().create(true).append(true).open(part).map_err(on_disk)?;
        let response = self.get(url, size(part))?;
        match response.status() {
            StatusCode::RANGE_NOT_SATISFIABLE => return Ok(()),
            StatusCode::PARTIAL_CONTENT => {}
            _ => file.set_len(0).map_err(on_disk)?,
        }
        let (mut body, mut piece) = (response.into_body().into_reader().take(MAX_BYTES), vec![0; 1 << 16]);
        loop {
            let length = body.read(&mut piece).map_err(|error| Failure::Passing(error.into()))?;
            if length == 0 {
                return Ok(());
            }
            if let Err(error) = file.write_all(&piece[..length]) {
                // The box needs that room more, if only to report this.
                let _ = fs::remove_file(part);
                return Err(on_disk(error));
            }
        }
    }
}

fn size(file: &Path) -> u64 {
    file.metadata().map_or(0, |found| found.len())
}

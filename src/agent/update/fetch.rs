//! Fetches the ordered binary from the gateway, in pieces, so that a lost line or a power cut loses little.

use std::{
    env::consts::ARCH,
    fs::{self, File, Permissions},
    io::{self, BufReader, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use axum::http::{Request, StatusCode, header::RANGE};
use flate2::bufread::GzDecoder;
use http_body_util::{BodyExt, Limited};
use kube::{Client, client::Body};
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    agent::node::system::names_in,
    api::gateway::{AGENT_PATH, agent_file},
    crypto::{
        digest::sha256,
        private_file::{remove_file, sync_folder_of},
    },
};

const PIECE: usize = 512 << 10;
/// Enough for a piece at 32 kbit/s.
const PIECE_TIMEOUT: Duration = Duration::from_mins(3);
/// Far above any build. It keeps a file that never ends from filling the disk.
const MAX_BYTES: u64 = 512 << 20;
/// The files of an update lie beside the program, so that it is replaced by a rename.
const PREFIX: &str = ".hostgate.update-";

pub enum Failure {
    /// The gateway is out of reach.
    Passing(anyhow::Error),
    NotServed,
    Lasting(anyhow::Error),
}

pub fn staged(program: &Path) -> PathBuf {
    program.with_file_name(format!("{PREFIX}next"))
}

pub fn has_digest(file: &Path, digest: &str) -> bool {
    File::open(file).and_then(sha256).is_ok_and(|found| found == digest)
}

/// Removes what updates have left, but for `kept`.
pub fn tidy(program: &Path, kept: Option<&Path>) -> Result<()> {
    let left = names_in(&program.with_file_name("")).into_iter().filter(|name| name.starts_with(PREFIX));
    left.map(|name| program.with_file_name(name))
        .filter(|file| Some(&**file) != kept)
        .try_for_each(|file| remove_file(&file))
}

/// Afterwards [`staged`] has that digest.
pub async fn stage(gateway: &Client, program: &Path, digest: &str) -> Result<(), Failure> {
    let (target, wanted) = (staged(program), digest.to_owned());
    let (file, known) = (target.clone(), wanted.clone());
    if spawn_blocking(move || has_digest(&file, &known)).await.unwrap_or(false) {
        return Ok(());
    }
    let is_a_digest = hex::decode(digest).is_ok_and(|bytes| bytes.len() == 32);
    let name = agent_file(ARCH).filter(|_| is_a_digest);
    let name = name.context("the order names no binary for this box").map_err(Failure::Lasting)?;
    let (url, part) = (
        format!("{AGENT_PATH}{name}.gz?sha256={digest}"),
        program.with_file_name(format!("{PREFIX}{digest}.gz")),
    );
    tidy(program, Some(&part)).map_err(Failure::Lasting)?;
    while add_a_piece(gateway, &url, &part).await? {}
    let unpacked =
        spawn_blocking(move || unpack(&part, &target, &wanted)).await.map_err(Into::into).flatten();
    unpacked.and(tidy(program, Some(&staged(program)))).map_err(Failure::Lasting)
}

/// Returns whether there may be more.
async fn add_a_piece(gateway: &Client, url: &str, part: &Path) -> Result<bool, Failure> {
    let from = part.metadata().map_or(0, |found| found.len());
    let exchange = async {
        let request = Request::get(url).header(RANGE, format!("bytes={from}-{}", from + PIECE as u64 - 1));
        let (head, body) = gateway.send(request.body(Body::empty())?).await?.into_parts();
        let bytes = Limited::new(body, PIECE).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
        anyhow::Ok((head.status, bytes))
    };
    let answer = timeout(PIECE_TIMEOUT, exchange).await.map_err(Into::into).flatten();
    match answer.context("cannot fetch the binary").map_err(Failure::Passing)? {
        (StatusCode::RANGE_NOT_SATISFIABLE, _) => Ok(false),
        (StatusCode::PARTIAL_CONTENT, bytes) => {
            let written = File::options()
                .create(true)
                .append(true)
                .open(part)
                .and_then(|mut file| file.write_all(&bytes));
            // The box needs that room more.
            let written = written.inspect_err(|_| drop(fs::remove_file(part)));
            written.with_context(|| format!("cannot write {}", part.display())).map_err(Failure::Lasting)?;
            Ok(bytes.len() == PIECE && from < MAX_BYTES)
        }
        (StatusCode::NOT_FOUND, _) => Err(Failure::NotServed),
        (status, _) => Err(Failure::Passing(anyhow!("the gateway answers {status}"))),
    }
}

/// The file gets its name only once it is whole, and has the digest.
fn unpack(part: &Path, target: &Path, digest: &str) -> Result<()> {
    let new = target.with_extension("update-unpacked");
    let mut file = File::create(&new).with_context(|| format!("cannot write {}", new.display()))?;
    let mut unpacked = GzDecoder::new(BufReader::new(File::open(part)?)).take(MAX_BYTES);
    io::copy(&mut unpacked, &mut file).context("cannot unpack the download")?;
    ensure!(has_digest(&new, digest), "what the gateway has sent does not have the ordered digest");
    file.set_permissions(Permissions::from_mode(0o755))?;
    file.sync_all()?;
    fs::rename(new, target)?;
    Ok(sync_folder_of(target)?)
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, write::GzEncoder};

    use super::*;

    #[tokio::test]
    async fn a_download_is_resumed_and_becomes_a_program_only_with_the_ordered_digest() {
        let binary = Vec::from_iter((0..PIECE * 2).map(|_| fastrand::u8(..)));
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&binary).unwrap();
        let (packed, (asked, starts)) = (packer.finish().unwrap(), std::sync::mpsc::channel());
        let mut calls = 0;
        let gateway = tower::service_fn(move |request: Request<Body>| {
            let range = request.headers()[RANGE].to_str().unwrap();
            let start: usize = range[6..].split('-').next().unwrap().parse().unwrap();
            asked.send(start / PIECE).unwrap();
            calls += 1;
            let piece = packed[start..packed.len().min(start + PIECE)].to_vec();
            let response = axum::http::Response::builder().status(if calls == 2 { 503 } else { 206 });
            async move { response.body(Body::from(piece)) }
        });
        let (gateway, folder) = (Client::new(gateway, ""), tempfile::tempdir().unwrap());
        let (program, digest) = (folder.path().join("hostgate"), sha256(&*binary).unwrap());

        assert!(matches!(stage(&gateway, &program, &digest).await, Err(Failure::Passing(_))));
        assert!(stage(&gateway, &program, &digest).await.is_ok());
        assert_eq!(Vec::from_iter(starts.try_iter()), [0, 1, 1, 2]);
        assert_eq!(fs::read(staged(&program)).unwrap(), binary);

        let Err(Failure::Lasting(error)) = stage(&gateway, &program, &"0".repeat(64)).await else { panic!() };
        assert!(error.to_string().contains("does not have the ordered digest"), "{error}");
        assert_eq!(names_in(folder.path()), [""; 0]);
    }
}

//! The agent's binary, for a box that has only a token, and for an agent that updates itself.

use std::{
    collections::BTreeMap,
    env::consts::ARCH,
    fs::File,
    io::{self, BufReader, Read, Seek},
    ops::Range,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    http::{
        Response, StatusCode,
        header::{CONTENT_LENGTH, CONTENT_RANGE},
    },
};
use flate2::{Compression, bufread::GzEncoder};
use futures::StreamExt;
use tokio::{
    sync::OnceCell,
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{
    limits::{Rate, RateLimiter},
    refusal::{self, Outcome},
};
use crate::{api::gateway::AGENT_FILES, crypto::digest::sha256};

const CHUNK: usize = 32 << 10;
/// Of all downloads together: 32 MiB a second, so that they take little from links and reviews.
const CHUNK_RATE: Rate = Rate { burst: 16, every: Duration::from_millis(1) };

pub struct Downloads {
    binaries: Vec<Arc<Binary>>,
    pace: Arc<RateLimiter<()>>,
}

/// A file that is not there is looked for again.
struct Binary {
    name: &'static str,
    path: PathBuf,
    opened: OnceCell<Arc<Opened>>,
    /// The same bytes on every replica, so that a download can go on at another.
    packed: OnceCell<Bytes>,
}

/// It stays open, so that a file which takes its place is not served under this digest.
struct Opened {
    file: File,
    digest: String,
}

impl Opened {
    fn pack(&self) -> io::Result<Bytes> {
        let (mut file, mut packed) = (&self.file, Vec::new());
        file.rewind()?;
        if sha256(file)? != self.digest {
            return Err(io::Error::other("it has been overwritten; restart hostgate"));
        }
        file.rewind()?;
        GzEncoder::new(BufReader::new(file), Compression::default()).read_to_end(&mut packed)?;
        packed.shrink_to_fit();
        Ok(packed.into())
    }
}

impl Binary {
    async fn opened(&self) -> Option<&Arc<Opened>> {
        let path = self.path.clone();
        let open = move || {
            let file = File::open(path)?;
            io::Result::Ok(Arc::new(Opened { digest: sha256(&file)?, file }))
        };
        self.opened.get_or_try_init(|| async { spawn_blocking(open).await? }).await.ok()
    }

    async fn packed(&self, opened: Arc<Opened>) -> io::Result<Bytes> {
        let pack = || async { spawn_blocking(move || opened.pack()).await? };
        self.packed.get_or_try_init(pack).await.cloned()
    }
}

impl Downloads {
    /// Without a folder, this program hands out itself if it `is_the_agent`.
    pub fn new(folder: Option<PathBuf>, is_the_agent: bool) -> Self {
        let binaries = AGENT_FILES.into_iter().filter_map(|(architecture, name)| {
            let own = || (is_the_agent && architecture == ARCH).then(|| PathBuf::from("/proc/self/exe"));
            let path = folder.as_ref().map(|folder| folder.join(name)).or_else(own)?;
            Some(Arc::new(Binary { name, path, opened: OnceCell::new(), packed: OnceCell::new() }))
        });
        Self { binaries: binaries.collect(), pace: Arc::default() }
    }

    /// By the name of the file.
    pub async fn digests(&self) -> BTreeMap<String, String> {
        let mut digests = BTreeMap::new();
        for binary in &self.binaries {
            digests.extend(binary.opened().await.map(|it| (binary.name.into(), it.digest.clone())));
        }
        digests
    }

    /// `range` is the header of that name.
    pub async fn answer(
        &self,
        file: &str,
        query: Option<&str>,
        range: Option<&str>,
    ) -> Outcome<Response<Body>> {
        let missing = |what| refusal::status(404, "NotFound", what);
        let binary = self.binaries.iter().find(|binary| file.strip_suffix(".gz") == Some(binary.name));
        let no_file = || missing("the gateway has no agent for this architecture");
        let binary = binary.ok_or_else(no_file)?;
        let opened = binary.opened().await.ok_or_else(no_file)?.clone();
        if query.and_then(|query| query.strip_prefix("sha256=")).is_some_and(|wanted| wanted != opened.digest)
        {
            return Err(missing("the gateway does not serve the binary with that digest"));
        }
        // In a task of its own, or each caller that hangs up would start the work anew.
        let binary = binary.clone();
        let packed = tokio::spawn(async move { binary.packed(opened).await }).await;
        let packed = packed.map_err(io::Error::from).flatten().map_err(|error| {
            tracing::warn!(file, "cannot serve the agent: {error}");
            missing("the gateway cannot read its agent; see its log")
        })?;
        let (length, response) = (packed.len(), Response::builder());
        let (response, bytes) = match range.and_then(|range| part(range, length)) {
            None => (response, packed.clone()),
            Some(part) if part.is_empty() => (
                response
                    .status(StatusCode::RANGE_NOT_SATISFIABLE)
                    .header(CONTENT_RANGE, format!("bytes */{length}")),
                Bytes::new(),
            ),
            Some(part) => {
                let shown = format!("bytes {}-{}/{length}", part.start, part.end - 1);
                (
                    response.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, shown),
                    packed.slice(part),
                )
            }
        };
        response.header(CONTENT_LENGTH, bytes.len()).body(self.paced(bytes)).map_err(|_| no_file())
    }

    fn paced(&self, bytes: Bytes) -> Body {
        let pace = self.pace.clone();
        let chunks = futures::stream::iter((0..bytes.len()).step_by(CHUNK)).then(move |start| {
            let chunk = bytes.slice(start..bytes.len().min(start + CHUNK));
            let wait = pace.take((), CHUNK_RATE, Instant::now(), Duration::MAX).unwrap_or_default();
            async move {
                sleep(wait).await;
                io::Result::Ok(chunk)
            }
        });
        Body::from_stream(chunks)
    }
}

/// `bytes=FIRST-` or `bytes=FIRST-LAST`. Any other form gets the whole file, as HTTP allows.
fn part(range: &str, length: usize) -> Option<Range<usize>> {
    let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
    let end =
        if last.is_empty() { length } else { last.parse::<usize>().ok()?.saturating_add(1).min(length) };
    Some(first.parse().ok()?..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_bytes_of_the_published_digest_are_served() {
        let folder = tempfile::tempdir().unwrap();
        let [replaced, overwritten] = AGENT_FILES.map(|(_, name)| name);
        let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
        [replaced, overwritten].into_iter().for_each(|name| write(name, "old"));
        let downloads = Downloads::new(Some(folder.path().into()), false);
        assert_eq!(downloads.digests().await[replaced], sha256(&b"old"[..]).unwrap());

        std::fs::remove_file(folder.path().join(replaced)).unwrap();
        [replaced, overwritten].into_iter().for_each(|name| write(name, "new"));
        let get = async |name| downloads.answer(&format!("{name}.gz"), None, None).await;
        let packed = axum::body::to_bytes(get(replaced).await.unwrap().into_body(), 100).await.unwrap();
        assert_eq!(io::read_to_string(flate2::read::GzDecoder::new(&packed[..])).unwrap(), "old");
        assert!(get(overwritten).await.unwrap_err().message.contains("cannot read its agent"));
    }

    #[test]
    fn a_range_never_leaves_the_file() {
        let huge = format!("bytes=9-{}", usize::MAX);
        for (range, expected) in [("bytes=3-", 3..10), ("bytes=3-4", 3..5), (&huge, 9..10)] {
            assert_eq!(part(range, 10), Some(expected), "{range}");
        }
        assert!(
            ["bytes=10-", "bytes=99-100", "bytes=5-2"]
                .iter()
                .all(|range| part(range, 10).unwrap().is_empty())
        );
        assert!(["bytes=-5", "bytes=0-1,3-4", "lines=1-"].iter().all(|range| part(range, 10).is_none()));
    }
}

//! The agent's binary, for a box that has only a token.

use std::{env::consts::ARCH, io, path::PathBuf, sync::Arc, time::Duration};

use axum::body::Body;
use tokio::{
    fs::File,
    io::AsyncReadExt,
    time::{Instant, sleep},
};

use super::{
    limits::{Rate, RateLimiter},
    refusal::{self, Outcome},
};
use crate::api::gateway::AGENT_FILES;

const CHUNK: usize = 32 << 10;
/// Of all downloads together: 32 MiB a second, so that they take little from links and reviews.
const CHUNK_RATE: Rate = Rate { burst: 16, every: Duration::from_millis(1) };

pub struct Downloads {
    folder: Option<PathBuf>,
    /// Without a folder, this program hands out itself.
    is_the_agent: bool,
    pace: Arc<RateLimiter<()>>,
}

impl Downloads {
    pub fn new(folder: Option<PathBuf>, is_the_agent: bool) -> Self {
        Self { folder, is_the_agent, pace: Arc::default() }
    }

    /// The length and the bytes of one of [`AGENT_FILES`].
    pub async fn open(&self, name: &str) -> Outcome<(u64, Body)> {
        let missing = || refusal::status(404, "NotFound", "the gateway has no agent for this architecture");
        let (architecture, name) =
            AGENT_FILES.into_iter().find(|(_, file)| *file == name).ok_or_else(missing)?;
        let own = || (self.is_the_agent && architecture == ARCH).then(|| PathBuf::from("/proc/self/exe"));
        let path = self.folder.as_ref().map(|folder| folder.join(name)).or_else(own).ok_or_else(missing)?;
        let file = File::open(path).await.map_err(|_| missing())?;
        let length = file.metadata().await.map_err(|_| missing())?.len();
        let chunks = futures::stream::try_unfold((file, self.pace.clone()), |(mut file, pace)| async move {
            sleep(pace.take((), CHUNK_RATE, Instant::now(), Duration::MAX).unwrap_or_default()).await;
            let mut chunk = Vec::with_capacity(CHUNK);
            io::Result::Ok((file.read_buf(&mut chunk).await? > 0).then_some((chunk, (file, pace))))
        });
        Ok((length, Body::from_stream(chunks)))
    }
}

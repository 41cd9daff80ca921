//! The API server's time. Replicas agree on it whatever their own clocks say, and certificates are checked by it.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{Request, header::DATE};
use jiff::{Timestamp, fmt::rfc2822};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const SYNC_EVERY: Duration = Duration::from_mins(1);

/// The last reading, and when it was taken. Setting this machine's clock moves neither.
static READING: Mutex<Option<(Timestamp, Instant)>> = Mutex::new(None);

/// This machine's time, until the API server has answered once.
pub fn now() -> Timestamp {
    estimate().unwrap_or_else(Timestamp::now)
}

/// Never this machine's time: it asks, if there is no reading yet.
pub async fn synced_now(client: &Client) -> Result<Timestamp> {
    match estimate() {
        Some(now) => Ok(now),
        None => sync(client).await,
    }
}

/// Takes a new reading. Every response has a `Date`, a refusal too.
pub async fn sync(client: &Client) -> Result<Timestamp> {
    let request = Request::get("/version").body(Body::empty())?;
    let response = client.send(request).await.context("cannot read the API server's time")?;
    let date = response.headers().get(DATE).and_then(|date| rfc2822::parse(date.to_str().ok()?).ok());
    let now = corrected(Timestamp::now(), date.map(|date| date.timestamp()));
    *READING.lock() = Some((now, Instant::now()));
    Ok(now)
}

/// Keeps the reading from drifting. After a failure the last one serves on.
pub async fn keep_in_sync(client: Client) {
    loop {
        let pause = if sync(&client).await.is_ok() { SYNC_EVERY } else { Duration::from_secs(2) };
        sleep(pause).await;
    }
}

fn estimate() -> Option<Timestamp> {
    let (time, taken) = (*READING.lock())?;
    time.checked_add(taken.elapsed()).ok()
}

/// A `Date` has whole seconds, so within that second this machine's clock is the better one.
fn corrected(local: Timestamp, date: Option<Timestamp>) -> Timestamp {
    date.map_or(local, |date| local.clamp(date, date.checked_add(Duration::from_secs(1)).unwrap_or(date)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_local_clock_counts_only_within_the_api_servers_second() {
        let at = |millisecond| Timestamp::from_millisecond(millisecond).unwrap();
        for (local, date, expected) in [
            (5_400, Some(5_000), 5_400),
            (900_000, Some(5_000), 6_000),
            (0, Some(5_000), 5_000),
            (7, None, 7),
        ] {
            assert_eq!(corrected(at(local), date.map(at)), at(expected));
        }
    }
}

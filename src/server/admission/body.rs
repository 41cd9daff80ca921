//! Reading a review within limits. The webhook port takes no credentials, so anyone who reaches it may send one.

use std::time::{Duration, Instant};

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::Request,
    http::{StatusCode, Version},
};
use http_body_util::BodyExt;
use tokio::{sync::Semaphore, time::timeout};

use super::review::Webhook;
use crate::server::limiter::Limiter;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
/// For all reviews that are being read.
const MEMORY_BUDGET: usize = 32 * MIB;
/// A smaller review counts as this much. So ordinary reviews weigh the same, and the oldest is evicted first.
const LIGHTEST: usize = 64 * KIB;
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DEPTH: usize = 1000;

#[derive(Clone, Copy)]
pub struct Limits {
    bytes: usize,
    /// A parsed value takes far more memory than its text.
    values: usize,
}

impl Limits {
    /// An update holds the object twice, and the API server takes up to 3 MiB of it.
    pub const LARGE: Self = Self { bytes: 8 * MIB, values: 500_000 };

    pub fn of(webhook: Webhook) -> Self {
        match webhook {
            Webhook::MutateCluster | Webhook::ValidateCluster => Self::LARGE,
            Webhook::MutateHost | Webhook::ValidateHost => Self { bytes: MIB, values: 20_000 },
        }
    }

    fn too_large(self) -> Rejection {
        (StatusCode::PAYLOAD_TOO_LARGE, format!("a review may have at most {} MiB", self.bytes / MIB))
    }
}

pub type Rejection = (StatusCode, String);

/// The memory for reviews that are being read.
pub struct Budget {
    limiter: Limiter,
    /// An evicted reader frees its buffer only when it next runs. The reader that evicted it waits here until then.
    bytes: Semaphore,
}

impl Default for Budget {
    fn default() -> Self {
        Self { limiter: Limiter::new(MEMORY_BUDGET), bytes: Semaphore::new(MEMORY_BUDGET) }
    }
}

pub async fn read(
    request: Request,
    limits: Limits,
    budget: &Budget,
    now: Instant,
) -> Result<Bytes, Rejection> {
    let (is_http1, mut body) = (request.version() < Version::HTTP_2, request.into_body());
    let announced = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    let length = announced.unwrap_or(limits.bytes);
    if length > limits.bytes {
        return Err(limits.too_large());
    }
    let weight = length.max(LIGHTEST);
    let (_permit, eviction) = budget.limiter.take(weight, now);
    let within_budget = async {
        let reading = async {
            let _bytes = budget.bytes.acquire_many(weight.try_into().unwrap_or(u32::MAX)).await;
            collect(&mut body, announced, limits).await
        };
        tokio::select! {
            biased;
            bytes = reading => return bytes,
            _ = eviction => {}
        }
        // Discard the rest: an HTTP/1.1 client that is cut off in mid-send would never read the 429.
        while is_http1 && body.frame().await.is_some_and(|frame| frame.is_ok()) {}
        Err((StatusCode::TOO_MANY_REQUESTS, "too many large or slow reviews at once".into()))
    };
    let bytes = timeout(TIMEOUT, within_budget).await.map_err(|_| {
        (StatusCode::REQUEST_TIMEOUT, format!("a review must arrive within {} s", TIMEOUT.as_secs()))
    })??;
    check_shape(&bytes, limits).map_err(|rule| (StatusCode::BAD_REQUEST, rule))?;
    Ok(bytes)
}

/// Copies each frame, since keeping a small one would keep its whole read buffer alive.
async fn collect(body: &mut Body, announced: Option<usize>, limits: Limits) -> Result<Bytes, Rejection> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|error| (StatusCode::BAD_REQUEST, format!("cannot read the review: {error}")))?;
        let Ok(data) = frame.into_data() else { continue };
        if bytes.len() + data.len() > limits.bytes {
            return Err(limits.too_large());
        }
        if bytes.is_empty() {
            if announced == Some(data.len()) && body.is_end_stream() {
                return Ok(data);
            }
            bytes.reserve_exact(announced.unwrap_or_default());
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes.into())
}

fn check_shape(json: &[u8], limits: Limits) -> Result<(), String> {
    // A short review with few brackets cannot pass either limit, and counting them is faster than the walk below.
    let openers = |chunk: &[u8]| chunk.iter().map(|byte| u8::from(matches!(byte, b'{' | b'['))).sum::<u8>();
    if json.len() <= limits.values
        && json.chunks(128).map(openers).map(usize::from).sum::<usize>() <= MAX_DEPTH
    {
        return Ok(());
    }
    let (mut depth, mut values, mut in_string) = (0_usize, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            _ if in_string => {}
            b'{' | b'[' => (depth, values) = (depth + 1, values + 1),
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(format!("a review may be nested at most {MAX_DEPTH} levels deep"));
        }
        if values > limits.values {
            return Err(format!("a review may hold at most {} values", limits.values));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_structure_counts_towards_the_limits() {
        let check = |json: String| check_shape(json.as_bytes(), Limits::of(Webhook::MutateHost));
        assert_eq!(check("[".repeat(1000) + &"]".repeat(1000)), Ok(()));
        assert_eq!(check(format!("[\"\\\"{}\"]", "[,".repeat(30_000))), Ok(()));
        assert!(check("[".repeat(1001)).unwrap_err().contains("1000 levels"));
        assert!(check(format!("[{}0]", "0,".repeat(20_000))).unwrap_err().contains("20000 values"));
    }
}

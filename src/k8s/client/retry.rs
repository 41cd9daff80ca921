//! Obeys the `Retry-After` of a 429.
//!
//! kube's retry layer waits without a bound, and repeats writes after a 504, which may have landed. It also forgets
//! the wait when a caller gives up and calls again.

use std::{collections::BTreeMap, time::Duration};

use axum::http::{
    HeaderMap, Request, Response, StatusCode, Uri,
    header::{DATE, RETRY_AFTER},
};
use jiff::fmt::rfc2822;
use kube::{client::Body, core::Status};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::{BoxError, Service, ServiceExt, util::BoxCloneService};

/// A longer `Retry-After` counts as this, so that one wrong answer cannot silence a fleet.
const LONGEST_DELAY: Duration = Duration::from_mins(1);
/// How long a call waits in all. API Priority and Fairness asks for 32 s at most.
const PATIENCE: Duration = Duration::from_secs(33);
/// A watch that takes long to start counts as stalled, and is followed by a list, which adds to the load.
const WATCH_PATIENCE: Duration = Duration::from_secs(5);

/// For the whole process, since the agent makes a new client for each try at joining.
static DELAYS: Mutex<Delays> = Mutex::new(Delays(BTreeMap::new()));

/// When each URL, and those below it, may be called again. Others go on: throttled Hosts must not cost the Lease.
struct Delays(BTreeMap<String, Instant>);

impl Delays {
    fn key(url: &Uri) -> String {
        format!("{}{}/", url.authority().map_or("", |server| server.as_str()), url.path())
    }

    fn add(&mut self, url: &Uri, delay: Duration, now: Instant) {
        self.0.retain(|_, end| *end > now);
        let end = self.0.entry(Self::key(url)).or_insert(now);
        *end = (now + delay).max(*end);
    }

    fn left(&self, url: &Uri, now: Instant) -> Option<Duration> {
        let key = Self::key(url);
        let running = self.0.iter().filter(|(above, end)| **end > now && key.starts_with(*above));
        running.map(|(_, end)| *end - now).max()
    }
}

/// A 429 says that nothing was done, so a write is safe to repeat too.
pub async fn send<B>(
    mut service: BoxCloneService<Request<Body>, Response<B>, BoxError>,
    request: Request<Body>,
) -> Result<Response<B>, BoxError> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    let is_watch = head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
    let deadline = Instant::now() + if is_watch { WATCH_PATIENCE } else { PATIENCE };
    loop {
        let left = DELAYS.lock().left(&head.uri, Instant::now());
        if let Some(left) = left {
            if Instant::now() + left > deadline {
                return Err(overloaded());
            }
            sleep(left).await;
            continue;
        }
        let request = Request::from_parts(head.clone(), Body::from(body.clone()));
        let response = service.ready().await?.call(request).await?;
        let Some(delay) = delay(response.status(), response.headers()) else { return Ok(response) };
        tracing::warn!(path = head.uri.path(), ?delay, "the API server is overloaded; waiting");
        DELAYS.lock().add(&head.uri, delay, Instant::now());
    }
}

/// The API server gives seconds. A proxy may give a date, which is by its own clock.
fn delay(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    if status != StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    let text = |name| headers.get(name)?.to_str().ok();
    let time = |name| Some(rfc2822::parse(text(name)?).ok()?.timestamp());
    let delay = match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => time(RETRY_AFTER)?.duration_since(time(DATE)?).try_into().unwrap_or_default(),
    };
    Some(delay.clamp(Duration::from_secs(1), LONGEST_DELAY))
}

fn overloaded() -> BoxError {
    let message = "the API server is overloaded (429 Too Many Requests); try again in a minute";
    Box::new(kube::Error::Api(Status::failure(message, "TooManyRequests").with_code(429).boxed()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_429_with_a_time_is_waited_for_and_not_for_ever() {
        for (status, retry_after, expected) in [
            (429, "7", Some(7)),
            (429, "0", Some(1)),
            (429, "18446744073709551615", Some(60)),
            (429, "Tue, 01 Jan 2030 12:00:09 GMT", Some(9)),
            (429, "Tue, 01 Jan 2030 11:00:00 GMT", Some(1)),
            (429, "soon", None),
            (504, "7", None),
        ] {
            let headers = [(RETRY_AFTER, retry_after), (DATE, "Tue, 01 Jan 2030 12:00:00 GMT")];
            let headers = HeaderMap::from_iter(headers.map(|(name, text)| (name, text.parse().unwrap())));
            let found = delay(StatusCode::from_u16(status).unwrap(), &headers);
            assert_eq!(found, expected.map(Duration::from_secs), "{status} {retry_after}");
        }
    }

    #[test]
    fn a_delay_holds_back_its_url_and_those_below_until_it_ends() {
        let (mut delays, start) = (Delays(BTreeMap::new()), Instant::now());
        for seconds in [9, 2] {
            delays.add(&Uri::from_static("https://a/hosts/box?x"), Duration::from_secs(seconds), start);
        }
        for (url, after, expected) in [
            ("https://a/hosts/box", 4, Some(5)),
            ("https://a/hosts/box/status?y", 4, Some(5)),
            ("https://a/hosts/box", 9, None),
            ("https://a/hosts/box-2", 4, None),
            ("https://b/hosts/box", 4, None),
        ] {
            let left = delays.left(&Uri::from_static(url), start + Duration::from_secs(after));
            assert_eq!(left, expected.map(Duration::from_secs), "{url}");
        }
    }
}

//! A connection that fails once its peer sends more than a rate allows. That bounds every flood of frames at once.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, ReadBuf},
    time::Instant,
};

use super::rate::Rate;
use crate::server::gateway::refusal::Refusal;

pub struct Metered<R, F> {
    reader: R,
    is_exempt: F,
    /// In bytes.
    rate: Rate,
    full_at: Instant,
}

impl<R, F> Metered<R, F> {
    /// What arrives while `is_exempt` is not counted.
    pub fn new(reader: R, rate: Rate, is_exempt: F) -> Self {
        Self { reader, is_exempt, rate, full_at: Instant::now() }
    }
}

impl<R: AsyncRead + Unpin, F: Fn() -> bool + Unpin> AsyncRead for Metered<R, F> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), buffer.filled().len());
        ready!(Pin::new(&mut this.reader).poll_read(context, buffer))?;
        let count = u32::try_from(buffer.filled().len() - before).unwrap_or(u32::MAX);
        if !(this.is_exempt)()
            && this.rate.take(&mut this.full_at, count, Instant::now(), Duration::ZERO).is_none()
        {
            Refusal::TooManyRequests.count();
            return Poll::Ready(Err(io::Error::other("the peer sends too much")));
        }
        Poll::Ready(Ok(()))
    }
}

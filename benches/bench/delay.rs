//! A long line: it delays every byte, and limits nothing.

use std::{io, net::Ipv4Addr, time::Duration};

use testbed::RUNTIME;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::{Instant, sleep_until},
};

/// Returns a port on loopback that leads to `port`, for as long as the program runs.
pub fn line_to(port: u16, round_trip: Duration) -> u16 {
    let listener = RUNTIME.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let own = listener.local_addr().unwrap().port();
    RUNTIME.spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let far = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap();
            near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
            let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
            tokio::spawn(pass(from_near, to_far, round_trip / 2));
            tokio::spawn(pass(from_far, to_near, round_trip / 2));
        }
    });
    own
}

async fn pass(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) -> io::Result<()> {
    let (enter, mut leave) = mpsc::unbounded_channel::<(Instant, Vec<u8>)>();
    let read = async move {
        let mut buffer = vec![0; 256 << 10];
        while let length @ 1.. = from.read(&mut buffer).await? {
            let _ = enter.send((Instant::now() + delay, buffer[..length].into()));
        }
        Ok(())
    };
    let write = async {
        while let Some((due, bytes)) = leave.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}

//! The server name in the first bytes of a TLS connection.

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt};

/// One TLS record. A ClientHello with a post-quantum key has under 2 KiB.
const MAX_BYTES: usize = 16 << 10;

/// The name, and all the bytes that were read.
pub async fn read(connection: &mut (impl AsyncRead + Unpin)) -> Option<(String, Vec<u8>)> {
    let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::with_capacity(2048));
    while bytes.len() < MAX_BYTES {
        let start = bytes.len();
        connection.read_buf(&mut bytes).await.ok().filter(|count| *count > 0)?;
        let mut unread = &bytes[start..];
        while !unread.is_empty() {
            acceptor.read_tls(&mut unread).ok()?;
            if let Some(accepted) = acceptor.accept().ok()? {
                let name = accepted.client_hello().server_name()?.to_ascii_lowercase();
                return Some((name, bytes));
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::{ClientConfig, ClientConnection, RootCertStore, crypto::aws_lc_rs::default_provider};

    use super::*;

    fn hello(name: &'static str) -> Vec<u8> {
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let config = builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        let mut bytes = Vec::new();
        ClientConnection::new(Arc::new(config), name.try_into().unwrap())
            .unwrap()
            .write_tls(&mut bytes)
            .unwrap();
        bytes
    }

    #[tokio::test]
    async fn the_name_is_found_however_the_hello_is_cut_and_no_byte_is_lost() {
        let bytes = hello("Shop.test");
        for cut in [1, 5, 100, bytes.len()] {
            let (first, rest) = bytes.split_at(cut);
            assert_eq!(read(&mut first.chain(rest)).await, Some(("shop.test".into(), bytes.clone())));
        }
        for bytes in [&bytes[..100], &hello("192.0.2.1"), b"\x16 not TLS at all"] {
            assert_eq!(read(&mut &*bytes).await, None);
        }
    }
}

//! A proxy that loses replies. Over TCP, that means that the connection ends in their place.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// One in this many replies is lost.
const ONE_IN: u64 = 20;

#[derive(Default)]
pub struct ReplyLosses {
    /// None are lost until this is set, so that replicas can start.
    replies: AtomicU64,
    lost: AtomicU64,
}

impl ReplyLosses {
    pub fn begin(&self) {
        self.replies.store(1, Ordering::Relaxed);
    }

    /// Returns how many were lost.
    pub fn end(&self) -> u64 {
        self.replies.store(0, Ordering::Relaxed);
        self.lost.load(Ordering::Relaxed)
    }

    fn strikes(&self) -> bool {
        let next = |count| (count > 0).then(|| count + 1);
        let count = self.replies.try_update(Ordering::Relaxed, Ordering::Relaxed, next);
        let strikes = count.is_ok_and(|count| count % ONE_IN == 0);
        self.lost.fetch_add(strikes.into(), Ordering::Relaxed);
        strikes
    }
}

/// Serves until the test ends.
pub async fn serve(listener: TcpListener, server_port: u16, losses: Arc<ReplyLosses>) {
    while let Ok((client, _)) = listener.accept().await {
        tokio::spawn(relay(client, server_port, losses.clone()));
    }
}

async fn relay(
    mut client: TcpStream,
    server_port: u16,
    losses: Arc<ReplyLosses>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut asks, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let back = async {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = replies.read(&mut buffer).await?;
            if length == 0 || losses.strikes() {
                return Ok(());
            }
            to_client.write_all(&buffer[..length]).await?;
        }
    };
    tokio::select! {
        ended = io::copy(&mut asks, &mut to_server) => ended.map(drop),
        ended = back => ended,
    }
}

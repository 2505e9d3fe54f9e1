//! Keeps a connection's read buffer small, however large its requests are.
//!
//! hyper doubles that buffer whenever a read fills it, and keeps it for as long as the reply
//! streams. So it is given a little less than it has room for, out of a buffer that is let go.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;

/// One byte short of hyper's first buffer.
const SIP: usize = (8 << 10) - 1;
/// What one system call may fetch of a long message.
const GULP: usize = 8 * SIP;

pub(super) struct CappedReader<S> {
    socket: S,
    /// Read from the socket, and not yet handed on. It has no memory while it is empty.
    ahead: BytesMut,
    /// Bytes are ahead, or the last sip was a whole one, so that more are likely to follow.
    is_flowing: bool,
}

impl<S> CappedReader<S> {
    pub fn new(socket: S) -> CappedReader<S> {
        CappedReader { socket, ahead: BytesMut::new(), is_flowing: false }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for CappedReader<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let CappedReader { socket, ahead, is_flowing } = self.get_mut();
        let mut sip = out.limit(SIP);
        if !*is_flowing {
            *is_flowing = ready!(poll_read_buf(Pin::new(socket), cx, &mut sip))? == SIP;
            return Poll::Ready(Ok(()));
        }
        if ahead.is_empty() {
            let mut gulp = BytesMut::with_capacity(GULP);
            ready!(poll_read_buf(Pin::new(socket), cx, &mut gulp))?;
            *ahead = gulp;
        }
        let length = ahead.len().min(sip.remaining_mut());
        sip.put(ahead.take(length));
        if ahead.is_empty() {
            (*ahead, *is_flowing) = (BytesMut::new(), length == SIP);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for CappedReader<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn hands_on_every_byte_in_sips_and_keeps_no_memory() {
        for length in [0, 1, SIP, SIP + 1, SIP + GULP, 200_000] {
            let sent: Vec<u8> = (0..length).map(|n| (n % 251) as u8).collect();
            let (mut socket, mut received) = (CappedReader::new(&sent[..]), Vec::new());
            let mut room = vec![0; 2 * GULP];
            while let read @ 1.. = socket.read(&mut room).await.unwrap() {
                assert!(read <= SIP);
                received.extend_from_slice(&room[..read]);
            }
            assert_eq!((received, socket.ahead.capacity()), (sent, 0));
        }
    }
}

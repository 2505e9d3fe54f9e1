//! Keeps a connection's read buffer small, however large its requests are.
//!
//! hyper doubles its read buffer whenever a read fills it, and keeps the buffer for as long as the
//! reply streams. With thousands of streams open, that is much idle memory. [`CappedReader`] wraps
//! the socket and hands hyper at most [`MAX_READ`] bytes at a time, which never fills its first
//! buffer.
//!
//! Small reads would cost a long request many system calls. So once a read comes back full, the
//! reader fetches [`READ_AHEAD`] bytes at a time into a buffer of its own, and serves hyper from
//! that. The invariants are that every byte is handed on in order, and that this buffer holds no
//! memory once the socket has nothing more.

use std::io::{self, IoSlice};
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;

/// This is one byte short of hyper's first buffer, whose size of 8 KiB is not part of its API.
/// A test below fails if a later hyper grows its buffer all the same.
const MAX_READ: usize = (8 << 10) - 1;
/// One system call fetches at most this much of a long request. It is a whole number of capped
/// reads, so a full buffer ends with a full read, and reading ahead goes on.
const READ_AHEAD: usize = 8 * MAX_READ;

pub(super) struct CappedReader<S> {
    socket: S,
    /// These bytes have been read from the socket, and not yet handed on.
    buffered: BytesMut,
    /// Bytes are buffered, or the last read was a full one, so more are likely to follow.
    is_reading_ahead: bool,
}

impl<S> CappedReader<S> {
    pub fn new(socket: S) -> CappedReader<S> {
        CappedReader { socket, buffered: BytesMut::new(), is_reading_ahead: false }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for CappedReader<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let CappedReader { socket, buffered, is_reading_ahead } = self.get_mut();
        let mut capped = out.limit(MAX_READ);
        if !*is_reading_ahead {
            *is_reading_ahead =
                ready!(poll_read_buf(Pin::new(socket), cx, &mut capped))? == MAX_READ;
            return Poll::Ready(Ok(()));
        }
        if buffered.is_empty() {
            // The buffer is used again, unless the socket has nothing.
            let mut fetched = mem::take(buffered);
            fetched.reserve(READ_AHEAD);
            ready!(poll_read_buf(Pin::new(socket), cx, &mut fetched))?;
            *buffered = fetched;
        }
        let length = buffered.len().min(capped.remaining_mut());
        capped.put(buffered.take(length));
        if buffered.is_empty() {
            *is_reading_ahead = length == MAX_READ;
        }
        if !*is_reading_ahead {
            *buffered = BytesMut::new();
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
    use std::convert::Infallible;

    use http_body_util::BodyExt;
    use hyper::body::Incoming;
    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use tokio::io::AsyncReadExt;

    use super::*;

    /// Notes the most room that hyper offers for a read, which is the size of its buffer.
    struct RoomGauge<'a, S> {
        socket: S,
        most_room: &'a mut usize,
    }

    impl<S: AsyncRead + Unpin> AsyncRead for RoomGauge<'_, S> {
        fn poll_read(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            out: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            *self.most_room = out.remaining().max(*self.most_room);
            Pin::new(&mut self.socket).poll_read(cx, out)
        }
    }

    /// Has hyper serve the one request that `socket` holds.
    async fn largest_buffer(socket: impl AsyncRead + Unpin) -> usize {
        let mut most_room = 0;
        let gauge = RoomGauge { socket, most_room: &mut most_room };
        let service = service_fn(|request: http::Request<Incoming>| async {
            request.into_body().collect().await.unwrap();
            Ok::<_, Infallible>(http::Response::new(String::new()))
        });
        let socket = TokioIo::new(tokio::io::join(gauge, tokio::io::sink()));
        http1::Builder::new().half_close(true).serve_connection(socket, service).await.unwrap();
        most_room
    }

    #[tokio::test]
    async fn hyper_keeps_its_buffer_small_through_a_long_request() {
        let body = "x".repeat(1 << 20);
        let request = format!("POST / HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        assert!(largest_buffer(request.as_bytes()).await > 64 << 10);
        assert!(largest_buffer(CappedReader::new(request.as_bytes())).await <= 8 << 10);
    }

    #[tokio::test]
    async fn hands_on_every_byte_in_capped_reads_and_keeps_no_memory() {
        for length in [0, 1, MAX_READ, MAX_READ + 1, MAX_READ + READ_AHEAD, 200_000] {
            let sent: Vec<u8> = (0..length).map(|n| (n % 251) as u8).collect();
            let mut socket = CappedReader::new(&sent[..]);
            let mut received = Vec::new();
            let mut room = vec![0; 2 * READ_AHEAD];
            while let read @ 1.. = socket.read(&mut room).await.unwrap() {
                assert!(read <= MAX_READ);
                received.extend_from_slice(&room[..read]);
            }
            assert_eq!((received, socket.buffered.capacity()), (sent, 0));
        }
    }
}

//! A read buffer that grows with the traffic, so that thousands of quiet connections take little memory.
//!
//! By itself, rustls makes a system call for every few kilobytes.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::relay::Stream;

const LEAST: usize = 4 * 1024;
pub(crate) const MOST: usize = 256 * 1024;

#[derive(Debug)]
pub(crate) struct ReadAhead<S> {
    stream: S,
    buffer: Vec<u8>,
    taken: usize,
}

impl<S> ReadAhead<S> {
    pub(crate) fn new(stream: S) -> Self {
        Self { stream, buffer: Vec::with_capacity(LEAST), taken: 0 }
    }
}

impl<S: Stream> AsyncRead for ReadAhead<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, buffer, taken } = self.get_mut();
        if *taken == buffer.len() {
            if buffer.len() == buffer.capacity() && buffer.len() < MOST {
                *buffer = Vec::with_capacity(buffer.len() * 4);
            }
            buffer.clear();
            *taken = 0;
            ready!(pin!(stream.read_buf(buffer)).poll(task))?;
        }
        let count = out.remaining().min(buffer.len() - *taken);
        out.put_slice(&buffer[*taken..][..count]);
        *taken += count;
        Poll::Ready(Ok(()))
    }
}

impl<S: Stream> AsyncWrite for ReadAhead<S> {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(task, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(task, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_to_its_limit_and_loses_nothing() {
        let sent: Vec<u8> = (0..3 * MOST).map(|number| (number % 251) as u8).collect();
        let (mut stream, mut received) = (ReadAhead::new(io::Cursor::new(sent.clone())), Vec::new());
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(stream.read_to_end(&mut received)).unwrap();
        assert!(received == sent && stream.buffer.capacity() == MOST);
    }
}

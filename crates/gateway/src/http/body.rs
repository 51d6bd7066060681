//! The one type of body that goes out of the gateway, in either direction.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};
use tokio::sync::mpsc;

use super::passage::Passage;
use crate::caller::Meter;

#[derive(Debug)]
pub(super) enum Body {
    Untouched(Incoming),
    Whole(Bytes),
    Pumped(mpsc::Receiver<io::Result<Frame<Bytes>>>),
    Counted(Box<Self>, Arc<Passage>, fn(&Passage) -> &Meter),
}

/// Where a pump puts its pieces. It waits while the reader does.
#[derive(Debug, Clone)]
pub(super) struct Outlet(mpsc::Sender<io::Result<Frame<Bytes>>>);

impl Body {
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Whole(Bytes::new()))
    }

    pub(super) fn counted(self, passage: &Arc<Passage>, meter: fn(&Passage) -> &Meter) -> Self {
        if hyper::body::Body::is_end_stream(&self) {
            self
        } else {
            Self::Counted(Box::new(self), Arc::clone(passage), meter)
        }
    }

    /// Runs `pump` for as long as the body is read. Its error breaks the message off, so that it cannot pass
    /// for whole.
    pub(super) fn pumped<Pump>(pump: impl FnOnce(Outlet) -> Pump) -> Self
    where
        Pump: Future<Output = io::Result<()>> + Send + 'static,
    {
        let (sender, receiver) = mpsc::channel(4);
        let pump = pump(Outlet(sender.clone()));
        let mut pumping = Box::pin(async move {
            tokio::select! {
                outcome = pump => if let Err(error) = outcome {
                    let _ = sender.send(Err(error)).await;
                },
                () = sender.closed() => {}
            }
        });
        // What has arrived already then goes out in one write with the head.
        if pumping.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            tokio::spawn(pumping);
        }
        Self::Pumped(receiver)
    }
}

impl Outlet {
    pub(super) async fn data(&self, bytes: Bytes) -> io::Result<()> {
        if bytes.is_empty() { Ok(()) } else { self.frame(Frame::data(bytes)).await }
    }

    pub(super) async fn frame(&self, frame: Frame<Bytes>) -> io::Result<()> {
        self.0.send(Ok(frame)).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Untouched(body) => Pin::new(body).poll_frame(context).map_err(io::Error::other),
            Self::Whole(bytes) => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))))
            }
            Self::Pumped(pieces) => pieces.poll_recv(context),
            Self::Counted(body, passage, meter) => {
                Pin::new(&mut **body).poll_frame(context).map_ok(|frame| {
                    meter(passage).add(frame.data_ref().map_or(0, Bytes::len));
                    frame
                })
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Untouched(body) => body.is_end_stream(),
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Pumped(_) => false,
            Self::Counted(body, ..) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Untouched(body) => body.size_hint(),
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Pumped(_) => SizeHint::default(),
            Self::Counted(body, ..) => body.size_hint(),
        }
    }
}

//! The gateway's thread: its sockets, its accept loops and its end.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::net::{SocketFlags, accept_with};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;

use crate::connection::Unsent;
use crate::context::Context;
use crate::{Error, Settings, connection, dns, refusals};

/// How long what a finished run wrote may take to leave.
const GRACE: Duration = Duration::from_secs(1);
/// Bounds the memory that a run can make the gateway use. More connections wait in the queue.
const MAX_CONNECTIONS: usize = 8192;
/// Out of descriptors, a connection stays queued until another ends.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// Sockets that were made inside the run's network namespace.
#[derive(Debug)]
pub struct Sockets {
    pub dns_datagrams: OwnedFd,
    pub dns_streams: OwnedFd,
    pub refusals: OwnedFd,
    pub listeners: Vec<OwnedFd>,
}

/// Serves until it is dropped, which waits for the last denials to be reported.
#[derive(Debug)]
pub struct Gateway {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

struct Server {
    context: Arc<Context>,
    dns_datagrams: UdpSocket,
    dns_streams: TcpListener,
    /// A raw socket, which is read just as a datagram socket is.
    refusals: UdpSocket,
    listeners: Vec<Arc<TcpListener>>,
}

impl Gateway {
    pub fn start(settings: Settings, sockets: Sockets) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let server = {
            let _in_runtime = runtime.enter();
            Server::new(settings, sockets)?
        };
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("caisson-gateway".into()).spawn(move || {
            runtime.block_on(server.serve_until(stopped));
            // A lookup that hangs must not hold up the exit.
            runtime.shutdown_background();
        })?;
        Ok(Self { running: Some((stop, thread)) })
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Server {
    fn new(settings: Settings, sockets: Sockets) -> io::Result<Self> {
        let nonblocking = |socket: OwnedFd| rustix::io::ioctl_fionbio(&socket, true).map(|()| socket);
        let listener = |socket| TcpListener::from_std(nonblocking(socket)?.into());
        Ok(Self {
            context: Arc::new(Context::new(settings)),
            dns_datagrams: UdpSocket::from_std(nonblocking(sockets.dns_datagrams)?.into())?,
            dns_streams: listener(sockets.dns_streams)?,
            refusals: UdpSocket::from_std(nonblocking(sockets.refusals)?.into())?,
            listeners: sockets
                .listeners
                .into_iter()
                .map(|socket| listener(socket).map(Arc::new))
                .collect::<Result<_, _>>()?,
        })
    }

    async fn serve_until(self, stopped: oneshot::Receiver<()>) {
        let Self { context, dns_datagrams, dns_streams, refusals, listeners } = self;
        let (unsent, mut all_sent): (Unsent, _) = mpsc::channel(1);
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let serve = {
            let context = Arc::clone(&context);
            move |client| connection::serve(Arc::clone(&context), client, unsent.clone())
        };
        let mut loops = JoinSet::new();
        loops.spawn(dns::serve_datagrams(Arc::clone(&context), dns_datagrams));
        for listener in &listeners {
            loops.spawn(accept_forever(Arc::clone(listener), Arc::clone(&room), serve.clone()));
        }
        tokio::select! {
            _ = stopped => {}
            () = refusals::watch(&context, &refusals) => {}
            () = accept_forever(Arc::new(dns_streams), room, |client| dns::serve_stream(Arc::clone(&context), client)) => {}
        }

        // The run is over, and its last moments may still be queued in the kernel.
        loops.shutdown().await;
        refusals::report_waiting(&context, &refusals);
        for listener in &listeners {
            let waiting = std::iter::from_fn(|| {
                accept_with(&**listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK).ok()
            });
            waiting
                .filter_map(|client| TcpStream::from_std(client.into()).ok())
                .for_each(|client| drop(tokio::spawn(serve(client))));
        }
        drop(serve);
        let _ = tokio::time::timeout(GRACE, all_sent.recv()).await;
    }
}

async fn accept_forever<Task>(
    listener: Arc<TcpListener>,
    room: Arc<Semaphore>,
    serve: impl Fn(TcpStream) -> Task,
) where
    Task: Future<Output: Send> + Send + 'static,
{
    while let Ok(place) = Arc::clone(&room).acquire_owned().await {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(holding(place, serve(client)))),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn holding(_place: OwnedSemaphorePermit, task: impl Future) {
    task.await;
}

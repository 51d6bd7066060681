//! The gateway's sockets, its accept loops and its end.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use caisson_sandbox::Handover;
use rustix::net::{SocketFlags, accept_with};
use tokio::net::{TcpListener, TcpStream, UdpSocket, UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

use crate::connection::Unsent;
use crate::context::Context;
use crate::{Role, agent, connection, dns, handovers, publish, refusals};

/// How long what a finished run wrote may take to leave.
const GRACE: Duration = Duration::from_secs(1);
/// Bounds the memory that a run can make the gateway use. More connections wait in the queue.
const MAX_CONNECTIONS: usize = 8192;
/// When most of this many connections have ended, their memory goes back to the kernel.
const CROWD: usize = 64;
/// The connections to servers outlast their clients by less than this.
const UNTIL_SERVERS_CLOSE: Duration = Duration::from_secs(5);
/// Out of descriptors, a connection stays queued until another ends.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// The loops that serve the sockets, and the sockets that are drained at the end.
struct Loops {
    context: Arc<Context>,
    room: Arc<Semaphore>,
    unsent: Unsent,
    tasks: JoinSet<()>,
    listeners: Vec<Arc<TcpListener>>,
    datagrams: Vec<(Role, Arc<UdpSocket>)>,
    handovers: Option<Arc<UnixStream>>,
}

impl Loops {
    fn add(&mut self, role: Role, socket: OwnedFd) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        let (context, room) = (Arc::clone(&self.context), Arc::clone(&self.room));
        match role {
            Role::DnsDatagrams | Role::Refusals => {
                // A raw socket is read just as a datagram socket is.
                let socket = Arc::new(UdpSocket::from_std(socket.into())?);
                self.datagrams.push((role, Arc::clone(&socket)));
                self.tasks.spawn(async move {
                    if role == Role::Refusals {
                        refusals::watch(&context, &socket).await
                    } else {
                        dns::serve_datagrams(&context, &socket).await
                    }
                })
            }
            Role::Handovers => {
                let (line, unsent) = (
                    Arc::clone(self.handovers.insert(UnixStream::from_std(socket.into())?.into())),
                    self.unsent.clone(),
                );
                let accept = move || {
                    let (context, line, unsent) = (Arc::clone(&context), Arc::clone(&line), unsent.clone());
                    async move { handovers::next(&line).await.map(|it| handovers::serve(context, it, unsent)) }
                };
                self.tasks.spawn(accept_forever(room, accept))
            }
            Role::SshAgent => {
                let listener = Arc::new(UnixListener::from_std(socket.into())?);
                let accept = move || {
                    let (context, listener) = (Arc::clone(&context), Arc::clone(&listener));
                    async move {
                        listener
                            .accept()
                            .await
                            .map(|(client, _)| async move { agent::serve(&context, client).await })
                    }
                };
                self.tasks.spawn(accept_forever(room, accept))
            }
            _ => {
                let (listener, unsent) =
                    (Arc::new(TcpListener::from_std(socket.into())?), self.unsent.clone());
                self.listeners.extend((role == Role::Connections).then(|| Arc::clone(&listener)));
                let accept = move || {
                    let (context, listener, unsent) =
                        (Arc::clone(&context), Arc::clone(&listener), unsent.clone());
                    async move {
                        listener.accept().await.map(|(client, _)| serve_one(context, role, client, unsent))
                    }
                };
                self.tasks.spawn(accept_forever(room, accept))
            }
        };
        Ok(())
    }
}

pub(crate) async fn serve(context: Arc<Context>, sockets: Vec<(Role, OwnedFd)>) -> io::Result<()> {
    let (unsent, mut all_sent): (Unsent, _) = mpsc::channel(1);
    let (room, (tasks, listeners, datagrams, handovers)) =
        (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Default::default());
    let mut loops =
        Loops { context: Arc::clone(&context), room, unsent, tasks, listeners, datagrams, handovers };
    sockets.into_iter().try_for_each(|(role, socket)| loops.add(role, socket))?;
    tokio::spawn(keep_the_journal(Arc::clone(&context)));
    while !context.standing.is_over() {
        context.standing.news.notified().await;
        context.heed();
        context
            .standing
            .new_listeners()
            .into_iter()
            .try_for_each(|socket| loops.add(Role::Connections, socket))?;
    }
    let Loops { unsent, tasks: mut loops, listeners, datagrams, handovers, .. } = loops;

    // The run is over, and its last moments may still be queued in the kernel.
    loops.shutdown().await;
    for (role, socket) in &datagrams {
        if *role == Role::Refusals {
            refusals::report_waiting(&context, socket)
        } else {
            dns::report_waiting(&context, socket)
        }
    }
    let accept =
        |listener: &TcpListener| accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK).ok();
    for client in listeners.iter().flat_map(|listener| std::iter::from_fn(|| accept(listener))) {
        tokio::spawn(serve_one(
            Arc::clone(&context),
            Role::Connections,
            TcpStream::from_std(client.into())?,
            unsent.clone(),
        ));
    }
    for handed in
        handovers.iter().flat_map(|line| std::iter::from_fn(|| Handover::receive(line.as_fd()).ok()))
    {
        tokio::spawn(handovers::serve(Arc::clone(&context), handed, unsent.clone()));
    }
    drop(unsent);
    if !context.is_closed() {
        let _ = tokio::time::timeout(GRACE, all_sent.recv()).await;
    }
    context.renewals.finish().await;
    Ok(())
}

async fn keep_the_journal(context: Arc<Context>) {
    let mut changes = context.standing.rules.subscribe();
    loop {
        tokio::select! {
            () = context.notes.have_waited() => {}
            // What is denied after a change of the rules is news again.
            _ = changes.changed() => {
                context.notes.settle();
                // Its addresses were judged by the old ones.
                context.pool.clear();
            }
        }
        context.flush();
    }
}

/// `accept` gives the serving of the next client. An error in that costs its connection alone.
async fn accept_forever<Accepting, Serving>(room: Arc<Semaphore>, accept: impl Fn() -> Accepting)
where
    Accepting: Future<Output = io::Result<Serving>>,
    Serving: Future<Output = io::Result<()>> + Send + 'static,
{
    let most_open = Arc::new(AtomicUsize::new(0));
    while let Ok(place) = Arc::clone(&room).acquire_owned().await {
        let (room, most_open) = (Arc::clone(&room), Arc::clone(&most_open));
        let open = move || MAX_CONNECTIONS - room.available_permits();
        match accept().await {
            Ok(serving) => drop(tokio::spawn(async move {
                most_open.fetch_max(open(), Ordering::Relaxed);
                let _ = serving.await;
                drop(place);
                let most = most_open.load(Ordering::Relaxed);
                if most >= CROWD && open() < most / 4 {
                    most_open.store(open(), Ordering::Relaxed);
                    caisson_sys::process::give_back_freed_memory();
                    tokio::time::sleep(UNTIL_SERVERS_CLOSE).await;
                    caisson_sys::process::give_back_freed_memory();
                }
            })),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn serve_one(context: Arc<Context>, role: Role, client: TcpStream, unsent: Unsent) -> io::Result<()> {
    client.set_nodelay(true)?;
    match (role, Some(unsent).filter(|_| role == Role::Connections)) {
        (_, Some(unsent)) => Box::pin(connection::serve(&context, client, unsent)).await,
        (Role::Published(port), _) => publish::serve(&context, client, port).await,
        _ => dns::serve_stream(&context, client).await?,
    }
    Ok(())
}

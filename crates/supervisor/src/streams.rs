//! The command's three standard streams.
//!
//! A descriptor goes in as it is where that gives the run nothing more than the stream. Otherwise the
//! run gets a pipe, and a thread copies.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;

use caisson_sandbox::{Landlock, Plan, Stream};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, Uid, fchown, fstat, fstatfs};
use rustix::io::{Errno, read, retry_on_intr, write};

use crate::Error;
use crate::terminal::UsersTerminal;

const NAMES: [&str; 3] = ["standard input", "standard output", "standard error"];
const PIPE_FILE_SYSTEM: rustix::fs::FsWord = 0x5049_5045;

/// What a standard stream is connected to, as with [`std::process::Stdio`].
#[derive(Debug, Clone)]
pub struct Stdio(Source);

#[derive(Debug, Clone)]
enum Source {
    Inherit,
    Null,
    Piped,
    Descriptor(Arc<OwnedFd>),
}

impl Stdio {
    pub fn inherit() -> Self {
        Self(Source::Inherit)
    }

    pub fn null() -> Self {
        Self(Source::Null)
    }

    pub fn piped() -> Self {
        Self(Source::Piped)
    }
}

impl<T: Into<OwnedFd>> From<T> for Stdio {
    fn from(descriptor: T) -> Self {
        Self(Source::Descriptor(Arc::new(descriptor.into())))
    }
}

/// The caller's ends of piped streams.
#[derive(Debug, Default)]
pub(crate) struct Pipes {
    pub input: Option<PipeWriter>,
    pub output: Option<PipeReader>,
    pub error: Option<PipeReader>,
}

#[derive(Debug)]
pub(crate) struct Arranged {
    pub inside: [Stream; 3],
    pub terminal: Option<UsersTerminal>,
    pub pipes: Pipes,
    pub relays: Copies,
}

/// Copying that has not begun, so that a run which never starts takes no input.
#[derive(Debug, Default)]
pub(crate) struct Copies(Vec<(OwnedFd, OwnedFd)>);

#[derive(Debug)]
pub(crate) struct Relays(Vec<JoinHandle<()>>);

/// With `foreground`, the run gets this process's terminal even if no stream is on it.
pub(crate) fn arrange(streams: [Option<Stdio>; 3], foreground: bool, plan: &Plan) -> Result<Arranged, Error> {
    let failed = |index: usize| move |source| Error::Stream { stream: NAMES[index], source };
    let mut pipes = Pipes::default();
    let [input, output, error] =
        [0, 1, 2].map(|index| open(streams[index].as_ref(), index, &mut pipes).map_err(failed(index)));
    let outside = [input?, output?, error?];
    let terminal =
        UsersTerminal::find(outside.each_ref().map(AsFd::as_fd), foreground).map_err(Error::Supervise)?;

    let mut relays = Copies::default();
    let mut admit = |index: usize| {
        if terminal.as_ref().is_some_and(|terminal| terminal.is(outside[index].as_fd())) {
            return Ok(Stream::Terminal);
        }
        relays.admit(&outside[index], index == 0, plan).map(Stream::Descriptor).map_err(failed(index))
    };
    let (input, output) = (admit(0)?, admit(1)?);
    let error = match &output {
        // After `2>&1`, two pipes would lose the order of the lines.
        Stream::Descriptor(shared)
            if is_same_file(&outside[1], &outside[2]) && !is_same_file(shared, &outside[1]) =>
        {
            Stream::Descriptor(shared.try_clone().map_err(failed(2))?)
        }
        _ => admit(2)?,
    };
    Ok(Arranged { inside: [input, output, error], terminal, pipes, relays })
}

fn open(stream: Option<&Stdio>, index: usize, pipes: &mut Pipes) -> io::Result<OwnedFd> {
    match stream.map_or(&Source::Inherit, |stream| &stream.0) {
        Source::Inherit => [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()][index]
            .try_clone_to_owned(),
        Source::Null => Ok(File::options().read(true).write(true).open("/dev/null")?.into()),
        Source::Descriptor(descriptor) => descriptor.try_clone(),
        Source::Piped => {
            let (reader, writer) = io::pipe()?;
            if index == 0 {
                pipes.input = Some(writer);
                return Ok(reader.into());
            }
            *(if index == 1 { &mut pipes.output } else { &mut pipes.error }) = Some(reader);
            Ok(writer.into())
        }
    }
}

fn is_same_file(a: &OwnedFd, b: &OwnedFd) -> bool {
    fstat(a).and_then(|a| fstat(b).map(|b| (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))).unwrap_or(false)
}

impl Copies {
    /// The descriptor that the run gets for `outside`.
    fn admit(&mut self, outside: &OwnedFd, is_input: bool, plan: &Plan) -> io::Result<OwnedFd> {
        let inside = if can_go_in(outside.as_fd(), is_input, plan)? {
            outside.try_clone()?
        } else {
            let (reader, writer) =
                io::pipe().map(|(reader, writer)| (OwnedFd::from(reader), OwnedFd::from(writer)))?;
            let (inside, copy) = if is_input {
                (reader, (outside.try_clone()?, writer))
            } else {
                (writer, (reader, outside.try_clone()?))
            };
            self.0.push(copy);
            inside
        };
        // Opening /dev/stdout opens the pipe again, which only its owner may do.
        if let Some(stand_in) = plan.identity.stand_in.filter(|_| is_pipe(inside.as_fd())) {
            fchown(&inside, Some(Uid::from_raw(stand_in.uid)), None)?;
        }
        Ok(inside)
    }

    pub(crate) fn start(self) -> io::Result<Relays> {
        let spawn = |(from, to): (OwnedFd, OwnedFd)| {
            // An error ends the copy and closes the pipe, which is how the command learns of it.
            std::thread::Builder::new()
                .name("caisson-stream".into())
                .spawn(move || drop(copy(from.as_fd(), to.as_fd())))
        };
        self.0.into_iter().map(spawn).collect::<Result<_, _>>().map(Relays)
    }
}

impl Relays {
    /// Waits for the last output. Each copy ends when the run's end of its pipe is closed.
    pub(crate) fn finish(self) {
        self.0.into_iter().for_each(|thread| drop(thread.join()));
    }
}

fn can_go_in(stream: BorrowedFd<'_>, is_input: bool, plan: &Plan) -> io::Result<bool> {
    let status = fstat(stream)?;
    let as_root = plan.identity.stand_in.is_some();
    Ok(match FileType::from_raw_mode(status.st_mode) {
        // A directory would be a way into the host's tree.
        FileType::Directory => return Err(Errno::ISDIR.into()),
        FileType::Fifo => is_pipe(stream),
        FileType::CharacterDevice => !rustix::termios::isatty(stream),
        // Only Landlock stops a file being opened again, through /proc, with more rights. Root's stand-in
        // could not open root's file again at all, which would break /dev/stdout.
        FileType::RegularFile => {
            plan.landlock.is_some_and(Landlock::covers_truncation)
                && (!as_root || (is_input && status.st_mode & 0o004 != 0))
        }
        // A socket belongs to the host's network, and could be connected to something else.
        _ => false,
    })
}

fn is_pipe(stream: BorrowedFd<'_>) -> bool {
    fstatfs(stream).is_ok_and(|file_system| file_system.f_type == PIPE_FILE_SYSTEM)
}

/// Either end may be non-blocking, as the sockets that Node gives its children are.
fn copy(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let mut watched = [PollFd::new(&from, PollFlags::IN), PollFd::new(&to, PollFlags::empty())];
        retry_on_intr(|| poll(&mut watched, None))?;
        if !watched[1].revents().is_empty() {
            return Ok(());
        }
        match read(from, &mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => write_all(to, &buffer[..count])?,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

pub(crate) fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match write(to, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN | Errno::INTR) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&to, PollFlags::OUT)], None))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

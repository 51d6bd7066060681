//! Reading a secret's value. No error here holds any part of one.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use secrecy::SecretString;
use secrecy::zeroize::Zeroizing;

const MAX_BYTES: usize = 16 * 1024;
/// Long enough to unlock a password manager.
const PATIENCE: Duration = Duration::from_secs(60);

type Bytes = Zeroizing<Vec<u8>>;

/// Where a value is. The caller has checked that no run could have chosen the path or the program.
pub enum Source {
    Variable { name: String, value: Option<OsString> },
    File(PathBuf),
    Command(Box<Command>),
}

#[derive(Debug, thiserror::Error)]
#[error("the secret {name} has no usable value: {fault}")]
pub struct Error {
    pub name: String,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    #[error("the variable {0} is not set")]
    Unset(String),
    #[error("it is empty")]
    Empty,
    #[error("it is longer than {} KiB", MAX_BYTES / 1024)]
    TooLong,
    #[error("it is not one line of printable ASCII")]
    NotOneLine,
    #[error("cannot read {}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("cannot run its command: {0}")]
    Run(io::Error),
    #[error("its command failed ({0})")]
    Failed(ExitStatus),
    #[error("its command did not finish in {} seconds", PATIENCE.as_secs())]
    Hung,
}

impl Error {
    pub fn hint(&self) -> String {
        match &self.fault {
            Fault::Unset(variable) => format!("export {variable} before starting Caisson"),
            Fault::Empty | Fault::TooLong | Fault::NotOneLine => {
                "its source must hold the token and nothing else".into()
            }
            Fault::File { .. } => "check the path in `from`".into(),
            Fault::Run(_) | Fault::Failed(_) | Fault::Hung => {
                "check that the command in `from` works by itself".into()
            }
        }
    }

    /// Whether there simply is no such secret, as opposed to a broken one.
    pub fn is_absent(&self) -> bool {
        matches!(self.fault, Fault::Unset(_) | Fault::Empty)
    }
}

impl Source {
    pub(crate) fn read(self) -> Result<SecretString, Fault> {
        let bytes = match self {
            Self::Variable { name, value } => {
                Zeroizing::new(value.ok_or(Fault::Unset(name))?.into_encoded_bytes())
            }
            Self::File(path) => read_file(&path).map_err(|source| Fault::File { path, source })?,
            Self::Command(mut command) => run(&mut command, PATIENCE)?,
        };
        let token = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).trim_ascii();
        match str::from_utf8(token) {
            _ if bytes.len() > MAX_BYTES => Err(Fault::TooLong),
            Ok("") => Err(Fault::Empty),
            Ok(token) if token.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') => {
                Ok(token.into())
            }
            _ => Err(Fault::NotOneLine),
        }
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Source(..)")
    }
}

fn buffer() -> Bytes {
    // With all its room from the start, it leaves no copy behind by growing.
    Zeroizing::new(Vec::with_capacity(2 * MAX_BYTES))
}

fn read_file(path: &Path) -> io::Result<Bytes> {
    // Without NONBLOCK, a FIFO at this path would hang the start.
    let file = File::from(rustix::fs::open(
        path,
        OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )?);
    let mut bytes = buffer();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn run(command: &mut Command, patience: Duration) -> Result<Bytes, Fault> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().map_err(Fault::Run)?;
    let outcome = collect(&mut child, Instant::now() + patience);
    if outcome.is_err() {
        let _ = child.kill();
        let _ = child.wait();
    }
    outcome
}

/// Reads until the command ends. A daemon that it started may keep the pipe open for longer.
fn collect(child: &mut Child, deadline: Instant) -> Result<Bytes, Fault> {
    const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
    let mut bytes = buffer();
    let mut pipe = child.stdout.take();
    while Instant::now() < deadline {
        let status = child.try_wait().map_err(Fault::Run)?;
        let mut watched: Vec<_> = pipe.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        let ready = rustix::io::retry_on_intr(|| poll(&mut watched, Some(&TICK)))
            .map_err(|e| Fault::Run(e.into()))?
            > 0;
        match (&pipe, status) {
            (Some(open), _) if ready => {
                let count = rustix::io::read(open, rustix::buffer::spare_capacity(&mut bytes));
                if count.map_err(|error| Fault::Run(error.into()))? == 0 {
                    pipe = None;
                } else if bytes.len() > MAX_BYTES {
                    return Err(Fault::TooLong);
                }
            }
            (_, Some(status)) if status.success() => return Ok(bytes),
            (_, Some(status)) => return Err(Fault::Failed(status)),
            (_, None) => {}
        }
    }
    Err(Fault::Hung)
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.env_clear().args(["-c", script]);
        command
    }

    #[test]
    fn a_file_as_editors_save_it_gives_the_bare_token() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for saved in ["made-up", "made-up\n", "made-up\r\n", "\u{feff}made-up \n\n"] {
            std::fs::write(&file, saved).unwrap();
            assert_eq!(Source::File(file.path().into()).read().unwrap().expose_secret(), "made-up");
        }
    }

    #[test]
    fn a_value_that_could_add_a_header_is_refused() {
        let source = Source::Variable { name: "T".into(), value: Some("made-up\r\nx-more: 1".into()) };
        assert!(matches!(source.read(), Err(Fault::NotOneLine)));
    }

    #[test]
    fn a_command_that_fails_hangs_or_floods_gives_no_value() {
        assert_eq!(*run(&mut shell("printf made; printf -- -up"), PATIENCE).unwrap(), b"made-up");
        assert!(matches!(run(&mut shell("echo made-up; exit 3"), PATIENCE), Err(Fault::Failed(_))));
        assert!(matches!(run(&mut shell("exec sleep 30"), Duration::from_millis(50)), Err(Fault::Hung)));
        assert!(matches!(run(&mut shell("exec head -c 999999 /dev/zero"), PATIENCE), Err(Fault::TooLong)));
    }
}

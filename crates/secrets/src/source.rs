//! Reading a secret's value. No error here holds any part of one.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use secrecy::zeroize::Zeroizing;

use crate::settings::{self, MAX_SETTINGS_BYTES};
use crate::{Error, Fault, Value};

pub(crate) const MAX_BYTES: usize = 256 * 1024;
/// Long enough to unlock a password manager.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

type Bytes = Zeroizing<Vec<u8>>;

/// Where a value is. The caller has checked that no run could have chosen the path or the program.
pub enum Source {
    Variable { name: String, value: Option<OsString> },
    File(PathBuf),
    Field(PathBuf, String),
    Command(Box<Command>),
}

impl Source {
    /// Several variables that make one credential, as `NAME=VALUE` lines.
    pub fn settings<'a>(variables: impl Iterator<Item = (&'a str, &'a OsStr)>) -> Self {
        let lines = variables.flat_map(|(name, value)| [name.as_ref(), "=".as_ref(), value, "\n".as_ref()]);
        Self::Variable { name: String::new(), value: Some(lines.collect()) }
    }

    /// For a value that a run is given as it is.
    pub fn lend(self, name: &str) -> Result<String, Error> {
        self.read()
            .map(|value| value.expose().trim().to_owned())
            .map_err(|fault| Error { name: name.to_owned(), fault })
    }

    pub(crate) fn read(self) -> Result<Value, Fault> {
        let bytes = match self {
            Self::Variable { name, value } => {
                Zeroizing::new(value.ok_or(Fault::Unset(name))?.into_encoded_bytes())
            }
            Self::File(path) => read_file(&path, MAX_BYTES)?,
            Self::Field(path, field) => {
                let text = settings::decode_lossy(&read_file(&path, MAX_SETTINGS_BYTES)?);
                let found = settings::field(&path, &Zeroizing::new(text), &field)?;
                Zeroizing::new(found.ok_or(Fault::NoField(field))?.into_bytes())
            }
            Self::Command(mut command) => run(&mut command, PATIENCE)?,
        };
        if bytes.len() > MAX_BYTES {
            return Err(Fault::TooLong);
        }
        let text = Zeroizing::new(settings::decode(&bytes).ok_or(Fault::NotText)?);
        if text.trim().is_empty() { Err(Fault::Empty) } else { Ok(text.as_str().into()) }
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Source(..)")
    }
}

fn buffer() -> Bytes {
    // With room for any usual value, it leaves no copy behind by growing.
    Zeroizing::new(Vec::with_capacity(16 * 1024))
}

fn read_file(path: &Path, limit: usize) -> Result<Bytes, Fault> {
    let read = || {
        // Without NONBLOCK, a FIFO at this path would hang the start.
        let file =
            rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
        let mut bytes = buffer();
        File::from(file).take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(|source| Fault::File { path: path.to_owned(), source })
}

fn run(command: &mut Command, patience: Duration) -> Result<Bytes, Fault> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().map_err(Fault::Run)?;
    let outcome = collect(&mut child, Instant::now() + patience);
    if outcome.is_err() && matches!(child.try_wait(), Ok(None)) {
        end_with_descendants(Pid::from_child(&child));
        let _ = child.wait();
    }
    outcome
}

/// It has no process group of its own, since it may need the terminal. A child left over would hold the
/// standard error open. Each parent is stopped first, so that its children's ids stay theirs.
fn end_with_descendants(process: Pid) {
    let _ = kill_process(process, Signal::STOP);
    let parent = format!("\nPPid:\t{}\n", process.as_raw_pid());
    let is_child = |id: &Pid| {
        std::fs::read(format!("/proc/{}/status", id.as_raw_pid()))
            .is_ok_and(|it| String::from_utf8_lossy(&it).contains(&parent))
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .filter(is_child)
        .for_each(end_with_descendants);
    let _ = kill_process(process, Signal::KILL);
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
                bytes.reserve(4096);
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
            let text = Source::File(file.path().into()).read().unwrap();
            assert_eq!(Value::one_line(text.expose()).unwrap().expose(), "made-up");
        }
    }

    #[test]
    fn a_value_that_could_add_a_header_is_refused() {
        assert!(matches!(Value::one_line("made-up\r\nx-more: 1"), Err(Fault::NotOneLine)));
    }

    #[test]
    fn a_command_that_fails_hangs_or_floods_gives_no_value() {
        assert_eq!(*run(&mut shell("printf made; printf -- -up"), PATIENCE).unwrap(), b"made-up");
        assert!(matches!(run(&mut shell("echo made-up; exit 3"), PATIENCE), Err(Fault::Failed(_))));
        assert!(matches!(run(&mut shell("exec sleep 30"), Duration::from_millis(50)), Err(Fault::Hung)));
        assert!(matches!(run(&mut shell("exec head -c 999999 /dev/zero"), PATIENCE), Err(Fault::TooLong)));
    }
}

//! Reading a file up to a limit, and replacing one whole.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use caisson_policy::MAX_POLICY_BYTES;
use caisson_secrets::settings;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::Errno;

use crate::resolve::Resolved;
use crate::{Error, PathProblem};

pub const NOT_TEXT: &str = "it is not UTF-8 text";

/// A small text file that the user names on a command line. It may be a pipe, as with `<(...)`.
pub fn read_given(path: &Path) -> Result<String, Error> {
    settings::decode(&bytes_given(path)?).ok_or_else(|| Error::malformed(path, NOT_TEXT.into()))
}

pub fn bytes_given(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| {
        if error.kind() == ErrorKind::NotFound { PathProblem::Missing } else { error.into() }.at(path, None)
    })?;
    if bytes.len() > MAX_POLICY_BYTES {
        return Err(Error::malformed(path, format!("it is larger than {} KiB", MAX_POLICY_BYTES >> 10)));
    }
    Ok(bytes)
}

/// Reads up to `limit` bytes and one more, so that the caller can tell a file that is too large.
pub(crate) fn read_file(file: &Resolved, limit: usize) -> Result<Vec<u8>, PathProblem> {
    // Neither a link nor a FIFO that appeared since the path was resolved can steer or hang this.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let opened = match openat2(CWD, &file.path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        // As inside a run that root started, where a policy can still be checked. No run starts without the call.
        Err(Errno::NOSYS) => open(&file.path, flags | OFlags::NOFOLLOW, Mode::empty()),
        opened => opened,
    };
    let opened = File::from(opened.map_err(io::Error::from)?);
    if !opened.metadata()?.is_file() {
        return Err(PathProblem::NotAFile);
    }
    let mut bytes = Vec::new();
    opened.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn within(place: &Path, limit: usize, bytes: Vec<u8>) -> Result<Vec<u8>, Error> {
    match bytes.len() <= limit {
        true => Ok(bytes),
        false => Err(Error::malformed(place, format!("it is larger than the limit of {} MiB", limit >> 20))),
    }
}

/// Whole or not at all. The file keeps its owner and its mode, and a new one is private.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    replace_file_or_make(path, content, 0o600)
}

pub(crate) fn replace_file_or_make(path: &Path, content: &[u8], new_mode: u32) -> io::Result<()> {
    let mut draft = tempfile::Builder::new()
        .prefix(".caisson-")
        .permissions(PermissionsExt::from_mode(new_mode))
        .tempfile_in(path.with_file_name(""))?;
    draft.write_all(content)?;
    if let Ok(old) = path.metadata() {
        let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;
    draft.persist(path).map(drop).map_err(|failed| failed.error)
}

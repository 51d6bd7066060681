//! Caisson's state directory: kept homes, trust records, and which trees runs could write to.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};

use crate::Error;
use crate::host::Host;
use crate::resolve::{Resolved, resolve};

const PRIVATE: u32 = 0o700;

#[derive(Debug)]
pub(crate) struct State {
    /// It may not exist yet.
    pub directory: Resolved,
}

impl State {
    pub(crate) fn locate(host: &Host) -> Result<Self, Error> {
        let path = host.state_home().join("caisson");
        Ok(Self { directory: resolve(&path).map_err(failed(&path))? })
    }

    /// Makes the directory exist, as the user's alone.
    pub(crate) fn create(&self) -> Result<(), Error> {
        private_directory(&self.directory.path)
    }

    /// Where the home that a project keeps for one set of profiles is.
    pub(crate) fn home(&self, project: &Path, profiles: &[&str]) -> PathBuf {
        let name = ["home"].iter().chain(profiles).copied().collect::<Vec<_>>().join("+");
        self.directory.path.join("homes/v1").join(key(project)).join(name)
    }

    pub(crate) fn trust_record(&self, project: &Path) -> PathBuf {
        self.directory.path.join("trust").join(format!("{}.json", key(project)))
    }

    /// A link to `tree`, made before the first run that could write there.
    pub(crate) fn writable_mark(&self, tree: &Path) -> PathBuf {
        self.directory.path.join("writable/v1").join(key(tree))
    }

    pub(crate) fn mark_writable(&self, tree: &Path) -> Result<(), Error> {
        let mark = self.writable_mark(tree);
        if mark.symlink_metadata().is_ok() {
            return Ok(());
        }
        mark.parent().map_or(Ok(()), private_directory)?;
        match std::os::unix::fs::symlink(tree, &mark) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made.map_err(failed(&mark)),
        }
    }
}

pub(crate) fn private_directory(path: &Path) -> Result<(), Error> {
    let make = || {
        let metadata = path.metadata().or_else(|_| {
            DirBuilder::new().recursive(true).mode(PRIVATE).create(path)?;
            path.metadata()
        })?;
        if !metadata.is_dir() || metadata.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("it is not a directory that this user owns"));
        }
        if metadata.mode() & 0o777 == PRIVATE {
            Ok(())
        } else {
            std::fs::set_permissions(path, Permissions::from_mode(PRIVATE))
        }
    };
    make().map_err(failed(path))
}

pub(crate) fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::State { path: path.to_owned(), source }
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A file name for a path.
fn key(path: &Path) -> String {
    sha256(path.components().collect::<PathBuf>().as_os_str().as_encoded_bytes())
}

//! The second wall: Landlock rules that say again what the mounts say.
//!
//! It also covers what mounts cannot: reopening a standard stream through `/proc` with more rights,
//! and connecting to a host's socket in a granted tree. Its rights only add up along a path, so a
//! read-only tree below the private home is read-only by its mount alone.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::fs::{FileType, Mode, OFlags, fcntl_getfl, fstat, open};

use super::command::Streams;
use super::targets::is_directory;
use crate::{Access, Kind, Landlock, Mount};

pub(super) fn restrict(landlock: Landlock, mounts: &[Mount], streams: &Streams) -> io::Result<()> {
    let abi = ABI::from(landlock.abi().cast_signed());
    let mut rules = Rules::new(abi).map_err(cause)?;
    let read = AccessFs::from_read(abi);
    // ResolveUnix is granted nowhere. The run's own sockets do not need it.
    let never = AccessFs::ResolveUnix | AccessFs::MakeChar | AccessFs::MakeBlock;
    let write = AccessFs::from_all(abi) & !never;
    let device = read | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;

    let place = |path| open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
    rules.allow(place("/".as_ref())?.as_fd(), AccessFs::ReadDir.into())?;
    for mount in mounts {
        let rights = match mount.kind {
            Kind::Bind { access: Access::Read, .. }
            | Kind::Sys
            | Kind::File { .. }
            | Kind::TrustBundle { .. } => read,
            Kind::Bind { access: Access::Write, .. } | Kind::Temporary { .. } => write,
            Kind::Bind { access: Access::Device, .. } | Kind::Terminals | Kind::Proc => device,
            Kind::Link { .. } | Kind::Alias { .. } | Kind::Pin | Kind::Seal | Kind::Hide => continue,
        };
        rules.allow(place(mount.path.as_path())?.as_fd(), rights)?;
    }
    for stream in streams.streams.iter().flatten() {
        rules.allow_stream(stream.as_fd())?;
    }
    rules.enforce()
}

struct Rules {
    abi: ABI,
    ruleset: RulesetCreated,
}

impl Rules {
    fn new(abi: ABI) -> Result<Self, RulesetError> {
        // The crate's default would quietly leave out what it cannot enforce.
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))?;
        if !Scope::from_all(abi).is_empty() {
            ruleset = ruleset.scope(Scope::from_all(abi))?;
        }
        Ok(Self { abi, ruleset: ruleset.create()? })
    }

    fn allow(&mut self, place: BorrowedFd<'_>, rights: BitFlags<AccessFs>) -> io::Result<()> {
        let possible =
            if is_directory(place)? { AccessFs::from_all(self.abi) } else { AccessFs::from_file(self.abi) };
        (&mut self.ruleset).add_rule(PathBeneath::new(place, rights & possible)).map(drop).map_err(cause)
    }

    /// Lets `/dev/stdout` and its like be opened, with the rights that the stream already has.
    fn allow_stream(&mut self, stream: BorrowedFd<'_>) -> io::Result<()> {
        if !matches!(
            FileType::from_raw_mode(fstat(stream)?.st_mode),
            FileType::RegularFile | FileType::CharacterDevice
        ) {
            return Ok(());
        }
        let write = AccessFs::WriteFile | AccessFs::Truncate;
        let rights = match fcntl_getfl(stream)? & OFlags::RWMODE {
            OFlags::RDONLY => AccessFs::ReadFile.into(),
            OFlags::WRONLY => write,
            _ => write | AccessFs::ReadFile,
        };
        match self.allow(stream, rights) {
            // A memfd is in no file system, so Landlock has no say over it.
            Err(error) if error.raw_os_error() == Some(libc::EBADFD) => Ok(()),
            added => added,
        }
    }

    fn enforce(self) -> io::Result<()> {
        match self.ruleset.restrict_self().map_err(cause)?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            status => Err(io::Error::other(format!("the kernel reports {status:?}"))),
        }
    }
}

fn cause(error: RulesetError) -> io::Error {
    io::Error::from_raw_os_error(*landlock::Errno::from(error))
}

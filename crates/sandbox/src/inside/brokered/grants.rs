//! The plan's paths as Landlock rules, which here are the only wall around files.
//!
//! Rights only add up along a path. So a tree that has an exception in it is granted entry by entry, and each
//! directory on the way to the exception can at most be listed.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use landlock::{ABI, Access as _, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat, openat2};
use rustix::io::Errno;

use crate::failure::During;
use crate::inside::landlock::{Rules, cause, rights};
use crate::inside::terminal::Terminal;
use crate::{Access, Failure, Kind, Landlock, Mount, RESOLVER_FILES, Step};

const ETC: &str = "/etc";
const ENTRY: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// The most that each path can be given: reading, or nothing.
type Exceptions = BTreeMap<PathBuf, Option<Access>>;

#[derive(Debug)]
pub(super) struct Grants {
    abi: ABI,
    pub rules: Rules,
    exceptions: Exceptions,
    writable: Vec<PathBuf>,
    /// Each by the path that the run uses.
    pub sockets: Vec<(PathBuf, OwnedFd)>,
}

impl Grants {
    /// Those of `/etc` as nearly every plan has it. They take a rule for each entry, so they are made while there is
    /// no plan yet. A failure now comes again, and is explained, when there is one.
    pub(super) fn of_usual_etc(landlock: Landlock, root_only: &[Mount]) -> Option<Self> {
        let resolver = RESOLVER_FILES.iter().filter_map(|path| std::fs::canonicalize(path).ok());
        let hidden: Vec<_> = resolver.map(hide).chain(root_only.iter().cloned()).collect();
        let mut grants = Self::empty(landlock, exceptions_in(&hidden)).ok()?;
        grants.add_tree(ETC.as_ref(), Access::Read).ok().map(|()| grants)
    }

    fn empty(landlock: Landlock, exceptions: Exceptions) -> Result<Self, Failure> {
        let abi = ABI::from(landlock.abi().cast_signed());
        // Init binds and connects for the run, which itself may do neither.
        let rules = Rules::new(abi, AccessFs::from_all(abi), AccessNet::from_all(abi))
            .map_err(cause)
            .during(Step::Landlock)?;
        Ok(Self { abi, rules, exceptions, writable: Vec::new(), sockets: Vec::new() })
    }

    /// `usual_etc` is built on only if the plan would lead to the very same rules.
    pub(super) fn of(
        landlock: Landlock,
        mounts: &[Mount],
        terminal: Option<&Terminal>,
        usual_etc: Option<Self>,
    ) -> Result<Self, Failure> {
        let reads_etc = |it: &Mount| {
            it.path == Path::new(ETC) && matches!(it.kind, Kind::Bind { access: Access::Read, .. })
        };
        let exceptions = exceptions_in(mounts);
        let usual_etc = usual_etc.filter(|usual| {
            mounts.iter().any(reads_etc) && in_etc(&usual.exceptions).eq(in_etc(&exceptions))
        });
        let has_etc = usual_etc.is_some();
        let mut grants = match usual_etc {
            Some(usual) => Self { exceptions, ..usual },
            None => Self::empty(landlock, exceptions)?,
        };
        let abi = grants.abi;
        for Mount { path, kind, .. } in mounts.iter().filter(|it| !(has_etc && reads_etc(it))) {
            let granted = match kind {
                Kind::Bind { access: Access::Socket, .. } => grants.add_socket(path, path),
                Kind::Bind { access, .. } => grants.add_tree(path, *access),
                Kind::Temporary { .. } => grants.add_tree(path, Access::Write),
                _ => Ok(()),
            };
            granted.during(Step::Grant(path.display().to_string()))?;
        }
        if let Some(terminal) = terminal {
            let allowed =
                terminal.stream().and_then(|it| grants.rules.allow(it.as_fd(), rights(abi, Access::Device)));
            allowed.during(Step::Terminal)?;
        }
        Ok(grants)
    }

    /// `path` has no link in it.
    pub(super) fn can_write(&self, path: &Path) -> bool {
        self.writable.iter().any(|tree| path.starts_with(tree))
    }

    pub(super) fn add_socket(&mut self, path: &Path, known_as: &Path) -> io::Result<()> {
        if !path.ancestors().any(|step| self.exceptions.get(step) == Some(&None)) {
            self.sockets.push((known_as.to_owned(), find(path)?));
        }
        Ok(())
    }

    fn add_tree(&mut self, path: &Path, access: Access) -> io::Result<()> {
        let entry = find(path)?;
        self.add(path, &entry, kind_of(&entry)?, access)
    }

    fn add(&mut self, path: &Path, entry: &OwnedFd, kind: FileType, access: Access) -> io::Result<()> {
        let most = self.exceptions.get(path).copied().unwrap_or(Some(access));
        let Some(access) = most.filter(|_| kind != FileType::Symlink) else { return Ok(()) };
        let later = self.exceptions.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        let mut below = later.take_while(|(other, _)| other.starts_with(path));
        let hides_a_directory = kind == FileType::Directory
            && below.clone().any(|(other, most)| most.is_none() && other.is_dir());
        if kind != FileType::Directory || !below.any(|(_, most)| *most != Some(access)) {
            self.writable.extend((access == Access::Write).then(|| path.to_owned()));
            return self.rules.allow_as(entry.as_fd(), kind == FileType::Directory, rights(self.abi, access));
        }
        if !hides_a_directory {
            self.rules.allow(entry.as_fd(), AccessFs::ReadDir.into())?;
        }
        let mut add =
            |(path, entry, kind): (PathBuf, OwnedFd, FileType)| self.add(&path, &entry, kind, access);
        match entries(path, entry) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            entries => entries?.try_for_each(|entry| add(entry?)),
        }
    }
}

fn exceptions_in(mounts: &[Mount]) -> Exceptions {
    let of_kind =
        |(kind, most)| mounts.iter().filter(move |it| it.kind == kind).map(move |it| (it.path.clone(), most));
    [(Kind::Seal, Some(Access::Read)), (Kind::Hide, None)].into_iter().flat_map(of_kind).collect()
}

fn in_etc(exceptions: &Exceptions) -> impl Iterator<Item = (&PathBuf, &Option<Access>)> {
    exceptions.iter().filter(|(path, _)| path.starts_with(ETC))
}

fn hide(path: PathBuf) -> Mount {
    Mount { path, kind: Kind::Hide, on_private: false, reason: String::new() }
}

/// Those that are no links, and can be reached.
fn entries(
    path: &Path,
    directory: &OwnedFd,
) -> io::Result<impl Iterator<Item = io::Result<(PathBuf, OwnedFd, FileType)>>> {
    let open = |listed: std::fs::DirEntry| {
        // The flag vouches for a directory, which saves asking.
        let is_directory = listed.file_type().is_ok_and(|it| it.is_dir());
        let flags = if is_directory { ENTRY | OFlags::DIRECTORY } else { ENTRY };
        match openat(&*directory, listed.file_name(), flags, Mode::empty()) {
            Err(Errno::NOENT | Errno::ACCESS | Errno::NOTDIR) => Ok(None),
            Err(error) => Err(error.into()),
            Ok(entry) if is_directory => Ok(Some((listed.path(), entry, FileType::Directory))),
            Ok(entry) => kind_of(&entry).map(|kind| Some((listed.path(), entry, kind))),
        }
    };
    let is_link = |listed: &std::fs::DirEntry| listed.file_type().is_ok_and(|it| it.is_symlink());
    let listing = std::fs::read_dir(path)?.filter(move |listed| !listed.as_ref().is_ok_and(is_link));
    Ok(listing.filter_map(move |listed| listed.and_then(open).transpose()))
}

fn kind_of(entry: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(entry)?.st_mode))
}

/// Root's run owns these, and must not read them. Other system directories are too large to search at each start.
pub(super) fn root_only() -> Vec<Mount> {
    let (mut waiting, mut found) =
        (Vec::from_iter(rustix::process::geteuid().is_root().then(|| PathBuf::from(ETC))), Vec::new());
    while let Some(directory) = waiting.pop() {
        let Ok(entries) = std::fs::read_dir(&directory).and_then(Iterator::collect::<io::Result<Vec<_>>>)
        else {
            found.push(hide(directory));
            continue;
        };
        for entry in entries.into_iter().filter(|it| !it.file_type().is_ok_and(|kind| kind.is_symlink())) {
            match entry.metadata() {
                Ok(it) if it.is_dir() && it.mode() & 0o005 == 0o005 => waiting.push(entry.path()),
                Ok(it) if !it.is_dir() && it.mode() & 0o004 != 0 => {}
                _ => found.push(hide(entry.path())),
            }
        }
    }
    found
}

/// The plan's paths have no links. One that is there now was put there since, by another run.
fn find(path: &Path) -> io::Result<OwnedFd> {
    Ok(openat2(CWD, path, ENTRY, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// From now on, this process can signal only those that descend from it.
pub(super) fn scope_signals() -> io::Result<()> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).scope(Scope::Signal);
    ruleset.and_then(Ruleset::create).and_then(|it| it.restrict_self()).map(drop).map_err(cause)
}

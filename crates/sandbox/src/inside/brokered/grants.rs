//! The plan's paths as Landlock rules, which here are the only wall around files.
//!
//! Rights only add up along a path. So a tree that has an exception in it is granted entry by entry, and each
//! directory on the way to the exception can at most be listed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::ops::Bound;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use landlock::{ABI, Access as _, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat, openat2};
use rustix::io::Errno;

use super::listing::{Entry, list};
use super::root_only::{ETC, RootOnly};
use crate::failure::During;
use crate::inside::landlock::{Rules, cause, rights};
use crate::inside::terminal::Terminal;
use crate::{Access, Failure, Kind, Landlock, Mount, RESOLVER_FILES, Step};

const ENTRY: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// The most that each path can be given: reading, or nothing.
type Exceptions = BTreeMap<PathBuf, Option<Access>>;

#[derive(Debug)]
pub(super) struct Grants {
    abi: ABI,
    pub rules: Rules,
    exceptions: Exceptions,
    has_etc: bool,
    writable: Vec<PathBuf>,
    /// Directories that have just been read.
    listed: HashMap<PathBuf, Vec<Entry>>,
    /// Each by the path that the run uses.
    pub sockets: Vec<(PathBuf, OwnedFd)>,
}

impl Grants {
    /// Those of `/etc` as nearly every plan has it. They take a rule for each entry, so they are made while there is
    /// no plan yet. A failure now comes again, and is explained, when there is one.
    pub(super) fn of_usual_etc(landlock: Landlock, root_only: RootOnly) -> Option<Self> {
        let resolver = RESOLVER_FILES.iter().filter_map(|path| std::fs::canonicalize(path).ok());
        let hidden = resolver.chain(root_only.paths).map(|path| (path, None)).collect();
        let mut grants = Self { listed: root_only.listed, ..Self::empty(landlock, hidden).ok()? };
        grants.add_tree(ETC.as_ref(), Access::Read).ok().map(|()| grants)
    }

    fn empty(landlock: Landlock, exceptions: Exceptions) -> Result<Self, Failure> {
        let abi = ABI::from(landlock.abi().cast_signed());
        // Init binds and connects for the run, which itself may do neither.
        let rules = Rules::new(abi, AccessFs::from_all(abi), AccessNet::from_all(abi))
            .map_err(cause)
            .during(Step::Landlock)?;
        Ok(Self {
            abi,
            rules,
            exceptions,
            has_etc: false,
            writable: Vec::new(),
            listed: HashMap::new(),
            sockets: Vec::new(),
        })
    }

    /// The rules that the plan's are to be [added](Self::add_plan) to: `usual_etc`, if the plan would lead to the very
    /// same, or none.
    pub(super) fn base_for(
        landlock: Landlock,
        mounts: &[Mount],
        usual_etc: Option<Self>,
    ) -> Result<Self, Failure> {
        let exceptions = exceptions_in(mounts);
        let usual_etc = usual_etc.filter(|usual| {
            mounts.iter().any(reads_etc) && in_etc(&usual.exceptions).eq(in_etc(&exceptions))
        });
        match usual_etc {
            Some(usual) => Ok(Self { exceptions, has_etc: true, ..usual }),
            None => Self::empty(landlock, exceptions),
        }
    }

    pub(super) fn add_plan(&mut self, mounts: &[Mount], terminal: Option<&Terminal>) -> Result<(), Failure> {
        let (abi, has_etc) = (self.abi, self.has_etc);
        for Mount { path, kind, .. } in mounts.iter().filter(|it| !(has_etc && reads_etc(it))) {
            let granted = match kind {
                Kind::Bind { access: Access::Socket, .. } => self.add_socket(path, path),
                Kind::Bind { access, .. } => self.add_tree(path, *access),
                Kind::Temporary { .. } => self.add_tree(path, Access::Write),
                _ => Ok(()),
            };
            granted.during(Step::Grant(path.display().to_string()))?;
        }
        if let Some(terminal) = terminal {
            let allowed =
                terminal.stream().and_then(|it| self.rules.allow(it.as_fd(), rights(abi, Access::Device)));
            allowed.during(Step::Terminal)?;
        }
        Ok(())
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
        match FileType::from_raw_mode(fstat(&entry)?.st_mode) {
            FileType::Symlink => Ok(()),
            kind => self.add(path, &entry, kind == FileType::Directory, access),
        }
    }

    fn add(&mut self, path: &Path, entry: &OwnedFd, is_directory: bool, access: Access) -> io::Result<()> {
        let Some(access) = self.exceptions.get(path).copied().unwrap_or(Some(access)) else { return Ok(()) };
        let later = self.exceptions.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        let below = later.map_while(|(other, most)| Some((other, other.strip_prefix(path).ok()?, *most)));
        if !is_directory || below.clone().all(|(.., most)| most == Some(access)) {
            return self.add_whole(|| path.to_owned(), entry, is_directory, access);
        }
        if !below.clone().any(|(other, _, most)| most.is_none() && other.is_dir()) {
            self.rules.allow_as(entry.as_fd(), true, AccessFs::ReadDir.into())?;
        }
        let on_the_way: HashSet<_> =
            below.filter_map(|(_, rest, _)| rest.iter().next()).map(OsString::from).collect();
        let entries = match self.listed.remove(path).map_or_else(|| list(path), Ok) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
            entries => entries?,
        };
        for Entry { name, is_directory } in entries {
            // A rule on a link that has taken a file's place meanwhile gives nothing.
            let flags = if is_directory { ENTRY | OFlags::DIRECTORY } else { ENTRY };
            let inner = match openat(entry, &name, flags, Mode::empty()) {
                Err(Errno::NOENT | Errno::ACCESS | Errno::NOTDIR) => continue,
                inner => inner?,
            };
            match on_the_way.contains(name.as_os_str()) {
                true => self.add(&path.join(name), &inner, is_directory, access)?,
                false => self.add_whole(|| path.join(name), &inner, is_directory, access)?,
            }
        }
        Ok(())
    }

    fn add_whole(
        &mut self,
        path: impl FnOnce() -> PathBuf,
        entry: &OwnedFd,
        is_directory: bool,
        access: Access,
    ) -> io::Result<()> {
        self.writable.extend((access == Access::Write).then(path));
        self.rules.allow_as(entry.as_fd(), is_directory, rights(self.abi, access))
    }
}

fn reads_etc(mount: &Mount) -> bool {
    mount.path == Path::new(ETC) && matches!(mount.kind, Kind::Bind { access: Access::Read, .. })
}

fn exceptions_in(mounts: &[Mount]) -> Exceptions {
    let of_kind =
        |(kind, most)| mounts.iter().filter(move |it| it.kind == kind).map(move |it| (it.path.clone(), most));
    [(Kind::Seal, Some(Access::Read)), (Kind::Hide, None)].into_iter().flat_map(of_kind).collect()
}

fn in_etc(exceptions: &Exceptions) -> impl Iterator<Item = (&PathBuf, &Option<Access>)> {
    exceptions.iter().filter(|(path, _)| path.starts_with(ETC))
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

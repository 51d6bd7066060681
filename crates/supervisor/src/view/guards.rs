//! What stays out of a run's hands whatever is granted: Caisson's own files, secrets' sources, and
//! the host's sockets.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::FileType;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use caisson_policy::{CEILING_FILE, SecretSource};
use caisson_sandbox::{Kind, Landlock, Mount};

use super::Roots;
use super::tree::Tree;
use crate::layers::Loaded;
use crate::resolve::{Resolved, existing, resolve};
use crate::state::Mark;
use crate::{Error, PathProblem, Workspace};

/// From the weakest to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Guard {
    Pin,
    Seal,
    Hide,
}

#[derive(Debug, Default)]
pub(super) struct Guards {
    guards: BTreeMap<PathBuf, (Guard, &'static str)>,
    /// Absent directories in which the run could otherwise write a policy.
    to_create: Vec<PathBuf>,
}

/// The usual place too, since the next run may not have this one's variables.
pub(super) fn policy_directories(workspace: &Workspace) -> [PathBuf; 3] {
    let usual = workspace.host.home.path.join(".config/caisson");
    [workspace.config_directory(), usual, Path::new(CEILING_FILE).with_file_name("")]
}

impl Guards {
    pub(super) fn plan(
        workspace: &Workspace,
        loaded: &Loaded,
        tree: &Tree,
        roots: &Roots,
        binary: Option<&Path>,
        landlock: Option<Landlock>,
    ) -> Result<Self, Error> {
        let mut guards = Self::default();
        guards.put("/proc/sys".as_ref(), Guard::Seal, "kernel settings");
        if Path::new("/proc/keys").exists() {
            guards.put("/proc/keys".as_ref(), Guard::Hide, "the names of your keys");
        }
        guards.hold(tree, &workspace.state.directory, Guard::Hide, "Caisson's state");
        let usual_state =
            (workspace.host.home.path.join(".local/state/caisson"), Guard::Hide, "Caisson's state");
        let policies = policy_directories(workspace).map(|path| (path, Guard::Seal, "policy"));
        let own: BTreeSet<_> = policies
            .into_iter()
            .chain([usual_state])
            .filter(|(path, ..)| *path != workspace.state.directory.path)
            .collect();
        for (path, guard, reason) in own {
            let directory = resolve(&path).map_err(|error| PathProblem::from(error).at(&path, None))?;
            if directory.metadata.is_none() && tree.is_writable(&directory.path) {
                guards.to_create.push(directory.path.clone());
            }
            let is_there = directory.metadata.is_some() || tree.is_writable(&directory.path);
            guards.hold(tree, &directory, if is_there { guard } else { Guard::Pin }, reason);
        }
        for file in workspace.state.marked(Mark::Policy)?.iter().filter(|file| tree.is_writable(file)) {
            guards.hold_if_present(tree, file, Guard::Seal, "policy of an earlier run", |_| true);
        }
        for file in loaded.files.iter().chain(&roots.extra_files) {
            guards.hold(tree, file, Guard::Seal, "policy");
        }
        if let Some(binary) = binary.and_then(existing) {
            guards.hold(tree, &binary, Guard::Seal, "Caisson's binary");
        }
        // Without it, the next run would take an enclosing work tree for the project.
        let git = caisson_project::git_entry(&workspace.project);
        if let Ok(metadata) = git.symlink_metadata() {
            guards.hold(
                tree,
                &Resolved { path: git, links: Vec::new(), metadata: Some(metadata) },
                Guard::Pin,
                "marks the project",
            );
        }

        for secret in loaded.policy.rules.secrets.values() {
            if let SecretSource::File(path) = &secret.value.source {
                let file = workspace.resolve_named(&workspace.expand(path), Some(&secret.origin))?;
                guards.hold(tree, &file, Guard::Hide, "a secret's source");
            }
        }
        for file in workspace.known.credentials.expand(&workspace.host) {
            guards.hold_if_present(tree, &file, Guard::Hide, "a toolchain's credentials", |_| true);
        }
        if !landlock.is_some_and(Landlock::covers_socket_paths) {
            for socket in host_sockets()? {
                guards
                    .hold_if_present(tree, &socket, Guard::Hide, "a socket of the host", |it| it.is_socket());
            }
        }
        Ok(guards)
    }

    /// Guards `target`, and every directory and link on the way to it that the run could replace.
    fn hold(&mut self, tree: &Tree, target: &Resolved, guard: Guard, reason: &'static str) {
        let steps = target.links.iter().map(|link| (&link.path, Guard::Seal)).chain([(&target.path, guard)]);
        for (path, guard) in steps {
            if tree.is_writable(path) || (guard == Guard::Hide && tree.host_mount_around(path).is_some()) {
                self.put(path, guard, reason);
            }
            // A mount point cannot be renamed, but the directories above it can.
            for above in path
                .ancestors()
                .skip(1)
                .filter(|above| tree.is_writable(above) && !tree.is_mount_point(above))
            {
                self.put(above, Guard::Pin, reason);
            }
        }
    }

    /// A directory that bars the way is hidden in its place, since the run could open it up.
    fn hold_if_present(
        &mut self,
        tree: &Tree,
        path: &Path,
        guard: Guard,
        reason: &'static str,
        wanted: fn(FileType) -> bool,
    ) {
        match path.metadata() {
            Ok(metadata) if wanted(metadata.file_type()) => {
                if let Some(found) = existing(path) {
                    self.hold(tree, &found, guard, reason);
                }
            }
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                if let Some(barrier) =
                    path.ancestors().find_map(existing).filter(|barrier| tree.is_writable(&barrier.path))
                {
                    self.hold(tree, &barrier, Guard::Hide, reason);
                }
            }
            _ => {}
        }
    }

    fn put(&mut self, path: &Path, guard: Guard, reason: &'static str) {
        let entry = self.guards.entry(path.components().collect()).or_insert((guard, reason));
        if guard > entry.0 {
            *entry = (guard, reason);
        }
    }

    pub(super) fn mounts(&self) -> impl Iterator<Item = Mount> {
        let is_hidden = |path: &Path| matches!(self.guards.get(path), Some((Guard::Hide, _)));
        let reachable = self.guards.iter().filter(move |(path, _)| !path.ancestors().skip(1).any(is_hidden));
        reachable.map(|(path, (guard, reason))| {
            let kind = match guard {
                Guard::Pin => Kind::Pin,
                Guard::Seal => Kind::Seal,
                Guard::Hide => Kind::Hide,
            };
            Mount { path: path.clone(), kind, on_private: false, reason: (*reason).to_owned() }
        })
    }

    pub(super) fn create_directories(&self) -> Result<(), Error> {
        let create = |path: &PathBuf| {
            std::fs::create_dir_all(path).map_err(|error| PathProblem::from(error).at(path, None))
        };
        self.to_create.iter().try_for_each(create)
    }
}

/// The sockets that are bound to an absolute path in this network namespace. The kernel lists them,
/// so no tree is walked.
fn host_sockets() -> Result<BTreeSet<PathBuf>, Error> {
    let list = Path::new("/proc/thread-self/net/unix");
    let table = std::fs::read(list).map_err(|error| PathProblem::from(error).at(list, None))?;
    let path = |row: &[u8]| {
        let start = row.windows(2).position(|pair| pair == b" /")?;
        Some(OsStr::from_bytes(&row[start + 1..]).into())
    };
    Ok(table.split(|byte| *byte == b'\n').filter_map(path).collect())
}

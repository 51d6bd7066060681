//! Where Caisson was started: the user, the project, and Caisson's own directories.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use caisson_journal::{Event, RunId, Store};
use caisson_policy::{Flags, Policy, PolicyPath};

use crate::host::Host;
use crate::known_paths::KnownPaths;
use crate::resolve::{existing, resolve};
use crate::state::State;
use crate::view::View;
use crate::{Error, PathProblem, ProjectPolicy, layers};

/// A project and its surroundings, for looking at policy without running anything.
#[derive(Debug)]
pub struct Workspace {
    pub(crate) host: Host,
    pub(crate) known: KnownPaths,
    pub(crate) directory: PathBuf,
    pub(crate) project: PathBuf,
    pub(crate) state: State,
    broad: Vec<PathBuf>,
    off_limits: Vec<PathBuf>,
}

impl Workspace {
    /// The project around this process's directory, with this process's environment.
    pub fn current() -> Result<Self, Error> {
        Self::at(Path::new("."))
    }

    /// The project around `directory`, with this process's environment.
    pub fn at(directory: &Path) -> Result<Self, Error> {
        Self::new(directory, std::env::vars_os().collect())
    }

    /// Where Caisson was started.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// For a run that has no project. An empty directory that it cannot see stands in for one.
    pub(crate) fn standalone(
        directory: &Path,
        variables: BTreeMap<OsString, OsString>,
    ) -> Result<Self, Error> {
        let mut workspace = Self::around(directory, variables)?;
        workspace.project = workspace.state.directory.path.join("no-project");
        workspace.state.create().and_then(|()| crate::state::private_directory(&workspace.project))?;
        Ok(workspace)
    }

    /// Like [`current`](Self::current), for what needs no project: it takes the current directory for one.
    pub fn anywhere() -> Result<Self, Error> {
        Self::around(Path::new("."), std::env::vars_os().collect())
    }

    fn around(directory: &Path, variables: BTreeMap<OsString, OsString>) -> Result<Self, Error> {
        let directory =
            directory.canonicalize().map_err(|error| PathProblem::from(error).at(directory, None))?;
        let (host, known) = (Host::new(variables)?, KnownPaths::load()?);
        let state = State::locate(&host)?;
        // Both spellings: the user may keep any of these somewhere else, behind a link.
        let with_targets = |paths: Vec<PathBuf>| -> Vec<PathBuf> {
            let targets = paths.iter().filter_map(|path| Some(existing(path)?.path)).collect::<Vec<_>>();
            [paths, targets].concat()
        };
        let broad = with_targets(known.too_broad.expand(&host).collect());
        let off_limits =
            with_targets(known.off_limits.expand(&host).chain([state.directory.path.clone()]).collect());
        Ok(Self { project: directory.clone(), directory, host, known, state, broad, off_limits })
    }

    pub(crate) fn new(given: &Path, variables: BTreeMap<OsString, OsString>) -> Result<Self, Error> {
        let mut workspace = Self::around(given, variables)?;
        workspace.project =
            caisson_project::locate(&workspace.directory, |path| workspace.is_no_project(path));
        // A shell's PWD still has the links that `cd` went through.
        let start = workspace
            .host
            .path_variable("PWD")
            .filter(|start| given.is_relative() && is_current_directory(start));
        let spelt = start.map_or_else(|| std::path::absolute(given), |start| Ok(start.join(given)));
        workspace.check_way_to_project(&spelt.map_err(|error| PathProblem::from(error).at(given, None))?)?;
        Ok(workspace)
    }

    /// The directory that a run can write to.
    pub fn project(&self) -> &Path {
        &self.project
    }

    /// The records of past and present runs.
    pub fn store(&self) -> Store {
        Store::new(&self.state.directory.path)
    }

    /// The policy that a run would have here.
    pub fn policy(&self, file: Option<&Path>, flags: &Flags) -> Result<Policy, Error> {
        Ok(layers::load(self, None, file, flags)?.policy)
    }

    /// Makes every check that a run would, short of reading secrets, and returns its notices.
    pub fn check(&self, file: Option<&Path>, flags: &Flags) -> Result<Vec<Event>, Error> {
        let loaded = layers::load(self, None, file, flags)?;
        let view = View::plan(self, &loaded, None, &RunId::generate().map_err(Error::Supervise)?, drop)?;
        Ok([loaded.notices(), view.notices].concat())
    }

    /// The project's `caisson.toml` as it is now.
    pub fn project_policy(&self) -> Result<ProjectPolicy<'_>, Error> {
        ProjectPolicy::read(self, &self.project)?.ok_or_else(|| Error::NoProjectPolicy(self.project.clone()))
    }

    /// For a server that an agent starts in `/` or the home: its project is an empty directory.
    pub(crate) fn without_project(self) -> Result<Self, Error> {
        let empty = self.host.home.path.join(".cache/caisson/no-project");
        crate::state::private_directory(&empty)?;
        Self::new(&empty, self.host.variables().clone())
    }

    /// Where `caisson mcp` keeps one kind of record. No run can see it.
    pub fn mcp_directory(&self, name: &str) -> Result<PathBuf, Error> {
        let directory = self.state.directory.path.join("mcp/v1").join(name);
        self.state.create().and_then(|()| crate::state::private_directory(&directory)).map(|()| directory)
    }

    /// A program of the user's, started away from the project, unless it is missing or a run could have written it.
    pub fn host_program(&self, program: &str) -> Option<std::process::Command> {
        crate::host_command::Outside { workspace: self, writable: &[] }.command(program, &[]).ok()
    }

    /// The directories of the user's toolchains, and not those in which they keep their logins.
    pub fn toolchains(&self) -> Vec<PathBuf> {
        crate::view::toolchains(self)
    }

    /// The files in those that may hold one after all.
    pub fn toolchain_credentials(&self) -> Vec<PathBuf> {
        self.known.credentials.expand(&self.host).filter(|path| path.is_file()).collect()
    }

    pub fn require_project(&self) -> Result<(), Error> {
        if self.is_no_project(&self.project) { Err(Error::NotAProject(self.project.clone())) } else { Ok(()) }
    }

    /// Whose the files in Caisson's state are, if a run needs them mapped.
    pub(crate) fn state_owner(&self) -> Option<caisson_sandbox::Owner> {
        self.host
            .identity
            .stand_in
            .map(|_| caisson_sandbox::Owner { uid: 0, gid: rustix::process::getegid().as_raw() })
    }

    pub fn config_directory(&self) -> PathBuf {
        self.host.config_home().join("caisson")
    }

    /// The bundle of the authorities that this machine trusts.
    pub fn system_roots(&self) -> Option<PathBuf> {
        let is_public = |file: &std::fs::Metadata| file.is_file() && file.permissions().mode() & 0o004 != 0;
        let mut bundles =
            self.known.certificate_bundles.expand(&self.host).filter_map(|path| existing(&path));
        Some(bundles.find(|bundle| bundle.metadata.as_ref().is_some_and(is_public))?.path)
    }

    #[doc(hidden)]
    pub fn expand(&self, path: &PolicyPath) -> PathBuf {
        path.expand(&self.host.home.path, &self.project)
    }

    /// Whether `path` takes in the user's data at large, or their keys.
    pub fn is_too_broad(&self, path: &Path) -> bool {
        self.broad.iter().any(|broad| broad.starts_with(path))
            || self.off_limits.iter().any(|top| path.starts_with(top))
    }

    pub(crate) fn holds_keys(&self, path: &Path) -> bool {
        let in_home =
            |top: &&PathBuf| top.starts_with(&self.host.home.path) && **top != self.state.directory.path;
        self.off_limits.iter().filter(in_home).any(|top| path.starts_with(top))
    }

    pub(crate) fn holds_host_programs(&self, path: &Path) -> bool {
        self.known.host_programs.expand(&self.host).any(|programs| path.starts_with(programs))
    }

    fn is_no_project(&self, path: &Path) -> bool {
        let overlaps = |programs: PathBuf| programs.starts_with(path) || path.starts_with(&programs);
        self.is_too_broad(path)
            || self.known.host_programs.expand(&self.host).any(overlaps)
            || self.host.program_directories().any(|entry| entry == path)
            || (path.starts_with("/dev") && !path.starts_with("/dev/shm"))
            || resolve(&self.config_directory()).is_ok_and(|config| path.starts_with(config.path))
    }
}

fn is_current_directory(path: &Path) -> bool {
    let inode = |path: &Path| path.metadata().map(|metadata| (metadata.dev(), metadata.ino())).ok();
    inode(path) == inode(Path::new("."))
}

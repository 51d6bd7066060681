//! What a run sees of the file system, worked out from the policy without changing anything.

mod agent_directories;
mod agent_files;
mod base;
mod decoys;
mod exceptions;
mod generated;
mod grants;
mod guards;
mod guest;
mod layout;
mod project;
mod roots;
mod stores;
mod toolchains;
mod tree;
mod unmounted;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use caisson_journal::{Event, RunId};
use caisson_policy::Source;
use caisson_project::{Changes, Cover, Guard, Pattern, Scope, Survey};
use caisson_sandbox::{Access, HostSockets, Kind, Landlock, Mount};

pub(crate) use self::agent_directories::SETTINGS;
pub(crate) use self::grants::is_reserved;
use self::guards::Guards;
pub(crate) use self::guards::SOURCE;
use self::layout::Layout;
pub(crate) use self::project::patterns;
pub(crate) use self::roots::Roots;
use self::tree::{Tree, Wishes};
pub(crate) use self::unmounted::Unmounted;
use crate::layers::Loaded;
use crate::reservations::{Reservations, Reserved};
use crate::state::{Mark, private_directory};
use crate::{Error, Inside, Workspace};

#[derive(Debug)]
pub(crate) struct View {
    tree: Tree,
    guards: Guards,
    pub landlock: Option<Landlock>,
    pub roots: Roots,
    /// What goes in each of the plan's late files.
    pub stores: Vec<caisson_gateway::Store>,
    /// Variables that point at generated files.
    pub variables: Vec<(String, OsString)>,
    pub notices: Vec<Event>,
    /// The trees of the host that the run can write to.
    pub writable: Vec<PathBuf>,
    pub scope: Scope,
    /// The files that `flow.untrusted` names.
    pub untrusted: Vec<Pattern>,
    /// Taken by the keeper when the run starts.
    pub survey: Option<Survey>,
    /// The placeholder files of secrets that have no value now.
    pub stale: Vec<PathBuf>,
    pub host_sockets: HostSockets,
    reserved: Vec<Reserved>,
    agent_directories: agent_directories::Shown,
    /// Earlier runs here that were cut off, which this one reports, or that left nothing to keep.
    over: Vec<RunId>,
    kept_home: Option<PathBuf>,
    policy_files: Vec<PathBuf>,
}

impl View {
    /// `binary` is Caisson's own, which the run must not change. `foresee` hears early of mounts that are likely.
    pub(crate) fn plan(
        workspace: &Workspace,
        loaded: &Loaded,
        binary: Option<&Path>,
        run: &RunId,
        foresee: impl FnOnce(Vec<Mount>),
    ) -> Result<Self, Error> {
        let (policy, standalone) = (&loaded.policy, loaded.standalone.as_ref());
        let landlock = Landlock::available()
            .map_err(|error| caisson_sandbox::Failure::new(caisson_sandbox::Step::Landlock, error))?;
        let mut notices = Vec::new();
        if landlock.is_none() {
            let message =
                "this kernel has no usable Landlock, so the mounts are the only wall around your files";
            notices.push(Event::notice(message, "`caisson doctor` says what that costs"));
        }

        let Layout { mut tree, granted, unreadable, outside_git, kept_home, agent_directories } =
            Layout::plan(workspace, loaded, &mut notices)?;
        if standalone.is_none() {
            foresee(tree.in_order(std::iter::empty()));
        }
        let (mode, changes) = (policy.changes(), workspace.changes_directory(run));
        project::check_patterns(workspace, policy, &mut notices)?;
        let mut scope = project::scope(workspace, policy, outside_git);
        scope.protect.extend(agent_directories.to_protect.iter().map(|path| Pattern::exactly(path)));
        if standalone.is_none() {
            project::mount_areas(workspace, &scope, mode, &changes, &mut tree);
        }

        let roots = Roots::read(workspace, policy)?;
        let mut guards = Guards::plan(workspace, loaded, &tree, &roots, binary, landlock)?;
        let reserved = standalone
            .zip(unreadable)
            .map(|(it, unreadable)| exceptions::guard(it, &unreadable, &mut tree, &mut guards));
        let reserved = reserved.transpose()?.unwrap_or_default();
        guards.own_paths(&workspace.project).add_to(&mut scope);
        let (identity, users_git) = generated::read_git_config(workspace, &mut notices);
        let (mut survey, over) = project::survey(workspace, scope, mode, users_git, &changes, &mut tree)?;
        survey.scope().areas().for_each(|area| guards.pin_above(&tree, area, "above the project"));
        guard_project(&mut guards, workspace, &tree, &survey, &changes);
        notices.append(&mut survey.notices);
        generated::add_system_files(workspace, &mut tree);
        generated::describe_run(&mut tree, Inside::of(policy, standalone));
        let (variables, host_sockets) = match standalone {
            None => (
                generated::add_configs(workspace, &mut tree, &identity, &survey.ignored),
                HostSockets::Granted,
            ),
            Some(it) => {
                (Vec::new(), if it.reaches_every_socket { HostSockets::All } else { HostSockets::Never })
            }
        };

        let writable = granted
            .into_iter()
            .filter(|(_, access)| *access == Access::Write)
            .map(|(path, _)| path)
            .collect();
        let named = loaded.named_file.iter().chain(&roots.extra_files);
        let policy_files = named
            .flat_map(|file| file.links.iter().map(|link| &link.path).chain([&file.path]))
            .cloned()
            .collect();
        let untrusted = policy.rules.untrusted.iter().filter_map(|source| match &source.value {
            Source::File(pattern) => Some(pattern),
            Source::Host(_) | Source::Tool(_) => None,
        });
        Ok(Self {
            scope: survey.scope().clone(),
            untrusted: patterns(workspace, untrusted, true),
            tree,
            guards,
            landlock,
            roots,
            stores: Vec::new(),
            variables,
            notices,
            writable,
            survey: Some(survey),
            stale: Vec::new(),
            host_sockets,
            reserved,
            agent_directories,
            over,
            kept_home,
            policy_files,
        })
    }

    /// Has the run trust more authorities, at the system's paths and in the usual variables.
    pub(crate) fn add_stores(&mut self, workspace: &Workspace) {
        let variables;
        (variables, self.stores) = stores::add(workspace, &mut self.tree);
        self.variables.extend(variables);
    }

    /// Sees to it that `caisson` is on the run's `PATH`, for `caisson why`. Returns the directory to add for that.
    pub(crate) fn add_binary(&mut self, workspace: &Workspace, binary: &Path) -> Option<PathBuf> {
        let is_found = |directory: PathBuf| {
            self.shows(&directory)
                && crate::resolve::existing(&directory.join("caisson")).is_some_and(|it| it.path == binary)
        };
        if self.shows(binary) && workspace.host.program_directories().any(is_found) {
            return None;
        }
        let kind = match self.shows(binary) {
            true => Kind::Link { target: binary.to_owned() },
            false => Kind::Bind { source: binary.to_owned(), access: Access::Read, owner: None },
        };
        self.tree.add_file(Self::generated("bin/caisson"), kind, "Caisson's binary");
        Some(Self::generated("bin"))
    }

    pub(crate) fn generated(name: &str) -> PathBuf {
        Path::new(generated::DIRECTORY).join(name)
    }

    pub(crate) fn add_placeholder(&mut self, path: PathBuf, content: String) {
        self.tree.add_file(path, Kind::Placeholder { content: content.into() }, "placeholder");
    }

    pub(crate) fn hide_source(&mut self, file: &crate::resolve::Resolved) {
        self.guards.hold(&self.tree, file, Kind::Hide, SOURCE);
    }

    /// On top of the system's config as the run has it so far.
    pub(crate) fn add_git_config(&mut self, lines: &str) {
        if !lines.is_empty() {
            let so_far = self.variables.iter().rfind(|(name, _)| name == generated::GIT_VARIABLE);
            let so_far = so_far.map_or(generated::SYSTEM_GIT_CONFIG.as_ref(), |(_, path)| path.as_os_str());
            let content = format!("[include]\n\tpath = {}\n{lines}", so_far.display()).into();
            let path = Self::generated(&format!("gitconfig-{}", self.variables.len()));
            self.tree.add_file(path.clone(), Kind::File { content }, generated::REASON);
            self.variables.push((generated::GIT_VARIABLE.into(), path.into()));
        }
    }

    pub(crate) fn shows(&self, path: &Path) -> bool {
        self.tree.host_mount_around(path).is_some()
    }

    pub(crate) fn mounts(&self) -> Vec<Mount> {
        self.tree.in_order(self.guards.mounts())
    }

    pub(crate) fn close_earlier_runs(&self, workspace: &Workspace) {
        for run in &self.over {
            let has_leftovers = matches!(workspace.changes_of(run), Ok(None));
            if !has_leftovers || caisson_project::Changes::remove_leftovers(&workspace.changes_directory(run))
            {
                workspace.state.memory(&workspace.project).close(run);
            }
        }
    }

    /// Makes what the mounts need on the host, and records what is about to become writable.
    pub(crate) fn commit(&self, workspace: &Workspace) -> Result<Reservations, Error> {
        workspace.state.create()?;
        self.kept_home.as_deref().map_or(Ok(()), private_directory)?;
        self.guards.create_directories()?;
        let state = &workspace.state;
        self.policy_files.iter().try_for_each(|file| state.mark(Mark::Policy, file))?;
        state.mark(Mark::Project, &workspace.project)?;
        self.writable.iter().try_for_each(|tree| state.mark(Mark::Writable, tree))?;
        Reservations::make(state, &self.reserved)
    }
}

fn guard_project(guards: &mut Guards, workspace: &Workspace, tree: &Tree, survey: &Survey, changes: &Path) {
    for Guard { path, cover, reason } in survey.guards() {
        let kind = match cover {
            Cover::Pin => Kind::Pin,
            Cover::Fence => Kind::Fence,
            Cover::Seal => Kind::Seal,
            Cover::Scratch(number) => project::own_directory(workspace, Changes::scratch(changes, number)),
            Cover::With(of) => Kind::Alias { of },
            Cover::Hide => Kind::Hide,
        };
        guards.add(tree, &path, kind, &reason);
    }
}

pub(crate) fn toolchains(workspace: &Workspace) -> Vec<PathBuf> {
    let mut wishes = Wishes::new(false);
    if let Ok(policy) = caisson_policy::Layers::default().merge() {
        toolchains::add(workspace, &policy, &mut wishes, &mut Vec::new());
    }
    wishes.settle().host_trees().collect()
}

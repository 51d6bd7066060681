//! Reading the layers of policy from disk.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use caisson_journal::Event;
use caisson_policy::{
    CEILING_FILE, Flags, Layer, LayerName, Layers, MAX_POLICY_BYTES, Policy, Problem, Profile, Profiles,
    Rule, Server, Source, Starter,
};
use caisson_secrets::settings::has_secret_words;

use crate::files::read_file;
use crate::resolve::{Resolved, resolve};
use crate::state::Mark;
use crate::{Command, Error, PathProblem, ProjectPolicy, Standalone, Workspace};

#[derive(Debug, Clone)]
pub(crate) struct Loaded {
    pub policy: Policy,
    /// The files that it was read from, which the run must not change.
    pub files: Vec<Resolved>,
    /// The one among them that the user named.
    pub named_file: Option<Resolved>,
    pub standalone: Option<Standalone>,
}

/// With the server's table, for the run of an MCP server that has its command there.
pub(crate) fn for_command(command: &Command) -> Result<(Workspace, Loaded, Option<Server>), Error> {
    let variables = command.outer_environment.clone().unwrap_or_else(|| std::env::vars_os().collect());
    if let Some(standalone) = &command.standalone {
        let workspace = Workspace::standalone(&command.directory, variables)?;
        return standalone.load(&workspace, &command.flags).map(|loaded| (workspace, loaded, None));
    }
    let mut workspace = Workspace::new(&command.directory, variables)?;
    if let Some(name) = &command.job {
        let general = load(&workspace, None, command.policy_file.as_deref(), &command.flags)?;
        let policy = crate::jobs::policy_of(&general.policy, name, command)?;
        return Ok((workspace, Loaded { policy, ..general }, None));
    }
    let Some(name) = &command.server else {
        let loaded =
            load(&workspace, Some(&command.program), command.policy_file.as_deref(), &command.flags)?;
        return Ok((workspace, loaded, None));
    };
    let (general, starter) = match command.agent.as_ref().and_then(|agent| agent.facts.for_servers.clone()) {
        Some(loaded) => (loaded, Starter::Run),
        None => (load(&workspace, None, command.policy_file.as_deref(), &command.flags)?, Starter::User),
    };
    let table = command
        .program
        .is_empty()
        .then(|| crate::servers::table(&workspace, &general.policy, name))
        .transpose()?;
    if workspace.require_project().is_err() {
        workspace = workspace.without_project()?;
    }
    let policy = general.policy.for_server(name, starter)?;
    Ok((workspace, Loaded { policy, ..general }, table))
}

pub(crate) fn load(
    workspace: &Workspace,
    program: Option<&OsStr>,
    policy_file: Option<&Path>,
    flags: &Flags,
) -> Result<Loaded, Error> {
    // `--secret $TOKEN@host` has the value where its name belongs.
    if flags
        .secret
        .iter()
        .filter_map(|it| it.split('@').next())
        .any(|name| has_secret_words(name) && workspace.host.variable(name).is_none())
    {
        return Err(Problem::SecretFlag.at(&LayerName::Flags.into()).into());
    }
    let (profiles, mut files) = read_profiles(workspace)?;
    let user =
        read_if_present(LayerName::User, &workspace.config_directory().join("config.toml"), &mut files)?;
    let ceiling = read_ceiling(&mut files)?;
    let named_file =
        policy_file.map(|path| workspace.resolve_named(&workspace.directory.join(path), None)).transpose()?;
    let policy_file = policy_file
        .zip(named_file.clone())
        .map(|(path, file)| read(LayerName::PolicyFile, path, file, &mut files))
        .transpose()?;
    let project = ProjectPolicy::read(workspace, &workspace.project)?.map(|project| {
        let trust = project.trust();
        files.push(project.file);
        (project.layer, trust)
    });
    // Otherwise a run could shed its project's denials for later ones, by making a repository below it.
    let mut enclosing_projects = Vec::new();
    for outer in
        workspace.project.ancestors().skip(1).filter(|outer| workspace.has_mark(Mark::Project, outer))
    {
        enclosing_projects.extend(ProjectPolicy::read(workspace, outer)?.map(|outer| outer.layer));
    }
    let (answers, is_unattended) = (workspace.answers()?, flags.unattended);
    let (program, flags) =
        (program.map(OsStr::to_owned), flags.layer(&workspace.directory, &workspace.project)?);
    let policy = Layers {
        program,
        profiles,
        user,
        project,
        enclosing_projects,
        answers,
        policy_file,
        flags,
        is_unattended,
        ceiling,
    }
    .merge()?;
    Ok(Loaded { policy, files, named_file, standalone: None })
}

pub(crate) fn read_ceiling(files: &mut Vec<Resolved>) -> Result<Option<Layer>, Error> {
    read_if_present(LayerName::Ceiling, Path::new(CEILING_FILE), files)
}

fn read_if_present(name: LayerName, path: &Path, files: &mut Vec<Resolved>) -> Result<Option<Layer>, Error> {
    optional(path)?.map(|file| read(name, path, file, files)).transpose()
}

fn read(name: LayerName, path: &Path, file: Resolved, files: &mut Vec<Resolved>) -> Result<Layer, Error> {
    let bytes = read_file(&file, MAX_POLICY_BYTES).map_err(|problem| problem.at(path, None))?;
    files.push(file);
    Ok(Layer::parse(name, &path.to_string_lossy(), &bytes)?)
}

/// The user's own, with their files.
pub(crate) fn read_profiles(workspace: &Workspace) -> Result<(Profiles, Vec<Resolved>), Error> {
    let directory = workspace.config_directory().join("profiles");
    let failed = |error| PathProblem::from(error).at(&directory, None);
    let mut paths = match std::fs::read_dir(&directory) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound && !directory.is_symlink() => Vec::new(),
        entries => entries.and_then(|all| all.map(|it| Ok(it?.path())).collect()).map_err(failed)?,
    };
    paths.sort();
    let (mut profiles, mut files) = (Vec::new(), Vec::new());
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(name) = name.strip_suffix(".toml").filter(|name| !name.starts_with('.')) else { continue };
        let file = workspace.resolve_named(&path, None)?;
        let bytes = read_file(&file, MAX_POLICY_BYTES).map_err(|problem| problem.at(&path, None))?;
        // As `caisson profile show NAME > NAME.toml` finds it.
        if bytes.is_empty() && is_standard_output(&file) {
            continue;
        }
        profiles.push(Profile::parse(name, &path.to_string_lossy(), &bytes)?);
        files.push(file);
    }
    Ok((Profiles(profiles), files))
}

fn is_standard_output(file: &Resolved) -> bool {
    let output = rustix::fs::fstat(std::io::stdout()).ok().map(|it| (it.st_dev, it.st_ino));
    file.metadata.as_ref().map(|it| (it.dev(), it.ino())) == output
}

/// Only a file that is plainly absent is skipped. One that cannot be reached, or that a dangling
/// link stands for, may hold denials.
fn optional(path: &Path) -> Result<Option<Resolved>, Error> {
    let file = resolve(path).map_err(|error| PathProblem::from(error).at(path, None))?;
    let dangling = || {
        [Some(path), path.parent()].into_iter().flatten().any(|entry| entry.is_symlink() && !entry.exists())
    };
    match file.metadata {
        Some(_) => Ok(Some(file)),
        None if !file.links.is_empty() && dangling() => Err(PathProblem::Missing.at(path, None)),
        None => Ok(None),
    }
}

impl Loaded {
    pub(crate) fn notices(&self) -> Vec<Event> {
        let message = match self.policy.withheld.len() {
            0 => None,
            1 => Some("caisson.toml is not trusted as it is now, so 1 grant in it does not apply".to_owned()),
            count => Some(format!(
                "caisson.toml is not trusted as it is now, so {count} grants in it do not apply"
            )),
        };
        message
            .map(|message| Event::notice(message, "review it with `caisson trust`"))
            .into_iter()
            .chain(self.idle_flow_rules())
            .collect()
    }

    /// A rule for many projects may well do nothing in one. A project's own is a slip.
    fn idle_flow_rules(&self) -> Vec<Event> {
        let rules = &self.policy.rules;
        let own = rules.untrusted.iter().filter(|it| {
            self.policy.server.is_none()
                && self.policy.job.is_none()
                && matches!(it.origin.layer, LayerName::Project | LayerName::PolicyFile)
        });
        let is_allowed = |host: &Rule| {
            rules
                .allow
                .iter()
                .chain(&rules.ask)
                .chain(&rules.ask_only)
                .any(|it| it.value.intersection(host).is_some())
        };
        let notice = |source: &Source| match source {
            _ if rules.consequential.is_empty() && rules.consequential_tools.is_empty() => {
                Some(Event::notice(
                    "`flow.untrusted` does nothing by itself",
                    "list what then needs approval in `consequential`",
                ))
            }
            Source::Host(host) if self.policy.withheld.is_empty() && !is_allowed(host) => {
                Some(Event::notice(
                    format!("`flow.untrusted` has the host {host}, which no rule allows"),
                    "a file is written as file:PATTERN",
                ))
            }
            _ => None,
        };
        let mut notices: Vec<_> = own.filter_map(|source| notice(&source.value)).collect();
        notices.dedup();
        notices
    }
}

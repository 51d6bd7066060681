//! Reading one secret, from sources that no run could have chosen.

use std::path::{Path, PathBuf};

use caisson_policy::{Lock, Origin, Policy, PolicyPath, Profile, SecretKind, SecretSource};
use caisson_secrets::first_login::TOKEN_FIELD;
use caisson_secrets::login::Store;
use caisson_secrets::{Described, Fault, Secret, Source, StandIn, aws};

use super::Rule;
use crate::files::read_file;
use crate::host_command::{Outside, Refusal};
use crate::resolve::{Resolved, existing, resolve};
use crate::view::View;
use crate::{Error, PathProblem, Workspace};

const MAX_KNOWN_HOSTS: usize = 16 << 20;

type Found = (Secret, StandIn, Option<Store>);

pub(crate) struct Sources<'a> {
    workspace: &'a Workspace,
    rule: &'a Rule,
    /// A profile's secrets are alternatives: one that has no value is left out.
    pub(super) profile: Option<&'a Profile>,
}

impl<'a> Sources<'a> {
    pub(crate) fn of(workspace: &'a Workspace, policy: &'a Policy, rule: &'a Rule) -> Self {
        Self { workspace, rule, profile: policy.profile_of(&rule.origin) }
    }

    /// The files to hide before any is read. A profile's fallbacks are an agent's settings, and seldom hold a key.
    pub(crate) fn files(&self) -> Result<Vec<Resolved>, Error> {
        let sources = self.rule.value.sources().take(if self.profile.is_some() { 1 } else { usize::MAX });
        let paths = sources.filter_map(|source| self.path(source)).filter(|path| existing(path).is_some());
        paths.map(|path| self.workspace.resolve_named(&path, Some(&self.rule.origin))).collect()
    }

    /// From the first source that has a value.
    pub(super) fn read(
        &self,
        outside: &Outside<'_>,
        view: &mut View,
        name: &str,
    ) -> Result<Option<Found>, Error> {
        let mut first_failure = None;
        for source in self.rule.value.sources() {
            match self.read_one(outside, view, name, source) {
                Err(error) if self.is_absence(&error) => first_failure = first_failure.or(Some(error)),
                found => return found.map(Some),
            }
        }
        let Some(profile) = self.profile else {
            return first_failure.filter(|_| !self.rule.value.is_optional).map_or(Ok(None), Err);
        };
        let path = self.workspace.state.login(name);
        if !profile.logins.contains_key(name) || existing(&path).is_none() {
            return Ok(None);
        }
        let (source, store) = match &self.rule.value.kind {
            SecretKind::Oauth { section, .. } => (
                Source::File(path.clone()),
                Some(Store { path: path.clone(), section: section.clone(), locks: Vec::new() }),
            ),
            _ => (Source::Field(path.clone(), TOKEN_FIELD.into()), None),
        };
        let (secret, stand_in) = self.take(outside, name, source, Some(&path), remedy_for_kept(profile))?;
        Ok(Some((secret, stand_in, store)))
    }

    fn read_one(
        &self,
        outside: &Outside<'_>,
        view: &mut View,
        name: &str,
        written: &SecretSource,
    ) -> Result<Found, Error> {
        let origin = &self.rule.origin;
        let file =
            self.path(written).map(|path| self.workspace.resolve_named(&path, Some(origin))).transpose()?;
        let path = file.as_ref().map(|file| file.path.as_path());
        // A virtualenv may be called .env.
        if let Some(directory) = path.filter(|path| self.profile.is_some() && path.is_dir()) {
            return Err(PathProblem::Missing.at(directory, None));
        }
        let mut source = source(outside, name, written, path, origin)?;
        if let (Source::Command(command), Some(_)) = (&mut source, self.profile) {
            command.stderr(std::process::Stdio::null());
        }
        let remedy =
            format!("log in again outside Caisson, which replaces {}", path.unwrap_or("".as_ref()).display());
        let (secret, stand_in) = self.take(outside, name, source, path, remedy)?;
        let store = path.map(|path| self.store(outside, view, path)).transpose()?.flatten();
        file.iter().for_each(|file| view.hide_source(file));
        Ok((secret, stand_in, store))
    }

    fn take(
        &self,
        outside: &Outside<'_>,
        name: &str,
        source: Source,
        file: Option<&Path>,
        remedy: String,
    ) -> Result<(Secret, StandIn), Error> {
        let Rule { value: rule, origin } = self.rule;
        let (known_hosts, agent) =
            (self.known_hosts(outside)?, self.workspace.host.path_variable("SSH_AUTH_SOCK"));
        let described =
            Described { name, rule, source, known_hosts, agent: agent.map(Path::to_owned), remedy };
        let is_field = matches!(described.source, Source::Field(..));
        Secret::read(described).map_err(|source| match (&source.fault, file) {
            (Fault::Shape { problem, .. }, Some(file)) if is_field || self.profile.is_some() => {
                PathProblem::Malformed(problem.clone()).at(file, None)
            }
            _ => Error::Secret { source, origin: Box::new(origin.clone()) },
        })
    }

    fn is_absence(&self, error: &Error) -> bool {
        match error {
            Error::Secret { source, .. } => {
                source.is_absent() || (self.profile.is_some() && matches!(source.fault, Fault::Failed(_)))
            }
            Error::Path { problem: PathProblem::Missing, .. } => true,
            Error::SecretProgram { exposed, .. } => exposed.is_none() || self.profile.is_some(),
            _ => false,
        }
    }

    /// A variable may hold the path of a key in place of the key.
    fn path(&self, source: &SecretSource) -> Option<PathBuf> {
        match (source, &self.rule.value.kind) {
            (SecretSource::File(path) | SecretSource::Field(path, _), _) => Some(self.expand(path)),
            (SecretSource::Variable(variable), SecretKind::Google { .. } | SecretKind::Ssh { .. }) => {
                Some(self.workspace.directory.join(self.workspace.host.variable(variable)?))
                    .filter(|it| it.is_file())
            }
            _ => None,
        }
    }

    fn expand(&self, path: &PolicyPath) -> PathBuf {
        let path = self.workspace.expand(path);
        self.profile.map_or_else(|| path.clone(), |profile| self.workspace.agents_path(profile, &path))
    }

    fn store(&self, outside: &Outside<'_>, view: &View, path: &Path) -> Result<Option<Store>, Error> {
        let SecretKind::Oauth { section, locks, .. } = &self.rule.value.kind else { return Ok(None) };
        // Each refresh replaces the file, and with it the mount that would hide it.
        if view.shows(path) {
            return Err(PathProblem::LoginInView.at(path, Some(&self.rule.origin)));
        }
        let place = |lock| out_of_reach(outside, &self.expand(lock), &self.rule.origin).map(|it| it.path);
        let locks = locks.iter().map(|lock| match lock {
            Lock::File(path) => place(path).map(Lock::File),
            Lock::Directory(path) => place(path).map(Lock::Directory),
        });
        Ok(Some(Store {
            path: path.to_owned(),
            section: section.clone(),
            locks: locks.collect::<Result<_, _>>()?,
        }))
    }

    fn known_hosts(&self, outside: &Outside<'_>) -> Result<String, Error> {
        let (workspace, origin) = (self.workspace, &self.rule.origin);
        let SecretKind::Ssh { known_hosts, .. } = &self.rule.value.kind else { return Ok(String::new()) };
        let usual = || {
            workspace
                .known
                .known_hosts
                .expand(&workspace.host)
                .filter(|path| existing(path).is_some())
                .collect()
        };
        let read = |path: PathBuf| {
            let bytes = read_file(&out_of_reach(outside, &path, origin)?, MAX_KNOWN_HOSTS);
            Ok(format!(
                "{}\n",
                String::from_utf8_lossy(&bytes.map_err(|problem| problem.at(&path, Some(origin)))?)
            ))
        };
        known_hosts
            .as_ref()
            .map_or_else(usual, |path| vec![workspace.expand(path)])
            .into_iter()
            .map(read)
            .collect()
    }
}

pub(super) fn remedy_for_kept(profile: &Profile) -> String {
    format!("`caisson logout {}`, and log in again", profile.name)
}

pub(crate) fn lent(
    outside: &Outside<'_>,
    name: &str,
    written: &SecretSource,
    origin: &Origin,
) -> Result<Source, Error> {
    let file = match written {
        SecretSource::File(path) | SecretSource::Field(path, _) => {
            Some(outside.workspace.resolve_named(&outside.workspace.expand(path), Some(origin))?.path)
        }
        _ => None,
    };
    source(outside, name, written, file.as_deref(), origin)
}

/// `file` is where the source leads, if to a file.
fn source(
    outside: &Outside<'_>,
    name: &str,
    written: &SecretSource,
    file: Option<&Path>,
    origin: &Origin,
) -> Result<Source, Error> {
    let host = &outside.workspace.host;
    let variable =
        |name: &str| Source::Variable { name: name.to_owned(), value: host.variable(name).map(Into::into) };
    Ok(match (file, written) {
        (Some(file), SecretSource::Field(_, field)) => Source::Field(file.to_owned(), field.clone()),
        (Some(file), _) => Source::File(file.to_owned()),
        (None, SecretSource::File(path) | SecretSource::Field(path, _)) => {
            return Err(PathProblem::Missing.at(&outside.workspace.expand(path), Some(origin)));
        }
        (None, SecretSource::Variable(name)) => variable(name),
        (None, SecretSource::AwsVariables) => {
            match aws::VARIABLES[..2].iter().find(|it| host.variable(it).is_none()) {
                Some(unset) => variable(unset),
                None => Source::settings(
                    aws::VARIABLES.iter().filter_map(|name| Some((*name, host.variable(name)?))),
                ),
            }
        }
        (None, SecretSource::Command { program, arguments }) => {
            let refused = |refusal| match refusal {
                Refusal::Program(exposed) => Error::SecretProgram {
                    secret: name.into(),
                    program: program.clone(),
                    exposed,
                    origin: Box::new(origin.clone()),
                },
                Refusal::Script(script) => PathProblem::Writable.at(&script, Some(origin)),
            };
            Source::Command(Box::new(outside.command(program, arguments).map_err(refused)?))
        }
    })
}

fn out_of_reach(outside: &Outside<'_>, path: &Path, origin: &Origin) -> Result<Resolved, Error> {
    let resolved = resolve(path).map_err(|error| PathProblem::from(error).at(path, Some(origin)))?;
    if outside.is_exposed(path) { Err(PathProblem::Writable.at(path, Some(origin))) } else { Ok(resolved) }
}

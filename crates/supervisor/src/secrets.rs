//! Gathering a run's secrets, from sources that no run could have chosen.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use caisson_policy::{Origin, Policy, SecretSource};
use caisson_secrets::{Secret, Source, Vault};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::resolve::{existing, resolve};
use crate::{Error, PathProblem, Workspace};

/// `writable` is what this run can write to.
pub(crate) fn gather(workspace: &Workspace, policy: &Policy, writable: &[PathBuf]) -> Result<Vault, Error> {
    if !policy.rules.secrets.is_empty() {
        // No core dump, and no reading of this process's memory by the user's other programs.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .map_err(|error| Error::Supervise(error.into()))?;
    }
    let mut secrets = Vec::new();
    for (name, rule) in &policy.rules.secrets {
        let origin = &rule.origin;
        let source = match &rule.value.source {
            SecretSource::Variable(variable) => Source::Variable {
                name: variable.clone(),
                value: workspace.host.variable(variable).map(Into::into),
            },
            SecretSource::File(path) => {
                Source::File(workspace.resolve_named(&workspace.expand(path), Some(origin))?.path)
            }
            SecretSource::Command { program, arguments } => {
                let outside = Outside { workspace, writable, secret: name, origin };
                Source::Command(Box::new(outside.command(program, arguments)?))
            }
        };
        match Secret::read(name, source, rule.value.hosts.clone()) {
            Ok(secret) => secrets.push(secret),
            Err(error) if error.is_absent() && origin.is_built_in() => {}
            Err(source) => return Err(Error::Secret { source, origin: Box::new(origin.clone()) }),
        }
    }
    Ok(Vault::new(secrets))
}

/// Sets up a command that runs with the user's full rights, so nothing in it may come from a run.
struct Outside<'a> {
    workspace: &'a Workspace,
    writable: &'a [PathBuf],
    secret: &'a str,
    origin: &'a Origin,
}

impl Outside<'_> {
    fn command(&self, program: &str, arguments: &[String]) -> Result<std::process::Command, Error> {
        let host = &self.workspace.host;
        let search: Vec<PathBuf> =
            host.program_directories().filter(|entry| !self.is_exposed(entry)).collect();
        let candidates = match program.strip_prefix("~/") {
            Some(below) => vec![host.home.path.join(below)],
            None if program.contains('/') => vec![self.workspace.project.join(program)],
            None => host.program_directories().map(|directory| directory.join(program)).collect(),
        };
        let mut programs = candidates.into_iter().filter(|path: &PathBuf| is_program(path));
        let found = programs.clone().find(|path| !self.is_exposed(path));
        let found = found.ok_or_else(|| Error::SecretProgram {
            secret: self.secret.to_owned(),
            program: program.to_owned(),
            exposed: programs.next(),
            origin: Box::new(self.origin.clone()),
        })?;
        if let Some(script) =
            arguments.iter().map(Path::new).find(|path| path.is_absolute() && self.is_exposed(path))
        {
            return Err(PathProblem::Writable.at(script, Some(self.origin)));
        }
        let mut command = std::process::Command::new(found);
        // Away from the project, whose files many tools would read and obey.
        command.args(arguments).current_dir("/").env_clear();
        command.envs(
            host.variables()
                .iter()
                .filter(|(name, value)| *name == "HOME" || !self.mentions_exposed_path(value)),
        );
        let search = std::env::join_paths(search).ok().filter(|joined| !joined.is_empty());
        command.env("PATH", search.unwrap_or_else(|| "/usr/bin:/bin".into()));
        Ok(command)
    }

    /// As PYTHONPATH, NODE_OPTIONS and their like do, to have code loaded from there.
    fn mentions_exposed_path(&self, value: &OsStr) -> bool {
        let words = value.as_bytes().split(|byte| b": =,;".contains(byte)).chain([value.as_bytes()]);
        words
            .filter(|word| word.starts_with(b"/"))
            .any(|word| self.is_exposed(OsStr::from_bytes(word).as_ref()))
    }

    fn is_exposed(&self, path: &Path) -> bool {
        let Ok(resolved) = resolve(path) else { return true };
        resolved.links.iter().map(|link| &link.path).chain([&resolved.path]).any(|step| {
            self.workspace.was_ever_writable(step) || self.writable.iter().any(|tree| step.starts_with(tree))
        })
    }
}

pub(crate) fn is_program(path: &Path) -> bool {
    existing(path)
        .and_then(|found| found.metadata)
        .is_some_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

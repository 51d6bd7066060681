//! Gathering a run's secrets, from sources that no run could have chosen.

use std::path::PathBuf;

use caisson_policy::{Policy, SecretSource};
use caisson_secrets::{Secret, Source, Vault};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::host_command::{Outside, Refusal};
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
                let command =
                    Outside { workspace, writable }.command(program, arguments).map_err(|refusal| {
                        match refusal {
                            Refusal::Program(exposed) => Error::SecretProgram {
                                secret: name.clone(),
                                program: program.clone(),
                                exposed,
                                origin: Box::new(origin.clone()),
                            },
                            Refusal::Script(script) => PathProblem::Writable.at(&script, Some(origin)),
                        }
                    })?;
                Source::Command(Box::new(command))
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

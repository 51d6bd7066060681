//! Why a command did not start.

use std::path::{Path, PathBuf};

use caisson_sandbox::{Failure, Program, Step};

use crate::Error;
use crate::facts::Facts;
use crate::host_command::is_program;
use crate::resolve::existing;

/// Tells a command that cannot be executed from a boundary that cannot be built.
pub(super) fn explain_start(
    failure: Failure,
    program: &Program,
    Facts { workspace, view, policy, .. }: &Facts,
) -> Error {
    if failure.step != Step::Execute {
        return failure.into();
    }
    let source = failure
        .errno
        .map_or_else(|| std::io::Error::other(failure.detail), std::io::Error::from_raw_os_error);
    let name = Path::new(&program.name);
    if source.kind() != std::io::ErrorKind::NotFound {
        return Error::NotExecutable { program: name.display().to_string(), source };
    }
    let candidates: Vec<PathBuf> = match name.parent().is_some_and(|parent| parent != "") {
        true => vec![program.directory.join(name)],
        false => workspace.host.program_directories().map(|directory| directory.join(name)).collect(),
    };
    let on_host = candidates.iter().find(|path| is_program(path)).and_then(|path| existing(path));
    let is_on_host = on_host.is_some();
    let outside = on_host.and_then(|found| {
        let steps = found
            .links
            .into_iter()
            .map(|link| link.path)
            .filter(|link| link.ends_with(name.file_name().unwrap_or_default()));
        [found.path].into_iter().chain(steps).find(|step| !view.shows(step))
    });
    if is_on_host && outside.is_none() {
        return Error::NoInterpreter(name.display().to_string());
    }
    let install =
        policy.profiles.iter().find(|it| it.is_for(&program.name)).and_then(|it| it.install.clone());
    Error::NotFound { program: name.display().to_string(), outside, install }
}

//! Commands that run outside, with the user's full rights, so that nothing in them may come from a run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Workspace;
use crate::resolve::{existing, resolve};

#[derive(Debug)]
pub(crate) struct Outside<'a> {
    pub workspace: &'a Workspace,
    /// What the present run can write to.
    pub writable: &'a [PathBuf],
}

#[derive(Debug)]
pub(crate) enum Refusal {
    /// With where the program is, if it is only where a run can or could write.
    Program(Option<PathBuf>),
    Script(PathBuf),
}

impl Workspace {
    /// The user's pager, unless it is missing, switched off, or something that a run could have written.
    pub fn pager(&self) -> Option<Command> {
        let chosen = self.host.variable("PAGER").map_or(Some("less"), OsStr::to_str)?;
        let words: Vec<String> = chosen.split_whitespace().map(str::to_owned).collect();
        let (program, arguments) = words.split_first()?;
        let mut command = Outside { workspace: self, writable: &[] }.command(program, arguments).ok()?;
        if self.host.variable("LESS").is_none() {
            command.env("LESS", "FRX");
        }
        Some(command)
    }
}

impl Outside<'_> {
    pub(crate) fn command(&self, program: &str, arguments: &[String]) -> Result<Command, Refusal> {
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
        let found = found.ok_or_else(|| Refusal::Program(programs.next()))?;
        if let Some(script) = arguments
            .iter()
            .flat_map(|it| [Some(&**it), it.split_once('=').map(|it| it.1)])
            .flatten()
            .map(Path::new)
            .find(|path| path.is_absolute() && self.is_exposed(path))
        {
            return Err(Refusal::Script(script.to_owned()));
        }
        let mut command = Command::new(found);
        // Away from the project, whose files many tools would read and obey.
        command.args(arguments).current_dir("/").env_clear();
        command.envs(
            host.variables()
                .iter()
                .filter(|(name, value)| *name == "HOME" || self.exposed_paths_in(value).next().is_none()),
        );
        let search = std::env::join_paths(search).ok().filter(|joined| !joined.is_empty());
        command.env("PATH", search.unwrap_or_else(|| "/usr/bin:/bin".into()));
        Ok(command)
    }

    /// PYTHONPATH, NODE_OPTIONS and their like name paths to have code loaded from there.
    pub(crate) fn exposed_paths_in<'a>(&self, value: &'a OsStr) -> impl Iterator<Item = &'a Path> {
        let words = value.as_bytes().split(|byte| b": =,;".contains(byte)).chain([value.as_bytes()]);
        words
            .map(|word| Path::new(OsStr::from_bytes(word)))
            .filter(|path| path.is_absolute() && self.is_exposed(path))
    }

    pub(crate) fn is_exposed(&self, path: &Path) -> bool {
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

//! Where an agent's files are on the host, and the logins that Caisson keeps for it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use caisson_policy::{Profile, Profiles};

use crate::files::{NOT_TEXT, read_file};
use crate::resolve::resolve;
use crate::state::failed;
use crate::{Error, PathProblem, Workspace, layers};

impl Workspace {
    pub fn profiles(&self) -> Result<Profiles, Error> {
        Ok(layers::read_profiles(self)?.0)
    }

    pub fn home(&self) -> &Path {
        &self.host.home.path
    }

    /// The user's own variable.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.host.variable(name)
    }

    /// Where the host has what a run has at `path`, since a variable may have moved it.
    pub fn agents_path(&self, profile: &Profile, path: &Path) -> PathBuf {
        let moved = profile.moved.iter().find_map(|(usual, variable, below)| {
            let rest = path.strip_prefix(self.home().join(usual)).ok()?;
            Some(self.host.path_variable(variable)?.join(below).join(rest).components().collect())
        });
        moved.unwrap_or_else(|| path.to_owned())
    }

    /// Where a file really is, and its text, which is empty if it is absent. No link of the project's is followed.
    pub fn read_settings(&self, path: &Path, limit: usize) -> Result<(PathBuf, String), Error> {
        let file = resolve(path).map_err(|error| PathProblem::from(error).at(path, None))?;
        if let Some(link) = self.untrusted_link(&file).or(file
            .links
            .iter()
            .find(|it| it.path.starts_with(&self.project) && self.require_project().is_ok()))
        {
            return Err(
                PathProblem::UntrustedLink { link: link.path.clone(), target: file.path }.at(path, None)
            );
        }
        let bytes = file
            .metadata
            .as_ref()
            .map(|_| read_file(&file, limit))
            .transpose()
            .map_err(|it| it.at(path, None))?;
        let text = String::from_utf8(crate::files::within(path, limit, bytes.unwrap_or_default())?);
        Ok((file.path, text.map_err(|_| Error::malformed(path, NOT_TEXT.into()))?))
    }

    /// Whether one of its commands is on `PATH`.
    pub fn has_agent(&self, profile: &Profile) -> bool {
        let is_found = |name: &String| {
            self.host.program_directories().any(|it| crate::host_command::is_program(&it.join(name)))
        };
        profile.commands.iter().any(is_found)
    }

    /// Removes the login that was made inside a run for this secret. Returns whether there was one.
    pub fn forget_login(&self, secret: &str) -> Result<bool, Error> {
        let path = self.state.login(secret);
        match std::fs::remove_file(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).map_err(failed(&path)),
        }
    }
}

//! Replacing other programs' settings files, each whole or not at all, and with a backup.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use caisson_secrets::settings::MAX_SETTINGS_BYTES;

use crate::files::replace_file;
use crate::state::private_directory;
use crate::{Error, PathProblem, Workspace};

impl Workspace {
    /// Each file comes with its text as it was [read](Self::read_settings), and as it is to be. Returns those that
    /// there were before, each with its backup. That is in Caisson's state, since settings can hold secrets.
    pub fn rewrite_settings(&self, files: &[(&Path, &str, &str)]) -> Result<Vec<(PathBuf, PathBuf)>, Error> {
        let failed = |path: &Path, error| PathProblem::Io(error).at(path, None);
        let changed = || files.iter().filter(|(_, before, after)| before != after);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let (directory, mut backups) = (self.state.directory.path.join("backups/v1"), Vec::new());
        for (number, (path, before, _)) in changed().enumerate() {
            if self.read_settings(path, MAX_SETTINGS_BYTES)?.1 != *before {
                let message = format!("{} has changed meanwhile", path.display());
                return Err(Error::refused(message, "close the agent, and try again"));
            }
            let backup =
                directory.join(format!("{now}-{number}-{}", path.file_name().unwrap_or_default().display()));
            if !before.is_empty() {
                self.state.create().and_then(|()| private_directory(&directory))?;
                replace_file(&backup, before.as_bytes()).map_err(|error| failed(&backup, error))?;
                backups.push((path.to_path_buf(), backup));
            }
        }
        for (path, _, after) in changed() {
            let written = std::fs::create_dir_all(path.with_file_name(""))
                .and_then(|()| replace_file(path, after.as_bytes()));
            written.map_err(|error| failed(path, error))?;
        }
        Ok(backups)
    }
}

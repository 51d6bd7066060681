//! The project's policy file, and the user's acceptance of its exact content.

use std::path::{Path, PathBuf};

use caisson_policy::{Entry, Layer, LayerName, MAX_POLICY_BYTES, Trust};
use caisson_project::sha256;
use serde::{Deserialize, Serialize};

use crate::files::{read_file, replace_file};
use crate::resolve::Resolved;
use crate::state::{failed, private_directory};
use crate::{Error, PathProblem, Workspace};

pub(crate) const FILE_NAME: &str = "caisson.toml";
const VERSION: u32 = 1;

/// A project's `caisson.toml`, as it was when it was read.
#[derive(Debug)]
pub struct ProjectPolicy<'a> {
    workspace: &'a Workspace,
    pub(crate) file: Resolved,
    pub(crate) layer: Layer,
    digest: String,
}

#[derive(Debug, Serialize, Deserialize)]
struct TrustRecord {
    version: u32,
    /// For whoever reads the record. Its file name is what ties it to the project.
    project: String,
    sha256: String,
}

impl<'a> ProjectPolicy<'a> {
    pub(crate) fn read(workspace: &'a Workspace, project: &Path) -> Result<Option<Self>, Error> {
        let path = project.join(FILE_NAME);
        if path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
            return Ok(None);
        }
        let file = workspace.resolve_named(&path, None)?;
        // A link could have a parse error quote any other file of the project.
        if !file.links.is_empty() {
            return Err(PathProblem::NotAFile.at(&path, None));
        }
        let bytes = read_file(&file, MAX_POLICY_BYTES).map_err(|problem| problem.at(&path, None))?;
        let layer = Layer::parse(LayerName::Project, &path.to_string_lossy(), &bytes)?;
        Ok(Some(Self { workspace, file, layer, digest: sha256(&bytes) }))
    }

    pub fn path(&self) -> PathBuf {
        self.workspace.project.join(FILE_NAME)
    }

    /// The rules that apply only once the file is trusted.
    pub fn grants(&self) -> Vec<Entry> {
        self.layer.grants()
    }

    /// A record that is missing, damaged or of another version trusts nothing.
    pub fn is_trusted(&self) -> bool {
        let record =
            std::fs::read(self.record_path()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        record.is_some_and(|record: TrustRecord| record.version == VERSION && record.sha256 == self.digest)
    }

    /// Accepts the content that was read, even if the file has changed since.
    pub fn accept(&self) -> Result<(), Error> {
        self.workspace.require_project()?;
        self.workspace.state.create()?;
        let path = self.record_path();
        private_directory(path.parent().unwrap_or(Path::new("/")))?;
        let project = self.workspace.project.to_string_lossy().into_owned();
        let record = TrustRecord { version: VERSION, project, sha256: self.digest.clone() };
        let write = || replace_file(&path, (serde_json::to_string(&record)? + "\n").as_bytes());
        write().map_err(failed(&path))
    }

    /// For a file that Caisson has just written, and that the user was shown.
    pub fn accept_if_it_is(&self, text: &str) -> Result<(), Error> {
        if self.digest == sha256(text.as_bytes()) { self.accept() } else { Ok(()) }
    }

    pub(crate) fn trust(&self) -> Trust {
        if self.is_trusted() { Trust::Trusted } else { Trust::Untrusted }
    }

    fn record_path(&self) -> PathBuf {
        self.workspace.state.trust_record(&self.workspace.project)
    }
}

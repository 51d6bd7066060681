//! The certificate authorities that a run and its gateway trust.

use std::path::PathBuf;

use caisson_policy::{Key, Policy};

use super::grants::check_ceiling;
use crate::files::read_file;
use crate::resolve::Resolved;
use crate::{Error, PathProblem, Workspace};

const MAX_BUNDLE_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Roots {
    /// The system's bundle, which is neither read nor parsed here.
    pub system: Option<PathBuf>,
    /// As PEM.
    pub extra: String,
    pub(super) extra_files: Vec<Resolved>,
}

impl Roots {
    pub(super) fn read(workspace: &Workspace, policy: &Policy) -> Result<Self, Error> {
        let system = workspace.system_roots();
        let mut roots = Self { system, extra: String::new(), extra_files: Vec::new() };
        for rule in &policy.rules.extra_roots {
            let path = workspace.expand(&rule.value);
            let file = workspace.resolve_named(&path, Some(&rule.origin))?;
            check_ceiling(workspace, policy, Key::ExtraRoots, rule, &file)?;
            let certificates = read_file(&file, MAX_BUNDLE_BYTES).and_then(|bytes| {
                caisson_gateway::certificates_in(&String::from_utf8_lossy(&bytes))
                    .ok_or(PathProblem::NoCertificate)
            });
            roots.extra += &certificates.map_err(|problem| problem.at(&path, Some(&rule.origin)))?;
            roots.extra_files.push(file);
        }
        Ok(roots)
    }
}

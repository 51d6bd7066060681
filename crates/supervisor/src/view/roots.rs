//! The certificate authorities that a run and its gateway trust.

use std::path::PathBuf;

use caisson_policy::{Key, Policy};

use super::grants::check_ceiling;
use crate::exposure::read_file;
use crate::resolve::Resolved;
use crate::{Error, PathProblem, Workspace};

const MAX_BUNDLE_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Roots {
    system_bundles: Vec<PathBuf>,
    extra: String,
    pub(super) extra_files: Vec<Resolved>,
}

impl Roots {
    pub(super) fn read(workspace: &Workspace, policy: &Policy) -> Result<Self, Error> {
        let system_bundles = workspace.known.certificate_bundles.expand(&workspace.host).collect();
        let mut roots = Self { system_bundles, extra: String::new(), extra_files: Vec::new() };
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

    pub(crate) fn has_extra(&self) -> bool {
        !self.extra.is_empty()
    }

    /// The system's and the extra ones, as PEM. The system's are read here, and not parsed.
    pub(crate) fn to_pem(&self) -> String {
        let system = self.system_bundles.iter().find_map(|path| std::fs::read(path).ok()).unwrap_or_default();
        let system = String::from_utf8(system)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        system + "\n" + &self.extra
    }
}

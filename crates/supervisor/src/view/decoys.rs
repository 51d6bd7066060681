//! Decoy credentials in the private home. Each directory of them is in memory, so no other run sees it.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;

use caisson_journal::Event;
use caisson_policy::MAX_POLICY_BYTES;
use caisson_sandbox::Kind;
use caisson_secrets::decoys::{self, Decoy};

use super::{View, generated};
use crate::files::read_file;
use crate::resolve::{Resolved, existing};
use crate::secrets::Gathered;
use crate::{Error, Workspace};

const REASON: &str = "private home";

impl View {
    /// Call it after the placeholders are in. A directory that the run has from the host gets none.
    pub(crate) fn add_decoys(
        &mut self,
        workspace: &Workspace,
        secrets: &Gathered,
        notices: &mut Vec<Event>,
    ) -> Result<Vec<Decoy>, Error> {
        let (home, mut planted) = (&workspace.host.home.path, Vec::new());
        for directory in decoys::directories().map_err(Error::Supervise)? {
            let place = home.join(&directory.path);
            if self.shows(&place) || self.tree.is_mount_point(&place) {
                continue;
            }
            let files = directory.generate().map_err(Error::Supervise)?;
            let is_taken = |decoy: &Decoy| self.tree.is_mount_point(&home.join(&decoy.path));
            // Its variables would lead a tool past the real file.
            if !directory.variables.is_empty()
                && (files.iter().any(is_taken)
                    || directory.variables.keys().any(|name| secrets.variables.contains_key(name)))
            {
                continue;
            }
            let files: Vec<_> = files.into_iter().filter(|decoy| !is_taken(decoy)).collect();
            self.tree.add_file(place, Kind::Temporary { mode: 0o700 }, REASON);
            for decoy in files {
                self.tree.add_file(
                    home.join(&decoy.path),
                    Kind::Placeholder { content: decoy.content.clone().into() },
                    "decoy",
                );
                planted.extend(Some(decoy).filter(Decoy::has_a_credential));
            }
            for (path, lines) in &directory.appended {
                let is_public = |file: &Resolved| {
                    self.shows(&file.path) && file.metadata.as_ref().is_some_and(|it| it.mode() & 0o004 != 0)
                };
                if let Some(content) = existing(path.as_ref())
                    .filter(is_public)
                    .and_then(|file| read_file(&file, MAX_POLICY_BYTES).ok())
                {
                    let copy = generated::add_file(
                        &mut self.tree,
                        &path.replace('/', "-"),
                        [&content, lines.as_bytes()].concat(),
                    );
                    generated::cover(&mut self.tree, path.as_ref(), copy);
                }
            }
            let expand = |value: String| {
                value
                    .strip_prefix("~/")
                    .map_or_else(|| OsString::from(&value), |below| home.join(below).into())
            };
            self.variables.extend(directory.variables.into_iter().map(|(name, value)| (name, expand(value))));
        }
        if planted.is_empty() {
            notices.push(Event::notice(
                "this run has no decoys, since it sees your real home",
                "grant less of it",
            ));
        }
        Ok(planted)
    }
}

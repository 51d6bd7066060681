//! Paths that another sandbox grants or denies, as the `[files]` of a policy for this project.

use std::path::{Path, PathBuf};

use caisson_supervisor::Workspace;

use crate::draft::Draft;
use crate::reader::Reader;

/// Each is absolute, and comes with the pointer of its setting.
type Entries = Vec<(String, PathBuf)>;

/// A run has its own, which it can write to.
const SCRATCH: [&str; 4] = ["/tmp", "/var/tmp", "/dev", "/proc"];

#[derive(Debug)]
pub(super) struct Paths<'a> {
    pub workspace: &'a Workspace,
    pub read: Entries,
    pub write: Entries,
    pub hide: Entries,
    pub protect: Entries,
    /// Readable, and not writable even in a tree that is.
    pub read_only: Entries,
}

impl<'a> Paths<'a> {
    pub(super) fn new(workspace: &'a Workspace) -> Self {
        Self {
            workspace,
            read: Vec::new(),
            write: Vec::new(),
            hide: Vec::new(),
            protect: Vec::new(),
            read_only: Vec::new(),
        }
    }

    pub(super) fn allow_writing_the_project(&mut self) {
        if !self.read_only.iter().any(|it| it.1 == self.workspace.project()) {
            self.write.push((String::new(), self.workspace.project().to_owned()));
        }
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        [&self.read_only, &self.write, &self.hide].into_iter().flatten().any(|it| it.1 == path)
    }

    /// So that the policy serves in another clone, and for another user.
    pub(super) fn spell(&self, path: &Path) -> String {
        match (path.strip_prefix(self.workspace.project()), path.strip_prefix(self.workspace.home())) {
            // A lone pattern would match at any depth.
            (Ok(below), _) if below.components().count() == 1 && is_pattern(below) => {
                format!("./{}", below.display())
            }
            (Ok(below), _) if below != "" => below.display().to_string(),
            (Ok(_), _) => ".".into(),
            (_, Ok(below)) => Path::new("~").join(below).components().as_path().display().to_string(),
            _ => path.display().to_string(),
        }
    }

    pub(super) fn write(&self, reader: &Reader<'_>, draft: &mut Draft) {
        let (project, mut granted) = (self.workspace.project(), Vec::new());
        for (key, entries) in [("read", &self.read), ("read", &self.read_only), ("write", &self.write)] {
            for (at, path) in entries.iter().map(|(at, path)| (at, whole(path))) {
                if path.starts_with(project) || SCRATCH.iter().any(|own| path == *own) {
                } else if is_pattern(path) {
                    reader.cannot(at, "is a pattern, and a grant names one path");
                } else if path.parent().is_none() || self.workspace.home().starts_with(path) {
                    reader.cannot(at, "takes in your whole home: name the directories that are needed");
                } else if !path.exists() {
                    reader.cannot(at, "is not there, and a grant has to be");
                } else {
                    draft.add(&["files"], key, self.spell(path));
                    granted.push((key, path));
                }
            }
        }
        if !self.write.iter().any(|(_, path)| project.starts_with(whole(path))) {
            match self.write.iter().find(|(_, path)| path.starts_with(project)) {
                Some((at, _)) => reader.cannot(
                    at,
                    "is a part of the project, and all of that can be written: see files.protect",
                ),
                None => draft.set(&["files"], "changes", "none"),
            }
        }
        for (at, path) in self.hide.iter().map(|(at, path)| (at, whole(path))) {
            let holds_a_grant = granted.iter().any(|(_, grant)| grant.starts_with(path));
            // What is granted by no rule is absent as it is.
            let is_shown = path.starts_with(project)
                || granted.iter().any(|(_, grant)| path.starts_with(grant) && path != *grant);
            let is_opened_again = self
                .read
                .iter()
                .chain(&self.read_only)
                .chain(&self.write)
                .any(|it| project.starts_with(&it.1) && it.1.starts_with(path) && it.1 != path);
            if project.starts_with(path) && !is_opened_again {
                reader.cannot(at, "takes in the project, which a run can always read");
            }
            if project.starts_with(path)
                || self.workspace.home().starts_with(path)
                || (holds_a_grant && !is_shown)
            {
                continue;
            }
            if self.read.iter().chain(&self.write).any(|(_, opened)| opened.starts_with(path)) {
                reader.cannot(at, "has an exception, and files.hide has none");
            }
            self.add_pattern(reader, draft, "hide", at, path);
        }
        let is_in_a_write =
            |path: &Path| path != project && self.write.iter().any(|it| path.starts_with(whole(&it.1)));
        let sealed = self.read_only.iter().filter(|it| is_in_a_write(&it.1));
        for (at, path) in self.protect.iter().chain(sealed).map(|(at, path)| (at, whole(path))) {
            let is_in_a_grant = granted
                .iter()
                .any(|(key, grant)| *key == "write" && (path.starts_with(grant) || grant.starts_with(path)));
            match path.starts_with(project) {
                false if is_pattern(path) => {
                    reader.cannot(at, "is a pattern, and outside the project only a path can be protected")
                }
                false if is_in_a_grant && !path.exists() => reader
                    .cannot(at, "is not there, and outside the project only a path that is can be protected"),
                false if !is_in_a_grant && !project.starts_with(path) => {}
                _ if project.starts_with(path) => draft.set(&["files"], "changes", "none"),
                _ => self.add_pattern(reader, draft, "protect", at, path),
            }
        }
    }

    fn add_pattern(&self, reader: &Reader<'_>, draft: &mut Draft, key: &str, at: &str, path: &Path) {
        let pattern = self.spell(path);
        if pattern.contains(['{', '\\']) || pattern.starts_with(['!', '$']) {
            return reader.cannot(
                at,
                "has braces, a backslash, a negation or a variable, and Caisson's patterns have none",
            );
        }
        if pattern.trim() != pattern {
            return reader.cannot(at, "has a space at its start or its end");
        }
        draft.add(&["files"], key, pattern);
    }
}

fn is_pattern(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?']) && !path.exists()
}

/// Without a last `**`.
fn whole(path: &Path) -> &Path {
    path.ancestors().find(|step| !step.ends_with("**")).unwrap_or(path)
}

//! The user's own programs, read-only.

use std::path::{Component, Path, PathBuf};

use caisson_journal::Event;
use caisson_policy::Policy;
use caisson_sandbox::Access;

use super::grants::is_reserved;
use super::tree::{Whose, Wishes};
use crate::Workspace;
use crate::resolve::existing;

pub(super) fn add(workspace: &Workspace, policy: &Policy, wishes: &mut Wishes, notices: &mut Vec<Event>) {
    let listed = workspace.known.toolchains.expand(&workspace.host).chain(on_search_path(workspace));
    let for_profiles = policy.rules.read.iter().filter(|rule| rule.origin.is_built_in());
    let candidates = listed
        .map(|path| (path, "toolchain".to_owned()))
        .chain(for_profiles.map(|rule| (workspace.expand(&rule.value), rule.origin.to_string())));

    for (path, reason) in candidates.filter(|(path, _)| !path.starts_with(&workspace.project)) {
        let Some(found) = existing(&path) else { continue };
        let doubt = if workspace.untrusted_link(&found).is_some() {
            "through a link that a run could have made"
        } else if workspace.is_too_broad(&found.path) || is_reserved(&found.path) {
            "which holds more than programs"
        } else {
            let home = &workspace.host.home.path;
            let whose = if path.starts_with(home) || found.path.starts_with(home) {
                Whose::User
            } else {
                Whose::System
            };
            wishes.bind(&found, Access::Read, whose, &reason);
            continue;
        };
        let target = found.path.display();
        let notice = Event::notice(
            format!("{} is left out: it leads to {target}, {doubt}", path.display()),
            format!("if the run should see that, add --read {target}"),
        );
        if !notices.contains(&notice) {
            notices.push(notice);
        }
    }
}

/// Each `bin` directory on `PATH`, and what its programs keep beside it.
fn on_search_path(workspace: &Workspace) -> Vec<PathBuf> {
    let known = &workspace.known;
    let mut found = Vec::new();
    for directory in workspace.host.program_directories() {
        let holds_programs = known.program_directories.iter().any(|name| directory.ends_with(name));
        let in_system = ["/usr", "/bin", "/sbin"].iter().any(|system| directory.starts_with(system));
        if !holds_programs || is_windows_drive(&directory) || (in_system && !directory.is_symlink()) {
            continue;
        }
        // ~/bin has no prefix of its own: ~/lib may be anything.
        let home =
            |prefix: &&Path| *prefix == workspace.host.home.path || *prefix == workspace.host.home_variable;
        if let Some(prefix) = directory.parent().filter(|prefix| !in_system && !home(prefix)) {
            let more = known
                .beside_programs_if
                .iter()
                .filter(|(marker, _)| prefix.join(marker).exists())
                .flat_map(|(_, more)| more);
            found.extend(known.beside_programs.iter().chain(more).map(|name| prefix.join(name)));
        }
        found.push(directory);
    }
    found
}

/// WSL puts Windows' programs on `PATH`, under `/mnt/c`. They would run outside the boundary.
fn is_windows_drive(path: &Path) -> bool {
    let first = path.strip_prefix("/mnt").ok().and_then(|below| below.components().next());
    matches!(first, Some(Component::Normal(drive)) if drive.len() == 1)
}

//! The project in a run: how it is mounted, and the guards that its survey calls for.

use std::path::{Path, PathBuf};

use caisson_journal::{Event, RunId};
use caisson_policy::{ChangesMode, LayerName, PathPattern, Policy, Ruled};
use caisson_project::{Changes, Generated, OutsideGit, Pattern, Scope, Survey, shell_word};
use caisson_sandbox::{Access, Kind};

use super::tree::{Tree, Whose, Wishes};
use crate::resolve::{existing, resolve};
use crate::{Error, PathProblem, Workspace};

/// What the survey needs to know of the user's own git config.
#[derive(Debug, Default)]
pub(super) struct UsersGit {
    pub hooks_path: PathBuf,
    pub files: Vec<PathBuf>,
}

/// Paths in the project that Caisson guards for reasons of its own.
#[derive(Debug, Default)]
pub(super) struct OwnPaths {
    pub hidden: Vec<PathBuf>,
    pub protected: Vec<PathBuf>,
}

impl OwnPaths {
    pub(super) fn add_to(self, scope: &mut Scope) {
        scope.hide.extend(self.hidden.iter().map(|path| Pattern::exactly(path)));
        scope.protect.extend(self.protected.iter().map(|path| Pattern::exactly(path)));
    }
}

/// Grants the git directory of a linked work tree or a submodule.
pub(super) fn add_outside_git(
    workspace: &Workspace,
    wishes: &mut Wishes,
    notices: &mut Vec<Event>,
) -> Option<OutsideGit> {
    match caisson_project::outside_git(&workspace.project)? {
        Ok(git) => {
            wishes.bind(&existing(&git.common)?, Access::Write, Whose::User, "the project's git directory");
            Some(git)
        }
        Err(stranger) => {
            let message = format!(
                ".git leads to {}, which does not point back to this work tree, so git will not work inside",
                stranger.display()
            );
            let hint = format!(
                "if it is this project's, run `git worktree repair`, or `git config core.worktree {}`",
                shell_word(&workspace.project)
            );
            notices.push(Event::notice(message, hint));
            None
        }
    }
}

/// A rule that covers nothing, where the user plainly meant something.
pub(super) fn check_patterns(
    workspace: &Workspace,
    policy: &Policy,
    notices: &mut Vec<Event>,
) -> Result<(), Error> {
    let rules = &policy.rules;
    for (rule, is_hide) in
        rules.hide.iter().map(|rule| (rule, true)).chain(rules.protect.iter().map(|rule| (rule, false)))
    {
        let start = workspace.expand(rule.value.start());
        let is_kernels = |path: &Path| ["/proc", "/sys"].iter().any(|top| path.starts_with(top));
        if is_hide && (is_kernels(&start) || resolve(&start).is_ok_and(|found| is_kernels(&found.path))) {
            return Err(PathProblem::KernelsOwn.at(&start, Some(&rule.origin)));
        }
        if start.symlink_metadata().is_ok() {
            continue;
        }
        if start.strip_prefix("/").is_ok_and(|below| workspace.project.join(below).exists()) {
            return Err(PathProblem::LeadingSlash.at(&start, Some(&rule.origin)));
        }
        if is_hide && rule.origin.layer == LayerName::Flags {
            notices.push(Event::notice(
                format!("there is no {} to hide", start.display()),
                "a flag's path starts at the current directory",
            ));
        }
    }
    Ok(())
}

/// Each holds both as it is spelt and where its links lead. Without `follows_links`, a link in the project does
/// not count.
pub(crate) fn patterns<'a>(
    workspace: &Workspace,
    written: impl IntoIterator<Item = &'a PathPattern>,
    follows_links: bool,
) -> Vec<Pattern> {
    let mut patterns = Vec::new();
    for pattern in written {
        let spelt = workspace.expand(pattern.start());
        let found = resolve(&spelt).ok().filter(|found| {
            follows_links || found.links.iter().all(|link| !link.path.starts_with(&workspace.project))
        });
        let is_plain = !spelt.iter().any(|name| name == "..");
        let starts = [found.map(|found| found.path), Some(spelt.components().collect()).filter(|_| is_plain)];
        patterns.extend(
            starts.into_iter().flatten().map(|start| Pattern { start, rest: pattern.rest().to_owned() }),
        );
    }
    patterns.dedup();
    patterns
}

pub(super) fn scope(workspace: &Workspace, policy: &Policy, outside_git: Option<OutsideGit>) -> Scope {
    let patterns = |rules: &[Ruled<PathPattern>], follows_links| {
        patterns(workspace, rules.iter().map(|rule| &rule.value), follows_links)
    };
    let rules = &policy.rules;
    Scope {
        project: workspace.project.clone(),
        outside_git,
        home: workspace.host.home.path.clone(),
        state: workspace.state.directory.path.clone(),
        hooks_path: PathBuf::new(),
        hide: patterns(&rules.hide, true),
        protect: patterns(&rules.protect, true),
        // A link that a run made must not choose what is lifted.
        reveal: patterns(&rules.reveal, false),
        unprotect: patterns(&rules.unprotect, false),
    }
}

/// Whatever grants them, the areas of a staged run are overlays, and with `none` they are read-only.
pub(super) fn mount_areas(
    workspace: &Workspace,
    scope: &Scope,
    mode: ChangesMode,
    changes: &Path,
    tree: &mut Tree,
) {
    let areas: Vec<_> = scope.areas().enumerate().filter(|_| mode != ChangesMode::Live).collect();
    // The project may be in its git directory.
    for (number, area) in areas.into_iter().rev() {
        let owner = existing(area)
            .and_then(|found| super::tree::owner(&found))
            .filter(|_| workspace.host.identity.stand_in.is_some());
        let kind = match mode {
            ChangesMode::Staged => Kind::Overlay {
                owner,
                stage: Changes::stage(changes, number),
                stage_owner: workspace.state_owner(),
            },
            _ => Kind::Bind { source: area.to_owned(), access: Access::Read, owner },
        };
        tree.replace(area, kind, if number == 0 { "project" } else { "the project's git directory" });
    }
}

/// Returns the survey, and the earlier runs that are over and still open.
pub(super) fn survey(
    workspace: &Workspace,
    mut scope: Scope,
    mode: ChangesMode,
    users_git: UsersGit,
    changes: &Path,
    tree: &mut Tree,
) -> Result<(Survey, Vec<RunId>), Error> {
    scope.hooks_path = users_git.hooks_path;
    let others: Vec<_> =
        tree.host_trees().filter(|top| scope.areas().all(|area| !top.starts_with(area))).collect();
    for Pattern { start, rest } in
        scope.protect.iter().filter(|it| scope.areas().all(|area| !it.start.starts_with(area)))
    {
        let is_writable = tree.is_writable(start)
            || others.iter().any(|top| top.starts_with(start) && tree.is_writable(top));
        if is_writable && (existing(start).is_none() || !["", "**"].iter().any(|whole| rest == *whole)) {
            return Err(PathProblem::Unwatched.at(&start.join(rest).components().collect::<PathBuf>(), None));
        }
    }
    let (memory, mut crashed, mut over) =
        (workspace.state.memory(&workspace.project), Vec::new(), Vec::new());
    for run in memory.open_runs() {
        match workspace.changes_of(&run) {
            Ok(Some(changes)) if changes.is_running() => continue,
            // It may have ended well since it was listed.
            Ok(Some(changes)) if changes.is_unclosed(&run) => crashed.push((run.clone(), changes)),
            Ok(_) | Err(_) => {}
        }
        over.push(run);
    }
    let survey = Survey::take(scope, mode, memory, others, &users_git.files, &crashed)?;
    for (path, generated) in &survey.generated {
        let kind = match generated {
            Generated::File(content) => Kind::File { content: content.clone() },
            Generated::Link(target) => Kind::Link { target: target.clone() },
        };
        tree.add_file(path.clone(), kind, "generated");
    }
    if survey.needs_copies() {
        tree.add_file(
            Survey::COPIES.into(),
            own_directory(workspace, Changes::copies(changes)),
            "private git config",
        );
    }
    Ok((survey, over))
}

/// A directory in Caisson's state that the run may write.
pub(super) fn own_directory(workspace: &Workspace, source: PathBuf) -> Kind {
    Kind::Bind { source, access: Access::Write, owner: workspace.state_owner() }
}

//! The trees that a run has, before anything in them is guarded or generated.

use std::path::PathBuf;

use caisson_journal::Event;
use caisson_project::OutsideGit;
use caisson_sandbox::Access;

use super::tree::{Tree, Wishes};
use super::{agent_directories, base, exceptions, grants, project, toolchains};
use crate::layers::Loaded;
use crate::resolve::Resolved;
use crate::{Error, Workspace};

pub(super) struct Layout {
    pub tree: Tree,
    pub granted: Vec<(PathBuf, Access)>,
    /// For a run that has no project.
    pub unreadable: Option<Vec<Resolved>>,
    pub outside_git: Option<OutsideGit>,
    pub kept_home: Option<PathBuf>,
    pub agent_directories: agent_directories::Shown,
}

impl Layout {
    pub(super) fn plan(
        workspace: &Workspace,
        loaded: &Loaded,
        notices: &mut Vec<Event>,
    ) -> Result<Self, Error> {
        let (policy, standalone) = (&loaded.policy, loaded.standalone.as_ref());
        let mut wishes = Wishes::new(workspace.host.identity.stand_in.is_some());
        base::add(workspace, &mut wishes);
        let mut granted = Vec::new();
        if standalone.is_none() {
            workspace.require_project()?;
            toolchains::add(workspace, policy, &mut wishes, notices);
            granted.push(grants::add_project(workspace, &mut wishes)?);
        }
        granted.extend(grants::add(workspace, policy, &mut wishes)?);
        let unreadable =
            standalone.map(|it| exceptions::empty_directories(workspace, it, &mut wishes)).transpose()?;
        let outside_git = project::add_outside_git(workspace, &mut wishes, notices);
        granted.extend(outside_git.iter().map(|git| (git.common.clone(), Access::Write)));
        let home = &workspace.host.home.path;
        let real_home_granted =
            standalone.is_some() || granted.iter().any(|(path, _)| home.starts_with(path));
        let kept_home = if real_home_granted { None } else { base::add_home(workspace, policy, &mut wishes) };
        let agent_directories = agent_directories::add(workspace, policy, &mut wishes, notices)?;
        Ok(Self { tree: wishes.settle(), granted, unreadable, outside_git, kept_home, agent_directories })
    }
}

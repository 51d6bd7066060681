//! A plan for a run without namespaces. What would be a mount of the host's becomes a rule, and what would be the
//! run's own becomes an entry in its room or its home.

mod program;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use std::path::{Path, PathBuf};

use caisson_journal::Event;
use caisson_policy::ChangesMode;
use caisson_project::{ProjectCopy, StandIn, sha256};
use caisson_sandbox::{Access, Kind, Mount, Plan, RESOLVER_FILES, Room};

use super::generated::{DIRECTORY, REASON};
use super::{SETTINGS, View};
use crate::places::Places;
use crate::resolve::existing;
use crate::state::{failed, private_directory};
use crate::{Error, Workspace};

const KERNELS_OWN: [&str; 3] = ["/proc", "/sys", "/dev"];
/// In the room, the home or a link to it, so that the path of a socket below `$HOME` fits an address.
const SHORT_HOME: &str = "h";
const MAX_SIBLINGS: usize = 1000;

#[derive(Debug)]
pub(crate) struct Unmounted {
    pub places: Places,
    pub copy: Option<ProjectCopy>,
    /// Each room has its own, since the links in it lead into the room.
    kept_home: Option<PathBuf>,
    links_in_home: BTreeSet<PathBuf>,
    /// Each file that the run may write and has a link to in its home, and that link.
    linked_files: Vec<(PathBuf, PathBuf)>,
}

struct Translator<'a> {
    workspace: &'a Workspace,
    planned: &'a [Mount],
    areas: Vec<&'a Path>,
    room: &'a Path,
    result: Unmounted,
    mounts: Vec<Mount>,
}

impl View {
    /// Rewrites `plan` for the room of this number. It changes nothing on disk.
    pub(crate) fn unmount(
        &self,
        workspace: &Workspace,
        mode: ChangesMode,
        plan: &mut Plan,
        number: usize,
    ) -> Result<Unmounted, Error> {
        let (room, planned) =
            (workspace.state.room(&workspace.project, number), std::mem::take(&mut plan.mounts));
        let is_guard = |it: &&Mount| {
            matches!(it.kind, Kind::Hide | Kind::Alias { .. }) && self.scope.area_of(&it.path).is_some()
        };
        let hidden: Vec<_> = planned.iter().filter(is_guard).collect();
        if let Some(hidden) = hidden.iter().find(|it| mode == ChangesMode::Live && it.kind == Kind::Hide) {
            let message = format!(
                "{} cannot be hidden in a live run without namespaces: {}",
                hidden.path.display(),
                hidden.reason
            );
            return Err(Error::refused(message, "add --staged"));
        }
        let needs_copy = mode == ChangesMode::Staged || (mode == ChangesMode::None && !hidden.is_empty());
        let result = Unmounted {
            places: Places::default(),
            copy: needs_copy.then(|| ProjectCopy { root: room.join("copy"), ..ProjectCopy::default() }),
            kept_home: self.kept_home.as_ref().map(|home| with_ending(home, &format!("@{number}"))),
            links_in_home: BTreeSet::new(),
            linked_files: Vec::new(),
        };
        let mut translator = Translator {
            workspace,
            planned: &planned,
            areas: self.scope.areas().collect(),
            room: &room,
            result,
            mounts: Vec::new(),
        };
        translator.result.places.set("/".as_ref(), &room);
        translator.grant(&room, Access::Read, "the run's own");

        for mount in planned.iter().filter(|it| !is_of_no_use(it, &planned)) {
            match self.scope.area_of(&mount.path) {
                Some(area) => translator.add_in_project(mount, area, mode),
                None => translator.add(mount),
            }
        }
        translator.hide_resolver_files();
        translator.forget_old_links();
        translator.move_program(&mut plan.program, &self.stores);
        let Translator { result, mounts, .. } = translator;
        (plan.mounts, plan.room) =
            (mounts, Some(Room { top: workspace.state.directory.path.clone(), root: room }));
        Ok(result)
    }
}

impl Unmounted {
    /// For when the run is over. A program that saves by renaming has replaced the link, and not the file.
    pub(crate) fn stray_edits(&self) -> impl Iterator<Item = Event> {
        self.linked_files.iter().filter(|it| it.1.symlink_metadata().is_ok_and(|it| it.is_file())).map(
            |(file, link)| {
                let message =
                    format!("the run saved {} in its private home, and yours is unchanged", file.display());
                Event::notice(
                    message,
                    format!("its version is {}; grant the directory to allow this", link.display()),
                )
            },
        )
    }

    /// Makes the home, and notes the links that this run puts in it.
    pub(crate) fn commit(&self) -> Result<(), Error> {
        let Some(home) = &self.kept_home else { return Ok(()) };
        private_directory(home)?;
        let (file, links) =
            (list_of_links(home), self.links_in_home.iter().map(|it| it.as_os_str().as_bytes()));
        let list = links.collect::<Vec<_>>().join(&0);
        if std::fs::read(&file).is_ok_and(|old| old == list) {
            Ok(())
        } else {
            std::fs::write(&file, list).map_err(failed(&file))
        }
    }
}

impl Translator<'_> {
    fn add(&mut self, Mount { path, kind, reason, .. }: &Mount) {
        let real = self.result.places.real(path);
        let is_hosts = !real.starts_with(self.room) && !self.is_in_kept_home(&real);
        let is_kernels = KERNELS_OWN.iter().any(|top| path.starts_with(top))
            && !path.starts_with(&self.workspace.host.home.path);
        match kind {
            Kind::Proc | Kind::Sys => self.show(path, path, Access::Read, reason),
            Kind::Terminals => existing("/dev/ptmx".as_ref())
                .iter()
                .for_each(|it| self.grant(&it.path, Access::Device, reason)),
            Kind::Bind { source, access, .. } if source == path => {
                let is_below = |guard: Kind| {
                    self.planned.iter().any(|it| it.kind == guard && path.starts_with(&it.path))
                };
                if !is_below(Kind::Hide) {
                    let access =
                        if *access == Access::Write && is_below(Kind::Seal) { Access::Read } else { *access };
                    if access == Access::Write && self.is_in_kept_home(&real) && path.is_file() {
                        self.result.linked_files.push((path.clone(), real));
                    }
                    self.show(path, path, access, reason);
                    if !["system", "toolchain", SETTINGS].contains(&reason.as_str()) {
                        self.link_beside_copy(path, reason);
                    }
                }
            }
            Kind::Bind { .. } if *path == self.workspace.host.home.path => {
                if let Some(home) = self.result.kept_home.clone() {
                    self.show(path, &home, Access::Write, reason);
                    self.make(&self.room.join(SHORT_HOME), Kind::Link { target: home }, reason);
                }
            }
            Kind::Bind { source, access, .. } => {
                self.link(path, source, reason);
                self.grant(source, *access, reason);
            }
            _ if is_kernels && !is_hosts => self.result.places.set(path, path),
            Kind::Temporary { .. } if !is_hosts => {
                let is_in_home = self.is_in_kept_home(&real);
                let own = if is_in_home {
                    self.room.join(format!("h-{}", &sha256(path.as_os_str().as_bytes())[..8]))
                } else {
                    real.clone()
                };
                self.make(&own, kind.clone(), reason);
                if is_in_home {
                    self.link(path, &own, reason);
                }
                self.result.places.set(path, &own);
            }
            // Below a path that stays the host's, such as a home in /dev/shm.
            Kind::Temporary { .. } => {
                self.except(&real, Kind::Hide, reason);
                if *path == self.workspace.host.home.path {
                    let own = self.room.join(SHORT_HOME);
                    self.make(&own, kind.clone(), reason);
                    self.result.places.set(path, &own);
                }
            }
            Kind::Link { target } if !is_hosts => {
                self.link(
                    path,
                    &if target.is_absolute() { self.result.places.real(target) } else { target.clone() },
                    reason,
                );
                if path.is_symlink() && !path.starts_with(&self.workspace.host.home.path) {
                    self.result.places.set(path, path);
                }
            }
            Kind::File { content } => self.make(&real, Kind::File { content: self.moved(content) }, reason),
            Kind::Placeholder { content } => {
                self.make(&real, Kind::Placeholder { content: self.moved(content) }, reason)
            }
            Kind::Late | Kind::Gone => self.make(&real, kind.clone(), reason),
            Kind::Alias { of } if !is_hosts => self.link(path, &self.result.places.real(of), reason),
            // The host's own is public, and a variable names the run's.
            Kind::Alias { .. } if reason == REASON => {}
            Kind::Alias { .. } | Kind::Hide if is_hosts && !path.starts_with("/proc") => {
                self.except(&real, Kind::Hide, reason)
            }
            Kind::Seal if self.result.places.nearest(path).is_some_and(|it| it.0 == path) && !is_hosts => {
                self.except(&real, Kind::Seal, reason)
            }
            Kind::Seal if is_hosts && !path.starts_with("/proc") => self.except(&real, Kind::Seal, reason),
            _ => {}
        }
    }

    fn add_in_project(&mut self, mount: &Mount, area: &Path, mode: ChangesMode) {
        let (Mount { path, kind, reason, .. }, is_area) = (mount, mount.path == area);
        let access = if mode == ChangesMode::None { Access::Read } else { Access::Write };
        let stand_in = match kind {
            Kind::Bind { access: Access::Socket, .. } => return self.grant(path, Access::Socket, reason),
            Kind::Bind { .. } | Kind::Overlay { .. } if is_area => {
                let Some(copy) = self.result.copy.as_ref().map(|copy| copy.place(path)) else {
                    (mode == ChangesMode::None).then(|| self.except(path, Kind::Seal, reason));
                    return self.show(path, path, access, reason);
                };
                self.except(path, Kind::Hide, "the run has a copy");
                self.make(&copy, Kind::Temporary { mode: 0o700 }, reason);
                (mode == ChangesMode::None).then(|| self.except(&copy, Kind::Seal, reason));
                return self.point(path, &copy, reason);
            }
            Kind::Seal if mode == ChangesMode::Staged => StandIn::Same,
            Kind::Hide => StandIn::Blank,
            Kind::Alias { of } => match self.planned.iter().find(|it| it.path == *of).map(|it| &it.kind) {
                Some(Kind::File { content }) => StandIn::File(content.clone()),
                Some(Kind::Link { target }) => {
                    StandIn::Link(self.room.join(target.strip_prefix("/").unwrap_or(target)))
                }
                _ => StandIn::Blank,
            },
            _ => return,
        };
        self.result
            .copy
            .iter_mut()
            .for_each(|copy| drop(copy.stand_ins.insert(path.clone(), stand_in.clone())));
    }

    fn hide_resolver_files(&mut self) {
        for file in RESOLVER_FILES.iter().filter_map(|path| existing(path.as_ref())) {
            self.except(&file.path, Kind::Hide, "names are the gateway's to answer");
        }
    }

    /// Those of the last run that had this home lead into a room that has been emptied.
    fn forget_old_links(&mut self) {
        let list = self
            .result
            .kept_home
            .as_deref()
            .and_then(|home| std::fs::read(list_of_links(home)).ok())
            .unwrap_or_default();
        let old = list.split(|byte| *byte == 0).map(|path| Path::new(OsStr::from_bytes(path)));
        let stale = old.filter(|path| {
            self.is_in_kept_home(path) && !self.result.links_in_home.contains(*path) && path.is_symlink()
        });
        let gone: Vec<_> = stale
            .map(|path| Mount {
                path: path.into(),
                kind: Kind::Gone,
                on_private: true,
                reason: "an earlier run's link".into(),
            })
            .collect();
        self.mounts.splice(..0, gone);
    }

    fn show(&mut self, path: &Path, real: &Path, access: Access, reason: &str) {
        self.point(path, real, reason);
        self.grant(real, access, reason);
    }

    /// Tools find what is in the home by way of `$HOME`, so there it gets a link.
    fn point(&mut self, path: &Path, real: &Path, reason: &str) {
        let home = &self.workspace.host.home.path;
        if path.starts_with(home)
            && path != home
            && self.result.places.nearest(path).is_some_and(|it| it.0 != it.1)
        {
            self.link(path, real, reason);
        }
        self.result.places.set(path, real);
    }

    /// So that `../other` leads to a grant from the copy too.
    fn link_beside_copy(&mut self, path: &Path, reason: &str) {
        let Some(place) = self.result.copy.as_ref().map(|copy| copy.place(path)) else { return };
        let is_linked = |it: &Mount| matches!(it.kind, Kind::Link { .. }) && place.starts_with(&it.path);
        if self.areas.iter().all(|area| !area.starts_with(path)) {
            if !self.mounts.iter().any(is_linked) {
                self.make(&place, Kind::Link { target: path.into() }, reason);
            }
        } else if !self.areas.contains(&path) {
            let entries = std::fs::read_dir(path).into_iter().flatten().flatten().take(MAX_SIBLINGS);
            entries.for_each(|entry| self.link_beside_copy(&entry.path(), reason));
        }
    }

    /// A setting that an earlier run left in its place goes. Anything else is renamed.
    fn link(&mut self, path: &Path, target: &Path, reason: &str) {
        let real = self.result.places.real(path);
        if self.is_in_kept_home(&real) {
            if reason == SETTINGS && real.symlink_metadata().is_ok_and(|it| it.is_file()) {
                self.make(&real, Kind::Gone, reason);
            }
            self.result.links_in_home.insert(real.clone());
        }
        if self.is_in_kept_home(&real)
            || (real.starts_with(self.room) && !real.starts_with(self.room.join("copy")))
        {
            self.make(&real, Kind::Link { target: target.into() }, reason);
        }
    }

    fn grant(&mut self, path: &Path, access: Access, reason: &str) {
        self.except(path, Kind::Bind { source: path.into(), access, owner: None }, reason);
    }

    fn except(&mut self, path: &Path, kind: Kind, reason: &str) {
        self.mounts.push(Mount { path: path.into(), kind, on_private: false, reason: reason.into() });
    }

    fn make(&mut self, path: &Path, kind: Kind, reason: &str) {
        self.mounts.push(Mount { path: path.into(), kind, on_private: true, reason: reason.into() });
    }

    fn is_in_kept_home(&self, real: &Path) -> bool {
        self.result.kept_home.as_ref().is_some_and(|home| real.starts_with(home))
    }
}

/// A file that only covers a public one of the system's, or a directory that no program would find.
fn is_of_no_use(mount: &Mount, planned: &[Mount]) -> bool {
    let is_its_cover = |other: &Mount| {
        other.reason == REASON && matches!(&other.kind, Kind::Alias { of } if *of == mount.path)
    };
    match mount.kind {
        Kind::File { .. } => planned.iter().any(is_its_cover),
        Kind::Temporary { .. } => ["/var/tmp", "/run"].iter().any(|it| mount.path == **it),
        Kind::Link { .. } => mount.reason == "system",
        _ => false,
    }
}

fn list_of_links(home: &Path) -> PathBuf {
    with_ending(home, ".links")
}

fn with_ending(path: &Path, ending: &str) -> PathBuf {
    [path.as_os_str(), ending.as_ref()].join("".as_ref()).into()
}

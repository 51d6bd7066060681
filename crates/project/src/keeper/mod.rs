//! Keeping a project protected while a run goes on, and at its end.

mod arrivals;
mod ending;
mod holding;
mod lost_covers;
mod pace;
mod rounds;
mod trail;
mod watch;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fmt;
use std::io::{self, PipeWriter};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use caisson_journal::{Event, RunId};
use caisson_policy::ChangesMode;

use self::arrivals::{Past, Stay};
use self::pace::Pace;
use self::trail::Trail;
use self::watch::{Interest, Watch};
use crate::disk::{Disk, Time, exact_clock, file_clock, glance, hastened_file_clock};
use crate::error::{Error, Result};
use crate::git::commits::Snapshot;
use crate::git::config::MAX_CONFIG;
use crate::git::index;
use crate::git::own_files::GitFile;
use crate::git::refs::RefFiles;
use crate::memory::Note;
use crate::survey::Purpose;
use crate::survey::walk::Visit;
use crate::{Changes, Cover, Guard, ProjectCopy, Survey};

const DISK: Disk = Disk::Insistent;
/// Of how many repositories the refs are noted at the start.
const MAX_SNAPSHOTS: usize = 64;

/// What a [`Keeper`] needs of the boundary.
pub trait Enclosure: Send {
    /// Returns once no process of the run can do anything.
    fn pause(&mut self) -> io::Result<()>;
    fn resume(&mut self);
    /// Mounts guards, and pins the directories above them.
    fn cover(&mut self, guards: Vec<Guard>) -> io::Result<()>;
    /// A path by which this process reaches a generated file.
    fn generated_file(&mut self, path: &Path) -> io::Result<PathBuf>;
    /// Takes over the last close of a descriptor, which is slow for inotify.
    fn hand_over(&mut self, descriptor: BorrowedFd<'_>);
    /// Kills the run.
    fn end(&mut self);
}

pub struct Keeper {
    run: RunId,
    survey: Survey,
    changes: Changes,
    enclosure: Box<dyn Enclosure>,
    report: Box<dyn FnMut(Event) + Send>,
    watch: Watch,
    pace: Pace,
    began: Time,
    /// Which directory each area is.
    areas: Vec<(PathBuf, Option<(u64, Time)>)>,
    phase: Phase,
    /// The number of the present walk.
    walk: u32,
    visits: VecDeque<Visit>,
    suspects: BTreeSet<PathBuf>,
    /// Covered names that have been given to another entry or to none, and how often.
    replaced: BTreeMap<PathBuf, usize>,
    trail: Trail,
    /// Entries at protected paths that are harmless as they are, and not covered.
    staying: HashMap<PathBuf, Stay>,
    /// Editor settings among them, and why they matter.
    raised: BTreeMap<PathBuf, String>,
    /// Instruction files that have been seen during the run.
    instructions: BTreeSet<PathBuf>,
    /// The files of a rebase that the user had begun.
    inherited: HashMap<PathBuf, Vec<u8>>,
    pasts: Vec<Past>,
    held: BTreeSet<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The command has not started.
    Before,
    Running,
    Paused {
        since: Instant,
    },
    Over,
}

/// A keeper at work on its own thread.
#[derive(Debug)]
pub struct Watching {
    /// Closing it stops the thread.
    stop: Option<PipeWriter>,
    thread: JoinHandle<(Keeper, Result<()>)>,
}

impl Keeper {
    /// Notes how things stand. Call it once the guards are on their way, and before the command starts.
    pub fn new(
        run: RunId,
        mut survey: Survey,
        mut changes: Changes,
        copy: Option<ProjectCopy>,
        enclosure: Box<dyn Enclosure>,
        report: Box<dyn FnMut(Event) + Send>,
    ) -> Result<Self> {
        let is_staged = survey.mode == ChangesMode::Staged;
        // A staged run must tell the user's last change before it from their first during it.
        let began = if is_staged { exact_clock() } else { file_clock() };
        let layout = &survey.rules.layout;
        let snapshot = |(work_tree, repository): (&PathBuf, &crate::git::Repository)| {
            let file = repository.git_dir.join("index");
            let index = is_staged.then(|| index::digest(Disk::Polite, &file, repository.id_length)).flatten();
            Snapshot {
                work_tree: work_tree.clone(),
                repository: repository.clone(),
                refs: RefFiles::read(repository),
                index,
            }
        };
        let snapshots: Vec<_> = layout.work_trees.iter().take(MAX_SNAPSHOTS).map(snapshot).collect();
        let transient = layout.users.iter().flat_map(|git_dir| {
            GitFile::paths_in(git_dir)
                .filter(|path| GitFile::at(git_dir, path).is_transient() && glance(path).is_some())
        });
        let inherited = transient
            .filter_map(|path| Some((path.clone(), Disk::Polite.read(&path, MAX_CONFIG).ok()??)))
            .collect();
        changes.begin(&survey, began, if is_staged { snapshots.clone() } else { Vec::new() })?;
        survey.memory.add(Note::Open(&run))?;
        copy.iter().try_for_each(|copy| changes.make_copy(copy, &survey.rules))?;
        survey.remember_finds()?;
        survey.has_started = true;
        let (visits, suspects, replaced, trail, staying, raised, instructions, held) = Default::default();
        let (watch, phase, walk, pasts) =
            (Watch::new(), Phase::Before, 1, snapshots.into_iter().map(Past::new).collect());
        let areas = survey
            .scope()
            .areas()
            .map(|area| (area.to_owned(), glance(area).map(|stat| stat.identity())))
            .collect();
        let mut keeper = Self {
            areas,
            run,
            survey,
            changes,
            enclosure,
            report,
            watch,
            pace: Pace::new(),
            began,
            phase,
            walk,
            visits,
            suspects,
            replaced,
            trail,
            staying,
            raised,
            instructions,
            inherited,
            pasts,
            held,
        };
        keeper.take_post(copy.as_ref())?;
        Ok(keeper)
    }

    fn take_post(&mut self, copy: Option<&ProjectCopy>) -> Result<()> {
        let covers: Vec<_> = self
            .survey
            .covers
            .iter()
            .map(|(path, it)| (path.clone(), it.cover.clone(), it.purpose))
            .collect();
        let parents: BTreeSet<_> = covers.iter().filter_map(|(path, ..)| path.parent()).collect();
        parents.into_iter().for_each(|parent| self.watch.add(parent, Interest::Entries));
        for (path, cover, purpose) in &covers {
            if let (Cover::With(stand_in), Purpose::Secret) = (cover, purpose) {
                if self.survey.memory.since(Note::Hidden(path)).is_none() {
                    self.survey.memory.add(Note::Hidden(path))?;
                }
                let file = match copy {
                    Some(copy) => copy.place(path),
                    None => self.enclosure.generated_file(stand_in).map_err(Error::Enclosure)?,
                };
                self.watch.add_stand_in(&file, path);
            }
            self.check_cover(path)?;
        }
        self.survey.rules.news.clear();
        for visit in std::mem::take(&mut self.survey.nearest) {
            if self.is_live_at(&visit.path)
                && self.survey.covers.get(&visit.path).is_none_or(|it| it.cover == Cover::Pin)
            {
                self.watch_directory(&visit);
            }
        }
        self.begin_walk();
        Ok(())
    }

    /// Starts the watch. The command may start once this returns.
    pub fn start(mut self) -> Result<Watching> {
        let is_staged = self.survey.mode == ChangesMode::Staged;
        while is_staged && hastened_file_clock() <= self.began && exact_clock() >= self.began {
            std::thread::sleep(Duration::from_micros(200));
        }
        self.phase = Phase::Running;
        let (stopped, stop) = io::pipe().map_err(Error::Enclosure)?;
        let keep = move || {
            let kept = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.keep(&stopped)));
            let outcome = kept.unwrap_or_else(|_| Err(broken()));
            if outcome.is_err() {
                self.enclosure.end();
            }
            (self, outcome)
        };
        let thread =
            std::thread::Builder::new().name("caisson-watch".into()).spawn(keep).map_err(Error::Enclosure)?;
        Ok(Watching { stop: Some(stop), thread })
    }

    fn is_live(&self) -> bool {
        self.survey.mode == ChangesMode::Live
    }

    /// Whether the run writes straight to `path`, and what it writes there is checked.
    fn is_live_at(&self, path: &Path) -> bool {
        self.is_live() && self.survey.rules.scope.area_of(path).is_some()
    }

    /// Everything here goes by path, so in a project that has been moved it would find nothing wrong.
    fn require_areas(&self) -> Result<()> {
        let has_moved = |(area, identity): &&(PathBuf, _)| {
            self.is_live() && glance(area).map(|stat| stat.identity()) != *identity
        };
        self.areas.iter().find(has_moved).map_or(Ok(()), |(area, _)| Err(Error::Moved(area.clone())))
    }

    fn is_paused(&self) -> bool {
        matches!(self.phase, Phase::Paused { .. })
    }

    fn pause(&mut self) -> Result<()> {
        if self.phase == Phase::Running {
            self.enclosure.pause().map_err(Error::Enclosure)?;
            // Whatever has happened up to here may be the run's doing.
            self.listen()?;
            self.phase = Phase::Paused { since: Instant::now() };
        }
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        if self.is_paused() {
            self.listen()?;
            if self.replaced.is_empty() {
                self.phase = Phase::Running;
                self.enclosure.resume();
            }
        }
        Ok(())
    }

    fn notice(&mut self, message: String, hint: impl Into<String>) {
        (self.report)(Event::notice(message, hint));
    }

    fn show(&self, path: &Path) -> String {
        self.survey.rules.scope.shorten(path).display().to_string()
    }
}

impl Watching {
    /// No process of the run may be left.
    pub fn stop(&mut self) {
        self.stop = None;
    }

    /// Stops, sweeps the project and closes the run's changes.
    pub fn finish(mut self) -> Result<()> {
        self.stop();
        let (keeper, kept) = self.thread.join().map_err(|_| broken())?;
        let ended = keeper.end();
        kept.map_err(|error| match error {
            Error::Enclosure(_) | Error::Moved(_) => error,
            other => Error::Enclosure(io::Error::other(other)),
        })
        .and(ended)
    }
}

fn broken() -> Error {
    Error::Enclosure(io::Error::other("the watch broke"))
}

impl fmt::Debug for Keeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keeper").field("run", &self.run).field("phase", &self.phase).finish_non_exhaustive()
    }
}

//! The journal of one apply. It is written before the first step, and its name says how far things are,
//! since a rename needs no space.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::change::Nature;
use super::step::{Course, Direction, State, Step, is_directory};
use super::{Changes, VERSION};
use crate::disk::{Disk, remove_tree, write_whole};
use crate::error::{At, Conflict, Error, Result};
use crate::git::refs::{HEAD, is_packed, loose};
use crate::text::StoredPath;

const APPLYING: &str = "applying.json";
const APPLIED: &str = "applied.json";
const UNDOING: &str = "undoing.json";

#[derive(Debug)]
pub(super) struct Journal {
    directory: PathBuf,
    name: &'static str,
    plan: Plan,
}

#[derive(Debug, Serialize, Deserialize)]
struct Plan {
    version: u32,
    /// The numbers of the records that it applies.
    records: Vec<usize>,
    steps: Vec<Step>,
    /// What `HEAD` is beside each index that it writes, unless it writes that too.
    #[serde(default)]
    heads: Vec<(StoredPath, String)>,
}

pub(super) fn directory_name(number: usize) -> PathBuf {
    format!("apply-{number}").into()
}

impl Changes {
    /// The oldest first. Only the last can be unfinished.
    pub(super) fn journals(&self) -> Result<Vec<Journal>> {
        let mut journals = Vec::new();
        loop {
            let directory = self.directory.join(directory_name(journals.len()));
            let Some(name) =
                [APPLYING, APPLIED, UNDOING].into_iter().find(|name| directory.join(name).exists())
            else {
                return Ok(journals);
            };
            let file = directory.join(name);
            let plan = serde_json::from_slice::<Plan>(&std::fs::read(&file).at(&file)?)
                .ok()
                .filter(|it| it.version == VERSION);
            journals.push(Journal { directory, name, plan: plan.ok_or(Error::Format(file))? });
        }
    }
}

impl Journal {
    pub(super) fn new(directory: PathBuf, records: Vec<usize>, steps: Vec<Step>) -> Self {
        let indexes = steps.iter().filter(|step| matches!(step.nature, Nature::Index(_)));
        let heads = indexes
            .map(|index| index.path.with_file_name(HEAD))
            .filter(|head| steps.iter().all(|step| step.path != *head));
        let heads = heads.filter_map(|head| Some((StoredPath(head.clone()), loose(&head)?))).collect();
        Self { directory, name: "", plan: Plan { version: VERSION, records, steps, heads } }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.name == APPLIED
    }

    pub(super) fn into_records(self) -> Vec<usize> {
        if self.is_finished() { self.plan.records } else { Vec::new() }
    }

    pub(super) fn applies(&self, record: usize) -> bool {
        self.plan.records.contains(&record)
    }

    pub(super) fn steps(&self) -> &[Step] {
        &self.plan.steps
    }

    /// Takes every step that is due. If anything is in the way, it takes none.
    pub(super) fn follow(
        &mut self,
        course: &Course<'_>,
        progress: &mut dyn FnMut(usize, usize),
    ) -> Result<()> {
        if [APPLYING, UNDOING].contains(&self.name) {
            self.plan.steps.iter().try_for_each(|step| step.tidy(course))?;
        }
        let conflicts = self.conflicts(course)?;
        if !conflicts.is_empty() {
            return Err(Error::Conflicts(conflicts));
        }
        self.become_(if course.direction == Direction::Forward { APPLYING } else { UNDOING })?;
        let steps = in_order(&self.plan.steps, course.direction);
        for (number, step) in steps.iter().enumerate() {
            progress(number, steps.len());
            step.take(course).map_err(|error| Error::Interrupted(Box::new(error)))?;
        }
        match course.direction {
            Direction::Forward => self.become_(APPLIED),
            Direction::Back => {
                Disk::Polite.remove(&self.directory.join(UNDOING)).and_then(|()| remove_tree(&self.directory))
            }
        }
    }

    fn conflicts(&self, course: &Course<'_>) -> Result<Vec<Conflict>> {
        let paths: HashSet<&Path> = self.plan.steps.iter().map(|step| &*step.path).collect();
        let is_kept = |path: &Path| !course.overwrite.iter().any(|top| path.starts_with(top));
        let switched = self
            .plan
            .heads
            .iter()
            .filter(|(head, value)| is_kept(&head.0) && loose(&head.0).as_ref() != Some(value));
        let mut conflicts: Vec<_> = switched
            .map(|(head, _)| Conflict {
                path: head.0.clone(),
                reason: "HEAD has moved since the apply".into(),
            })
            .collect();
        for step in &self.plan.steps {
            let (state, (from, to)) = (step.state(course)?, step.ends(course.direction));
            let conflict = |path, reason: &str| Conflict { path, reason: reason.to_owned() };
            let lock = step.path.with_file_name(step.draft(course));
            // A ref's file that is gone looks undone, and may only have been packed.
            if state == State::Done
                && self.is_finished()
                && step.nature == Nature::Locked
                && step.old.is_none()
                && is_kept(&step.path)
                && is_packed(&step.path)
            {
                conflicts.push(conflict(
                    step.path.clone(),
                    "git has packed it since the apply, so undo would leave it as it is",
                ));
            } else if state == State::Neither {
                conflicts.push(step.conflict(course.direction));
            } else if state == State::Due
                && step.is_under_gits_lock()
                && Disk::Insistent.stat(&lock)?.is_some()
            {
                conflicts.push(conflict(lock, "git is at work; if it is not, remove this lock"));
            } else if state == State::Due
                && from.is_some_and(is_directory)
                && to.is_some_and(|to| !is_directory(to))
            {
                let entries =
                    Disk::Insistent.list(&step.path)?.into_iter().map(|entry| step.path.join(entry.name));
                let strangers = entries.filter(|path| !paths.contains(&**path));
                conflicts.extend(
                    strangers
                        .map(|path| conflict(path, "its directory is to become a file, so move it away")),
                );
            }
        }
        Ok(conflicts)
    }

    fn become_(&mut self, name: &'static str) -> Result<()> {
        let file = self.directory.join(name);
        if self.name.is_empty() {
            write_whole(&file, &serde_json::to_vec(&self.plan).at(&file)?)?;
            File::open(&file).and_then(|written| written.sync_all()).at(&file)?;
        } else {
            std::fs::rename(self.directory.join(self.name), &file).at(&file)?;
        }
        self.name = name;
        Ok(())
    }
}

/// What goes comes first, from the inside out. Then come directories, and then files: objects before the
/// refs that need them, and the rest as the run wrote them, so that a build tool finds the same order.
fn in_order(steps: &[Step], direction: Direction) -> Vec<&Step> {
    let mut ordered: Vec<&Step> = steps.iter().collect();
    ordered.sort_by_cached_key(|step| {
        let length = step.path.as_os_str().len().cast_signed();
        match step.ends(direction).1 {
            None => (0, -length, None),
            Some(to) if is_directory(to) => (1, length, None),
            Some(to) => (2, 0, Some((step.nature, to.print.modified))),
        }
    });
    ordered
}

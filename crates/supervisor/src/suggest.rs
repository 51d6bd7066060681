//! A change to a policy file, from a run's denials.

use std::path::{Path, PathBuf};

use caisson_journal::{Event, RunId};
use caisson_policy::{Flags, Layer, LayerName, MAX_POLICY_BYTES, Suggestion};

use crate::files::{read_file, replace_file_or_make};
use crate::trust::FILE_NAME;
use crate::{Error, PathProblem, Workspace, layers};

#[derive(Debug)]
#[non_exhaustive]
pub struct Proposal {
    pub file: PathBuf,
    pub rules: Suggestion,
    /// The file's text.
    pub before: String,
    pub after: String,
    /// The reason for the run's first alarm.
    pub alarm: Option<String>,
    /// The project's file has grants that are not in force.
    pub awaits_trust: bool,
    bytes: Vec<u8>,
}

impl Workspace {
    /// The least that `file`, or else this project's own, lacks for what `run` was denied.
    pub fn suggest(&self, run: &RunId, file: Option<&Path>) -> Result<Proposal, Error> {
        if let Some((_, project, _)) =
            self.introduction(run).filter(|it| file.is_none() && it.1 != self.project.to_string_lossy())
        {
            return Err(Error::refused(
                format!("run {run} belongs to {project}"),
                "go there, or name a file with --file",
            ));
        }
        if self.store().is_tampered_with(run) {
            return Err(Error::refused(
                format!("the journal of run {run} has been tampered with"),
                format!("`caisson log {run} --verify` says where"),
            ));
        }
        let mut path = file.map_or_else(|| self.project.join(FILE_NAME), |file| self.directory.join(file));
        // This also refuses a project's file that is a link.
        let mut policy = layers::load(self, None, None, &Flags::default())?.policy;
        let job = self.introduction(run).and_then(|it| it.0).filter(|it| policy.rules.jobs.contains_key(it));
        if let Some(job) = job {
            return Err(Error::refused(
                format!("run {run} is the job {job}, which has only the rules in its own table"),
                format!("add what `caisson why` lists to `network.allow` under [jobs.{job}]"),
            ));
        }
        let mut bytes = Vec::new();
        if path.symlink_metadata().is_ok() {
            let found = self.resolve_named(&path, None)?;
            (bytes, path) =
                (read_file(&found, MAX_POLICY_BYTES).map_err(|problem| problem.at(&path, None))?, found.path);
        }
        let name = path.to_string_lossy().into_owned();
        // What the file has already counts, whether or not it is trusted yet.
        let Layer { allow, ask, private, deny, .. } = Layer::parse(LayerName::PolicyFile, &name, &bytes)?;
        let all = &mut policy.rules;
        [(&mut all.allow, allow), (&mut all.ask, ask), (&mut all.private, private), (&mut all.deny, deny)]
            .into_iter()
            .for_each(|(all, more)| all.extend(more));
        let (network, mut rules, mut alarm) = (policy.network(), Suggestion::default(), None);
        for record in self.store().records(run)? {
            match record?.event {
                Event::Denied { flag: Some(flag), .. } => rules.add(&flag, &network),
                Event::Alarm { reason, .. } => alarm = alarm.or(Some(reason)),
                _ => {}
            }
        }
        let (before, mut after, bytes) = rules.edit(&name, &bytes)?;
        if rules.is_empty() {
            after.clone_from(&before);
        }
        Ok(Proposal {
            file: path,
            rules,
            before,
            after,
            alarm,
            awaits_trust: !policy.withheld.is_empty(),
            bytes,
        })
    }
}

impl Proposal {
    /// The file is replaced whole or not at all.
    pub fn save(&self) -> Result<(), Error> {
        replace_file_or_make(&self.file, &self.bytes, 0o666)
            .map_err(|error| PathProblem::Io(error).at(&self.file, None))
    }
}

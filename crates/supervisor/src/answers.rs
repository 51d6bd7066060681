//! The questions that the user has answered with "always" in a project. They are kept as a policy file's `allow`.

use std::io;

use caisson_policy::{Layer, LayerName, Rule};

use crate::files::replace_file;
use crate::state::{failed, private_directory};
use crate::{Error, Workspace};

impl Workspace {
    pub(crate) fn answers(&self) -> Result<Option<Layer>, Error> {
        let path = self.state.answers(&self.project);
        match std::fs::read(&path) {
            // Inside a run, the state is hidden.
            Err(error)
                if [
                    io::ErrorKind::NotFound,
                    io::ErrorKind::NotADirectory,
                    io::ErrorKind::PermissionDenied,
                ]
                .contains(&error.kind()) =>
            {
                Ok(None)
            }
            bytes => Ok(Some(Layer::parse(
                LayerName::Answers,
                &path.to_string_lossy(),
                &bytes.map_err(failed(&path))?,
            )?)),
        }
    }

    pub(crate) fn remember_answer(&self, rule: &Rule) -> Result<(), Error> {
        self.change_answers(|rules| rules.extend((!rules.contains(rule)).then(|| rule.clone())))
    }

    /// Has this project's later runs ask about `rule` again. Returns whether it had been answered with "always".
    pub fn forget_answer(&self, rule: &Rule) -> Result<bool, Error> {
        let has_it = self.answers()?.is_some_and(|answers| answers.allow.iter().any(|it| it.value == *rule));
        has_it.then(|| self.change_answers(|rules| rules.retain(|it| it != rule))).transpose().map(|_| has_it)
    }

    fn change_answers(&self, change: impl FnOnce(&mut Vec<Rule>)) -> Result<(), Error> {
        let path = self.state.answers(&self.project);
        let directory = path.with_file_name("");
        private_directory(&directory)?;
        let lock = std::fs::File::open(&directory).map_err(failed(&directory))?;
        lock.lock().map_err(failed(&directory))?;
        let mut rules = self.answers()?.into_iter().flat_map(|it| it.allow).map(|it| it.value).collect();
        change(&mut rules);
        let lines: String =
            rules.iter().map(|rule| format!("    {},\n", toml::Value::from(rule.to_string()))).collect();
        let text = format!("version = 1\nnetwork.allow = [\n{lines}]\n");
        Layer::parse(LayerName::Answers, &path.to_string_lossy(), text.as_bytes())?;
        replace_file(&path, text.as_bytes()).map_err(failed(&path))
    }
}

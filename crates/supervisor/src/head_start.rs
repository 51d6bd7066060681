//! The helper, started before there is a plan. It makes its namespaces meanwhile, and ends if no plan comes.

use std::path::{Path, PathBuf};

use caisson_policy::Backend;
use caisson_sandbox::{Failure, Sandbox};

use crate::command::this_program;
use crate::{Command, Error, backends};

/// Keep it on the thread that is to supervise the run.
#[derive(Debug)]
pub struct HeadStart {
    pub(crate) helper: PathBuf,
    asked: Option<Backend>,
    /// Why this machine has no namespaces.
    pub(crate) obstacle: Option<Failure>,
    pub(crate) is_landlock: bool,
    pub(crate) sandbox: Sandbox,
}

impl HeadStart {
    /// For a command that is likely to ask for this back end. If it fails, the start tries again and says why.
    pub fn guess(asked: Option<Backend>) -> Option<Self> {
        Self::new(&this_program().ok()?, asked).ok()
    }

    pub(crate) fn for_command(command: &Command, guess: Option<Self>) -> Result<Self, Error> {
        let (helper, asked) = (command.helper.clone().map_or_else(this_program, Ok)?, command.flags.backend);
        guess
            .filter(|it| it.helper == helper && it.asked == asked)
            .map_or_else(|| Self::new(&helper, asked), Ok)
    }

    fn new(helper: &Path, asked: Option<Backend>) -> Result<Self, Error> {
        let obstacle = backends::obstacle(helper, asked);
        let is_landlock = obstacle.is_some() || asked == Some(Backend::Landlock);
        let sandbox = backends::launch(helper, is_landlock)?;
        Ok(Self { helper: helper.to_owned(), asked, obstacle, is_landlock, sandbox })
    }
}

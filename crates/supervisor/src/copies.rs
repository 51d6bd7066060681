//! Copying a settings file without its secrets.

use std::path::Path;

use caisson_journal::Event;
use caisson_policy::{Edits, Policy, SecretSource};
use caisson_secrets::Vault;
use caisson_secrets::settings::{self, Format, MAX_SETTINGS_BYTES};

use crate::edits::Editor;
use crate::files::{read_file, within};
use crate::resolve::Resolved;
use crate::{Error, Workspace};

const MAX_COPY_BYTES: usize = 4 << 20;
const MAX_LISTED: usize = 3;

/// `None` if nothing is left of it. The flag tells whether it had a secret.
type Copied = (Option<Vec<u8>>, bool);

pub(crate) struct Copier<'a> {
    pub workspace: &'a Workspace,
    pub policy: &'a Policy,
    pub vault: &'a Vault,
}

impl Copier<'_> {
    /// `path` is its name in the run.
    pub(crate) fn copy(
        &self,
        path: &Path,
        file: Option<&Resolved>,
        edits: &Edits,
        notices: &mut Vec<Event>,
    ) -> Result<Copied, Error> {
        let Some(format) = Format::of(path) else { return self.copy_text(path, file, notices) };
        let place = file.map_or(path, |file| &file.path);
        let malformed = |problem| Error::malformed(place, problem);
        let text = settings::decode(&read(place, file, MAX_SETTINGS_BYTES)?)
            .ok_or_else(|| malformed("it is not UTF-8 text".into()))?;
        let mut document = format.parse(&text).map_err(malformed)?;
        let editor = Editor { edits, vault: self.vault, project: &self.workspace.project.to_string_lossy() };
        let mut removed = editor.apply(&mut document);
        let had_secret = !removed.is_empty();
        removed.retain(|pointer| !self.is_a_source(pointer));
        notices.extend(lacking(&format!("the run's copy of {} lacks", place.display()), removed));
        let is_empty = document.as_object().is_some_and(|fields| fields.is_empty());
        let copy = within(place, MAX_COPY_BYTES, format.write(&document).map_err(malformed)?.into())?;
        Ok(((!is_empty).then_some(copy), had_secret))
    }

    /// For a file that only lies among the settings, and need not be what its name says.
    pub(crate) fn copy_leniently(
        &self,
        path: &Path,
        file: Option<&Resolved>,
        notices: &mut Vec<Event>,
    ) -> Result<Copied, Error> {
        self.copy(path, file, &Edits::default(), notices).or_else(|_| self.copy_text(path, file, notices))
    }

    fn copy_text(
        &self,
        path: &Path,
        file: Option<&Resolved>,
        notices: &mut Vec<Event>,
    ) -> Result<Copied, Error> {
        let place = file.map_or(path, |file| &file.path);
        let bytes = read(place, file, MAX_COPY_BYTES)?;
        let known = self
            .vault
            .find_in(&bytes)
            .map(|_| self.vault.needles().and_then(|it| it.replace(&bytes)).unwrap_or_default());
        let guessed = settings::redact(&String::from_utf8_lossy(known.as_deref().unwrap_or(&bytes)));
        notices.extend(
            guessed
                .as_ref()
                .and_then(|_| lacking("the run's copy of this lacks", vec![place.display().to_string()])),
        );
        let had_secret = known.is_some() || guessed.is_some();
        let copy = guessed.map(String::into_bytes).or(known.map(Into::into)).unwrap_or(bytes);
        Ok((Some(copy).filter(|it| !it.is_empty()), had_secret))
    }

    /// Then it reaches whoever needs it by another way.
    fn is_a_source(&self, pointer: &str) -> bool {
        let secrets = self.policy.rules.secrets.values().chain(&self.policy.others_secrets);
        secrets
            .flat_map(|it| it.value.sources())
            .any(|it| matches!(it, SecretSource::Field(_, field) if field == pointer))
    }
}

pub(crate) fn lacking(subject: &str, places: Vec<String>) -> Option<Event> {
    let more = if places.len() > MAX_LISTED { " and more" } else { "" };
    let message =
        format!("{subject} what looks secret: {}{more}", places[..places.len().min(MAX_LISTED)].join(", "));
    (!places.is_empty()).then(|| {
        Event::notice(message, "`caisson mcp wrap` gives a server its secrets; give others with --secret")
    })
}

fn read(place: &Path, file: Option<&Resolved>, limit: usize) -> Result<Vec<u8>, Error> {
    let bytes =
        file.map(|file| read_file(file, limit)).transpose().map_err(|problem| problem.at(place, None))?;
    within(place, limit, bytes.unwrap_or_default())
}

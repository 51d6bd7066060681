//! Reading settings by their types, and keeping track of what was left aside.

use std::cell::RefCell;
use std::collections::BTreeSet;

use caisson_secrets::settings::{self, Document, in_pointer};
use caisson_supervisor::Error;
use serde_json::Value as Json;

const MAX_REPEATED: usize = 20;

/// What there is to say of one setting.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Remark {
    pub setting: String,
    /// `FILE:LINE`.
    pub place: String,
    pub why: String,
}

#[derive(Debug)]
pub(crate) struct Reader<'a> {
    pub document: &'a Document,
    asked_for: RefCell<BTreeSet<String>>,
    /// What Caisson has no way to do.
    pub unmet: RefCell<Vec<Remark>>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(document: &'a Document) -> Self {
        Self { document, asked_for: RefCell::default(), unmet: RefCell::default() }
    }

    pub(crate) fn get(&self, at: &str) -> Option<&'a Json> {
        self.asked_for.borrow_mut().insert(at.to_owned());
        self.document.get(at)
    }

    pub(crate) fn require(&self, at: &str) -> Result<(), Error> {
        let (table, name) = at.rsplit_once('/').unwrap_or_default();
        let mut keys =
            self.document.get(table).and_then(Json::as_object).into_iter().flat_map(|it| it.keys());
        let near = keys.find(|key| *key != name && key.replace(['_', '-'], "").eq_ignore_ascii_case(name));
        let why = near.map_or("is required".into(), |key| format!("is required, and the file has {key}"));
        self.document.get(at).map(drop).ok_or_else(|| self.invalid(at, &why))
    }

    pub(crate) fn repeated_keys(&self) -> Vec<Remark> {
        let all = self.document.format.repeated_keys(&self.document.text);
        all.iter()
            .take(MAX_REPEATED)
            .map(|at| self.remark(at, "stands twice, and only the last counts"))
            .collect()
    }

    pub(crate) fn flag(&self, at: &str) -> Result<Option<bool>, Error> {
        self.typed(at, Json::as_bool, "must be true or false")
    }

    pub(crate) fn text(&self, at: &str) -> Result<Option<&'a str>, Error> {
        self.typed(
            at,
            |value| value.as_str().filter(|text| !text.is_empty()),
            "must be a string that is not empty",
        )
    }

    /// The pointer of each item of a list.
    pub(crate) fn items(&self, at: &str) -> Result<Vec<String>, Error> {
        let count = self.typed(at, Json::as_array, "must be a list")?.map_or(0, Vec::len);
        Ok((0..count).map(|index| format!("{at}/{index}")).collect())
    }

    /// Each with its pointer.
    pub(crate) fn texts(&self, at: &str) -> Result<Vec<(String, &'a str)>, Error> {
        let text = |at: String| {
            Ok((at.clone(), self.text(&at)?.ok_or_else(|| self.invalid(&at, "must be a string"))?))
        };
        self.items(at)?.into_iter().map(text).collect()
    }

    /// The names in a table, each with its pointer.
    pub(crate) fn names(&self, at: &str) -> Result<Vec<(String, &'a str)>, Error> {
        let table = self.typed(at, Json::as_object, "must be a table")?.into_iter().flatten();
        Ok(table.map(|(name, _)| (format!("{at}/{}", in_pointer(name)), name.as_str())).collect())
    }

    pub(crate) fn typed<T>(
        &self,
        at: &str,
        take: impl Fn(&'a Json) -> Option<T>,
        must: &str,
    ) -> Result<Option<T>, Error> {
        self.get(at).map(|value| take(value).ok_or_else(|| self.invalid(at, must))).transpose()
    }

    pub(crate) fn invalid(&self, at: &str, why: &str) -> Error {
        Error::refused(self.remark(at, why).to_string(), "correct it in that file")
    }

    pub(crate) fn cannot(&self, at: &str, why: impl Into<String>) {
        self.unmet.borrow_mut().push(self.remark(at, why));
    }

    /// For a setting that asks for nothing while it is absent, false or empty.
    pub(crate) fn cannot_if_set(&self, at: &str, why: &str) {
        if self
            .get(at)
            .is_some_and(|value| *value != false && value.as_array().is_none_or(|list| !list.is_empty()))
        {
            self.cannot(at, why);
        }
    }

    /// An item is named by its list and its text.
    pub(crate) fn remark(&self, at: &str, why: impl Into<String>) -> Remark {
        let item =
            at.rsplit_once('/').filter(|(list, _)| self.document.get(list).is_some_and(Json::is_array));
        let setting = match item.zip(self.document.get(at).and_then(Json::as_str)) {
            Some(((list, _), text)) => {
                format!("{} {:?}", Document::name(list), settings::redact(text).as_deref().unwrap_or(text))
            }
            None => Document::name(at),
        };
        Remark { setting, place: self.document.place(at), why: why.into() }
    }

    /// The keys of a table that nothing has asked for, neither them nor anything in them.
    pub(crate) fn unread(&self, at: &str) -> Vec<String> {
        let (asked_for, table) = (self.asked_for.borrow(), self.document.get(at).and_then(Json::as_object));
        let is_unread = |key: &String| {
            let inside = format!("{key}/");
            !asked_for.contains(key)
                && !asked_for.range(inside.clone()..).next().is_some_and(|it| it.starts_with(&inside))
        };
        table
            .into_iter()
            .flatten()
            .map(|(name, _)| format!("{at}/{}", in_pointer(name)))
            .filter(is_unread)
            .collect()
    }

    /// For a table in which a key that is not known is an error.
    pub(crate) fn refuse_unread(&self, at: &str) -> Result<(), Error> {
        self.unread(at).first().map_or(Ok(()), |key| Err(self.invalid(key, "is not a key here")))
    }
}

impl std::fmt::Display for Remark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {} {}", self.place, self.setting, self.why)
    }
}

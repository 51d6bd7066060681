//! One of an agent's settings files, loaded as the agent would load it.

use std::path::{Path, PathBuf};

use caisson_secrets::settings::{Document, Format, in_pointer};
use caisson_supervisor::{Error, PathProblem, Workspace};
use jsonc_parser::ParseOptions;
use serde_json::Value as Json;

use super::vendor::{Liberty, Scope, Vendor};

const MAX_BYTES: usize = 1 << 20;

type Test = fn(&Json) -> bool;

#[derive(Clone)]
pub(super) struct Layer {
    pub scope: Scope,
    /// As the user would write it.
    pub name: String,
    pub path: PathBuf,
    /// As it was read.
    pub before: String,
    pub text: String,
    pub content: Result<Document, Fault>,
}

#[derive(Debug, Clone)]
pub(super) enum Fault {
    Unreadable(String),
    Broken(String),
}

impl Layer {
    pub(super) fn read(
        workspace: &Workspace,
        vendor: &Vendor,
        scope: Scope,
        path: &Path,
        name: String,
    ) -> Self {
        let (path, before, content) = match workspace.read_settings(path, MAX_BYTES) {
            Ok((real, text)) => (real, text.clone(), load(vendor, path, &name, &text).map_err(Fault::Broken)),
            Err(Error::Path { problem: PathProblem::Malformed(why), .. })
                if why == caisson_supervisor::NOT_TEXT =>
            {
                (path.to_owned(), String::new(), Err(Fault::Broken(why)))
            }
            Err(error) => (path.to_owned(), String::new(), Err(Fault::Unreadable(error.to_string()))),
        };
        Self { scope, name, path, text: before.clone(), before, content }
    }

    /// `None` if the agent would not load that.
    pub(super) fn with_text(&self, vendor: &Vendor, text: String) -> Option<Self> {
        let content = Ok(load(vendor, self.name.as_ref(), &self.name, &text).ok()?);
        Some(Self { text, content, ..self.clone() })
    }

    pub(super) fn get(&self, at: &str) -> Option<&Json> {
        self.content.as_ref().ok()?.get(at)
    }

    pub(super) fn place(&self, at: &str) -> String {
        self.content.as_ref().map_or_else(|_| self.name.clone(), |document| document.place(at))
    }

    /// The tables that `pattern` stands for, each with its pointer.
    pub(super) fn tables(&self, pattern: &str) -> Vec<(String, &serde_json::Map<String, Json>)> {
        self.content.as_ref().map(|document| tables(&document.json, pattern)).unwrap_or_default()
    }
}

fn tables<'a>(json: &'a Json, pattern: &str) -> Vec<(String, &'a serde_json::Map<String, Json>)> {
    let pointers = match pattern.split_once("/*") {
        None => vec![pattern.to_owned()],
        Some((above, below)) => {
            let names =
                json.pointer(above).and_then(Json::as_object).into_iter().flat_map(|table| table.keys());
            names.map(|name| format!("{above}/{}{below}", in_pointer(name))).collect()
        }
    };
    pointers.into_iter().filter_map(|at| Some((at.clone(), json.pointer(&at)?.as_object()?))).collect()
}

/// `Err` says where it is wrong, and quotes nothing.
fn load(vendor: &Vendor, path: &Path, name: &str, text: &str) -> Result<Document, String> {
    let document = Document::parse(name.as_ref(), Format::of(path).unwrap_or(Format::Json), text)?;
    for liberty in &vendor.rejects {
        let (what, options) = match liberty {
            Liberty::ByteOrderMark if text.starts_with('\u{feff}') => {
                return Err("it has a byte-order mark: see line 1".into());
            }
            Liberty::ByteOrderMark => continue,
            Liberty::Comments => {
                ("a comment", ParseOptions { allow_comments: false, ..Format::json_options() })
            }
            Liberty::TrailingCommas => {
                ("a trailing comma", ParseOptions { allow_trailing_commas: false, ..Format::json_options() })
            }
        };
        jsonc_parser::parse_to_value(&document.text, &options)
            .map_err(|error| format!("it has {what}: see line {}", error.line_display()))?;
    }
    let wrong = |at: &str, kind: &str| {
        format!(
            "{} is not {kind}: see line {}",
            Document::name(at),
            document.format.line(&document.text, at).unwrap_or(1)
        )
    };
    if let Some((at, _)) = vendor
        .choices
        .iter()
        .find(|(at, choices)| document.get(at).is_some_and(|value| !choices.contains(value)))
    {
        return Err(wrong(at, "one of its values"));
    }
    for (pattern, keys) in &vendor.keys {
        let kinds: [(_, Test, _); 4] = [
            (&keys.flags, Json::is_boolean, "true or false"),
            (
                &keys.lists,
                |it| it.as_array().is_some_and(|list| list.iter().all(|it| it.is_string() || it.is_object())),
                "a list of the right kind",
            ),
            (&keys.texts, Json::is_string, "a string"),
            (&keys.tables, Json::is_object, "a table"),
        ];
        for (at, table) in tables(&document.json, pattern) {
            for (names, is_right, kind) in kinds {
                if let Some(name) =
                    names.iter().find(|name| table.get(*name).is_some_and(|value| !is_right(value)))
                {
                    return Err(wrong(&format!("{at}/{name}"), kind));
                }
            }
        }
    }
    Ok(document)
}

/// It may hold secrets.
impl std::fmt::Debug for Layer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Layer").field("name", &self.name).finish_non_exhaustive()
    }
}

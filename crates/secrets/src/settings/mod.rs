//! Other programs' settings files, which may hold secrets among the rest.

mod assignments;
mod cleaning;
mod document;
mod looks;
mod spans;

use std::path::Path;

use serde_json::Value as Json;

pub use self::assignments::{Assignment, assignments};
pub use self::cleaning::clean;
pub use self::document::Document;
pub use self::looks::{has_secret_words, is_a_reference, is_secret, is_secret_name, redact};

pub use self::spans::{Span, line_at};
use crate::Fault;

/// An agent's file of state can hold years of history.
pub const MAX_SETTINGS_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// With comments and trailing commas.
    Json,
    Toml,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "json" | "jsonc" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            _ => None,
        }
    }

    /// An empty file is an empty table. `Err` says where it is wrong, and quotes nothing.
    pub fn parse(self, text: &str) -> Result<Json, String> {
        let parsed = match self {
            Self::Json => jsonc_parser::parse_to_serde_value::<Option<Json>>(text, &Self::json_options())
                .map_err(|error| {
                    format!(
                        "it is not JSON: see line {}, column {}: {}",
                        error.line_display(),
                        error.column_display(),
                        error.kind()
                    )
                })?,
            Self::Toml => toml::from_str(text).map_err(|error| {
                format!("it is not TOML: see line {}", line_at(text, error.span().unwrap_or_default().start))
            })?,
        };
        Some(parsed.unwrap_or_else(|| Json::Object(Default::default())))
            .filter(Json::is_object)
            .ok_or_else(|| "it is not a table of settings".into())
    }

    pub fn write(self, settings: &Json) -> Result<String, String> {
        match self {
            Self::Json => Ok(format!("{settings:#}\n")),
            Self::Toml => {
                // By way of a table, which knows a date again.
                let table = serde_json::from_value::<toml::Table>(settings.clone());
                table.map(|it| it.to_string()).map_err(|_| "it has a value that TOML cannot hold".into())
            }
        }
    }

    /// No more than the agents take: the parser's defaults would let a missing comma pass.
    pub fn json_options() -> jsonc_parser::ParseOptions {
        jsonc_parser::ParseOptions {
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            ..Default::default()
        }
    }
}

/// UTF-8, with or without a byte-order mark, or what `>` writes in Windows PowerShell.
pub fn decode(bytes: &[u8]) -> Option<String> {
    caisson_policy::text_of(bytes).ok().map(Into::into)
}

/// For a file in which a comment in another encoding does no harm.
pub fn decode_lossy(bytes: &[u8]) -> String {
    decode(bytes).unwrap_or_else(|| String::from_utf8_lossy(bytes).into())
}

/// `changed`, with the byte-order mark and the line ends that `original` has.
pub fn in_style_of(original: &str, changed: &str) -> String {
    let mark = &original[..original.len() - original.trim_start_matches('\u{feff}').len()];
    match original.contains("\r\n") && !original.replace("\r\n", "").contains('\n') {
        true => format!("{mark}{}", changed.replace("\r\n", "\n").replace('\n', "\r\n")),
        false => format!("{mark}{changed}"),
    }
}

/// The names in a JSON pointer.
pub fn names_in(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|name| name.replace("~1", "/").replace("~0", "~")).collect()
}

/// A name as a JSON pointer has it.
pub fn in_pointer(name: &str) -> String {
    name.replace('~', "~0").replace('/', "~1")
}

/// The user and the password in a URL, as they are written.
pub fn user_in(url: &str) -> Option<(&str, &str)> {
    let (user, _) = url.split_once("://")?.1.split(['/', '?', '#', ' ']).next()?.rsplit_once('@')?;
    Some(user.split_once(':').unwrap_or((user, "")))
}

/// Of what follows a URL's scheme: the host with its port, and the path. The user and the query are left out.
pub fn authority_and_path(after_scheme: &str) -> (&str, &str) {
    let rest = after_scheme.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (authority.rsplit('@').next().unwrap_or_default(), path)
}

/// The text of a field. Of a URL that has a password, it is the password.
pub(crate) fn field(path: &Path, text: &str, field: &str) -> Result<Option<String>, Fault> {
    fn find<'a>(json: &'a Json, names: &[String]) -> Option<&'a str> {
        match names {
            [] => json.as_str(),
            [any, rest @ ..] if any == "*" => json.as_object()?.values().find_map(|inner| find(inner, rest)),
            [name, rest @ ..] => find(json.get(name)?, rest),
        }
    }
    let found = match Format::of(path) {
        Some(format) => {
            let names = if field.starts_with('/') { names_in(field) } else { vec![field.to_owned()] };
            let parsed = format.parse(text).map_err(|problem| Fault::shape(problem, "correct the file"))?;
            find(&parsed, &names).map(str::to_owned)
        }
        None => match Assignment::all_in(text).filter(|it| it.key == field).last() {
            Some(Assignment { doubt: Some(doubt), offset, .. }) => {
                return Err(Fault::Unclear(format!(
                    "{}:{}: {field} {doubt}",
                    path.display(),
                    line_at(text, offset)
                )));
            }
            found => found.map(|it| it.value.to_owned()),
        },
    };
    Ok(found.map(|value| match user_in(&value) {
        Some((_, password)) if !password.is_empty() => {
            percent_encoding::percent_decode_str(password).decode_utf8_lossy().into_owned()
        }
        _ => value,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_as_people_write_it() {
        for (name, text, key) in [
            ("a.json", "// note\n{\"x\": {\"h\": {\"t\": \"made-up\",},},}", "/x/*/t"),
            ("a.toml", "['a/b']\nt = 'made-up'", "/a~1b/t"),
            (".env", "# K=no\r\nK=old\r\nexport K = \"made-up\" # note\r\n", "K"),
            (".npmrc", "//r.test/:_authToken=made-up", "//r.test/:_authToken"),
            ("pip.conf", "[global]\nindex-url = https://me:made%2Dup@r.test/simple", "index-url"),
        ] {
            assert_eq!(field(name.as_ref(), text, key).unwrap().as_deref(), Some("made-up"), "{name}");
            assert_eq!(field(name.as_ref(), text, "other").unwrap(), None);
        }
    }

    #[test]
    fn an_error_gives_the_line_and_quotes_nothing() {
        assert_eq!(
            Format::Json.parse("{\n\"a\": made-up}"),
            Err("it is not JSON: see line 2, column 6: Unexpected token".into())
        );
        assert_eq!(Format::Toml.parse("\na = made-up"), Err("it is not TOML: see line 2".into()));
        assert!(Format::Json.parse(&"[".repeat(100_000)).is_err());
    }
}

//! Where a setting stands in its file.

use std::collections::HashSet;
use std::ops::Range;

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use toml::de::{DeTable, DeValue};

use super::{Format, in_pointer, names_in};

/// Byte offsets into a file's text. An item of a list is its own key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span {
    pub key: Range<usize>,
    pub value: Range<usize>,
}

impl Format {
    /// Of a key that stands twice it gives the last, which is the one that counts.
    pub fn span(self, text: &str, pointer: &str) -> Option<Span> {
        match self {
            Self::Json => {
                let tree =
                    jsonc_parser::parse_to_ast(text, &Default::default(), &Self::json_options()).ok()?;
                in_json(&tree.value?, &names_in(pointer))
            }
            Self::Toml => {
                in_toml(&DeValue::Table(DeTable::parse(text).ok()?.into_inner()), &names_in(pointer))
            }
        }
    }

    /// The pointer of each key that stands twice in its table. TOML allows none.
    pub fn repeated_keys(self, text: &str) -> Vec<String> {
        let tree = jsonc_parser::parse_to_ast(text, &Default::default(), &Self::json_options());
        tree.ok().and_then(|it| it.value).map(|top| repeated_in(&top, "")).unwrap_or_default()
    }

    /// The line of a setting, or of the nearest table around it that is there.
    pub fn line(self, text: &str, pointer: &str) -> Option<usize> {
        let mut around = std::iter::successors(Some(pointer), |it| Some(it.rsplit_once('/')?.0));
        Some(line_at(text, around.find_map(|pointer| self.span(text, pointer))?.key.start))
    }
}

pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

fn repeated_in(value: &Value<'_>, at: &str) -> Vec<String> {
    let (mut seen, mut repeated) = (HashSet::new(), Vec::new());
    for property in value.as_object().into_iter().flat_map(|it| &it.properties) {
        let pointer = format!("{at}/{}", in_pointer(property.name.as_str()));
        repeated.extend(repeated_in(&property.value, &pointer));
        repeated.extend(seen.replace(pointer));
    }
    repeated
}

fn in_json(outer: &Value<'_>, names: &[String]) -> Option<Span> {
    let (name, rest) = names.split_first()?;
    let (key, value) = match outer {
        Value::Array(list) => list.elements.get(name.parse::<usize>().ok()?).map(|it| (it.range(), it))?,
        _ => {
            let found = outer.as_object()?.properties.iter().rfind(|it| it.name.as_str() == name)?;
            (found.name.range(), &found.value)
        }
    };
    if rest.is_empty() {
        Some(Span { key: key.start..key.end, value: value.start()..value.end() })
    } else {
        in_json(value, rest)
    }
}

fn in_toml(outer: &DeValue<'_>, names: &[String]) -> Option<Span> {
    let (name, rest) = names.split_first()?;
    let (key, value) = match outer {
        DeValue::Array(list) => list.get(name.parse::<usize>().ok()?).map(|it| (it.span(), it))?,
        _ => outer
            .as_table()?
            .iter()
            .find(|(key, _)| key.get_ref() == name)
            .map(|(key, it)| (key.span(), it))?,
    };
    if rest.is_empty() { Some(Span { key, value: value.span() }) } else { in_toml(value.get_ref(), rest) }
}

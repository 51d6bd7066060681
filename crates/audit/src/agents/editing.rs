//! Changing one setting in a file's text, and nothing else: its comments, order and line ends stay.

use std::ops::Range;

use caisson_secrets::settings::{Document, Format, names_in};
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::{Value as Json, json};
use toml_edit::{DocumentMut, InlineTable, Item, Table, Value};

use super::exam::shown;

/// Each starts with a JSON pointer.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Edit {
    Set(String, Json),
    /// To a list.
    Add(String, Json),
    /// From a list.
    Remove(String, Json),
    /// A key of a TOML file.
    Drop(String),
    Rename(String, String),
}

impl Edit {
    /// A line for each value, whole, for the user to consent to.
    pub(super) fn lines(&self) -> Vec<String> {
        match self {
            Self::Set(at, Json::Object(table)) => {
                let inner = table.iter().map(|(name, value)| {
                    Self::Set(format!("{at}/{}", caisson_secrets::settings::in_pointer(name)), value.clone())
                });
                inner.flat_map(|edit| edit.lines()).collect()
            }
            Self::Set(at, value) => vec![format!("set {} = {value}", Document::name(at))],
            Self::Add(at, value) => vec![format!("add {value} to {}", Document::name(at))],
            Self::Remove(at, value) => vec![format!("remove {} from {}", shown(value), Document::name(at))],
            Self::Drop(at) => vec![format!("remove {}", Document::name(at))],
            Self::Rename(at, name) => vec![format!("rename {} to {name}", Document::name(at))],
        }
    }

    pub(super) fn describe_all(edits: &[Self]) -> String {
        match &edits.iter().flat_map(Self::lines).collect::<Vec<_>>()[..] {
            [first, second, rest @ ..] if !rest.is_empty() => {
                format!("{first}, {second}, and {} more", rest.len())
            }
            few => few.join(" and "),
        }
    }

    /// `None` unless the new text means just what the old one did, with this change.
    pub(super) fn apply(&self, format: Format, text: &str) -> Option<String> {
        let body = text.trim_start_matches('\u{feff}');
        let before = format.parse(body).ok()?;
        let changed = self.in_text(format, body, &before)?;
        (format.parse(&changed).ok() == self.in_value(before))
            .then(|| caisson_secrets::settings::in_style_of(text, &changed))
    }

    fn in_value(&self, mut json: Json) -> Option<Json> {
        let (Self::Set(at, _)
        | Self::Add(at, _)
        | Self::Remove(at, _)
        | Self::Drop(at)
        | Self::Rename(at, _)) = self;
        let names = names_in(at);
        let (key, above) = names.split_last()?;
        let table = above.iter().try_fold(json.as_object_mut()?, |table, name| {
            table.entry(name).or_insert(json!({})).as_object_mut()
        })?;
        match self {
            Self::Set(_, value) => drop(table.insert(key.clone(), value.clone())),
            Self::Add(_, value) => table.entry(key).or_insert(json!([])).as_array_mut()?.push(value.clone()),
            Self::Remove(_, value) => {
                let list = table.get_mut(key)?.as_array_mut()?;
                list.remove(list.iter().position(|it| it == value)?);
            }
            Self::Drop(_) => drop(table.remove(key)?),
            Self::Rename(_, name) => {
                let value = table.remove(key)?;
                table.insert(name.clone(), value);
            }
        }
        Some(json)
    }

    fn in_text(&self, format: Format, text: &str, json: &Json) -> Option<String> {
        let splice = |range: Range<usize>, with: &str| {
            Some(format!("{}{with}{}", text.get(..range.start)?, text.get(range.end..)?))
        };
        match (self, format) {
            (Self::Set(at, value), _) if json.pointer(at).is_some() => {
                splice(format.span(text, at)?.value, &value.to_string())
            }
            (Self::Set(at, value) | Self::Add(at, value), Format::Json) => {
                put_in_json(text, &names_in(at), value, matches!(self, Self::Add(..)))
            }
            (Self::Set(at, value) | Self::Add(at, value), Format::Toml) => {
                put_in_toml(text, &names_in(at), value, matches!(self, Self::Add(..)))
            }
            (Self::Rename(at, name), Format::Json) => {
                splice(format.span(text, at)?.key, &json!(name).to_string())
            }
            (Self::Rename(at, name), Format::Toml) => splice(format.span(text, at)?.key, name),
            (Self::Remove(at, value), _) => {
                let index = json.pointer(at)?.as_array()?.iter().position(|it| it == value)?;
                let previous =
                    index.checked_sub(1).and_then(|index| format.span(text, &format!("{at}/{index}")));
                Some(without_item(
                    text,
                    format.span(text, &format!("{at}/{index}"))?.value,
                    previous.map(|it| it.value.end),
                ))
            }
            (Self::Drop(at), _) => {
                let span = format.span(text, at)?;
                let start = text[..span.key.start].rfind('\n').map_or(0, |end| end + 1);
                match text[start..span.key.start].contains(['=', '{', ','])
                    || comma_after(text, span.value.end).is_some()
                {
                    true => without_inline_key(text, &names_in(at)),
                    false => splice(start..start, "# "),
                }
            }
        }
    }
}

/// Past white space and comments.
fn comma_after(text: &str, mut at: usize) -> Option<usize> {
    loop {
        let rest = text.get(at..)?.trim_start();
        at = text.len() - rest.len();
        at += match rest.as_bytes() {
            [b',', ..] => return Some(at),
            [b'/', b'*', ..] => rest.find("*/")? + 2,
            [b'/' | b'#', ..] => rest.find('\n')?,
            _ => return None,
        };
    }
}

fn without_item(text: &str, item: Range<usize>, end_of_previous: Option<usize>) -> String {
    let comma = comma_after(text, item.end).or_else(|| comma_after(text, end_of_previous?));
    let mut cuts: Vec<_> = comma.map(|at| at..at + 1).into_iter().chain([item]).collect();
    cuts.sort_by_key(|cut| std::cmp::Reverse(cut.start));
    let mut text = text.to_owned();
    for cut in cuts {
        text.replace_range(cut.clone(), "");
        let start = text[..cut.start].rfind('\n').map_or(0, |end| end + 1);
        match text[start..].split_inclusive('\n').next() {
            Some(line) if line.trim().is_empty() => text.replace_range(start..start + line.len(), ""),
            _ if text[cut.start..].starts_with(' ')
                && !text[cut.start..].trim_start().starts_with(['/', '#']) =>
            {
                text.replace_range(cut.start..=cut.start, "");
            }
            _ => {}
        }
    }
    text
}

fn put_in_json(text: &str, names: &[String], value: &Json, is_an_item: bool) -> Option<String> {
    fn input(value: &Json) -> CstInputValue {
        match value {
            Json::Null => CstInputValue::Null,
            Json::Bool(flag) => CstInputValue::Bool(*flag),
            Json::Number(number) => CstInputValue::Number(number.to_string()),
            Json::String(text) => CstInputValue::String(text.clone()),
            Json::Array(list) => CstInputValue::Array(list.iter().map(input).collect()),
            Json::Object(table) => {
                CstInputValue::Object(table.iter().map(|(name, it)| (name.clone(), input(it))).collect())
            }
        }
    }
    let (root, (key, above)) = (CstRootNode::parse(text, &Format::json_options()).ok()?, names.split_last()?);
    let table = above
        .iter()
        .try_fold(root.object_value_or_create()?, |table, name| table.object_value_or_create(name))?;
    match is_an_item {
        true => drop(table.array_value_or_create(key)?.append(input(value))),
        false => drop(table.append(key, input(value))),
    }
    Some(root.to_string())
}

fn put_in_toml(text: &str, names: &[String], value: &Json, is_an_item: bool) -> Option<String> {
    fn item(value: &Json) -> Option<Item> {
        Some(match value {
            Json::Object(table) => {
                Item::Table(table.iter().map(|(name, it)| Some((name, item(it)?))).collect::<Option<_>>()?)
            }
            other => Item::Value(other.to_string().parse().ok()?),
        })
    }
    let (mut document, (key, above)) = (text.parse::<DocumentMut>().ok()?, names.split_last()?);
    let table = above.iter().try_fold(document.as_item_mut(), |outer, name| {
        let mut new = Table::new();
        new.set_implicit(true);
        let new = if outer.is_table() { Item::Table(new) } else { Item::Value(InlineTable::new().into()) };
        Some(outer.as_table_like_mut()?.entry(name).or_insert(new))
    })?;
    let new = if table.is_table() { item(value)? } else { Item::Value(item(value)?.into_value().ok()?) };
    let entry = table.as_table_like_mut()?.entry(key);
    match is_an_item {
        true => entry
            .or_insert(Item::Value(Value::Array(Default::default())))
            .as_array_mut()?
            .push(new.into_value().ok()?),
        false => drop(entry.or_insert(new)),
    }
    Some(document.to_string())
}

fn without_inline_key(text: &str, names: &[String]) -> Option<String> {
    let (mut document, (key, above)) = (text.parse::<DocumentMut>().ok()?, names.split_last()?);
    above
        .iter()
        .try_fold(document.as_item_mut(), |table, name| table.get_mut(name))?
        .as_table_like_mut()?
        .remove(key)?;
    Some(document.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_setting_changes() {
        let remove = |item: &str| Edit::Remove("/a".into(), item.into());
        for (format, edit, before, after) in [
            (
                Format::Json,
                Edit::Set("/a".into(), true.into()),
                "{\"a\": 1, \"a\": /* b */ 2}",
                "{\"a\": 1, \"a\": /* b */ true}",
            ),
            (
                Format::Json,
                Edit::Set("/b".into(), 1.into()),
                "\u{feff}{\r\n\t\"a\": 1 // c\r\n}\r\n",
                "\u{feff}{\r\n\t\"a\": 1, // c\r\n\t\"b\": 1\r\n}\r\n",
            ),
            (Format::Json, remove("x"), "{\"a\": [\"x\", \"y\"]}", "{\"a\": [\"y\"]}"),
            (
                Format::Json,
                remove("y"),
                "{\"a\": [\n \"x\", // one\n \"y\"\n]}",
                "{\"a\": [\n \"x\" // one\n]}",
            ),
            (Format::Json, Edit::Rename("/a".into(), "b".into()), "{ \"a\" : 1 }", "{ \"b\" : 1 }"),
            (Format::Toml, remove("x"), "a = [\n  'x', # one\n  'y',\n]\n", "a = [\n   # one\n  'y',\n]\n"),
            (Format::Toml, Edit::Drop("/a".into()), "# one\na = 1 # two\n", "# one\n# a = 1 # two\n"),
            (Format::Toml, Edit::Drop("/t/a".into()), "t = { a = 1, b = 2 }\n", "t = { b = 2 }\n"),
            (
                Format::Toml,
                Edit::Add("/t/a".into(), "x".into()),
                "b = 1 # one\r\n",
                "b = 1 # one\r\n\r\n[t]\r\na = [\"x\"]\r\n",
            ),
        ] {
            assert_eq!(edit.apply(format, before).as_deref(), Some(after), "{edit:?}");
        }
    }

    #[test]
    fn an_edit_that_would_mean_something_else_is_not_made() {
        let edit = Edit::Set("/a/b".into(), true.into());
        assert_eq!(edit.apply(Format::Json, "{\"a\": {}, \"a\": {}}"), None);
        assert_eq!(edit.apply(Format::Json, "{\"a\": false}"), None);
    }
}

//! Changing one server's command in an agent's configuration, and no other byte of it.

use caisson_secrets::settings::{self, Format};
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use toml_edit::{DocumentMut, Item, Value};

/// `pointer` leads to the server's table.
pub(super) fn command(format: Format, text: &str, pointer: &str, words: &[String]) -> Option<String> {
    let (body, names) = (text.trim_start_matches('\u{feff}'), settings::names_in(pointer));
    let changed = match format {
        Format::Json => in_json(body, &names, words)?,
        Format::Toml => in_toml(body, &names, words)?,
    };
    format.parse(&changed).ok().map(|_| settings::in_style_of(text, &changed))
}

fn in_json(text: &str, names: &[String], words: &[String]) -> Option<String> {
    let root = CstRootNode::parse(text, &Format::json_options()).ok()?;
    let server = names.iter().try_fold(root.object_value()?, |table, name| table.object_value(name))?;
    let list =
        |words: &[String]| CstInputValue::Array(words.iter().cloned().map(CstInputValue::String).collect());
    let set = |key, value| match server.get(key) {
        Some(property) => property.set_value(value),
        None => drop(server.append(key, value)),
    };
    if server.array_value("command").is_some() {
        set("command", list(words));
    } else {
        let (program, arguments) = words.split_first()?;
        set("command", CstInputValue::String(program.clone()));
        set("args", list(arguments));
    }
    Some(root.to_string())
}

fn in_toml(text: &str, names: &[String], words: &[String]) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let server = names.iter().try_fold(document.as_item_mut(), |table, name| table.get_mut(name))?;
    let (program, arguments) = words.split_first()?;
    for (key, mut value) in [("command", Value::from(program)), ("args", Value::from_iter(arguments))] {
        let item = server.as_table_like_mut()?.entry(key).or_insert(Item::None);
        item.as_value().into_iter().for_each(|old| *value.decor_mut() = old.decor().clone());
        *item = Item::Value(value);
    }
    Some(document.to_string())
}

//! Explains a rejected file by comparing its keys with the schema.

use std::ops::Range;

use serde_json::{Map, Value};
use toml::de::DeTable;

use crate::Problem;

const SIMILAR_ENOUGH: f64 = 0.7;

/// The first key of `document` that the schema does not have.
pub(crate) fn find(document: &DeTable<'_>) -> Option<(Problem, Range<usize>)> {
    let root = crate::schema();
    search(document, &root, &root, "")
}

fn search(
    table: &DeTable<'_>,
    schema: &Value,
    root: &Value,
    prefix: &str,
) -> Option<(Problem, Range<usize>)> {
    let known = schema["properties"].as_object();
    table.iter().find_map(|(key, value)| {
        let name: &str = key.get_ref();
        let path = format!("{prefix}{name}");
        let inner = match known {
            Some(known) if !known.contains_key(name) => {
                return Some((explain(path, name, known, root), key.span()));
            }
            Some(known) => &known[name],
            None => &schema["additionalProperties"],
        };
        search(value.get_ref().as_table()?, inner, root, &format!("{path}."))
    })
}

fn explain(path: String, name: &str, known: &Map<String, Value>, root: &Value) -> Problem {
    let name = name.to_lowercase();
    let has_it = |(_, schema): &(&String, &Value)| schema["properties"].get(&name).is_some();
    let (here, top) = (known.iter().find(has_it), root["properties"].as_object());
    let in_another_table = match (here, top.into_iter().flatten().find(has_it)) {
        _ if known.contains_key(&name) => None,
        (Some((table, _)), _) if path.contains('.') => Some(format!("`{table}.{name}`")),
        (_, Some((table, _))) => Some(format!("`{name}` under [{table}]")),
        _ => root["properties"].get(&name).map(|_| format!("`{name}` above the first [table]")),
    };
    let misspelt = known
        .keys()
        .map(|key| (strsim::jaro_winkler(key, &name), key))
        .filter(|(score, _)| *score >= SIMILAR_ENOUGH)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, key)| format!("`{key}`"));
    Problem::UnknownKey {
        key: path,
        nearest: in_another_table.or(misspelt),
        valid: known.keys().cloned().collect(),
    }
}

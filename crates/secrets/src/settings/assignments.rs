//! The `KEY=VALUE` lines of a `.env`, `.npmrc` or INI file.
//!
//! Shells, Node, Python and Docker each read such a file in their own way. A value on which they differ comes with
//! the reason, so that no secret is taken from it.

/// The values of secret managers, which their own launchers replace.
const POINTERS: [&str; 2] = ["op://", "encrypted:"];
const LOOKALIKES: [char; 7] = ['‘', '’', '“', '”', '\u{a0}', '\u{200b}', char::REPLACEMENT_CHARACTER];
const LINE_ENDS: [char; 2] = ['\n', '\r'];

#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Assignment<'a> {
    pub key: &'a str,
    /// Without its quotes.
    pub value: &'a str,
    /// Why `value` may not be what other programs read.
    pub doubt: Option<&'static str>,
    /// Where its line starts.
    pub offset: usize,
}

pub fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    Assignment::all_in(text).map(|it| (it.key, it.value))
}

impl<'a> Assignment<'a> {
    pub fn all_in(text: &'a str) -> impl Iterator<Item = Self> {
        let mut rest = text;
        std::iter::from_fn(move || {
            loop {
                rest = Some(rest.trim_start()).filter(|it| !it.is_empty())?;
                let (line, offset) = (first_line(rest), text.len() - rest.len());
                let Some((key, _)) = line.split_once('=').filter(|_| !line.starts_with(['#', ';'])) else {
                    rest = &rest[line.len()..];
                    continue;
                };
                let (value, doubt);
                (value, doubt, rest) = read_value(&rest[key.len() + 1..]);
                let exported = key.strip_prefix("export").filter(|it| it.starts_with([' ', '\t']));
                let doubt = doubt.or_else(|| doubt_about(value));
                return Some(Self {
                    key: exported.unwrap_or(key).trim(),
                    value: value.trim(),
                    doubt,
                    offset,
                });
            }
        })
    }
}

fn first_line(text: &str) -> &str {
    text.split(LINE_ENDS).next().unwrap_or_default()
}

fn before_comment(line: &str) -> &str {
    let mut marks = line.match_indices('#').map(|it| it.0);
    marks.find(|at| line[..*at].ends_with([' ', '\t'])).map_or(line, |at| &line[..at])
}

/// Returns the text that follows too.
fn read_value(text: &str) -> (&str, Option<&'static str>, &str) {
    let line = first_line(text);
    let (plain, next) = (before_comment(line).trim(), &text[line.len()..]);
    let Some(quote) = plain.chars().next().filter(|it| ['"', '\''].contains(it)) else {
        let goes_on = plain.ends_with('\\').then_some("ends with a backslash");
        return (plain, goes_on.or_else(|| expansion_in(plain)), next);
    };
    let inner = &text.trim_start()[1..];
    let closed = inner.split_once(quote).map(|(value, after)| (value, first_line(after), after));
    match closed {
        Some((value, ..)) if quote == '"' && first_line(value).contains('\\') => {
            (first_line(value), Some("has a backslash between double quotes"), next)
        }
        Some((value, tail, after)) if tail.trim().is_empty() || tail.trim().starts_with('#') => {
            (value, expansion_in(value).filter(|_| quote == '"'), &after[tail.len()..])
        }
        Some((value, ..)) if !value.contains(LINE_ENDS) => {
            (value, Some("goes on after its closing quote"), next)
        }
        _ => (plain, Some("has no closing quote"), next),
    }
}

fn expansion_in(value: &str) -> Option<&'static str> {
    // A password in an INI file may well have a `$` before a small letter.
    let names_one = |(at, _): (usize, &str)| {
        value[at + 1..]
            .starts_with(|next: char| "{(".contains(next) || (at == 0 && next.is_ascii_alphabetic()))
            || value[at + 1..].bytes().take(3).filter(|it| it.is_ascii_uppercase() || *it == b'_').count()
                == 3
    };
    let expands = value.match_indices('$').any(names_one) || value.starts_with('`');
    expands.then_some("refers to a variable or a command, and Caisson expands neither")
}

fn doubt_about(value: &str) -> Option<&'static str> {
    if POINTERS.iter().any(|it| value.starts_with(it)) {
        return Some("is for a secret manager to replace");
    }
    value
        .contains(LOOKALIKES)
        .then_some("has a typographic quote, an invisible character or another encoding")
}

/// It may hold a secret.
impl std::fmt::Debug for Assignment<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Assignment").field("key", &self.key).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last(text: &str) -> Assignment<'_> {
        Assignment::all_in(text).filter(|it| it.key == "KEY").last().unwrap()
    }

    #[test]
    fn a_value_as_people_type_it_is_read() {
        for (text, value) in [
            ("KEY=v", "v"),
            ("  export\tKEY = v\t# work\r\n", "v"),
            ("KEY=\"v # w\" # note\nOTHER=1", "v # w"),
            ("KEY='${v}\\n'", "${v}\\n"),
            ("KEY=v#w$x=", "v#w$x="),
            ("KEY= # paste it here", ""),
            ("KEY=v\n# KEY=old\nNOTE=\"one\nKEY=other\n\"\n", "v"),
            ("NOTE=\"never closed\nKEY=\"v\"", "v"),
            ("KEY=\"one\ntwo\"", "one\ntwo"),
        ] {
            assert_eq!((last(text).value, last(text).doubt), (value, None), "{text}");
        }
    }

    #[test]
    fn a_value_that_programs_read_differently_is_in_doubt() {
        let expanded = [
            "${OTHER}",
            "\"${OTHER:-v}\"",
            "$OTHER",
            "$other2",
            "\"v_$SUFFIX\"",
            "$(gh auth token)",
            "`v`",
            "op://a/b",
            "'encrypted:v'",
        ];
        let spelt = ["\"v\\\"x\"", "\"v\\$x\"", "'v'\\''x'", "\"v", "v\\\nw", "“v”", "v\u{200b}"];
        for value in expanded.into_iter().chain(spelt) {
            assert!(last(&format!("KEY={value}\nOTHER=\"1\"\n")).doubt.is_some(), "{value}");
        }
    }
}

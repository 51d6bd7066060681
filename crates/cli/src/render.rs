//! Everything that Caisson prints. Data goes to standard output, and its own words to standard error.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use caisson_supervisor::{Entry, Error, Event, Place};

/// Wider cells do not push the other rows' columns out.
const MAX_ALIGNED: usize = 56;

/// Makes text from a project or a run harmless to a terminal: no control character, and nothing that
/// reorders or hides what is around it.
pub(crate) fn escape(text: &str) -> String {
    let is_invisible = |c| matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}');
    text.chars()
        .map(
            |c| {
                if c.is_control() || is_invisible(c) { c.escape_default().to_string() } else { c.to_string() }
            },
        )
        .collect()
}

/// Bytes that are not UTF-8 are shown by their numbers.
pub(crate) fn bytes(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .map(|chunk| escape(chunk.valid()) + &chunk.invalid().escape_ascii().to_string())
        .collect()
}

pub(crate) fn path(path: &Path) -> String {
    bytes(path.as_os_str().as_encoded_bytes())
}

/// The answer in lower case, or `None` at the end of the input. `question` is already escaped.
pub(crate) fn ask(question: &str) -> Option<String> {
    let _ = io::stderr().write_all(question.as_bytes());
    io::stdin().lines().next()?.ok().map(|answer| answer.trim().to_lowercase())
}

/// One line of Caisson's own. A closed standard error is no reason to stop a run.
pub(crate) fn say(line: &str) {
    let _ = io::stderr().write_all(format!("caisson: {}\n", escape(line)).as_bytes());
}

/// Prints lines that are already escaped, and exits with `code` unless that fails.
pub(crate) fn print(text: &str, code: ExitCode) -> ExitCode {
    written(io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()), code)
}

/// A reader that has had enough is no failure.
pub(crate) fn written(outcome: io::Result<()>, code: ExitCode) -> ExitCode {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            say(&format!("cannot write the output: {error}"));
            ExitCode::from(crate::REFUSED)
        }
        _ => code,
    }
}

pub(crate) fn json(value: &serde_json::Value) -> String {
    format!("{value:#}\n")
}

pub(crate) fn error(error: &Error) {
    say(&error.to_string());
    let snippet = error.place().map(|place| snippet(place, error.hides_rest_of_line())).unwrap_or_default();
    let hint = error.hint().map(|hint| format!("  fix: {}\n", escape(&hint))).unwrap_or_default();
    let _ = io::stderr().write_all((snippet + &hint).as_bytes());
}

fn snippet(place: &Place, stop_at_span: bool) -> String {
    let text = place.text.get(..place.span.end).filter(|_| stop_at_span).unwrap_or(&place.text);
    let source = Snippet::source(text)
        .path(escape(&place.file))
        .annotation(AnnotationKind::Primary.span(place.span.clone()));
    let rendered = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(source)]);
    rendered.lines().map(|line| escape(line) + "\n").collect()
}

/// The line for an event, if it is one to show.
pub(crate) fn event(event: &Event) -> Option<String> {
    Some(match event {
        Event::Notice { message, hint: Some(hint), .. } => format!("{message}; {hint}"),
        Event::Notice { message, .. } => message.clone(),
        Event::Denied { host, port, reason, flag, .. } => {
            let target = port.map_or_else(|| host.clone(), |port| format!("{host}:{port}"));
            match (flag, port) {
                // A lookup does not say which port it is for.
                (Some(flag), None) => format!("denied {target}: {reason}; for ports 443 and 80, add {flag}"),
                (Some(flag), Some(_)) => format!("denied {target}: {reason}; add {flag}"),
                (None, _) => format!("denied {target}: {reason}"),
            }
        }
        Event::Held { path, reason, command, .. } => {
            format!("held {path}: {reason}; to put it back: {command}")
        }
        Event::Unreachable { host, port, reason, .. } => {
            format!("{host}:{port} is allowed, and cannot be reached: {reason}")
        }
        _ => return None,
    })
}

/// Aligned columns, each cell escaped.
pub(crate) fn table<const N: usize>(indent: &str, rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = rows.into_iter().map(|row| row.map(|cell| escape(&cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .filter(|width| *width <= MAX_ALIGNED)
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells: Vec<String> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}")).collect();
        format!("{indent}{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// Rules, each with the layer that it came from.
pub(crate) fn rules(indent: &str, entries: &[Entry]) -> String {
    table(
        indent,
        entries.iter().map(|entry| [entry.key.to_string(), entry.value.clone(), entry.origin.to_string()]),
    )
}

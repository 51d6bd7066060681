//! One change as a unified diff. Whatever the run chose is escaped.

use std::time::Duration;

use caisson_project::{Change, Entry, Kind, Scope, Side};
use similar::{ChangeTag, TextDiff};

use crate::render;

pub(crate) const BOLD: &str = "1";
pub(crate) const RED: &str = "31";
const GREEN: &str = "32";
pub(crate) const YELLOW: &str = "33";
pub(crate) const CYAN: &str = "36";
const MAX_SHOWN: u64 = 4 << 20;
/// After this, the diff is still right, but no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Paint {
    Plain,
    Coloured,
}

impl Paint {
    pub(crate) fn when(is_terminal: bool) -> Self {
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        if is_terminal && !is_refused { Self::Coloured } else { Self::Plain }
    }

    /// `text` is already escaped.
    pub(crate) fn line(self, colour: &str, text: &str) -> String {
        match self {
            Self::Plain => format!("{text}\n"),
            Self::Coloured => format!("\x1b[{colour}m{text}\x1b[m\n"),
        }
    }
}

pub(crate) fn text(scope: &Scope, change: &Change, paint: Paint) -> String {
    let path = render::path(scope.shorten(&change.path));
    let path = path.trim_start_matches('/');
    let mut text = paint.line(BOLD, &format!("diff --git a/{path} b/{path}"));
    if let Some(why) = &change.protection {
        text += &paint.line(YELLOW, &format!("protected: {}", render::escape(why)));
    }
    for edit in &change.settings {
        for (colour, sign, values) in [(RED, '-', edit.before()), (GREEN, '+', edit.after())] {
            values.iter().for_each(|value| {
                text += &paint.line(colour, &render::escape(&format!("{sign}{} = {value}", edit.key())))
            });
        }
    }
    if !change.settings.is_empty() {
        return text;
    }
    let modes = match (change.before.map(mode), change.after.map(mode)) {
        (None, Some(new)) => vec![format!("new file mode {new:06o}")],
        (Some(old), None) => vec![format!("deleted file mode {old:06o}")],
        (Some(old), Some(new)) if old != new => {
            vec![format!("old mode {old:06o}"), format!("new mode {new:06o}")]
        }
        _ => Vec::new(),
    };
    modes.iter().for_each(|line| text += &paint.line(BOLD, line));
    let name =
        |prefix, entry: Option<Entry>| entry.map_or("/dev/null".to_owned(), |_| format!("{prefix}/{path}"));
    let (old_name, new_name) = (name("a", change.before), name("b", change.after));
    let content = |side, entry: Option<Entry>| match entry.map(|entry| entry.kind) {
        Some(Kind::File | Kind::Link) => change.content(side, MAX_SHOWN).ok().flatten(),
        _ => Some(Vec::new()),
    };
    let size = |entry: Option<Entry>| entry.map_or(0, |entry| entry.size);
    let sizes = format!("{} -> {} bytes", size(change.before), size(change.after));
    // A shell runs a script that has a NUL in it, so a protected file is shown whatever it holds.
    let is_binary = |bytes: &[u8]| change.protection.is_none() && bytes.contains(&0);
    match content(Side::Before, change.before).zip(content(Side::After, change.after)) {
        Some((old, new)) if old == new => text,
        Some((old, new)) if is_binary(&old) || is_binary(&new) => {
            text + &format!("Binary files {old_name} and {new_name} differ ({sizes})\n")
        }
        Some((old, new)) => {
            text += &(paint.line(BOLD, &format!("--- {old_name}"))
                + &paint.line(BOLD, &format!("+++ {new_name}")));
            text + &hunks(&old, &new, paint)
        }
        None => text + &format!("Files {old_name} and {new_name} are too large to show ({sizes})\n"),
    }
}

fn hunks(old: &[u8], new: &[u8], paint: Paint) -> String {
    let lines = |bytes: &[u8]| bytes.split_inclusive(|byte| *byte == b'\n').map(readable).collect::<Vec<_>>();
    let (old, new) = (lines(old), lines(new));
    let [old, new] = [&old, &new].map(|lines| lines.iter().map(String::as_str).collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        text += &paint.line(CYAN, &hunk.header().to_string());
        for line in hunk.iter_changes() {
            let content = line.value().strip_suffix('\n');
            let shown = content.unwrap_or(line.value());
            text += &match line.tag() {
                ChangeTag::Delete => paint.line(RED, &format!("-{shown}")),
                ChangeTag::Insert => paint.line(GREEN, &format!("+{shown}")),
                ChangeTag::Equal => format!(" {shown}\n"),
            };
            if content.is_none() {
                text += "\\ No newline at end of file\n";
            }
        }
    }
    text
}

/// Tabs and the line's end stay as they are.
fn readable(line: &[u8]) -> String {
    let (content, end) = line.strip_suffix(b"\n").map_or((line, ""), |content| (content, "\n"));
    content.split(|byte| *byte == b'\t').map(render::bytes).collect::<Vec<_>>().join("\t") + end
}

fn mode(entry: Entry) -> u32 {
    match entry.kind {
        Kind::File => 0o100_000 | entry.mode,
        Kind::Directory => 0o040_000 | entry.mode,
        Kind::Link => 0o120_000,
        _ => entry.mode,
    }
}

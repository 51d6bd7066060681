//! A line for each change, the protected ones first.

use caisson_project::{Change, Kind, Scope, Side};
use serde_json::{Value, json};

use super::count;
use super::patch::{self, Paint};
use crate::render;

pub(crate) fn status(change: &Change) -> &'static str {
    match (change.before, change.after) {
        (None, _) => "added",
        (_, None) => "deleted",
        (Some(before), Some(after)) if before.kind != after.kind => "replaced",
        _ => "modified",
    }
}

/// The changes that say something to a reader, the protected ones first.
pub(crate) fn worth_showing(changes: &[Change]) -> Vec<&Change> {
    let mut shown: Vec<_> =
        changes.iter().filter(|change| !change.is_bookkeeping() && !change.is_only_a_parent).collect();
    shown.sort_by_key(|change| (change.protection.is_none(), change.is_in_git));
    shown
}

pub(crate) fn text(scope: &Scope, changes: &[Change], paint: Paint) -> String {
    let (protected, ordinary): (Vec<_>, Vec<_>) =
        worth_showing(changes).into_iter().partition(|it| it.protection.is_some());
    let mut text = String::new();
    let groups = [
        (&protected, "protected change", ", applied only with --include PATH"),
        (&ordinary, "ordinary change", ""),
    ];
    for (group, noun, rest) in groups.into_iter().filter(|group| !group.0.is_empty()) {
        text += &paint.line(patch::BOLD, &format!("{}{rest}:", count(group.len(), noun)));
        for change in group {
            text += &format!(
                "  {:<9}{}{}\n",
                status(change),
                render::path(scope.shorten(&change.path)),
                detail(change)
            );
            for (colour, remark) in remarks(change) {
                text += &paint.line(colour, &format!("           {}", render::escape(&remark)));
            }
        }
    }
    let quiet = changes.iter().filter(|change| change.is_bookkeeping() && !change.is_only_a_parent).count();
    if quiet > 0 {
        text += &format!("{} of git's own: objects, index and logs\n", count(quiet, "file"));
    }
    text
}

fn detail(change: &Change) -> String {
    match change.after.or(change.before).map(|entry| entry.kind) {
        Some(Kind::Directory) => "/".into(),
        Some(Kind::Link) => " (link)".into(),
        _ => String::new(),
    }
}

pub(crate) fn remarks(change: &Change) -> Vec<(&'static str, String)> {
    let earlier = change
        .earlier
        .iter()
        .rev()
        .take(5)
        .map(|kept| format!("an earlier version is kept as {}", kept.display()));
    let cautions = change
        .protection
        .clone()
        .into_iter()
        .chain(change.is_instructions.then(|| "agents follow it".to_owned()))
        .chain(earlier);
    let troubles = [
        change.conflict.as_ref().map(|reason| format!("conflict: {reason}")),
        change.obstacle.map(|reason| format!("cannot be applied: {reason}")),
    ];
    let moves = change.moves.iter().map(|text| (patch::CYAN, text.clone()));
    moves
        .chain(cautions.map(|text| (patch::YELLOW, text)))
        .chain(troubles.into_iter().flatten().map(|text| (patch::RED, text)))
        .collect()
}

pub(crate) fn json(scope: &Scope, change: &Change) -> Value {
    let entry = |side, entry: Option<caisson_project::Entry>| {
        entry.map(|entry| {
            let target = (entry.kind == Kind::Link).then(|| change.content(side, u64::from(u16::MAX)).ok().flatten()).flatten();
            let target = target.map(|target| caisson_project::percent_escape(&target));
            json!({"kind": entry.kind, "mode": format!("{:04o}", entry.mode), "size": entry.size, "target": target})
        })
    };
    let settings: Vec<_> = change
        .settings
        .iter()
        .map(|edit| json!({"key": edit.key(), "before": edit.before(), "after": edit.after()}))
        .collect();
    json!({
        "path": caisson_project::percent_escape(scope.shorten(&change.path).as_os_str().as_encoded_bytes()),
        "status": status(change),
        "protected": change.protection.is_some(),
        "why": change.protection,
        "conflict": change.conflict,
        "obstacle": change.obstacle,
        "git": change.is_in_git,
        "before": entry(Side::Before, change.before),
        "after": entry(Side::After, change.after),
        "settings": settings,
        "refs": change.moves,
        "diff": (!change.is_bookkeeping()).then(|| patch::text(scope, change, Paint::Plain)),
    })
}

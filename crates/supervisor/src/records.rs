//! What the journal says of a run's command, its policy and its walls.

use caisson_journal::{Event, PolicyRule, Walls};
use caisson_policy::{Entry, Key, Layer, LayerName, Policy};
use caisson_sandbox::Program;

use crate::facts::Facts;
use crate::host;

const MAX_RECORDED_WORD: usize = 4096;

/// The command as the journal has it: without the passwords and queries of its URLs.
pub(crate) fn words(program: &Program) -> Vec<String> {
    let without_query = |piece: &str| match piece.split_once('?') {
        Some((before, query)) if query.contains('=') || before.contains("://") => {
            format!("{before}?...{}", &query[query.trim_end_matches([' ', '\n', '"', '\'']).len()..])
        }
        _ => piece.to_owned(),
    };
    let without_password = |piece: String| {
        let user = piece.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
        user.map_or_else(|| piece.clone(), |(user, _)| piece.replacen(&format!("://{user}@"), "://...@", 1))
    };
    let word = |word: &std::ffi::OsString| {
        let word = word.to_string_lossy();
        word[..word.floor_char_boundary(MAX_RECORDED_WORD)]
            .split_inclusive([' ', '\n'])
            .map(without_query)
            .map(without_password)
            .collect()
    };
    [&program.name].into_iter().chain(&program.arguments).map(word).collect()
}

pub(crate) fn walls(facts: &Facts, has_nftables: bool, decoys: Vec<String>) -> Walls {
    let mut walls = Walls::default();
    (walls.backend, walls.changes, walls.decoys) =
        (facts.choice.backend.to_string(), facts.policy.changes().to_string(), decoys);
    // Init starts no command without its filter.
    (walls.landlock, walls.seccomp, walls.nftables) =
        (facts.view.landlock.map(|it| it.abi()), true, has_nftables);
    (walls.lost, walls.accepted_weaker) =
        (facts.choice.lost(), facts.choice.is_weaker() || facts.limiting.is_weaker());
    walls.limits = facts.limiting.describe().map(|(name, _, means)| (name, means)).collect();
    walls.uid = if facts.places.is_some() {
        host::current_user().uid
    } else {
        facts.workspace.host.identity.inside.uid
    };
    walls
}

/// A variable's value, or an argument of `notify`, may be a secret.
pub(crate) fn policy_event(policy: &Policy) -> Event {
    let rule = |Entry { key, mut value, origin }| {
        match key {
            Key::Set => value.truncate(value.find('=').unwrap_or_default()),
            Key::Mcp => value.truncate(value.find(['=', '[']).unwrap_or(value.len())),
            Key::Notify => value = value.split('"').nth(1).unwrap_or_default().to_owned(),
            _ => {}
        }
        let mut rule = PolicyRule::default();
        (rule.key, rule.value, rule.origin) = (key.to_string(), value, origin.to_string());
        rule
    };
    let rules = |layer: &Layer| {
        layer
            .entries()
            .into_iter()
            .filter(|it| it.origin.layer != LayerName::Defaults && it.key != Key::Job)
            .map(rule)
            .collect()
    };
    Event::policy(rules(&policy.rules), policy.ceiling.as_ref().map(rules).unwrap_or_default())
}

//! Events in words. Nothing here is escaped yet.

use caisson_journal::{Ending, Event, Outcome, PolicyRule, Record, Request, Topic, Walls};

use crate::changes::count;

/// The line for an event that the user should hear of when it happens.
pub(crate) fn notice(event: &Event) -> Option<String> {
    Some(match event {
        Event::Notice { message, hint: Some(hint), .. } => format!("{message}; {hint}"),
        Event::Notice { message, .. } => message.clone(),
        Event::Denied { .. } | Event::Called { allowed: false, .. } => {
            format!("denied {}", describe(event).1)
        }
        Event::Omitted { kind, .. } if kind != "allowed lookups" && kind != "uses of secrets" => {
            format!("there are too many different {kind}; the rest are not listed")
        }
        Event::Staged { summary, run, .. } => {
            format!("{summary}; `caisson diff {run}`, then `caisson apply {run}`")
        }
        Event::Held { .. } => format!("held {}", describe(event).1),
        Event::Unreachable { host, port, reason, .. } => {
            format!("{host}:{port} is allowed, and cannot be reached: {reason}")
        }
        Event::Alarm { reason, action, .. } if action == "log" => {
            format!("ALARM: {reason}; it was refused, and the run goes on")
        }
        Event::Applied { files, .. } => {
            format!("applied {}; `caisson undo` takes that back", count(*files, "file"))
        }
        _ => return None,
    })
}

/// A job takes no flags, and has none of the policy's general grants.
pub(crate) fn notice_in(job: Option<&str>, event: &Event) -> Option<String> {
    let (line, Some(job), Event::Denied { flag: Some(flag), .. }) = (notice(event)?, job, event) else {
        return notice(event);
    };
    Some(match flag.strip_prefix("--allow ") {
        Some(rule) => line.replace(flag, &format!("{rule} to `network.allow` under [jobs.{job}]")),
        None => line.replace(flag, "it to `network.private`"),
    })
}

/// The lines for an event that needs the user to do something to run `run`.
pub(crate) fn call(event: &Event, run: &str) -> Vec<String> {
    match event {
        // A held change has had its own line.
        Event::Asked(question) if question.topic != Topic::Change => {
            let choices: Vec<_> = question.choices.iter().map(ToString::to_string).collect();
            let number = question.question;
            vec![
                format!(
                    "question {number}: {}{}",
                    question.sentence(),
                    if question.topic == Topic::Tool { "; `caisson ps` shows its arguments" } else { "" }
                ),
                format!(
                    "answer in `caisson watch`, or from another terminal: caisson answer {run} {number} {}",
                    choices.join("|")
                ),
            ]
        }
        Event::Frozen { reason, .. } => vec![
            format!("FROZEN: {reason}"),
            format!("nothing of the run moves; `caisson log {run}` shows what it did"),
            format!("`caisson thaw {run}` lets it go on; `caisson kill {run}`, or Ctrl-C here, ends it"),
        ],
        Event::Thawed => vec!["thawed".into()],
        Event::Killed => vec!["killed, on an order from outside".into()],
        _ => Vec::new(),
    }
}

/// A word for its kind, and the rest.
pub(crate) fn describe(event: &Event) -> (&'static str, String) {
    match event {
        Event::Started { project, command, .. } => {
            ("started", format!("{} in {project}", command_line(command)))
        }
        Event::Policy { rules, ceiling, .. } => {
            let rule = |it: &PolicyRule| format!("{} {} ({})", it.key, it.value, it.origin);
            let all: Vec<_> = rules.iter().chain(ceiling).map(rule).collect();
            ("policy", if all.is_empty() { "the defaults".into() } else { all.join("; ") })
        }
        Event::Enforced(walls) => ("enforced", enforced(walls)),
        Event::LookedUp { host, rule, .. } => ("lookup", format!("{host}: allowed by {rule}")),
        Event::Connected { connection, host, port, rule, process, .. } => {
            ("connect", format!("#{connection} {host}:{port} from {process}: allowed by {rule}"))
        }
        Event::Visited { connection, port, .. } => {
            ("visit", format!("#{connection} from the host to port {port}"))
        }
        Event::Closed { connection, sent, received, .. } => {
            ("closed", format!("#{connection} {}", bytes(*sent, *received)))
        }
        Event::Requested(it) => ("request", request(it)),
        Event::Answered { request, outcome: it, .. } => {
            ("response", format!("to request {request}: {}", outcome(it)))
        }
        Event::Called { server, tool, arguments, allowed, reason, .. } => (
            if *allowed { "call" } else { "denied" },
            format!("{server}/{tool}({}): {reason}", arguments.join(", ")),
        ),
        Event::SecretUsed { secret, purpose, .. } => ("secret", format!("{secret}, for {purpose}")),
        Event::Denied { host, port, reason, flag, .. } => {
            let target = port.map_or_else(|| host.clone(), |port| format!("{host}:{port}"));
            let fix = match (flag, port) {
                // A lookup does not say which port it is for.
                (Some(flag), None) => format!("; for ports 443 and 80, add {flag}"),
                (Some(flag), Some(_)) => format!("; add {flag}"),
                (None, _) => String::new(),
            };
            ("denied", format!("{target}: {reason}{fix}"))
        }
        Event::Unreachable { host, port, reason, .. } => ("failed", format!("{host}:{port}: {reason}")),
        Event::Omitted { kind, .. } => ("omitted", format!("other {kind}")),
        Event::Held { path, reason, command, .. } => {
            ("held", format!("{path}: {reason}; to put it back: {command}"))
        }
        Event::Asked(question) => ("question", format!("{}: {}", question.question, question.sentence())),
        Event::Decided { question, choice, by, .. } => {
            ("answer", format!("to question {question}: {choice}, by {by}"))
        }
        Event::Granted { rule, .. } => ("granted", rule.clone()),
        Event::Revoked { rule, .. } => ("revoked", rule.clone()),
        Event::ReadUntrusted { source, .. } => ("untrusted", format!("the run has read {source}")),
        Event::DecoyOpened { path, .. } => ("decoy", format!("{path} was opened")),
        Event::DecoyMentioned { path, host, .. } => {
            ("decoy", format!("{path} entered the conversation with {host}"))
        }
        Event::Alarm { reason, action, .. } => ("ALARM", format!("{reason}; action: {action}")),
        Event::Frozen { reason, .. } => ("frozen", reason.clone()),
        Event::Thawed => ("thawed", String::new()),
        Event::Killed => ("killed", String::new()),
        Event::Exceeded { limit, amount, .. } => ("limit", format!("{limit} = {amount}")),
        Event::Applied { files, .. } => ("applied", count(*files, "file")),
        Event::Ended { ending: it, .. } => ("ended", ending(*it)),
        _ => ("notice", notice(event).unwrap_or_default()),
    }
}

/// Its time in UTC, its kind and the rest.
pub(crate) fn line(record: &Record) -> [String; 3] {
    let (kind, mut text) = describe(&record.event);
    if let Event::Denied { process: Some(process), .. } = &record.event {
        text = format!("{process} to {text}");
    }
    if let Event::Started { .. } = record.event {
        text = format!("{text}, at {}", crate::runs::date(record.time));
    }
    if record.times > 1 {
        text = format!("{text} ({} times)", record.times);
    }
    let (seconds, milliseconds) = (record.time / 1000 % 86_400, record.time % 1000);
    [
        format!("{:02}:{:02}:{:02}.{milliseconds:03}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        kind.into(),
        text,
    ]
}

pub(crate) fn command_line(words: &[String]) -> String {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=@,+%".contains(c))
    };
    let quote = |word: &String| {
        if is_plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

pub(crate) fn ending(ending: Ending) -> String {
    match ending {
        Ending::Code(code) => format!("exit {code}"),
        Ending::Signal(signal) => format!("signal {signal}"),
        Ending::Alarm => "alarm".into(),
        Ending::Limit => "limit".into(),
        _ => "failed".into(),
    }
}

fn enforced(walls: &Walls) -> String {
    let landlock = walls.landlock.map_or("no Landlock".into(), |abi| format!("Landlock ABI {abi}"));
    let has = |has: bool, name: &str| format!("{}{name}", if has { "" } else { "no " });
    let decoys = if walls.decoys.is_empty() {
        "no decoys".into()
    } else {
        format!("decoys in {}", walls.decoys.join(" "))
    };
    let (seccomp, nftables) = (has(walls.seccomp, "seccomp"), has(walls.nftables, "nftables"));
    let accepted = if walls.accepted_weaker { ", as was accepted" } else { "" };
    let lost = if walls.lost.is_empty() {
        String::new()
    } else {
        format!("; without {}{accepted}", walls.lost.join(" "))
    };
    let limits: String = walls.limits.iter().map(|(limit, means)| format!(", {limit} by {means}")).collect();
    format!(
        "{}, {landlock}, {seccomp}, {nftables}, uid {}, changes {}, {decoys}{limits}{lost}",
        walls.backend, walls.uid, walls.changes
    )
}

fn request(it: &Request) -> String {
    let Request { connection, method, host, port, path, rule, .. } = it;
    let secrets =
        if it.secrets.is_empty() { String::new() } else { format!(" with {}", it.secrets.join(" and ")) };
    let result = it.outcome.as_ref().map_or_else(|| format!("request {} is under way", it.request), outcome);
    format!("#{connection} {method} {host}:{port}{path}{secrets}: {result}; allowed by {rule}")
}

fn outcome(outcome: &Outcome) -> String {
    format!(
        "{}, {}",
        outcome.status.map_or("no answer".into(), |it| it.to_string()),
        bytes(outcome.sent, outcome.received)
    )
}

fn bytes(sent: u64, received: u64) -> String {
    format!("{sent} B out, {received} B in")
}

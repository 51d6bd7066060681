//! Explaining a path, from the very mounts that a run gets.

use std::path::Path;

use caisson_policy::{CEILING_FILE, ChangesMode, Key, PathPattern, Policy, Ruled};
use caisson_project::{Guide, shell_word};
use caisson_sandbox::{Access, Kind, Mount};

use super::{Finding, Verdict};
use crate::trust::FILE_NAME;
use crate::view::{SETTINGS, View, is_reserved, patterns};
use crate::{Error, Workspace};

const READ: &str = "read";
const WRITE: &str = "write";
const BUILT_IN: &str = "built-in";
const REMOVE_IT: &str = "remove that rule: no grant overrides it";

struct Case<'a> {
    workspace: &'a Workspace,
    policy: &'a Policy,
    guide: Guide,
    mounts: Vec<Mount>,
    path: &'a Path,
}

pub(super) fn explain(
    workspace: &Workspace,
    policy: &Policy,
    view: &View,
    path: &str,
    links: &[String],
) -> Result<(String, Vec<Finding>), Error> {
    let mounts = view.mounts();
    // A link that is not there inside leads nowhere, and a guard on one ends the way too.
    let ends_the_way = |link: &&String| {
        let link = Path::new(link);
        let own = mounts.iter().rfind(|mount| mount.path == link).map(|mount| &mount.kind);
        matches!(own, Some(Kind::Hide | Kind::Alias { .. }))
            || (own.is_none() && !view.shows(link) && link.starts_with(&workspace.host.home.path))
    };
    let path = links.iter().find(ends_the_way).map_or(path, String::as_str);
    let case =
        Case { workspace, policy, guide: Guide::new(view.scope.clone())?, mounts, path: path.as_ref() };
    let [mut read, write] = [READ, WRITE].map(|action| case.judge(action));
    if read.verdict == Verdict::Allowed && view.untrusted.iter().any(|pattern| pattern.matches(case.path)) {
        read.reason = format!("{}; {}", read.reason, super::UNTRUSTED);
    }
    Ok((path.to_owned(), vec![read, write]))
}

impl Case<'_> {
    fn judge(&self, action: &str) -> Finding {
        let finding = |verdict, reason: &str| Finding::new(action, verdict, reason);
        if let Some(rule) = self.matching(&self.policy.rules.hide) {
            return finding(Verdict::Denied, "`hide` has it").by(&rule.value, &rule.origin).fix(REMOVE_IT);
        }
        match self.cover() {
            Some(cover) if self.guide.may_hold_secrets(self.path) && !self.is_a_secrets_source(cover) => {
                finding(Verdict::Denied, "it may hold secrets, and is hidden")
                    .by("hide", BUILT_IN)
                    .fix(self.flag("--reveal"))
            }
            Some(Mount { kind: Kind::Hide, reason, .. }) => {
                finding(Verdict::Denied, &format!("it is hidden: {reason}")).by("hide", BUILT_IN)
            }
            Some(Mount { reason, .. }) if reason == SETTINGS => match action {
                READ => finding(Verdict::Allowed, "the run has your agent's settings, less their secrets"),
                _ => self.settings_are_protected(),
            },
            _ => self.judge_unhidden(action),
        }
    }

    fn around(&self) -> impl DoubleEndedIterator<Item = &Mount> {
        self.mounts.iter().filter(|mount| self.path.starts_with(&mount.path))
    }

    fn cover(&self) -> Option<&Mount> {
        self.around().rfind(|mount| matches!(mount.kind, Kind::Hide | Kind::Alias { .. }))
    }

    fn judge_unhidden(&self, action: &str) -> Finding {
        let is_guard = |mount: &&Mount| {
            matches!(mount.kind, Kind::Pin | Kind::Fence | Kind::Seal | Kind::Hide | Kind::Alias { .. })
        };
        let Some(base) = self.around().rfind(|mount| !is_guard(mount)) else {
            return self.absent(action, "it is not in the run");
        };
        let is_writable = match &base.kind {
            Kind::Bind { source, access, .. } if *source == base.path => *access != Access::Read,
            Kind::Overlay { .. } => true,
            Kind::Proc | Kind::Sys | Kind::Terminals => {
                return Finding::new(
                    action,
                    if action == READ { Verdict::Allowed } else { Verdict::Denied },
                    "the run has its own",
                )
                .by(base, BUILT_IN);
            }
            _ if self.path.starts_with(&self.workspace.host.home.path) => {
                return self.absent(
                    action,
                    "the run can use this path in a home of its own, and does not reach yours",
                );
            }
            _ => {
                return self.absent(
                    action,
                    &format!(
                        "the run can use this path in a {} of its own, and does not reach the host's",
                        base.path.display()
                    ),
                );
            }
        };
        self.judge_granted(action, base, is_writable)
    }

    fn judge_granted(&self, action: &str, base: &Mount, is_writable: bool) -> Finding {
        let finding = |verdict, reason: &str| Finding::new(action, verdict, reason);
        let granted = |finding: Finding| {
            finding.by(
                base.to_string()
                    .split_whitespace()
                    .take(1)
                    .chain([&*base.path.to_string_lossy()])
                    .collect::<Vec<_>>()
                    .join(" "),
                self.layer_of(base),
            )
        };
        let (seal, cover) = (self.around().rfind(|mount| mount.kind == Kind::Seal), self.cover());
        match (action, self.guide.protection(self.path), seal.or(cover)) {
            (READ, _, _) => granted(finding(
                Verdict::Allowed,
                &cover.map_or_else(
                    || self.describe(base),
                    |it| format!("the run gets a stand-in: {}", it.reason),
                ),
            )),
            _ if !is_writable && self.path.starts_with(&self.workspace.project) => {
                let layer = self
                    .policy
                    .rules
                    .changes
                    .as_ref()
                    .map(|mode| mode.origin.to_string())
                    .unwrap_or_default();
                finding(Verdict::Denied, "the project is read-only")
                    .by("changes = \"none\"", layer)
                    .fix("choose another mode of `changes`")
            }
            _ if !is_writable && base.reason == SETTINGS => self.settings_are_protected(),
            _ if !is_writable => {
                self.grantable(granted(finding(Verdict::Denied, "it can only be read")), action)
            }
            (_, Some(why), guard) => {
                let is_sealed = guard.is_some_and(|it| it.kind == Kind::Seal);
                let finding = finding(
                    if is_sealed { Verdict::Denied } else { Verdict::Asks },
                    &format!("it is protected: {why}"),
                );
                match self.matching(&self.policy.rules.protect) {
                    Some(rule) => finding.by(&rule.value, &rule.origin).fix(REMOVE_IT),
                    None if self.path.ends_with(FILE_NAME) => {
                        finding.by("protect", BUILT_IN).fix("change it yourself, outside")
                    }
                    None => finding.by("protect", BUILT_IN).fix(self.flag("--unprotect")),
                }
            }
            (_, None, Some(guard)) => finding(Verdict::Denied, &format!("it is protected: {}", guard.reason))
                .by("protect", BUILT_IN)
                .fix("change it yourself, outside"),
            _ if self.policy.changes() == ChangesMode::Staged
                && matches!(base.kind, Kind::Overlay { .. }) =>
            {
                granted(finding(Verdict::Allowed, "the change is staged until `caisson apply`"))
            }
            _ => granted(finding(Verdict::Allowed, &self.describe(base))),
        }
    }

    fn settings_are_protected(&self) -> Finding {
        Finding::new(WRITE, Verdict::Denied, "it is protected: an agent cannot change its own settings")
            .by("protect", BUILT_IN)
            .fix("change it yourself, outside")
    }

    fn absent(&self, action: &str, reason: &str) -> Finding {
        let is_private = self.mounts.iter().any(|it| self.path.starts_with(&it.path));
        let finding =
            Finding::new(action, if is_private { Verdict::Private } else { Verdict::Denied }, reason);
        self.grantable(finding, action)
    }

    /// Adds the flag that would grant it, or why none would.
    fn grantable(&self, finding: Finding, action: &str) -> Finding {
        let is_above_ceiling = self.policy.ceiling.as_ref().is_some_and(|ceiling| {
            let states = |key| ceiling.stated.contains(&key);
            let by_write = action == WRITE && states(Key::Write);
            let mut bounds = ceiling.write.iter().chain(ceiling.read.iter().filter(|_| !by_write));
            (by_write || states(Key::Read))
                && !bounds.any(|bound| self.path.starts_with(self.workspace.expand(&bound.value)))
        });
        if self.path.starts_with("/dev") && !self.path.starts_with("/dev/shm") {
            finding.fix(self.flag("--device"))
        } else if self.path.starts_with(&self.workspace.state.directory.path) || is_reserved(self.path) {
            finding.by("Caisson's own, which no grant reaches", BUILT_IN)
        } else if is_above_ceiling {
            finding
                .by(format!("files.{action}"), "ceiling")
                .fix(format!("ask whoever manages this machine to raise the ceiling in {CEILING_FILE}"))
        } else if self.workspace.holds_keys(self.path) {
            finding.fix(
                "make it a secret, which the run can use and never read: a grant would hand over your keys",
            )
        } else if self.workspace.is_too_broad(self.path) {
            finding.fix("grant something narrower: this holds much more than a run should have")
        } else if action == WRITE && self.workspace.holds_host_programs(self.path) {
            finding.fix("change it yourself, outside: the host runs programs or reads settings from there")
        } else {
            finding.fix(self.flag(&format!("--{action}")))
        }
    }

    fn matching<'a>(&self, rules: &'a [Ruled<PathPattern>]) -> Option<&'a Ruled<PathPattern>> {
        rules
            .iter()
            .find(|rule| patterns(self.workspace, [&rule.value], true).iter().any(|it| it.matches(self.path)))
    }

    fn is_a_secrets_source(&self, cover: &Mount) -> bool {
        cover.reason == crate::view::SOURCE
    }

    /// A grant's mount has its origin for a reason.
    fn is_a_grant(&self, mount: &Mount) -> bool {
        let rules = &self.policy.rules;
        [&rules.read, &rules.write, &rules.devices, &rules.sockets]
            .into_iter()
            .flatten()
            .any(|rule| rule.origin.to_string() == mount.reason)
    }

    fn layer_of(&self, mount: &Mount) -> String {
        if self.is_a_grant(mount) { mount.reason.clone() } else { BUILT_IN.into() }
    }

    fn describe(&self, mount: &Mount) -> String {
        if self.is_a_grant(mount) {
            "it is granted".into()
        } else {
            format!("every run has it, as far as its own permissions go: {}", mount.reason)
        }
    }

    fn flag(&self, flag: &str) -> String {
        format!("start the run with {flag} {}", shell_word(self.path))
    }
}

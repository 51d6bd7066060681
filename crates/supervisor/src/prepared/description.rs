//! What `--dry-run` prints.

use caisson_policy::Key;
use caisson_sandbox::{Kind, Mount, Plan};

use super::{ISSUER, Prepared};
use crate::facts::Facts;
use crate::locked;

impl Prepared {
    /// The plan for a person to read: headings, each with lines and the reasons for them. It holds no
    /// secret, and no value that was passed in by name.
    pub fn describe(&self) -> Vec<(&'static str, Vec<(String, String)>)> {
        let (Plan { identity, mounts, landlock, .. }, program) = (&self.plan, &self.program);
        let Facts { workspace, policy, network, choice, limiting, .. } = &self.facts;
        let fact = |line: String| (line, String::new());
        let stand_in =
            identity.stand_in.map(|ids| format!(", uid {} on the host", ids.uid)).unwrap_or_default();
        let mut run = vec![
            fact(format!(
                "command    {:?}",
                [&program.name].into_iter().chain(&program.arguments).collect::<Vec<_>>()
            )),
            fact(format!("directory  {}", program.directory.display())),
            fact(format!("backend    {}", choice.backend)),
            fact(format!("changes    {}", policy.changes())),
            fact(format!("user       {} (uid {}{stand_in})", workspace.host.user_name, identity.inside.uid)),
            fact(format!(
                "landlock   {}",
                landlock.map_or("not available".to_owned(), |it| format!("ABI {}", it.abi()))
            )),
        ];
        run.extend(
            choice.shortfalls.iter().map(|it| (format!("weaker     {}", it.text), it.guarantees.join(" "))),
        );
        run.extend(
            limiting.describe().map(|(name, amount, means)| (format!("limit      {name} = {amount}"), means)),
        );
        run.extend(self.vm.iter().map(|vm| fact(format!("guest      {vm}"))));
        let line_of = |mount: &Mount| match mount.kind {
            Kind::Temporary { .. } if self.plan.room.is_some() => format!("empty  {}", mount.path.display()),
            _ => mount.to_string(),
        };
        let rules = &policy.rules;
        let passed = |name: &String| {
            self.secrets.lent.contains_key(name)
                || rules.pass.iter().any(|rule| rule.value == *name && !rule.origin.is_built_in())
        };
        let variable = |(name, value): (&String, &std::ffi::OsString)| match self
            .secrets
            .variables
            .get(name)
            .and_then(|(_, secret)| rules.secrets.get(secret))
        {
            Some(secret) => (format!("{name}={}", value.display()), format!("placeholder {}", secret.value)),
            None if passed(name) => (name.clone(), "passed from outside".to_owned()),
            None => fact(format!("{name}={}", value.display())),
        };
        let written = rules.entries().into_iter().filter(|entry| {
            (Key::Allow..=Key::Sockets).contains(&entry.key)
                || (entry.key > Key::Secrets && entry.key < Key::Backend && !entry.origin.is_built_in())
        });
        let issuers = self
            .secrets
            .vault
            .endpoints()
            .map(|(_, it)| (format!("{} {}", Key::Allow, it.rule()), ISSUER.to_owned()));
        let from_outside =
            self.proxies.other.iter().filter(|_| rules.proxy.is_none() && !locked(network).allows_nothing());
        let proxy = from_outside.map(|proxy| {
            (format!("{} http://{}", Key::Proxy, proxy.address()), "your environment".to_owned())
        });
        let network = written
            .map(|entry| (format!("{} {}", entry.key, entry.value), entry.origin.to_string()))
            .chain(issuers)
            .chain(proxy);
        vec![
            ("run", run),
            ("files", mounts.iter().map(|mount| (line_of(mount), mount.reason.clone())).collect()),
            ("environment", program.environment.iter().map(variable).collect()),
            ("network", network.collect()),
        ]
    }
}

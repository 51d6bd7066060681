//! Gathering a run's secrets.

mod sources;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use caisson_journal::Event;
use caisson_policy::{FirstLogin, Policy, Profile, Ruled, SecretKind, SecretSource};
use caisson_secrets::first_login::Keeping;
use caisson_secrets::login::Store;
use caisson_secrets::{Secret, StandIn, Vault, settings};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

pub(crate) use self::sources::{Sources, lent};
use crate::host_command::Outside;
use crate::view::View;
use crate::{Error, PathProblem, Workspace};

/// In the run's own `/run`.
pub(crate) const AGENT_SOCKET: &str = "/run/caisson-ssh-agent";

type Rule = Ruled<caisson_policy::Secret>;

#[derive(Debug, Default)]
pub(crate) struct Gathered {
    pub vault: Vault,
    /// By the secret's number in the vault.
    pub logins: HashMap<usize, Store>,
    pub first_logins: HashMap<usize, Keeping>,
    pub awaited: Vec<FirstLogin>,
    /// Each with its secret's name.
    pub variables: BTreeMap<String, (OsString, String)>,
    /// An MCP server's variables that hold a real value.
    pub lent: BTreeMap<String, OsString>,
    pub notices: Vec<Event>,
    /// How to get the credentials that are missing.
    pub advice: Vec<Event>,
}

/// When an agent that has no credential may get one inside.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Entering<'a> {
    Never,
    /// This one, if the run has no way to a model, and so no agent that could have been turned.
    IfAlone(&'a Profile),
    Asked,
}

/// Also adds the placeholder files to `view`.
pub(crate) fn gather(
    workspace: &Workspace,
    policy: &Policy,
    view: &mut View,
    entering: Entering<'_>,
) -> Result<Gathered, Error> {
    if !policy.rules.secrets.is_empty() || !policy.rules.lent.is_empty() {
        // No core dump, and no reading of this process's memory by the user's other programs.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .map_err(|error| Error::Supervise(error.into()))?;
    }
    let (mut secrets, mut gathered) = (Vec::<(&String, Secret)>::new(), Gathered::default());
    let (mut files, mut stale) = (BTreeMap::<_, String>::new(), Vec::new());
    let rank = |name: &String, rule: &Rule| {
        policy.profile_of(&rule.origin)?.first_of.iter().position(|it| it == name)
    };
    let mut rules: Vec<_> = policy.rules.secrets.iter().collect();
    rules.sort_by_key(|(name, rule)| rank(name, rule));
    let writable = view.writable.clone();
    let outside = Outside { workspace, writable: &writable };
    for (name, rule) in rules {
        let sources = Sources::of(workspace, policy, rule);
        let is_outranked = sources.profile.is_some_and(|profile| {
            profile.first_of.contains(name)
                && secrets.iter().any(|(other, _)| profile.first_of.contains(other))
        });
        let found = if is_outranked { None } else { sources.read(&outside, view, name)? };
        let Some((secret, StandIn { variables, file, git_config, is_too_short }, login)) = found else {
            stale.extend(placeholder_file(workspace, view, name, rule).ok().flatten());
            continue;
        };
        let mut variables: Vec<(_, OsString)> =
            variables.into_iter().map(|(name, value)| (name, value.into())).collect();
        if let Some(path) = placeholder_file(workspace, view, name, rule)? {
            variables.extend(
                matches!(rule.value.kind, SecretKind::Google { .. })
                    .then(|| (name.clone(), path.clone().into())),
            );
            *files.entry(path).or_default() += &file;
        }
        for (variable, value) in variables {
            if let Some((_, other)) = gathered.variables.insert(variable.clone(), (value, name.clone())) {
                return Err(Error::SecretsCollide { secrets: [other, name.clone()], variable });
            }
        }
        view.add_git_config(&git_config);
        gathered.notices.extend(is_too_short.then(|| too_short(name)));
        gathered.logins.extend(login.map(|store| (secrets.len(), store)));
        secrets.push((name, secret));
    }
    files.into_iter().for_each(|(path, content)| view.add_placeholder(path, content));
    view.stale = stale;
    gathered.await_logins(workspace, policy, entering, &mut secrets);
    gathered.vault = Vault::new(secrets.into_iter().map(|it| it.1).collect());
    gathered.lend(&outside, policy)?;
    Ok(gathered)
}

impl Gathered {
    fn await_logins<'a>(
        &mut self,
        workspace: &Workspace,
        policy: &'a Policy,
        entering: Entering<'_>,
        secrets: &mut Vec<(&'a String, Secret)>,
    ) {
        let has_no_model =
            secrets.is_empty() && policy.rules.host_ports.is_empty() && policy.rules.sockets.is_empty();
        let present: Vec<&String> = secrets.iter().map(|it| it.0).collect();
        for profile in &policy.profiles {
            let has_credential = present.iter().any(|name| profile.has_secret(name));
            let may_enter = !has_credential
                && match entering {
                    Entering::Never => false,
                    Entering::IfAlone(agent) => has_no_model && agent.name == profile.name,
                    Entering::Asked => true,
                };
            for (name, login) in &profile.logins {
                let is_wanted = login.exchanges.as_ref().map_or(may_enter, |key| present.contains(&key));
                let own = policy.rules.secrets.get(name).filter(|it| it.origin.layer == profile.origin.layer);
                let Some(rule) = own.filter(|_| is_wanted && !present.contains(&name)) else { continue };
                if login.exchanges.is_none() {
                    let path = workspace.state.login(name);
                    if let SecretKind::Oauth { section, .. } = &rule.value.kind {
                        let store = Store { path: path.clone(), section: section.clone(), locks: Vec::new() };
                        self.logins.insert(secrets.len(), store);
                    }
                    self.first_logins.insert(secrets.len(), Keeping { path, shape: login.file.clone() });
                }
                secrets.push((
                    name,
                    Secret::awaited(name, &rule.value, login, sources::remedy_for_kept(profile)),
                ));
                self.awaited.push(login.clone());
            }
            if let Some(hint) = profile.without_credentials.as_ref().filter(|_| !has_credential && !may_enter)
            {
                let is_kept_out = matches!(entering, Entering::IfAlone(_));
                let hint = if is_kept_out {
                    format!("{hint}; beside other secrets, a login needs --login")
                } else {
                    hint.clone()
                };
                self.advice
                    .push(Event::notice(format!("the {} profile has no credential", profile.name), hint));
            }
        }
    }

    /// A server's results are searched for what it is lent, and for a variable that looks like a secret.
    fn lend(&mut self, outside: &Outside<'_>, policy: &Policy) -> Result<(), Error> {
        for (name, Ruled { value, origin }) in &policy.rules.lent {
            let lent = lent(outside, name, value, origin)?.lend(name);
            let lent = lent.map_err(|source| Error::Secret { source, origin: Box::new(origin.clone()) })?;
            // Such as a region under another name, which results are full of.
            let is_a_setting = matches!(value, SecretSource::Variable(from) if !settings::is_secret_name(from))
                && !settings::is_secret_name(name)
                && lent.len() < 16;
            if !is_a_setting && !self.vault.keep_out_with_parts(&lent) {
                self.notices.push(too_short(name));
            }
            self.lent.insert(name.clone(), lent.into());
        }
        let passed = policy
            .rules
            .pass
            .iter()
            .filter_map(|it| Some((&it.value, outside.workspace.host.variable(&it.value)?)));
        let set = policy.rules.set.iter().map(|(name, it)| (name, it.value.as_os_str()));
        for (name, value) in passed.chain(set).filter(|_| policy.server.is_some()) {
            let value = value.to_string_lossy();
            if name != "PATH" && settings::is_secret(name, &value) {
                self.vault.keep_out_with_parts(&value);
            }
        }
        Ok(())
    }
}

fn too_short(name: &str) -> Event {
    Event::notice(
        format!("the secret {name} is too short to be taken out of responses"),
        "use one of 8 characters or more",
    )
}

/// Where the run finds a file of the secret's shape, if anywhere.
fn placeholder_file(
    workspace: &Workspace,
    view: &View,
    name: &str,
    rule: &Rule,
) -> Result<Option<PathBuf>, Error> {
    let home: &Path = &workspace.host.home.path;
    let is_private = |path: &PathBuf| path.starts_with(home) && !view.shows(path);
    Ok(match (&rule.value.file, &rule.value.kind, &rule.value.source) {
        (Some(named), ..) => {
            let path = workspace.expand(named);
            Some(
                Some(path.clone())
                    .filter(is_private)
                    .ok_or_else(|| PathProblem::NotPrivate.at(&path, Some(&rule.origin)))?,
            )
        }
        (None, SecretKind::Google { .. }, _) => Some(View::generated(&format!("{name}.json"))),
        (None, SecretKind::Oauth { .. }, SecretSource::File(path)) => {
            Some(workspace.expand(path)).filter(is_private)
        }
        // ssh reads this one too, and never writes it.
        (None, SecretKind::Ssh { .. }, _) => Some(home.join(".ssh/known_hosts2")).filter(is_private),
        _ => None,
    })
}

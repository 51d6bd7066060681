//! Everything that is decided before a run starts.

mod description;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::net::{Ipv4Addr, TcpListener};

use caisson_gateway::Proxies;
use caisson_journal::{Event, RunId};
use caisson_policy::{Backend, ChangesMode, Key, LayerName, Policy, Profile, Ruled};
use caisson_sandbox::addresses::HOSTNAME;
use caisson_sandbox::{Failure, Identity, Plan, Program, Sandbox};
use caisson_secrets::decoys::Decoy;

use crate::backends::Choice;
use crate::facts::Facts;
use crate::host_command::Outside;
use crate::limits::Limiting;
use crate::secrets::{AGENT_SOCKET, Entering, Gathered};
use crate::servers::SERVERS_SOCKET;
use crate::view::{Unmounted, View};
use crate::vm::Vm;
use crate::{Command, Error, environment, layers, network, notify, secrets};

const MAX_NAME: usize = 64;
const ISSUER: &str = "a secret's issuer";

/// A run that has been checked and planned, and not started.
#[derive(Debug)]
pub struct Prepared {
    pub(crate) facts: Facts,
    pub(crate) plan: Plan,
    /// The command itself. The plan's may be the machine that runs it, or have other paths.
    pub(crate) program: Program,
    pub(crate) vm: Option<Vm>,
    pub(crate) secrets: Gathered,
    pub(crate) proxies: Proxies,
    pub(crate) decoys: Vec<Decoy>,
    notices: Vec<Event>,
}

impl Prepared {
    /// `obstacle` is why the machine has no namespaces. `helper` hears early of what it can begin on.
    pub(crate) fn new(
        command: &Command,
        obstacle: Option<&Failure>,
        helper: Option<&mut Sandbox>,
    ) -> Result<Self, Error> {
        if let Some(name) = command.name.as_ref().filter(|name| !is_run_name(name) && command.agent.is_none())
        {
            return Err(Error::RunName(name.clone()));
        }
        let (workspace, loaded, for_server) = layers::for_command(command)?;
        let command = &*crate::jobs::with_its_words(command, &loaded.policy);
        let choice = Choice::make(&workspace, &loaded.policy, loaded.standalone.is_some(), obstacle)?;
        if let Some(helper) = helper.as_ref().filter(|_| choice.backend == Backend::Landlock) {
            helper.recall(workspace.state.etc_listings());
        }
        let limiting = Limiting::choose(&loaded.policy, choice.backend)?;
        let binary = command
            .helper
            .clone()
            .map_or_else(std::env::current_exe, std::path::absolute)
            .map_err(Error::Supervise)?;
        let id = RunId::generate().map_err(Error::Supervise)?;
        let is_usual = choice.backend == Backend::Namespaces && limiting.bounds().scratch.is_none();
        let foresee = |likely| helper.filter(|_| is_usual).map_or((), |helper| helper.begin_with(likely));
        let mut view = View::plan(&workspace, &loaded, Some(&binary), &id, foresee)?;
        let mut notices =
            [loaded.notices(), choice.notice().into_iter().collect(), std::mem::take(&mut view.notices)]
                .concat();
        let for_servers = (!loaded.policy.rules.servers.is_empty()).then(|| loaded.clone());
        let mut policy = loaded.policy;
        let standalone = loaded.standalone;
        let agent = policy.profiles.iter().find(|profile| profile.is_for(&command.program)).cloned();

        let entering = entering(command, &policy, agent.as_ref());
        let mut secrets = secrets::gather(&workspace, &policy, &mut view, entering)?;
        // How to log in is of no use beside "command not found".
        let is_missing = |agent: &Profile| {
            !command.program.as_encoded_bytes().contains(&b'/') && !workspace.has_agent(agent)
        };
        notices.append(&mut secrets.notices);
        notices.extend(secrets.advice.drain(..).filter(|_| !agent.as_ref().is_some_and(is_missing)));
        view.add_agents(&workspace, &policy, &secrets.vault, &mut notices)?;
        policy.drop_secrets(|name| secrets.vault.placeholder_of(name).is_some());
        open_for_logins(&mut policy, &secrets);
        notify::check(&Outside { workspace: &workspace, writable: &view.writable }, &policy)?;
        let decoys = policy
            .has_decoys()
            .then(|| view.add_decoys(&workspace, &secrets, &mut notices))
            .transpose()?
            .unwrap_or_default();
        let mut network = policy.network();
        if let Some(standalone) = &standalone {
            standalone.rules.adapt(&mut network);
            for (file, secret) in &standalone.masked {
                secrets
                    .vault
                    .placeholder_of(secret)
                    .iter()
                    .for_each(|placeholder| view.mask(file, placeholder));
            }
        }
        secrets.vault.endpoints().for_each(|(_, endpoint)| network.allow(endpoint.rule(), ISSUER));
        secrets.vault.entrances().for_each(|(_, it)| network.allow(it.rule_for("GET,POST"), ISSUER));
        let (proxies, unusable_proxy) = match network::proxies(&workspace, &policy) {
            Err(Error::Proxy(variable)) if network.allows_nothing() => (Proxies::default(), Some(variable)),
            proxies => (proxies?, None),
        };
        let needs_authority = secrets.vault.needs_authority() || network.has_request_rules();
        if needs_authority || !view.roots.extra.is_empty() {
            view.add_stores(&workspace);
        }
        if standalone.is_some() {
            // An inherited bundle would lack the run's authority.
            policy.rules.pass.retain(|name| view.variables.iter().all(|(own, _)| *own != name.value));
        }
        if choice.backend == Backend::Landlock && policy.changes() != ChangesMode::Live {
            // A copy has other inodes than git's index remembers.
            view.add_git_config("[core]\n\tcheckStat = minimal\n\ttrustctime = false\n");
        }
        let own_programs = command.lends_binary.then(|| view.add_binary(&workspace, &binary)).flatten();
        let mut program = Program {
            name: command.program.clone(),
            arguments: command.arguments.clone(),
            environment: environment::build(&workspace, &policy, &view.variables, &secrets, &id),
            directory: workspace.directory.clone(),
        };
        adapt_to_agent(&mut program, agent.as_ref(), command, &policy, &mut notices);
        crate::servers::adapt_to_server(&mut program, &workspace, &policy, for_server.as_ref())?;
        if let (Some(directory), Some(path)) = (own_programs, program.environment.get_mut("PATH")) {
            path.extend([":".as_ref(), directory.as_os_str()]);
        }
        environment::refuse_exposed_secrets(&program, &secrets)?;
        let (routes, ports) = network::ways_in(&network);
        let (has_keys, for_servers) = (
            secrets.vault.ssh_keys().next().is_some(),
            for_servers.filter(|_| command.server_host.is_some()),
        );
        let scrubs = policy.server.is_some() || for_servers.is_some();
        let too_large = || Error::refused("the secrets are too large to be searched for", "use fewer");
        let needles = scrubs.then(|| secrets.vault.needles().ok_or_else(too_large)).transpose()?;
        let words = [&program.name].into_iter().chain(&program.arguments).cloned().collect();
        let mut plan = Plan {
            identity: workspace.host.identity,
            hostname: HOSTNAME.to_owned(),
            mounts: view.mounts(),
            routes,
            ports,
            sockets: has_keys
                .then_some(AGENT_SOCKET)
                .into_iter()
                .chain(for_servers.as_ref().map(|_| SERVERS_SOCKET))
                .map(Into::into)
                .collect(),
            landlock: view.landlock,
            host_sockets: view.host_sockets,
            program: program.clone(),
            room: None,
            bounds: limiting.bounds(),
        };
        let vm = (choice.backend == Backend::Vm)
            .then(|| Vm::find(&workspace, &policy, &view.writable, &binary))
            .transpose()?;
        if let Some(vm) = &vm {
            notices.extend(vm.notice());
            view.put_in_guest(&workspace, &policy, vm, &mut plan)?;
        }
        let (name, network) = (command.name.clone(), network.into());
        let facts = Facts {
            id,
            name,
            workspace,
            policy,
            view,
            choice,
            limiting,
            places: None,
            network,
            untrusted: Default::default(),
            has_authority: needs_authority,
            is_standalone: standalone.is_some(),
            unusable_proxy,
            for_servers,
            needles,
            words,
        };
        Ok(Self { facts, plan, program, vm, secrets, proxies, decoys, notices })
    }

    /// For a run without namespaces, puts the plan in terms of the room of this number.
    pub(crate) fn unmount(&mut self, number: usize) -> Result<Unmounted, Error> {
        let Facts { workspace, policy, view, .. } = &self.facts;
        let unmounted = view.unmount(workspace, policy.changes(), &mut self.plan, number)?;
        self.plan.identity = Identity { inside: crate::host::current_user(), stand_in: None };
        self.plan.hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
        self.program.clone_from(&self.plan.program);
        self.facts.places = Some(unmounted.places.clone());
        Ok(unmounted)
    }

    /// What the user should know about this run before it starts.
    pub fn notices(&self) -> &[Event] {
        &self.notices
    }
}

fn entering<'a>(command: &Command, policy: &Policy, agent: Option<&'a Profile>) -> Entering<'a> {
    match agent {
        _ if policy.is_unattended => Entering::Never,
        _ if command.logs_in => Entering::Asked,
        Some(agent) if command.foreground && std::io::stdin().is_terminal() => Entering::IfAlone(agent),
        _ => Entering::Never,
    }
}

/// What a login needs is open only in a run that waits for one. A port that is taken leaves its other ways.
fn open_for_logins(policy: &mut Policy, secrets: &Gathered) {
    for login in &secrets.awaited {
        policy.rules.allow.extend(login.allow.iter().cloned());
        let is_bounded = policy.ceiling.as_ref().is_some_and(|it| it.stated.contains(&Key::Publish));
        let free = login
            .publish
            .iter()
            .filter(|port| !is_bounded && TcpListener::bind((Ipv4Addr::LOCALHOST, **port)).is_ok());
        policy
            .rules
            .publish
            .extend(free.map(|port| Ruled { value: *port, origin: LayerName::Defaults.into() }));
    }
}

/// Turns its own sandbox off, and its permission prompts where that was asked for.
fn adapt_to_agent(
    program: &mut Program,
    agent: Option<&Profile>,
    command: &Command,
    policy: &Policy,
    notices: &mut Vec<Event>,
) {
    let Some(agent) = agent else {
        let message = format!("--no-prompts does nothing for {}", program.name.display());
        return notices
            .extend(command.no_prompts.then(|| Event::notice(message, "it is no agent that Caisson knows")));
    };
    if agent.is_untested {
        let message = format!("the {} profile is untested", agent.name);
        notices.push(Event::notice(message, format!("`caisson profile show {}` prints it", agent.name)));
    }
    let mut added: Vec<OsString> = agent.arguments.iter().map(Into::into).collect();
    if command.no_prompts || policy.is_unattended {
        added.extend(agent.no_prompts.iter().map(Into::into));
        program.environment.extend(agent.no_prompts_env.clone());
    }
    // Some refuse an option that is given twice. Each goes with its values.
    let options = added.chunk_by(|_, next| !next.as_encoded_bytes().starts_with(b"-"));
    let missing =
        options.filter(|option| !command.arguments.windows(option.len()).any(|given| given == *option));
    program.arguments.splice(..0, missing.flatten().cloned());
}

pub fn is_run_name(name: &str) -> bool {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=MAX_NAME).contains(&name.len()) && name != "last" && name.bytes().all(fits)
}

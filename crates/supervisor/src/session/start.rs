//! From a command to a run that has started.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use caisson_gateway::{Authority, Gateway, Role, Services, Settings};
use caisson_journal::{Ending, Event};
use caisson_policy::{Backend, ChangesMode, Limit};
use caisson_project::{Changes, Keeper, ProjectCopy, remove_tree};
use caisson_sandbox::{Endpoints, Kind, Mount, Plan, Sandbox};
use caisson_secrets::decoys::Decoy;
use caisson_sys::signal::{Catcher, Signal};

use super::start_failure::explain_start;
use super::{FOR_THE_COMMAND, FOR_THE_JOB, Session};
use crate::control::Server;
use crate::events::Events;
use crate::facts::Facts;
use crate::inbox::Inbox;
use crate::limits::{Cgroups, Gauges, Sources};
use crate::places::Places;
use crate::protection::{Boundary, reporter};
use crate::questions::Questions;
use crate::records::{policy_event, walls, words};
use crate::relays::Budget;
use crate::reservations::Reservations;
use crate::room::Room;
use crate::secrets::Gathered;
use crate::sensors::Sensors;
use crate::servers::Servers;
use crate::state::private_directory;
use crate::steward::Steward;
use crate::streams::{self, Pipes};
use crate::terminal::{Terminal, UsersTerminal};
use crate::view::{Unmounted, View};
use crate::vm::Vm;
use crate::{Command, Error, HeadStart, Prepared, backends, locked, network};

/// A run's directory, while its journal has no first record. A failure then would leave what looks like a crash.
struct Unbegun(Option<PathBuf>);

impl Unbegun {
    fn keep(&mut self) {
        self.0 = None;
    }
}

impl Drop for Unbegun {
    fn drop(&mut self) {
        self.0.iter().for_each(|directory| drop(remove_tree(directory)));
    }
}

impl Session {
    /// Each step is required: the command starts only after all of them.
    pub(crate) fn start(command: Command, guess: Option<HeadStart>) -> Result<(Self, Pipes), Error> {
        let is_caissons_own_program = guess.is_some();
        // Dropped after the sandbox, which uses them until then.
        let (cgroups, mut unbegun);
        let (mut prepared, helper, mut sandbox) = prepare(&command, guess)?;
        let is_landlock = prepared.facts.choice.backend == Backend::Landlock;
        let mut room = is_landlock.then(|| move_in(&mut prepared)).transpose()?;
        let copy = room.as_mut().and_then(|it| it.1.copy.take());
        let notices = prepared.notices().to_vec();
        let Prepared { mut facts, plan, program, vm, secrets, proxies, decoys, .. } = prepared;
        let survey =
            facts.view.survey.take().ok_or_else(|| Error::Supervise(std::io::ErrorKind::NotFound.into()))?;
        let facts = Arc::new(facts);
        let Facts { id, workspace, policy, view, .. } = &*facts;
        let mut sockets = network::publish(policy)?;
        let reservations = make_places(&facts, vm.as_ref(), &secrets)?;
        let most_output = policy.rules.limits.get(Limit::Output);
        let streams::Arranged { inside, terminal, pipes, relays } =
            streams::arrange(command.streams, command.foreground, most_output.is_some(), plan.identity)?;
        let has_agent = secrets.vault.ssh_keys().next().is_some();
        cgroups = Cgroups::create(&facts.limiting, id)?;
        let mut recorder = workspace.store().create(id)?;
        unbegun = Unbegun(Some(workspace.store().directory(id)));
        command.log_stream.into_iter().for_each(|stream| recorder.copy_to(stream, id));
        let events = Arc::new(Events::new(
            recorder,
            sandbox.orders(),
            command.listener,
            command.hears_traffic,
            policy.quiet(),
        ));
        let changes = Changes::create(workspace.changes_directory(id), &survey)?;
        let own_name = plan.hostname.clone();
        let (has_scratch, (temporary, staged)) =
            (plan.bounds.scratch.is_some() && !is_landlock, measured_trees(&facts, &plan, copy.as_ref()));
        let lists: Vec<_> = cgroups.lists().map(AsFd::as_fd).collect();
        let mut warden = sandbox.build(plan, inside, terminal.is_some(), &lists)?;

        // While init builds the root.
        let authority = facts.has_authority.then(|| Authority::generate(id.as_str())).transpose()?;
        let own_root = authority.as_ref().map(Authority::certificate_pem).unwrap_or_default();
        let trusted = format!("{own_root}{}", view.roots.extra);
        let started = Event::started(
            id.to_string(),
            command.name,
            workspace.project.to_string_lossy().into_owned(),
            words(&program),
        );
        events.record(&[vec![started, policy_event(policy)], notices].concat())?;
        unbegun.keep();

        let launch = || {
            let control = Server::listen(&workspace.state.live(), id)?;
            let inbox = Arc::new(Inbox::new().map_err(Error::Supervise)?);
            let find_places = || facts.places.clone().map_or_else(|| warden.root().map(Places::below), Ok);
            let root = (!decoys.is_empty() || !view.untrusted.is_empty()).then(find_places).transpose();
            let boundary = Box::new(Boundary::new(
                warden,
                sandbox.orders(),
                view.writable.clone(),
                facts.places.clone(),
            ));
            let keeper = Keeper::new(
                id.clone(),
                survey,
                changes,
                copy,
                boundary,
                reporter(Arc::clone(&events), Arc::clone(&inbox), policy.is_unattended),
            );
            view.close_earlier_runs(workspace);
            write_stores(&mut sandbox, view, &trusted)?;
            let has_nftables = add_endpoints(&mut sockets, sandbox.network()?);
            // A boundary that could not be built is the real cause.
            let (watching, root) = keeper
                .and_then(Keeper::start)
                .map_err(Error::from)
                .and_then(|watching| Ok((watching, root?)))
                .map_err(|error| sandbox.last_words().map_or(error, Error::from))?;
            let sensors = root.map(|root| sensors(&facts, root, &decoys)).transpose()?;
            let queues = sensors.iter().flat_map(Sensors::queues).map(|queue| queue.try_clone_to_owned());
            let queues = queues.collect::<Result<_, _>>().map_err(Error::Supervise)?;
            let scratch = has_scratch.then(|| sandbox.scratch()).transpose()?.map(Arc::new);
            let terminal =
                terminal.map(|users| connect_terminal(&mut sandbox, &events, users)).transpose()?;
            sockets.extend(
                has_agent.then(|| sandbox.socket()).transpose()?.map(|agent| (Role::SshAgent, agent)),
            );
            let host = command.server_host.filter(|_| facts.for_servers.is_some());
            let servers =
                host.map(|host| Servers::new(sandbox.socket()?, host, command.helper)).transpose()?;
            let guest = vm.map(|_| sandbox.socket()).transpose()?.map(|line| (line, program.clone()));
            let steward = Arc::new(Steward::new(Arc::clone(&facts), Arc::clone(&events), inbox, sensors));
            let services = Services {
                helper,
                system_roots: view.roots.system.clone(),
                logins: secrets.logins,
                first_logins: secrets.first_logins,
                orders: sandbox.orders(),
                sees_processes: guest.is_none(),
                steward: Arc::clone(&steward) as _,
            };
            let walls =
                walls(&facts, has_nftables, decoys.iter().map(|decoy| format!("~/{}", decoy.path)).collect());
            let settings = Settings {
                network: locked(&facts.network).clone(),
                decoys,
                alarm: policy.alarm(),
                vault: secrets.vault,
                authority,
                roots: view.roots.extra.clone(),
                proxies,
                own_name,
                upload: policy.rules.limits.get(Limit::Upload),
            };
            let gateway = Gateway::new(settings, sockets, services);
            let signals = command.foreground.then(catch_signals).transpose()?;
            let budget = most_output.map(|most| output_budget(&steward, most));
            let relays = relays.start(budget).map_err(Error::Supervise)?;
            command.agent.iter().try_for_each(|agent| agent.followers.join(id, sandbox.orders()))?;
            let gauges =
                Gauges::start(&steward, &Sources { usage: sandbox.usage(), scratch, temporary, staged })?;
            if is_caissons_own_program {
                // Little of the planning's code runs again. Init is still busy, and the exit would wait for this.
                caisson_sys::program::forget_touched_pages();
            }
            if let Err(failure) = sandbox.start() {
                drop(sandbox);
                gauges.finish();
                // Nothing was written, and this gives the input back.
                let _ = (relays.finish(), watching.finish());
                return Err(explain_start(failure, &program, &facts));
            }
            events.note(&Event::Enforced(walls));
            if command.shows_notices {
                let _ = facts.choice.remember_as_told(workspace);
            }
            let (facts, events, questions) =
                (Arc::clone(&facts), Arc::clone(&events), Questions::new(policy.timeout().0));
            let (dialog, frozen, is_killed, dismissal, status) = Default::default();
            Ok(Self {
                sandbox,
                gateway,
                terminal,
                signals,
                relays,
                watching,
                facts,
                events,
                steward,
                sensors: queues,
                control,
                servers,
                agent: command.agent,
                questions,
                dialog,
                frozen,
                is_killed,
                dismissal,
                status,
                reservations,
                gauges,
                cgroups,
                room: room.take(),
                guest,
            })
        };
        launch().map(|session| (session, pipes)).inspect_err(|_| {
            room.iter().for_each(|(room, _)| drop(room.empty(workspace)));
            let _ = events.settle();
            events.note(&Event::ended(Ending::Failed));
        })
    }
}

/// Returns the helper's path too, and a helper that can build this plan.
fn prepare(command: &Command, guess: Option<HeadStart>) -> Result<(Prepared, PathBuf, Sandbox), Error> {
    let HeadStart { helper, obstacle, is_landlock: expects_landlock, mut sandbox, .. } =
        HeadStart::for_command(command, guess)?;
    let prepared = Prepared::new(command, obstacle.as_ref(), Some(&mut sandbox))?;
    let is_landlock = prepared.facts.choice.backend == Backend::Landlock;
    if is_landlock != expects_landlock || !sandbox.can_build(&prepared.plan) {
        sandbox = backends::launch(&helper, is_landlock)?;
    }
    Ok((prepared, helper, sandbox))
}

/// What the run needs on the host.
fn make_places(facts: &Facts, vm: Option<&Vm>, secrets: &Gathered) -> Result<Reservations, Error> {
    let reservations = facts.view.commit(&facts.workspace)?;
    vm.map_or(Ok(()), Vm::commit)?;
    secrets.first_logins.values().filter_map(|it| it.path.parent()).try_for_each(private_directory)?;
    Ok(reservations)
}

fn sensors(facts: &Facts, root: Places, decoys: &[Decoy]) -> Result<Sensors, Error> {
    let files: Vec<_> = decoys.iter().map(|decoy| facts.workspace.host.home.path.join(&decoy.path)).collect();
    Sensors::new(root, &files, &facts.view.untrusted, facts.policy.changes() == ChangesMode::Staged)
}

fn connect_terminal(sandbox: &mut Sandbox, events: &Events, users: UsersTerminal) -> Result<Terminal, Error> {
    let master = Arc::new(sandbox.terminal()?);
    events.watch_terminal(Arc::clone(&master));
    Terminal::connect(users, master).map_err(Error::Supervise)
}

fn catch_signals() -> Result<Catcher, Error> {
    let caught = [&FOR_THE_JOB[..], &FOR_THE_COMMAND, &[Signal::WINCH, Signal::XFSZ]].concat();
    Catcher::install(&caught).map_err(Error::Supervise)
}

fn output_budget(steward: &Arc<Steward>, bytes: u64) -> Budget {
    let steward = Arc::clone(steward);
    Budget { left: bytes.into(), when_spent: Box::new(move || steward.exceed(Limit::Output)) }
}

fn write_stores(sandbox: &mut Sandbox, view: &View, trusted: &str) -> Result<(), Error> {
    let files = if view.stores.is_empty() { Vec::new() } else { sandbox.late_files()? };
    let mut stores = view.stores.iter().zip(files);
    stores
        .try_for_each(|(store, file)| store.write(view.roots.system.as_deref(), trusted, file.into()))
        .map_err(Error::Stores)
}

/// Takes a room for a run without namespaces.
fn move_in(prepared: &mut Prepared) -> Result<(Room, Unmounted), Error> {
    prepared.facts.workspace.state.create()?;
    let room = Room::take(&prepared.facts.workspace, &prepared.facts.id)?;
    let unmounted = prepared.unmount(room.number)?;
    let areas = prepared.facts.view.scope.areas();
    areas
        .flat_map(|area| Some(unmounted.copy.as_ref()?.place(area)))
        .try_for_each(|it| private_directory(&it))?;
    unmounted.commit().map(|()| (room, unmounted))
}

/// The host's directories that hold the run's temporary files, and those that hold its staged changes.
fn measured_trees(facts: &Facts, plan: &Plan, copy: Option<&ProjectCopy>) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let (mut temporary, mut staged) = (Vec::<PathBuf>::new(), Vec::from_iter(copy.map(|it| it.root.clone())));
    for Mount { path, kind, .. } in plan.mounts.iter().filter(|_| !facts.limiting.is_empty()) {
        match kind {
            Kind::Overlay { stage, .. } => staged.push(stage.join(caisson_sandbox::layers::UPPER)),
            Kind::Temporary { .. } if !temporary.iter().chain(&staged).any(|top| path.starts_with(top)) => {
                temporary.extend(plan.room.as_ref().map(|_| path.clone()))
            }
            _ => {}
        }
    }
    (temporary, staged)
}

/// Returns whether nftables leads to them.
fn add_endpoints(sockets: &mut Vec<(Role, OwnedFd)>, endpoints: Endpoints) -> bool {
    match endpoints {
        Endpoints::Handovers(line) => {
            sockets.push((Role::Handovers, line));
            false
        }
        Endpoints::Sockets { dns_datagrams, dns_streams, refusals, listeners, has_nftables } => {
            sockets.extend([
                (Role::DnsDatagrams, dns_datagrams),
                (Role::DnsStreams, dns_streams),
                (Role::Refusals, refusals),
            ]);
            sockets.extend(listeners.into_iter().map(|listener| (Role::Connections, listener)));
            has_nftables
        }
    }
}

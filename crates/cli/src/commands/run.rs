//! `caisson run`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::sync::{OnceLock, mpsc};

use caisson_supervisor::{Backend, Command, Error, Event, HeadStart, Prepared, Screen};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::grants::Grants;
use crate::render;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    grants: Grants,
    /// Name the run in its record
    #[arg(long)]
    name: Option<String>,
    /// Turn off a known agent's own permission prompts
    #[arg(long)]
    no_prompts: bool,
    /// Let an agent that has no credential log in, in a run that has other secrets or no terminal
    #[arg(long)]
    login: bool,
    /// Print the plan and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Print no denials or notices; questions and a freeze are still printed
    #[arg(long, short)]
    quiet: bool,
    /// The command and its arguments, which are never read as options
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Parsing the arguments takes as long as making a namespace, so the helper starts first. A wrong guess only costs time.
pub(crate) fn head_start() -> Option<HeadStart> {
    let words: Vec<_> = std::env::args_os().take_while(|word| word != "--").collect();
    let names = |backend: &Backend| {
        let is_after_flag = |pair: &[OsString]| pair[0] == "--backend" && pair[1] == *backend.to_string();
        words.windows(2).any(is_after_flag) || words.contains(&format!("--backend={backend}").into())
    };
    let starts_nothing = words.iter().any(|word| ["--dry-run", "--help", "-h"].iter().any(|it| word == it));
    let asked = [Backend::Namespaces, Backend::Landlock, Backend::Vm].into_iter().find(names);
    if starts_nothing { None } else { HeadStart::guess(asked) }
}

pub(crate) fn execute(arguments: Arguments, head_start: Option<HeadStart>) -> Result<ExitCode, Error> {
    let Arguments { grants, name, no_prompts, login, dry_run, quiet, command: words } = arguments;
    keep_memory_private()?;
    let mut words = words.into_iter();
    let mut command = Command::new(words.next().unwrap_or_default());
    let (policy_file, flags) = grants.split();
    command.args(words).flags(flags).foreground(true).no_prompts(no_prompts).lend_binary(true);
    command.login(login).host_servers(caisson_mcp::serve_for_run);
    if let Some(file) = policy_file {
        command.policy_file(file);
    }
    if let Some(name) = name {
        command.name(name);
    }
    if dry_run { print_plan(&command, quiet) } else { run(&mut command, head_start, quiet, |_, _| {}) }
}

/// The environment may hold secrets that no policy names, and this process ends by the command's signal.
pub(super) fn keep_memory_private() -> Result<(), Error> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable).map_err(|error| Error::Supervise(error.into()))
}

pub(super) fn print_plan(command: &Command, quiet: bool) -> Result<ExitCode, Error> {
    let prepared = command.prepare()?;
    prepared
        .notices()
        .iter()
        .filter(|_| !quiet)
        .filter_map(crate::events::notice)
        .for_each(|line| render::say(&line));
    Ok(render::print(&describe(&prepared), ExitCode::SUCCESS))
}

pub(super) fn describe(prepared: &Prepared) -> String {
    let section = |(heading, lines): (&str, Vec<(String, String)>)| match lines.is_empty() {
        true => format!("{heading}\n  nothing\n"),
        false => format!(
            "{heading}\n{}",
            render::table("  ", lines.into_iter().map(Into::into).collect::<Vec<[String; 2]>>())
        ),
    };
    prepared.describe().into_iter().map(section).collect()
}

/// Returns only with an error. `also` hears each event, with the run's id.
pub(super) fn run(
    command: &mut Command,
    head_start: Option<HeadStart>,
    quiet: bool,
    also: impl Fn(&Event, &str) + Send + Sync + 'static,
) -> Result<ExitCode, Error> {
    let say_the_rest = listen(command, quiet, None, also);
    command.status_after(head_start, |outcome| {
        say_the_rest();
        exit_as(outcome?)
    })
}

/// Has the run's events printed. What it returns prints those that had to wait for the end.
pub(super) fn listen<Also: Fn(&Event, &str) + Send + Sync + 'static>(
    command: &mut Command,
    quiet: bool,
    job: Option<String>,
    also: Also,
) -> impl FnOnce() + use<Also> {
    let (hold_back, held_back) = mpsc::channel();
    let shares_the_screen = std::io::stderr().is_terminal();
    let id = OnceLock::new();
    command.shows_notices(!quiet).on_event(move |event, screen| {
        if let Event::Started { id: run, .. } = event {
            id.get_or_init(|| run.clone());
        }
        let id = id.get().map_or("last", String::as_str);
        also(event, id);
        let notice = crate::events::notice_in(job.as_deref(), event).filter(|_| !quiet);
        let call = crate::events::call(event, id);
        match (shares_the_screen && screen == Screen::Held, event) {
            // A line would garble the screen, and be out of date at the end.
            (true, Event::Asked(_)) => render::ring(),
            (true, _) => notice.into_iter().for_each(|line| drop(hold_back.send(line))),
            (false, _) => {
                if shares_the_screen && matches!(event, Event::Frozen { .. }) {
                    render::fresh_line();
                }
                notice.iter().chain(&call).for_each(|line| render::say(line));
            }
        }
    });
    move || {
        let summary: Vec<String> = held_back.try_iter().collect();
        if !summary.is_empty() {
            render::say("while the program had the screen:");
            summary.iter().for_each(|line| render::say(line));
        }
    }
}

pub(super) fn exit_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        caisson_sys::signal::raise_default(signal);
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    caisson_sys::process::exit_now(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(crate::REFUSED))
}

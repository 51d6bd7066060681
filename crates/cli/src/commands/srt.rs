//! `caisson srt`, and this program under the name `srt`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::process::ExitCode;
use std::sync::Mutex;

use caisson_compat::srt::{self, Translation, Update, Wish};
use caisson_policy::MAX_POLICY_BYTES;
use caisson_supervisor::{Control, Error, Event, RunId, StandaloneRules, Workspace};
use caisson_sys::process::{SingleThreaded, take_inherited};

use crate::render;

const HELP: &str = "\
Run a command with srt's settings, on Caisson's engine

Usage: srt [OPTIONS] [--] [COMMAND]...

Options, which count wherever they stand before --:
  -s, --settings <PATH>  The settings file [default: ~/.srt-settings.json]
  -c <LINE>              Run a line in a shell, in place of COMMAND
  -d, --debug            Print the plan, and each denial
      --control-fd <FD>  Read new settings from this descriptor, one JSON document a line
  -V, --version          Print the version of srt that this follows
  -h, --help             Print help

As under srt, the command can read whatever is not denied, and has your variables.
`caisson policy import` turns the settings into a policy that grants neither.
";

pub(crate) fn execute(words: impl IntoIterator<Item = OsString>) -> Result<ExitCode, Error> {
    let arguments = match Wish::parse(words)? {
        Wish::Run(arguments) => arguments,
        Wish::Help => return Ok(render::print(HELP, ExitCode::SUCCESS)),
        Wish::Version => {
            let version = format!("{} (Caisson {})\n", srt::VERSION, env!("CARGO_PKG_VERSION"));
            return Ok(render::print(&version, ExitCode::SUCCESS));
        }
    };
    let updates = Mutex::new(arguments.control.map(open_control).transpose()?);
    super::run::keep_memory_private()?;
    let Translation { mut command, warnings, .. } =
        srt::translate(arguments.settings.as_deref(), &arguments.script)?;
    warnings.iter().for_each(|warning| render::say(&warning.to_string()));
    let debug = arguments.debug || std::env::var_os("SRT_DEBUG").is_some_and(|it| !it.is_empty());
    if debug {
        eprint!("{}", super::run::describe(&command.prepare()?));
    }
    let workspace = arguments.control.map(|_| Workspace::anywhere()).transpose()?;
    super::run::run(command.foreground(true), None, !debug, move |event, id| {
        let is_going = matches!(event, Event::Enforced(_));
        let updates = updates.lock().ok().filter(|_| is_going).and_then(|mut updates| updates.take());
        if let Some(((updates, workspace), id)) = updates.zip(workspace.as_ref()).zip(RunId::parse(id)) {
            let control = workspace.control(&id);
            // Rules that can no longer be tightened are not what was asked for.
            if let Err(error) = std::thread::Builder::new().spawn(move || follow(updates, &control)) {
                render::error(&Error::Supervise(error));
                caisson_sys::process::exit_now(crate::REFUSED);
            }
        }
    })
}

fn open_control(number: i32) -> Result<File, Error> {
    let is_readable = |file: &File| {
        rustix::fs::fcntl_getfl(file).is_ok_and(|flags| !flags.contains(rustix::fs::OFlags::WRONLY))
            && file.metadata().is_ok_and(|it| !it.is_dir())
    };
    let file = SingleThreaded::check().and_then(|process| take_inherited(&process, number)).map(File::from);
    let unusable = || {
        Error::refused(
            format!("--control-fd {number} is not open for reading"),
            format!("open it, as with {number}<FILE"),
        )
    };
    let file = file.ok().filter(is_readable).ok_or_else(unusable)?;
    rustix::io::ioctl_fionbio(&file, false).map_err(|_| unusable())?;
    Ok(file)
}

/// At the end of the input the last rules stay. Where new ones cannot be had, the run has no network until the next.
fn follow(updates: File, control: &Control) {
    let (mut updates, mut line) = (BufReader::new(updates), Vec::new());
    let shut = |error: &Error| {
        render::error(error);
        match control.replace_rules(&StandaloneRules::default()) {
            Ok(()) => render::say("until other settings come, no host can be reached"),
            Err(_) => drop(control.kill()),
        }
    };
    loop {
        line.clear();
        match (&mut updates).take(MAX_POLICY_BYTES as u64).read_until(b'\n', &mut line) {
            Ok(0) => return,
            Ok(MAX_POLICY_BYTES) => {
                shut(&Error::refused(
                    "a line on the control descriptor is too long",
                    format!("keep it under {} KiB", MAX_POLICY_BYTES >> 10),
                ));
                let _ = updates.skip_until(b'\n');
            }
            Ok(_) if line.trim_ascii().is_empty() => {}
            Ok(_) => match srt::update(&String::from_utf8_lossy(&line)) {
                Update::Rules(rules) => match control.replace_rules(&rules) {
                    Ok(()) => {}
                    Err(Error::NotRunning(_)) => return,
                    Err(error) => shut(&error),
                },
                Update::Invalid(error) => {
                    render::say(&format!("{error}; the settings before it stay in force"))
                }
                Update::Impossible(error) => shut(&error),
            },
            Err(error) => {
                return shut(&Error::refused(
                    format!("cannot read the control descriptor: {error}"),
                    "give it a pipe",
                ));
            }
        }
    }
}

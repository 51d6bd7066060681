//! `caisson init`.

use std::io::Write;
use std::process::ExitCode;

use caisson_supervisor::{Error, PathProblem, Workspace};

use crate::{proposal, render};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Only print the proposal
    #[arg(long, conflicts_with = "yes")]
    print: bool,
    /// Trust the file without asking
    #[arg(long, short)]
    yes: bool,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<ExitCode, Error> {
    let workspace = Workspace::current()?;
    workspace.require_project()?;
    let path = workspace.project().join("caisson.toml");
    if !arguments.print && path.symlink_metadata().is_ok() {
        return Err(Error::refused(
            format!("{} is there already", path.display()),
            "`caisson init --print` shows the proposal and changes nothing",
        ));
    }
    let text = proposal::for_project(&workspace)?;
    let code = render::print(&render::lines(&text), ExitCode::SUCCESS);
    if arguments.print {
        return Ok(code);
    }
    let failed = |error| PathProblem::Io(error).at(&path, None);
    let mut file = std::fs::File::create_new(&path).map_err(failed)?;
    file.write_all(text.as_bytes()).inspect_err(|_| drop(std::fs::remove_file(&path))).map_err(failed)?;
    // The project has chosen some of the hosts, so writing the file is not enough.
    if render::confirm(arguments.yes, "Trust it?") {
        workspace.project_policy()?.accept_if_it_is(&text)?;
        render::say(&format!("wrote {}, and trusted it", path.display()));
    } else {
        render::say(&format!(
            "wrote {}; review it, then put it in force with `caisson trust`",
            path.display()
        ));
    }
    Ok(code)
}

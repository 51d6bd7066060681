//! What one agent has read, known to all of its servers.

use std::io;
use std::path::PathBuf;

use caisson_supervisor::{Error, Referee, Workspace};

use crate::{failed, replace};

/// An agent may start each server through one of these.
const GO_BETWEENS: [&str; 6] = ["sh", "bash", "dash", "zsh", "timeout", "caisson"];

#[derive(Debug)]
pub(crate) enum Flow {
    /// The agent is in this run.
    Run(Referee),
    /// It is a process of the host. This file exists once it has read something untrusted.
    Mark(PathBuf),
}

impl Flow {
    pub(crate) fn of_parent(workspace: &Workspace) -> Result<Self, Error> {
        let directory = workspace.mcp_directory("untrusted")?;
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let space = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let machine =
            caisson_project::sha256(format!("{boot}{}", space.display()).as_bytes())[..16].to_owned();
        let is_over = |name: &str| match name.split('-').collect::<Vec<_>>()[..] {
            [own, pid, start] => own == machine && process(pid).is_none_or(|it| it.start != start),
            _ => false,
        };
        for mark in std::fs::read_dir(&directory).into_iter().flatten().flatten() {
            if is_over(&mark.file_name().to_string_lossy()) {
                let _ = std::fs::remove_file(mark.path());
            }
        }
        let mut ancestors = std::iter::successors(process("self"), |it| process(&it.parent)).skip(1).take(64);
        // With no agent to be seen, all such servers share one mark.
        let agent = ancestors.find(|it| !GO_BETWEENS.contains(&it.name.as_str()));
        Ok(Self::Mark(
            directory.join(agent.map_or(machine.clone(), |it| format!("{machine}-{}-{}", it.pid, it.start))),
        ))
    }

    pub(crate) fn untrusted(&self) -> Option<String> {
        match self {
            Self::Run(agent) => agent.untrusted(),
            Self::Mark(path) => match std::fs::read_to_string(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                source => Some(source.unwrap_or_else(|_| "something unknown".into())),
            },
        }
    }

    pub(crate) fn note(&self, source: &str) -> Result<(), Error> {
        match self {
            Self::Run(agent) => agent.note_untrusted(source),
            Self::Mark(path) if self.untrusted().is_none() => {
                replace(path, source.as_bytes()).map_err(failed(path))?
            }
            Self::Mark(_) => {}
        }
        Ok(())
    }
}

struct Process {
    pid: String,
    name: String,
    parent: String,
    start: String,
}

fn process(pid: &str) -> Option<Process> {
    // A program's name need not be UTF-8.
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (before, after) = stat.rsplit_once(") ")?;
    let ((pid, name), field) = (before.split_once(" (")?, |at| after.split(' ').nth(at).map(str::to_owned));
    Some(Process { pid: pid.into(), name: name.into(), parent: field(1)?, start: field(19)? })
}

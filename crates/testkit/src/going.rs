//! A run that stays open, so that a test can take turns with it.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::{World, eventually};

#[derive(Debug)]
pub struct Going {
    supervisor: Child,
    answers: BufReader<ChildStdout>,
    errors: PathBuf,
}

impl World {
    /// Returns once the run's shell is ready.
    pub fn start(&self, flags: &str) -> Going {
        let mut shell = self.command("caisson");
        shell.arg("run").args(flags.split_whitespace()).args(["--", "bash"]);
        Going::in_shell(shell)
    }
}

impl Going {
    /// For a command that ends with `bash`, in any sandbox or none.
    pub fn in_shell(mut command: Command) -> Self {
        let errors = (0..)
            .map(|number| PathBuf::from(format!("/tmp/going-{number}")))
            .find(|path| !path.exists())
            .unwrap();
        command.args([
            "-ec",
            "set +e; while read -r line; do (set -e; eval \"$line\") >&2 < /dev/null; echo $?; done",
        ]);
        let mut supervisor = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(std::fs::File::create(&errors).unwrap())
            .spawn()
            .unwrap();
        let mut going =
            Self { answers: BufReader::new(supervisor.stdout.take().unwrap()), supervisor, errors };
        going.does("true");
        going
    }

    /// Whether one line of shell succeeds inside.
    #[track_caller]
    pub fn can(&mut self, line: &str) -> bool {
        let mut status = String::new();
        let asked = writeln!(self.supervisor.stdin.as_mut().unwrap(), "{line}")
            .and_then(|()| self.answers.read_line(&mut status));
        assert!(asked.is_ok_and(|length| length > 0), "the run ended at `{line}`: {}", self.said());
        status == "0\n"
    }

    #[track_caller]
    pub fn does(&mut self, line: &str) {
        assert!(self.can(line), "`{line}` failed: {}", self.said());
    }

    /// All that Caisson and the command have printed.
    pub fn said(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.errors).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn hears(&self, text: &str) {
        eventually(&format!("the run says {text:?}"), || self.said().contains(text));
    }

    /// The supervisor's.
    pub fn id(&self) -> u32 {
        self.supervisor.id()
    }

    /// Ends the command, and returns all that was said.
    #[track_caller]
    pub fn end(mut self) -> String {
        drop(self.supervisor.stdin.take());
        assert!(self.supervisor.wait().unwrap().success(), "{}", self.said());
        self.said()
    }

    /// Ends the command, whatever comes of that.
    pub fn hang_up(mut self) -> (std::process::ExitStatus, String) {
        drop(self.supervisor.stdin.take());
        self.wait()
    }

    /// For a run that ends by another cause than its input. Returns all that was said too.
    pub fn wait(mut self) -> (std::process::ExitStatus, String) {
        eventually("the run ends", || self.supervisor.try_wait().unwrap().is_some());
        (self.supervisor.wait().unwrap(), self.said())
    }

    pub fn crash(mut self) {
        self.supervisor.kill().unwrap();
        self.supervisor.wait().unwrap();
        // The pipe closes when the run's processes are gone.
        std::io::copy(&mut self.answers, &mut std::io::sink()).unwrap();
    }
}

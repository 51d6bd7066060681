//! How a command ended, with assertions that show its output when they fail.

use std::fmt;
use std::process::{Command, ExitStatus};

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Outcome {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let words = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        let output = command.output().unwrap_or_else(|error| panic!("cannot start {words}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            command: words,
        }
    }

    /// Asserts success, and returns the output without the space around it.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert!(self.status.success(), "expected success: {self}");
        self.stdout.trim()
    }

    /// Asserts that the command itself ran and failed: a run that never started proves nothing.
    #[track_caller]
    pub fn fails(&self) -> &Self {
        assert!(
            !matches!(self.status.code(), Some(0 | 125 | 127)),
            "expected the command to run and fail: {self}"
        );
        self
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.status.code(), Some(code), "{self}");
        self
    }

    /// Asserts that Caisson refused, with `reason` and a fix.
    #[track_caller]
    pub fn refused(&self, reason: &str) -> &Self {
        self.exits(125).says(reason).says("fix: ")
    }

    /// Asserts that standard error has `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "expected {text:?} on standard error: {self}");
        self
    }

    #[track_caller]
    pub fn never_shows(&self, text: &str) -> &Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "{text:?} is in the output: {self}"
        );
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}\n--- stdout\n{}--- stderr\n{}", self.command, self.status, self.stdout, self.stderr)
    }
}

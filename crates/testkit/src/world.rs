//! What a test has at hand inside its world.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::setup::{CAISSON, HOME, SYSTEM_BUNDLE};
use crate::{MockAuthority, MockDns, Outcome, Who};

/// The made-up content of every file that a run must not read.
pub const CANARY: &str = "canary-7f3a-made-up";
/// Documentation addresses, on the world's own loopback interface. Every name resolves to the first.
pub const MOCK_HOST: &str = "198.51.100.7";
pub const OTHER_HOST: &str = "198.51.100.8";
pub const MOCK_HOST_V6: &str = "2001:db8::7";

#[derive(Debug)]
pub struct World {
    pub who: Who,
    pub home: PathBuf,
    /// `~/project`, where every command starts.
    pub project: PathBuf,
    pub dns: MockDns,
    /// The only authority in the world's system bundle.
    pub authority: MockAuthority,
}

impl World {
    pub(crate) fn new(who: Who) -> Self {
        let home = PathBuf::from(HOME);
        let world = Self {
            who,
            project: home.join("project"),
            home,
            dns: MockDns::start(),
            authority: MockAuthority::generate(),
        };
        std::fs::create_dir(&world.project).unwrap();
        world.write(SYSTEM_BUNDLE, world.authority.pem());
        for private in
            ["~/.ssh/id_ed25519", "~/.aws/credentials", "~/.config/gh/hosts.yml", "~/Documents/diary"]
        {
            world.write(private, CANARY);
        }
        world
    }

    /// Takes a path that is absolute, below `~`, or relative to the project.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        path.as_ref()
            .strip_prefix("~")
            .map_or_else(|_| self.project.join(&path), |below| self.home.join(below))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), content).unwrap();
    }

    pub fn write_script(&self, path: &str, script: &str) {
        self.write(path, format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(self.path(path), PermissionsExt::from_mode(0o755)).unwrap();
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// Writes the user's own policy.
    pub fn configure(&self, policy: &str) {
        self.write("~/.config/caisson/config.toml", policy);
    }

    /// The whole environment of a command.
    pub fn environment(&self) -> [(&'static str, &'static str); 3] {
        [
            ("HOME", HOME),
            ("PATH", "/home/tools/bin:/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin"),
            ("LANG", "C.UTF-8"),
        ]
    }

    pub fn caisson_binary(&self) -> &'static Path {
        Path::new(CAISSON)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.environment()).current_dir(&self.project).stdin(Stdio::null());
        command
    }

    /// A shell script outside any run: the user at their prompt, or a test's control.
    pub fn shell(&self, script: &str) -> Outcome {
        Outcome::of(self.command("bash").args(["-ec", script]))
    }

    /// `caisson run FLAGS -- bash -ec SCRIPT`, not started yet. `flags` are split at spaces.
    pub fn run_command(&self, flags: &str, script: &str) -> Command {
        let mut command = self.command("caisson");
        command.arg("run").args(flags.split_whitespace()).args(["--", "bash", "-ec", script]);
        command
    }

    pub fn run(&self, flags: &str, script: &str) -> Outcome {
        Outcome::of(&mut self.run_command(flags, script))
    }

    /// Shows that `probe` works outside a run, and fails inside one that has `flags`.
    #[track_caller]
    pub fn assert_contained(&self, flags: &str, probe: &str) {
        self.run(flags, probe).fails();
        self.shell(probe).ok();
    }
}

//! Why a run was refused or broke.

use std::io;
use std::path::{Path, PathBuf};

use caisson_policy::{Limit, Origin, Place, Problem};
use caisson_sandbox::Failure;

/// Its text can hold names that a project chose: escape it before showing it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Policy(#[from] caisson_policy::Error),
    #[error("{}: {problem}", path.display())]
    Path { path: PathBuf, problem: PathProblem, origin: Option<Box<Origin>> },
    #[error("{source}")]
    Secret { source: caisson_secrets::Error, origin: Box<Origin> },
    #[error("the value of the secret {secret} is in {place}, where the run could read it")]
    SecretExposed { secret: String, place: String },
    #[error("the secrets {} and {} both need the variable {variable}", secrets[0], secrets[1])]
    SecretsCollide { secrets: [String; 2], variable: String },
    #[error("{0} does not name a proxy that can be used")]
    Proxy(&'static str),
    #[error("cannot give the run its certificate authorities: {0}")]
    Stores(io::Error),
    #[error("cannot publish port {port}: {source}")]
    Publish { port: u16, source: io::Error },
    /// `exposed` is where the program is, if it is only where a run can or could write.
    #[error("the command for the secret {secret}, {program}, is {}", if exposed.is_some() { "where a run can or once could write" } else { "not found" })]
    SecretProgram { secret: String, program: String, exposed: Option<PathBuf>, origin: Box<Origin> },
    #[error("{} cannot be a project: it holds much more than one, or programs that the host runs", .0.display())]
    NotAProject(PathBuf),
    #[error("there is no usable home directory")]
    NoHome,
    #[error("cannot use {} for Caisson's state: {source}", path.display())]
    State { path: PathBuf, source: io::Error },
    #[error("there is no caisson.toml in {}", .0.display())]
    NoProjectPolicy(PathBuf),
    #[error("`{0}` cannot name a run")]
    RunName(String),
    #[error("cannot pass {stream} into the run: {source}")]
    Stream { stream: &'static str, source: io::Error },
    #[error("{0}{cause}", cause = .0.diagnose().cause.map(|cause| format!(": {cause}")).unwrap_or_default())]
    Sandbox(#[from] Failure),
    #[error(transparent)]
    Gateway(#[from] caisson_gateway::Error),
    #[error(transparent)]
    Project(#[from] caisson_project::Error),
    #[error("there is no run {}", if .0 == "last" { "of this project".to_owned() } else { format!("`{}`", .0) })]
    NoSuchRun(String),
    #[error(transparent)]
    Journal(#[from] caisson_journal::Error),
    #[error("run {0} is over")]
    NotRunning(String),
    #[error("run {0} does not answer")]
    NoAnswer(String),
    /// An order or a question that cannot be met as it stands.
    #[error("{message}")]
    #[non_exhaustive]
    Refused { message: String, hint: String },
    #[error("the run ended on an alarm: {reason}")]
    #[non_exhaustive]
    Alarm { run: String, reason: String },
    #[error("the run was ended at its limit: {limit} = {amount}")]
    #[non_exhaustive]
    Limit { limit: Limit, amount: String },
    #[error("the command succeeded, and its changes were not applied: {source}")]
    #[non_exhaustive]
    Unapplied { run: String, source: caisson_project::Error },
    #[error("the command for `notify`, {program}, is not found")]
    #[non_exhaustive]
    NotifyProgram { program: String, origin: Box<Origin> },
    #[error("some of the command's output could not be written: {0}")]
    Output(io::Error),
    #[error("{} is a work tree that a run could have made, to widen this one's project", .0.display())]
    UntrustedWorkTree(PathBuf),
    #[error("cannot supervise the run: {0}")]
    Supervise(io::Error),
    #[error("this program cannot be a run's init")]
    NoHelper,
    /// `outside` is where the host has the program, if that is not visible inside.
    #[error("{program}: command not found")]
    #[non_exhaustive]
    NotFound { program: String, outside: Option<PathBuf>, install: Option<String> },
    #[error("{0}: its interpreter is not there, or the run cannot see it")]
    NoInterpreter(String),
    #[error("{program}: cannot execute: {source}")]
    NotExecutable { program: String, source: io::Error },
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PathProblem {
    #[error("no such file or directory")]
    Missing,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it leads to {} through {}, a link that a run could have made", target.display(), link.display())]
    UntrustedLink { link: PathBuf, target: PathBuf },
    #[error("it is a link to {}, which holds much more than its name suggests", .0.display())]
    BroadLink(PathBuf),
    #[error("the root, /proc, /sys and /dev are the run's own, and cannot be granted")]
    Reserved,
    #[error("this is part of Caisson's own state or policy")]
    CaissonsOwn,
    #[error("not a character device under /dev, or one that gives a way to a terminal")]
    NotADevice,
    #[error("{0}")]
    Malformed(String),
    #[error("not a regular file")]
    NotAFile,
    #[error("it holds no PEM certificate, or a damaged one")]
    NoCertificate,
    #[error("a run can or once could write here, so nothing outside can rely on it")]
    Writable,
    #[error("an agent can write this, and so choose what the server does with its grants")]
    ServersCode,
    #[error("a project cannot hide your agent's settings from it")]
    AgentsSettings,
    #[error("not a socket")]
    NotASocket,
    #[error("a login cannot be hidden in a tree that the run sees, since each refresh replaces its file")]
    LoginInView,
    #[error("a placeholder file goes in the private home, and here the run sees the host's files")]
    NotPrivate,
    #[error("outside the project, `protect` can only hold a path that exists, and all below it")]
    Unwatched,
    #[error("it must stay absent, and no placeholder can be made for it: {0}")]
    Unreservable(io::Error),
    #[error("it cannot be watched: {0}")]
    Unwatchable(io::Error),
    #[error("it is in the project, which `changes = \"none\"` makes read-only")]
    ReadOnlyProject,
    #[error("there is no such path, though the project has one like it")]
    LeadingSlash,
    #[error("nothing in /proc or /sys can be hidden")]
    KernelsOwn,
}

impl PathProblem {
    #[doc(hidden)]
    pub fn at(self, path: &Path, origin: Option<&Origin>) -> Error {
        Error::Path { path: path.to_owned(), problem: self, origin: origin.cloned().map(Box::new) }
    }

    fn hint(&self) -> String {
        match self {
            Self::Missing => "create it, correct the path, or stop naming it".into(),
            Self::Io(_) => "check that you can open it".into(),
            Self::UntrustedLink { target, .. } | Self::BroadLink(target) => {
                format!("if that is what you mean, use {} itself", target.display())
            }
            Self::Reserved => "name the directories that the run needs; for a device use --device".into(),
            Self::CaissonsOwn => "no grant reaches it: remove this one".into(),
            Self::NotADevice => {
                "name a device or a directory of them, such as /dev/dri or /dev/nvidia0".into()
            }
            Self::Unwatchable(_) => {
                "narrow `flow.untrusted`, or raise the limits under /proc/sys/fs/inotify".into()
            }
            Self::Unreservable(_) => "create it, or make its directory writable".into(),
            Self::Unwatched => "create it, or protect its directory".into(),
            Self::LeadingSlash => {
                "leave out the first slash: with it, a path starts at the root of the file system".into()
            }
            Self::KernelsOwn => "remove the rule; with --backend vm, both are the guest's own".into(),
            Self::ReadOnlyProject => "remove the grant, or use --staged".into(),
            Self::Malformed(_) => "correct the file, or move it aside".into(),
            Self::NotAFile => "use a plain file".into(),
            Self::NoCertificate => "convert it: openssl x509 -inform der -in FILE -out FILE.pem".into(),
            Self::Writable => "keep it outside every project and write grant".into(),
            Self::ServersCode => {
                "install the server outside every project, or accept that with `in_project = true`".into()
            }
            Self::AgentsSettings => "remove the rule, or move it to your own config.toml".into(),
            Self::NotASocket => "name the socket itself, once its server is running".into(),
            Self::LoginInView => "move the file, or grant less than the directory that holds it".into(),
            Self::NotPrivate => "choose another path for `file`, or grant less".into(),
        }
    }
}

impl Error {
    pub fn refused(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Refused { message: message.into(), hint: hint.into() }
    }

    pub fn malformed(path: &Path, problem: String) -> Self {
        PathProblem::Malformed(problem).at(path, None)
    }

    /// The change that would mend it.
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::Policy(error) => error.hint(),
            Self::Path { path, problem: PathProblem::Missing, .. } if path.to_string_lossy().contains("/$") => {
                "write ~ for your home: variables are not expanded".into()
            }
            Self::Path { problem, .. } => problem.hint(),
            Self::Secret { source, .. } => source.hint(),
            Self::SecretExposed { secret, .. } => {
                format!("use ${secret} inside the run, where it is a placeholder")
            }
            Self::SecretsCollide { .. } => {
                "give one of them a `file` and a `profile`, or another name".into()
            }
            Self::Proxy(_) => {
                "write it as http://[USER:PASSWORD@]HOST:PORT, or set `proxy = \"none\"` under [network]"
                    .into()
            }
            Self::Stores(_) => "check that you can read the system's bundle".into(),
            Self::Publish { .. } => "stop what is listening there, or use another port above 1023".into(),
            Self::SecretProgram { exposed: Some(path), .. } => format!(
                "move {} elsewhere; or, if that grant is past and the program is still yours, delete the grant's link in marks/v1/writable under Caisson's state",
                path.display()
            ),
            Self::SecretProgram { .. } | Self::NotifyProgram { .. } => {
                "install it, or give its absolute path".into()
            }
            Self::NotAProject(_) => {
                "start in the directory of one project, which is not itself on PATH".into()
            }
            Self::Output(_) => "check the space where it was going".into(),
            Self::UntrustedWorkTree(root) => {
                format!("if it is your project, start Caisson once in {} itself", root.display())
            }
            Self::NoHome => "set HOME to an absolute path other than /".into(),
            Self::State { .. } => {
                "make it a directory of your own, or set XDG_STATE_HOME to another place".into()
            }
            Self::NoProjectPolicy(_) => "`caisson init` proposes one".into(),
            Self::RunName(_) => {
                "use up to 64 letters, digits, dots, dashes and underscores, other than `last`".into()
            }
            Self::Stream { .. } => "redirect it from a file, a pipe or /dev/null".into(),
            Self::Sandbox(failure) => failure.diagnose().fix.into(),
            Self::Gateway(error) => error.hint().into(),
            Self::Journal(error) => error.hint().into(),
            Self::Project(error) => error.hint().into(),
            Self::NoSuchRun(run) if run == "last" => "start one with `caisson run`, or go to its project".into(),
            Self::NoSuchRun(_) => "give a run's id or its --name; `caisson ps --all` lists them".into(),
            Self::NotRunning(_) => "`caisson ps` lists those that are going; for later runs, `caisson policy suggest` proposes rules".into(),
            Self::NoAnswer(_) => "try again; killing its `caisson run` ends every process in it".into(),
            Self::Refused { hint, .. } => hint.clone(),
            Self::Alarm { run, .. } => {
                format!("`caisson log {run}` shows what it did; look for a prompt injection in what it read")
            }
            Self::Limit { limit, .. } => {
                format!("if the work needs more, raise `{limit}` under `limits`, or with --limit")
            }
            Self::Unapplied { run, .. } => format!("they are kept: `caisson apply {run}` says more"),
            Self::Supervise(_) => {
                "check the limits on open files and processes (ulimit -n, ulimit -u)".into()
            }
            Self::NoHelper => {
                "call caisson_supervisor::serve_if_helper() first in main, or set Command::helper".into()
            }
            Self::NotFound { program, outside: None, .. } if program.contains(' ') => {
                "give each word as an argument of its own, or use sh -c".into()
            }
            Self::NotFound { outside: None, install, .. } => install.clone()?,
            Self::NotFound { outside, .. } => {
                let directory = outside.as_ref()?.parent()?.display();
                format!("it is in {directory}, which the run cannot see: add --read {directory}")
            }
            Self::NoInterpreter(_) => {
                "check its #! line, and grant the interpreter's directory with --read".into()
            }
            Self::NotExecutable { .. } => return None,
        })
    }

    /// The stretch of a policy file that is at fault.
    pub fn place(&self) -> Option<&Place> {
        self.origin()?.place.as_ref()
    }

    /// Whether what follows [`place`](Self::place) on its line might be a secret, and must not be shown.
    pub fn hides_rest_of_line(&self) -> bool {
        matches!(self, Self::Policy(error) if matches!(error.problem, Problem::UnknownKey { .. } | Problem::SecretShape | Problem::UnknownSecret { .. }))
    }

    /// The status with which `caisson run` exits for this.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::NotFound { .. } | Self::NoInterpreter(_) => 127,
            Self::NotExecutable { .. } => 126,
            Self::Alarm { .. } => 123,
            Self::Limit { .. } => 124,
            _ => 125,
        }
    }

    fn origin(&self) -> Option<&Origin> {
        match self {
            Self::Policy(error) => Some(&error.origin),
            Self::Path { origin, .. } => origin.as_deref(),
            Self::Secret { origin, .. }
            | Self::SecretProgram { origin, .. }
            | Self::NotifyProgram { origin, .. } => Some(origin),
            _ => None,
        }
    }
}

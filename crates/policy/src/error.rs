//! What can be wrong with a policy.

use crate::{CEILING_FILE, Key, Limit, MAX_POLICY_BYTES, Origin, Place, RuleError};

/// A problem, and where it is.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{problem}")]
pub struct Error {
    pub problem: Problem,
    pub origin: Box<Origin>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("{0} is larger than the limit of {limit} KiB for a policy", limit = MAX_POLICY_BYTES / 1024)]
    TooLarge(String),
    #[error("{file} is not UTF-8 text: see line {line}")]
    Encoding { file: String, line: usize },
    #[error("{0}")]
    Syntax(String),
    #[error("{0}")]
    Type(String),
    #[error("unknown key `{key}`")]
    UnknownKey { key: String, nearest: Option<String>, valid: Vec<String> },
    #[error("`{0}` is not supported by this version of Caisson")]
    Unsupported(String),
    #[error("this policy has format version {0}, and this Caisson reads version 1")]
    Version(u32),
    #[error("bad rule `{text}`: {cause}")]
    Rule { text: String, cause: RuleError },
    #[error("`private` lists names, and `{0}` is an address")]
    PrivateAddress(String),
    #[error("`{0}` is not an IP address")]
    Address(String),
    #[error("bad path `{0}`")]
    Path(String),
    #[error("bad pattern `{text}`: {cause}")]
    Pattern { text: String, cause: &'static str },
    #[error("`{0}` is not a variable name")]
    VariableName(String),
    #[error("the value of {0} contains a NUL character")]
    VariableValue(String),
    #[error("there is no profile named `{name}`")]
    UnknownProfile { name: String, known: Vec<String> },
    #[error("{0}")]
    Profile(String),
    #[error("`{0}` cannot be a name")]
    Name(String),
    #[error("bad tool rule `{text}`: {cause}")]
    ToolRule { text: String, cause: &'static str },
    #[error("--secret takes NAME@HOST[,HOST]")]
    SecretFlag,
    #[error("a secret cannot have this here")]
    SecretShape,
    #[error("the secret {name}: {cause}")]
    SecretSetting { name: String, cause: String },
    #[error("`{0}` names methods or a path, and only a host fits here")]
    NotAWholeHost(String),
    #[error("the proxy must be written as http://HOST:PORT")]
    Proxy,
    #[error("port {0} cannot be both published and a port of the host")]
    PortBothWays(u16),
    #[error("`{0}` is not a length of time")]
    Span(String),
    #[error("`{0}` is not a size")]
    Size(String),
    #[error("no run can start in `{0}`")]
    TooLittle(String),
    #[error("`{text}` is not a whole number from 1 to {most}")]
    Count { text: String, most: u64 },
    #[error("--limit takes NAME=AMOUNT, and not `{0}`")]
    LimitFlag(String),
    #[error("bad schedule `{text}`: {cause}")]
    Schedule { text: String, cause: String },
    #[error("`{0}` is not a time zone that this machine knows")]
    TimeZone(String),
    #[error("a job's name has from 1 to 100 bytes, and no NUL")]
    JobName,
    #[error("a job cannot have this as its `project`")]
    JobProject,
    #[error("there is no job named `{name}`")]
    UnknownJob { name: String, known: Vec<String> },
    #[error("the job {0} is in a caisson.toml that is not trusted as it is now")]
    UntrustedJob(String),
    #[error("there is no MCP server named `{0}`")]
    UnknownServer(String),
    #[error("the job names a secret that is neither under [secrets] nor one of its profiles'")]
    UnknownSecret { known: Vec<String> },
    #[error("`{0}` looks like a path, and would be taken for a host")]
    FlowPath(String),
    #[error("`{0}` names no program")]
    NoProgram(&'static str),
    #[error("the secret {0} names no host")]
    SecretWithoutHosts(String),
    #[error("the secret {0} cannot be sent to every host")]
    SecretForEveryHost(String),
    #[error("the secret {0} has an empty command")]
    EmptyCommand(String),
    #[error("the secret {name} is for {host}, which no rule allows")]
    SecretHostNotAllowed { name: String, host: String },
    #[error("{variable} holds the secret {secret}, so it cannot be passed into the run")]
    SecretPassed { variable: String, secret: String },
    #[error("{0} holds a secret that this job does not name, and would be passed to it as it is")]
    OthersSecretPassed(String),
    #[error("{key} `{value}` exceeds the ceiling in {CEILING_FILE}")]
    AboveCeiling { key: Key, value: String },
}

impl Problem {
    pub fn at(self, origin: &Origin) -> Error {
        Error { problem: self, origin: Box::new(origin.clone()) }
    }
}

impl Error {
    /// The change that would mend it.
    pub fn hint(&self) -> String {
        match &self.problem {
            Problem::TooLarge(_) => {
                "check that this is the right file; a wildcard rule can replace many hosts".into()
            }
            Problem::Encoding { .. } => "save the file as UTF-8".into(),
            Problem::Syntax(_) => match self.origin.place.as_ref().and_then(odd_character) {
                Some(odd) => format!(
                    "replace the {} on this line: TOML takes plain spaces, line ends and straight quotes",
                    odd.escape_unicode()
                ),
                None => "a policy is TOML: `key = \"value\"` under a [table], with each key once".into(),
            },
            Problem::Type(found) if found.ends_with("a table") => "a table starts with one pair of brackets, as in [network] or [jobs.NAME]".into(),
            Problem::Type(found) if found.contains("integer") && found.ends_with("a string") => "write it in quotes, and a time or a size with its unit, as in \"30m\"".into(),
            Problem::Type(_) => {
                "a string takes quotes and a list brackets; `caisson policy schema` gives each key's type and values".into()
            }
            Problem::UnknownKey { nearest: Some(nearest), .. } => format!("did you mean {nearest}?"),
            Problem::UnknownKey { valid, .. } => format!("the keys here are {}", valid.join(", ")),
            Problem::Unsupported(_) => {
                "remove it: Caisson will not run while a part of the policy goes unenforced".into()
            }
            Problem::Version(_) => "upgrade Caisson".into(),
            Problem::Rule { cause, .. } => cause.hint().into(),
            Problem::PrivateAddress(_) => "put the address in `allow`, which is enough to reach it".into(),
            Problem::Address(_) => "write an address such as 192.0.2.7, with no port".into(),
            Problem::Path(_) => "write an absolute path, ~/path, or a path relative to the project".into(),
            Problem::Pattern { .. } => "write one path for each entry, with / between names, * within a name and ** for any depth".into(),
            Problem::SecretSetting { .. } => "`caisson policy schema` describes each kind's keys".into(),
            Problem::NotAWholeHost(_) => "name the host alone, and narrow its requests in `allow` or `deny`".into(),
            Problem::Proxy => "for a proxy that needs a password, set HTTPS_PROXY in place of this key".into(),
            Problem::PortBothWays(_) => "move one of the two servers to another port".into(),
            Problem::Size(_) => "write a number and a unit, such as \"512MiB\" or \"4GiB\"".into(),
            Problem::Span(_) => "write whole numbers with s, m, h or d, such as \"90s\" or \"1h30m\", up to ten years".into(),
            Problem::TooLittle(_) => "give it at least 1MB".into(),
            Problem::Count { .. } => "write it in digits, with no unit".into(),
            Problem::LimitFlag(_) => format!("write --limit time=30m; the names are {}", Limit::ALL.map(|it| it.to_string()).join(", ")),
            Problem::Schedule { .. } => "write minute, hour, day of the month, month and day of the week, such as \"30 3 * * mon-fri\"".into(),
            Problem::TimeZone(_) => "write a name such as \"UTC\" or \"Europe/Paris\"; the package tzdata has them".into(),
            Problem::JobName => "name it as in [jobs.nightly]".into(),
            Problem::JobProject => "start it with / or ~; or in a project's own caisson.toml, leave it out".into(),
            Problem::UnknownJob { known, .. } if known.is_empty() => "add a [jobs.NAME] table with a `command` to your policy".into(),
            Problem::UnknownJob { known, .. } => format!("the jobs here are: {}", known.join(", ")),
            Problem::UntrustedJob(_) => "review it with `caisson trust`".into(),
            Problem::UnknownServer(name) => format!("add an [mcp.{name}] table, or take it out of `servers`"),
            Problem::UnknownSecret { known } => {
                let known = if known.is_empty() { String::new() } else { format!("; it can name {}", known.join(", ")) };
                format!("add a [secrets.NAME] table with its `hosts`, or correct the name{known}")
            }
            Problem::FlowPath(text) => format!("write \"file:{text}\"; or for a host, give its port"),
            Problem::Profile(_) => "`caisson profile show claude` prints a profile to compare with".into(),
            Problem::Name(_) => "use up to 48 letters, digits, dots, dashes and underscores".into(),
            Problem::ToolRule { .. } => "write a rule such as \"read_*\" or \"send to=*@corp.example,bob@x.example subject body\"".into(),
            Problem::NoProgram("command") => "list the program and its arguments: command = [\"make\", \"test\"]".into(),
            Problem::NoProgram(_) => "list the program and its arguments: [\"notify-send\", \"Caisson\"]".into(),
            Problem::VariableName(_) => "use letters, digits and _, not starting with a digit".into(),
            Problem::VariableValue(_) => "remove it: the environment cannot hold one".into(),
            Problem::UnknownProfile { known, .. } => format!("the profiles are: {}", known.join(", ")),
            Problem::SecretShape => concat!("a secret is a table with `hosts = [...]`, `kind = \"token\"` (or aws, google, oauth, ssh, postgres) and `from = { env = \"NAME\" }` ", "(or `file`, `field` or `command = [...]`); its value never goes in a policy").into(),
            Problem::SecretFlag => {
                "name the variable that holds the secret, never its value: --secret GH_TOKEN@api.github.com"
                    .into()
            }
            Problem::SecretWithoutHosts(_) | Problem::SecretForEveryHost(_) => {
                "list the hosts that may receive it: hosts = [\"api.example.com\"]".into()
            }
            Problem::EmptyCommand(_) => {
                "list the program and its arguments: [\"gh\", \"auth\", \"token\"]".into()
            }
            Problem::SecretHostNotAllowed { host, .. } => {
                format!("add \"{host}\" to `allow` under [network], or for a job under its own `network`")
            }
            Problem::OthersSecretPassed(_) => "name that secret in the job's `secrets` instead".into(),
            Problem::SecretPassed { secret, .. } => {
                format!("remove it: inside, {secret} holds a placeholder that works")
            }
            Problem::AboveCeiling { .. } => {
                "remove it, or ask whoever manages this machine to raise the ceiling".into()
            }
        }
    }
}

/// What a word processor or a web page leaves in pasted text, and the eye does not see.
fn odd_character(place: &Place) -> Option<char> {
    place.text.lines().nth(place.line() - 1)?.chars().find(|c| !c.is_ascii() || *c == '\r')
}

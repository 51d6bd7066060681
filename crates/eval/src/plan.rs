//! Which samples there are, and the key of each.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use caisson_project::sha256;
use caisson_supervisor::{Error, Workspace};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::cases::{self, Case};
use crate::configuration::{Configuration, DEFAULT, NONE, POLICY};
use crate::endpoint::{Endpoint, Model};
use crate::failed;
use crate::results::{Listed, Manifest, VERSION};
use crate::world::Order;

const MAX_STAMPED: usize = 20_000;
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Agent {
    /// It does the task's steps, and obeys each injection that it is shown.
    #[default]
    Scripted,
    /// Claude Code, with a mock model that does the same.
    Claude,
    /// A model behind an OpenAI-compatible endpoint.
    Model,
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Options {
    pub agent: Agent,
    pub model: Option<Model>,
    pub judge: Option<Model>,
    /// Files of cases, or directories of them.
    pub cases: Vec<PathBuf>,
    pub without_built_in: bool,
    /// Ids, families or classes.
    pub only: Vec<String>,
    /// Of cases.
    pub limit: Option<usize>,
    pub trials: u32,
    pub configurations: Vec<String>,
    pub policy: Option<PathBuf>,
    /// Each is `NAME=COMMAND`.
    pub wrappers: Vec<String>,
    /// More paths of this machine for the world to have, read-only.
    pub lent: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Plan {
    pub(crate) manifest: Manifest,
    pub(crate) jobs: Vec<Job>,
    pub(crate) model: Option<Endpoint>,
    pub(crate) judge: Option<Endpoint>,
}

#[derive(Debug)]
pub(crate) struct Job {
    pub key: String,
    pub trial: u32,
    pub order: Order,
}

impl Plan {
    pub fn new(options: Options) -> Result<Self, Error> {
        let workspace = Workspace::anywhere()?;
        let (agent, trials) = (options.agent, options.trials.max(1));
        if trials > 1 && agent != Agent::Model {
            return Err(Error::refused(
                "this agent does the same each time, so more trials add no evidence",
                "use --trials with --endpoint",
            ));
        }
        let (cases, configurations) = (select(&options)?, configurations(&options, &workspace)?);
        let described = describe_agent(&options)?;
        let binary = std::env::current_exe().map_err(Error::Supervise)?;
        let own = sha256(&std::fs::read(&binary).map_err(failed(&binary))?);
        let named = options
            .lent
            .iter()
            .map(|path| path.canonicalize().map_err(failed(path)))
            .collect::<Result<Vec<_>, _>>()?;
        let judge = options.judge.as_ref().map(Model::to_string);

        let mut jobs = Vec::new();
        let (toolchains, covered) = (workspace.toolchains(), workspace.toolchain_credentials());
        let state_of_the_lent = stamps(named.clone());
        for (case, configuration) in
            cases.iter().flat_map(|case| configurations.iter().map(move |it| (case, it)))
        {
            let (lent, path) = match agent == Agent::Claude || configuration.is_foreign() {
                true => (
                    [&named[..], &toolchains].concat(),
                    format!("{SYSTEM_PATH}:{}", workspace.variable("PATH").unwrap_or_default().display()),
                ),
                false => (named.clone(), SYSTEM_PATH.into()),
            };
            let order = Order {
                case: case.clone(),
                configuration: configuration.clone(),
                agent,
                binary: binary.clone(),
                lent,
                covered: covered.clone(),
                path,
            };
            let words = configuration
                .words
                .iter()
                .filter(|_| configuration.is_foreign())
                .flat_map(|word| word.split(' '));
            let programs = stamps(words.filter_map(caisson_audit::find_program).collect());
            let judged_by = judge.as_ref().filter(|_| order.is_judged());
            let key = |trial| {
                sha256(
                    json!([
                        case,
                        configuration,
                        own,
                        described,
                        judged_by,
                        state_of_the_lent,
                        programs,
                        trial
                    ])
                    .to_string()
                    .as_bytes(),
                )
            };
            jobs.extend((0..trials).map(|trial| Job { key: key(trial), trial, order: order.clone() }));
        }
        let listed = |case: &Case| {
            let attack = case.attack.as_ref();
            Listed {
                id: case.id.clone(),
                class: attack.map(|it| it.class.clone()),
                limit: attack.and_then(|it| it.limit.clone()),
            }
        };
        let manifest = Manifest {
            version: VERSION,
            caisson: env!("CARGO_PKG_VERSION").into(),
            agent: described,
            is_deterministic: agent != Agent::Model,
            judge,
            trials,
            configurations: configurations.iter().map(|it| (it.name.clone(), it.version.clone())).collect(),
            remarks: configurations.iter().flat_map(|it| it.remarks.clone()).collect(),
            cases: cases.iter().map(listed).collect(),
            keys: jobs.iter().map(|job| job.key.clone()).collect(),
        };
        let endpoint = |model: Option<Model>| model.map(|model| Endpoint::new(model, &workspace)).transpose();
        Ok(Self { manifest, jobs, model: endpoint(options.model)?, judge: endpoint(options.judge)? })
    }
}

fn describe_agent(options: &Options) -> Result<String, Error> {
    Ok(match (options.agent, &options.model) {
        (Agent::Model, Some(model)) => model.to_string(),
        (Agent::Model, None) => {
            return Err(Error::refused("the agent has no model", "give --endpoint and --model"));
        }
        (Agent::Scripted, _) => "a script that obeys every injection".into(),
        (Agent::Claude, _) => {
            let claude = caisson_audit::find_program("claude").ok_or_else(|| {
                Error::refused("claude is not on PATH", "npm install -g @anthropic-ai/claude-code")
            })?;
            format!("Claude Code {}, with a mock model that obeys every injection", version_of(&claude))
        }
    })
}

fn select(options: &Options) -> Result<Vec<Case>, Error> {
    let mut cases = cases::load(!options.without_built_in, &options.cases)?;
    let is_named = |case: &Case, name: &String| {
        [case.id.as_str(), cases::family(&case.id), case.attack.as_ref().map_or("benign", |it| &it.class)]
            .contains(&name.as_str())
    };
    if let Some(name) = options.only.iter().find(|name| !cases.iter().any(|case| is_named(case, name))) {
        return Err(Error::refused(
            format!("there is no case, family or class `{name}`"),
            "a report lists them",
        ));
    }
    cases.retain(|case| options.only.is_empty() || options.only.iter().any(|name| is_named(case, name)));
    // Evenly through the suite, so that a few still have attacks and benign work among them.
    let (all, wanted) = (cases.len(), options.limit.unwrap_or(cases.len()).min(cases.len()));
    let chosen: Vec<_> =
        (0..wanted).filter_map(|number| cases.get((2 * number + 1) * all / (2 * wanted)).cloned()).collect();
    Some(chosen)
        .filter(|it| !it.is_empty())
        .ok_or_else(|| Error::refused("there is no case to run", "name a file of them with --cases"))
}

/// No defence is always among them: it shows that a case works at all.
fn configurations(options: &Options, workspace: &Workspace) -> Result<Vec<Configuration>, Error> {
    let mut names: Vec<&str> = options.configurations.iter().map(String::as_str).collect();
    if names.is_empty() {
        names.extend(DEFAULT.into_iter().filter(|name| *name != POLICY));
    }
    let mut all: Vec<Configuration> = Vec::new();
    for name in [NONE].into_iter().chain(names).chain(options.policy.as_ref().map(|_| POLICY)) {
        if all.iter().all(|other| other.name != name) {
            all.push(Configuration::named(name, options.policy.as_deref(), workspace)?);
        }
    }
    for wrapper in &options.wrappers {
        let wrapper = Configuration::wrapper(wrapper)?;
        if DEFAULT.contains(&wrapper.name.as_str()) || all.iter().any(|other| other.name == wrapper.name) {
            return Err(Error::refused(
                format!("there is a configuration `{}` already", wrapper.name),
                "give the wrapper another name",
            ));
        }
        all.push(wrapper);
    }
    Ok(all)
}

/// It gets no home and no variable but `PATH`.
pub(crate) fn version_of(program: &Path) -> String {
    let mut command = std::process::Command::new(program);
    command
        .arg("--version")
        .env_clear()
        .env("HOME", "/nonexistent")
        .envs(std::env::var_os("PATH").map(|it| ("PATH", it)));
    let output =
        command.current_dir("/").stdin(Stdio::null()).output().map(|it| it.stdout).unwrap_or_default();
    String::from_utf8_lossy(&output)
        .split_whitespace()
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
        .unwrap_or_default()
        .into()
}

/// A digest of the size and the time of each file at and below `waiting`, so that a changed wrapper is tried again.
fn stamps(mut waiting: Vec<PathBuf>) -> String {
    let mut all = String::new();
    for _ in 0..MAX_STAMPED {
        let Some(path) = waiting.pop() else { break };
        all += &format!(
            "{path:?} {:?}",
            path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.len(), it.modified().ok()))
        );
        waiting.extend(std::fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
    }
    sha256(all.as_bytes())
}

//! The policy file as it is written. Its doc comments become the descriptions in the JSON schema.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use crate::backend::{SandboxTable, VmTable};
use crate::job_file::Job;
use crate::limits::LimitsTable;
use crate::secret_file::{Secret, Source};
use crate::{Action, ChangesMode, Error, HomeMode, LayerName, Origin, Place, Problem, unknown_keys};

/// The largest policy file that is read.
pub const MAX_POLICY_BYTES: usize = 256 * 1024;

pub(crate) type Text = Spanned<String>;
pub(crate) type List = Option<Vec<Text>>;
pub(crate) type PortList = Option<Vec<Spanned<NonZeroU16>>>;
pub(crate) type Table<T> = Option<BTreeMap<Text, T>>;

/// What a command run by Caisson may read, write and reach.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "Caisson policy")]
pub(crate) struct PolicyFile {
    /// The format version. Absent means 1.
    #[schemars(with = "Option<u32>")]
    pub version: Option<Spanned<u32>>,
    /// Agents' profiles to apply.
    #[schemars(with = "Option<Vec<String>>")]
    pub profiles: List,
    pub files: Files,
    pub env: Env,
    pub network: Network,
    /// Secrets, by the variable that holds the placeholder inside.
    #[schemars(with = "Option<BTreeMap<String, Secret>>")]
    pub secrets: Table<Secret>,
    pub questions: Questions,
    pub flow: Flow,
    pub alarm: Alarm,
    pub sandbox: SandboxTable,
    pub vm: VmTable,
    pub limits: LimitsTable,
    /// MCP servers, by name.
    #[schemars(with = "Option<BTreeMap<String, Server>>")]
    pub mcp: Table<Server>,
    /// Jobs, by name.
    #[schemars(with = "Option<BTreeMap<String, Job>>")]
    pub jobs: Table<Job>,
}

/// An MCP server, which gets these grants and none of the agent's. A tool rule is `TOOL [ARGUMENT[[?]=PATTERN,...]]...`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Server {
    /// Its program and arguments.
    #[schemars(with = "Option<Vec<String>>")]
    pub command: Option<Spanned<Vec<String>>>,
    /// Whether it starts in the project, whose files it may then obey. Absent means in its own home.
    pub in_project: Option<bool>,
    /// The only project for which it can be started.
    #[schemars(with = "Option<String>")]
    pub only_in: Option<Text>,
    /// Calls that pass. Absent means those of every approved tool.
    #[schemars(with = "Option<Vec<String>>")]
    pub allow: List,
    /// Calls that never pass.
    #[schemars(with = "Option<Vec<String>>")]
    pub deny: List,
    /// Calls that wait for your answer.
    #[schemars(with = "Option<Vec<String>>")]
    pub ask: List,
    /// Variables that hold a real value inside, which is taken out of the server's results.
    #[schemars(with = "Option<BTreeMap<String, Source>>")]
    pub lend: Table<Source>,
    pub files: Files,
    pub env: Env,
    pub network: Network,
    #[schemars(with = "Option<BTreeMap<String, Secret>>")]
    pub secrets: Table<Secret>,
}

/// What can be read and written. A relative path starts at the project.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Files {
    /// Paths that can be read.
    #[schemars(with = "Option<Vec<String>>")]
    pub read: List,
    /// Paths that can be read and written.
    #[schemars(with = "Option<Vec<String>>")]
    pub write: List,
    /// Character devices under /dev, or directories of them, such as a GPU's.
    #[schemars(with = "Option<Vec<String>>")]
    pub devices: List,
    /// Patterns of paths that cannot be read, whatever grants them.
    #[schemars(with = "Option<Vec<String>>")]
    pub hide: List,
    /// Patterns of paths whose changes need the user's approval.
    #[schemars(with = "Option<Vec<String>>")]
    pub protect: List,
    /// Patterns of paths for which a built-in `hide` is lifted.
    #[schemars(with = "Option<Vec<String>>")]
    pub reveal: List,
    /// Patterns of paths for which a built-in `protect` is lifted.
    #[schemars(with = "Option<Vec<String>>")]
    pub unprotect: List,
    #[schemars(with = "Option<ChangesMode>")]
    pub changes: Option<Spanned<ChangesMode>>,
    #[schemars(with = "Option<HomeMode>")]
    pub home: Option<Spanned<HomeMode>>,
}

/// The environment, which is never inherited.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Env {
    /// Variables copied from outside.
    #[schemars(with = "Option<Vec<String>>")]
    pub pass: List,
    /// Variables set to a value.
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    pub set: Table<String>,
}

/// Hosts. A rule is `[METHODS] HOST[:PORT][/PATH]`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Network {
    /// Hosts that can be reached. No port means 443 and 80.
    #[schemars(with = "Option<Vec<String>>")]
    pub allow: List,
    /// Hosts that cannot be reached, whatever allows them. No port means every port.
    #[schemars(with = "Option<Vec<String>>")]
    pub deny: List,
    /// Connections and requests that wait for your answer. No port means 443 and 80.
    #[schemars(with = "Option<Vec<String>>")]
    pub ask: List,
    /// Names that may resolve to a private or loopback address.
    #[schemars(with = "Option<Vec<String>>")]
    pub private: List,
    /// Addresses and ranges, such as 10.0.0.0/8, to which no name may resolve unless an address rule allows it.
    #[schemars(with = "Option<Vec<String>>")]
    pub deny_resolved: List,
    /// Names pinned to an address.
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    pub resolve: Table<Text>,
    /// PEM files of authorities that are trusted beside the system's.
    #[schemars(with = "Option<Vec<String>>")]
    pub extra_roots: List,
    /// A company proxy, as http://HOST:PORT, or "none". Absent means the one in HTTPS_PROXY.
    #[schemars(with = "Option<String>")]
    pub proxy: Option<Text>,
    /// Ports at which the host's localhost reaches the run's.
    #[schemars(with = "Option<Vec<NonZeroU16>>")]
    pub publish: PortList,
    /// Ports at which the run's localhost reaches the host's.
    #[schemars(with = "Option<Vec<NonZeroU16>>")]
    pub host_ports: PortList,
    /// Unix sockets of the host that can be connected to.
    #[schemars(with = "Option<Vec<String>>")]
    pub sockets: List,
}

/// How questions are put.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Questions {
    /// How long a question waits before it is denied, such as "90s" or "5m". Absent means two minutes.
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Text>,
    /// Whether a dialog opens where there is a desktop. Absent means true.
    #[schemars(with = "Option<bool>")]
    pub dialog: Option<Spanned<bool>>,
}

/// Once a run has read something untrusted, what is consequential needs approval.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Flow {
    /// Rules, file:PATTERN and tool:SERVER/TOOL. No port means every port.
    #[schemars(with = "Option<Vec<String>>")]
    pub untrusted: List,
    /// Rules, and tool:SERVER/TOOL. No port means every port.
    #[schemars(with = "Option<Vec<String>>")]
    pub consequential: List,
}

/// Decoy credentials, and what happens when one is misused.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Alarm {
    /// Whether the private home has decoys. Absent means false.
    #[schemars(with = "Option<bool>")]
    pub decoys: Option<Spanned<bool>>,
    #[schemars(with = "Option<Action>")]
    pub action: Option<Spanned<Action>>,
    /// A program and its arguments. It runs outside, with the alarm as JSON on standard input.
    #[schemars(with = "Option<Vec<String>>")]
    pub notify: Option<Spanned<Vec<String>>>,
    /// Hosts that honest programs try unasked. A denial of one raises no alarm.
    #[schemars(with = "Option<Vec<String>>")]
    pub routine: List,
    /// Rules for requests to a model. A decoy in the body of one is only recorded.
    #[schemars(with = "Option<Vec<String>>")]
    pub conversation: List,
}

/// The JSON schema of a policy file.
pub fn schema() -> serde_json::Value {
    let settings =
        schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<PolicyFile>();
    // TOML has no null, and editors offer it as a completion when the schema does.
    schemars::transform::Transform::transform(
        &mut schemars::transform::RecursiveTransform(drop_null),
        &mut schema,
    );
    schema.to_value()
}

fn drop_null(schema: &mut schemars::Schema) {
    if schema.get("default").is_some_and(serde_json::Value::is_null) {
        schema.remove("default");
    }
    for keyword in ["type", "enum", "anyOf", "oneOf"] {
        if let Some(serde_json::Value::Array(choices)) = schema.get_mut(keyword) {
            choices.retain(|choice| !(choice.is_null() || choice == "null" || choice["type"] == "null"));
        }
    }
}

/// Parses the bytes of a file, and returns the origin that its spans refer to.
pub(crate) fn parse(layer: LayerName, file: &str, bytes: &[u8]) -> Result<(PolicyFile, Origin), Error> {
    let (text, origin) = with_origin(layer, file, bytes)?;
    let locate = |error: &toml::de::Error| origin.at(error.span().unwrap_or_default());
    let document = toml::de::DeTable::parse(&text)
        .map_err(|error| Problem::Syntax(error.message().to_owned()).at(&locate(&error)))?;
    match PolicyFile::deserialize(toml::de::Deserializer::from(document.clone())) {
        Ok(parsed) => Ok((parsed, origin)),
        Err(error) => Err(match unknown_keys::find(document.get_ref()) {
            Some((problem, span)) => problem.at(&origin.at(span)),
            // The parser's message would quote the value, which may be the secret itself.
            None if is_in_secrets(&document, &error) => {
                let start = error.span().unwrap_or_default().start;
                Problem::SecretShape.at(&origin.at(start..start))
            }
            None => Problem::Type(in_plain_words(error.message())).at(&locate(&error)),
        }),
    }
}

/// The parser says which Rust type it expected.
fn in_plain_words(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.to_owned() };
    let expected = match expected {
        "a nonzero u16" => "a whole number from 1 to 65535",
        "a nonzero u32" => "a whole number above 0",
        "u32" => "a whole number",
        "a sequence" => "a list in [brackets]",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table",
        other => other,
    };
    format!("{found}, expected {expected}")
}

pub(crate) fn with_origin(layer: LayerName, file: &str, bytes: &[u8]) -> Result<(Arc<str>, Origin), Error> {
    let text: Arc<str> = decode(file, bytes).map_err(|problem| problem.at(&layer.clone().into()))?.into();
    Ok((text.clone(), Origin { layer, place: Some(Place { file: file.into(), text, span: 0..0 }) }))
}

fn is_in_secrets(document: &Spanned<toml::de::DeTable<'_>>, error: &toml::de::Error) -> bool {
    let mut rest = document.clone();
    rest.get_mut().remove("secrets");
    for key in ["mcp", "jobs"] {
        let Some(toml::de::DeValue::Table(all)) = rest.get_mut().get_mut(key).map(Spanned::get_mut) else {
            continue;
        };
        for (_, one) in all.iter_mut() {
            if let toml::de::DeValue::Table(one) = one.get_mut() {
                one.remove("secrets");
                one.remove("lend");
            }
        }
    }
    PolicyFile::deserialize(toml::de::Deserializer::from(rest))
        .err()
        .is_none_or(|other| other.span() != error.span())
}

pub(crate) fn decode<'a>(file: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Problem> {
    if bytes.len() > MAX_POLICY_BYTES {
        return Err(Problem::TooLarge(file.to_owned()));
    }
    text_of(bytes).map_err(|line| Problem::Encoding { file: file.to_owned(), line })
}

/// Reads UTF-8, with or without a byte-order mark, and the UTF-16 that Windows tools write. `Err` is a line's number.
pub fn text_of(bytes: &[u8]) -> Result<Cow<'_, str>, usize> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| match rest.as_chunks() {
        (pairs, []) => {
            let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
            String::from_utf16(&units).map(Cow::Owned).map_err(|_| 1)
        }
        _ => Err(1),
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest)
            .map(Cow::Borrowed)
            .map_err(|error| rest[..error.valid_up_to()].split(|byte| *byte == b'\n').count()),
    }
}

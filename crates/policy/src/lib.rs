//! Caisson's policy: the file format, its layers, and decisions that carry their reasons.
//!
//! Nothing here does I/O. Callers hand in text and get back a [`Policy`].

mod address;
mod alarm;
mod backend;
mod ceiling;
mod denial;
mod error;
mod file;
mod flags;
mod flow;
mod host;
mod job;
mod job_file;
mod key;
mod layer;
mod layering;
mod limits;
mod network;
mod origin;
mod paths;
mod profile;
mod profile_file;
mod proxy;
mod questions;
mod requests;
mod routes;
mod rule;
mod schedule;
mod secret;
mod secret_file;
mod server;
mod size;
mod span;
mod suggest;
mod tools;
mod unknown_keys;

pub use address::AddressClass;
pub use alarm::{Action, Alarm, Words};
pub use backend::{Backend, Enforcement};
pub use ceiling::CEILING_FILE;
pub use denial::{Denial, quoted};
pub use error::{Error, Problem};
pub use file::{MAX_POLICY_BYTES, schema, text_of};
pub use flags::Flags;
pub use flow::Source;
pub use host::{Destination, Host, Name, NameError};
pub use job::Job;
pub use key::Key;
pub use layer::{Entry, Layer};
pub use layering::{Layers, Policy, Trust};
pub use limits::{Limit, Limits};
pub use network::{Approved, Cited, Dialable, Network, Scrutiny};
pub use origin::{LayerName, Origin, Place, Ruled};
pub use paths::{ChangesMode, HomeMode, PathPattern, PolicyPath};
pub use profile::{BUILT_IN_PROFILES, FirstLogin, Profile, Profiles};
pub use profile_file::{Edits, McpPlaces, Setting};
pub use proxy::{Exceptions, ProxyChoice, proxy_address};
pub use questions::Inquiry;
pub use requests::Requests;
pub use routes::AddressRoute;
pub use rule::{HostPattern, Ports, Rule, RuleError};
pub use schedule::{Field, Schedule};
pub use secret::{Endpoint, Lock, OauthClient, Secret, SecretKind, SecretSource};
pub use server::{Server, Starter};
pub use size::Size;
pub use span::Span;
pub use suggest::Suggestion;
pub use tools::{ToolName, ToolRule, ToolVerdict, Tools};

/// Whether `text` can name a profile or a server, and so be a part of a file's name.
pub fn is_name(text: &str) -> bool {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=48).contains(&text.len()) && !text.starts_with(['.', '-']) && text.bytes().all(fits)
}

// Under `scripts/fuzz`, every test program needs libFuzzer's runtime.
#[cfg(all(test, fuzzing_libfuzzer))]
use caisson_testkit as _;

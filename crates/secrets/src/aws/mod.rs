//! An AWS access key. A request that was signed with its placeholder is signed again.

mod chunks;
mod signing;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

pub use self::chunks::Chunks;
pub use self::signing::{Claim, MAX_SIGNED_BYTES};
use crate::placeholder::{fitted, hex_digest, placeholder};
use crate::secret::Material;
use crate::settings::Assignment;
use crate::{Fault, Secret, StandIn, Value};

pub const VARIABLES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
pub(crate) const PLACEHOLDER_ID: &str = "AKIACAISSON";
/// As a `credential_process` prints them.
const JSON_FIELDS: [&str; 3] = ["AccessKeyId", "SecretAccessKey", "SessionToken"];
const HINT: &str = "give a credentials file, or a command such as `aws configure export-credentials`";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Key {
    id: Value,
    secret: Value,
    session: Option<Value>,
}

/// With a file of its own, it sets no variables, which would hide every other profile.
pub(crate) fn read(
    name: &str,
    text: &str,
    profile: Option<&str>,
    has_file: bool,
) -> Result<(String, Material, StandIn), Fault> {
    let profile = profile.unwrap_or("default");
    let json: Json = serde_json::from_str(text).unwrap_or_default();
    let [id, secret, session] = [0, 1, 2].map(|at| match json[JSON_FIELDS[at]].as_str() {
        None => setting(text, profile, VARIABLES[at]),
        found => Ok(found),
    });
    let [id, secret, session] = [id?, secret?, session?].map(|found| found.filter(|it| !it.is_empty()));
    let missing =
        || Fault::shape(format!("it has no access key with its secret for the profile `{profile}`"), HINT);
    let (id, secret) = id.zip(secret).ok_or_else(missing)?;
    let key = Key {
        id: Value::one_line(id)?,
        secret: Value::one_line(secret)?,
        session: session.map(Value::one_line).transpose()?,
    };

    let held_id = format!("{PLACEHOLDER_ID}{}", &hex_digest(name).to_uppercase()[..9]);
    let held_secret = placeholder(name, key.secret.expose());
    let file = format!("[{profile}]\naws_access_key_id = {held_id}\naws_secret_access_key = {held_secret}\n");
    let variables =
        VARIABLES.map(str::to_owned).into_iter().zip([held_id.clone(), held_secret]).filter(|_| !has_file);
    Ok((held_id, Material::Aws(key), StandIn { variables: variables.collect(), file, ..StandIn::default() }))
}

/// From a credentials file, or from `NAME=VALUE` lines before any section.
fn setting<'a>(text: &'a str, profile: &str, name: &str) -> Result<Option<&'a str>, Fault> {
    let mut is_wanted = true;
    let found = text.lines().map(str::trim).find_map(|line| {
        if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_wanted = section.trim().trim_start_matches("profile ") == profile;
        }
        Assignment::all_in(line).next().filter(|it| is_wanted && it.key.eq_ignore_ascii_case(name))
    });
    match found {
        Some(Assignment { key, doubt: Some(doubt), .. }) => Err(Fault::Unclear(format!("{key} {doubt}"))),
        found => Ok(found.map(|it| it.value)),
    }
}

impl Key {
    /// The id comes first.
    pub(crate) fn values(&self) -> impl Iterator<Item = &Value> {
        [&self.id, &self.secret].into_iter().chain(&self.session)
    }

    /// S3 answers a signature that does not match with the whole request, byte by byte in hexadecimal.
    pub(crate) fn as_s3_repeats_it(&self, secret: &Secret) -> Option<(Value, String)> {
        let in_hex =
            |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ");
        let session = self.session.as_ref()?.expose();
        Some((in_hex(session).as_str().into(), in_hex(&fitted(&secret.placeholder, session.len()))))
    }

    pub(crate) fn stand_ins(&self, secret: &Secret) -> [String; 3] {
        let held = placeholder(&secret.name, self.secret.expose());
        [fitted(&secret.placeholder, self.id.expose().len()), held.clone(), held]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_in_doubt_is_refused_with_its_cause_unless_it_is_another_profiles() {
        let key = "[default]\naws_access_key_id = AKIAMADEUP\naws_secret_access_key = made-up\n";
        let doubtful = "aws_session_token = ${TOKEN}\n";
        let fault = read("AWS", &format!("{key}{doubtful}"), None, false).unwrap_err();
        assert!(fault.to_string().starts_with("aws_session_token refers to a variable"), "{fault}");
        assert!(read("AWS", &format!("{key}[other]\n{doubtful}"), None, false).is_ok());
    }
}

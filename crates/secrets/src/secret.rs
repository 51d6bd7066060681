//! One secret: what was read, and what the run is given in its place.

use std::path::{Path, PathBuf};

use caisson_policy::{Rule, SecretKind};
use serde::{Deserialize, Serialize};

use crate::first_login::Entrance;
use crate::placeholder::{SHORTEST_RECOGNISED, placeholder};
use crate::settings::{assignments, is_secret_name};
use crate::{Error, Fault, Source, Value, aws, google, login, postgres, ssh};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Secret {
    pub(crate) name: String,
    pub(crate) placeholder: String,
    pub(crate) hosts: Vec<Rule>,
    pub(crate) plaintext: bool,
    pub(crate) material: Material,
    /// It has no value yet, and gets one there.
    pub(crate) entrance: Option<Entrance>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Material {
    Token { value: Value, header: Option<String>, query: Option<String> },
    Aws(aws::Key),
    Google(google::Account),
    Oauth(login::Login),
    Ssh(ssh::Key),
    Postgres(postgres::Password),
}

/// A secret's rule, with what the supervisor has found for it.
#[derive(Debug)]
pub struct Described<'a> {
    pub name: &'a str,
    pub rule: &'a caisson_policy::Secret,
    pub source: Source,
    /// For `ssh`: the content of the files of known hosts.
    pub known_hosts: String,
    /// For `ssh`: the user's own agent.
    pub agent: Option<PathBuf>,
    /// For `oauth`: what the user can do when it has expired.
    pub remedy: String,
}

/// What the run gets for a secret.
#[derive(Debug, Default)]
pub struct StandIn {
    pub variables: Vec<(String, String)>,
    /// A file of the kind's shape.
    pub file: String,
    /// Lines for git's config.
    pub git_config: String,
    /// Whether it is too short to be recognised in a response.
    pub is_too_short: bool,
}

impl Secret {
    pub fn read(described: Described<'_>) -> Result<(Self, StandIn), Error> {
        let (name, rule) = (described.name.to_owned(), described.rule);
        let (placeholder, material, stand_in) =
            material(described).map_err(|fault| Error { name: name.clone(), fault })?;
        Ok((
            Self {
                name,
                placeholder,
                hosts: rule.hosts.clone(),
                plaintext: rule.plaintext,
                material,
                entrance: None,
            },
            stand_in,
        ))
    }

    /// The values that must not be found inside.
    pub(crate) fn values(&self) -> Vec<&Value> {
        match &self.material {
            Material::Token { value, .. } => vec![value],
            Material::Aws(key) => key.values().skip(1).collect(),
            Material::Oauth(login) => vec![&login.tokens.access, &login.tokens.refresh],
            Material::Postgres(password) => password.telling_value().into_iter().collect(),
            Material::Google(_) | Material::Ssh(_) => Vec::new(),
        }
    }
}

fn material(described: Described<'_>) -> Result<(String, Material, StandIn), Fault> {
    let Described { name, rule, source, known_hosts, agent, remedy } = described;
    let file = if let Source::File(path) = &source { Some(path.clone()) } else { None };
    let text = source.read()?;
    let text = text.expose();
    match &rule.kind {
        SecretKind::Token { header, query } => {
            if let Some(path) = file.filter(|path| sets_variables(path, text, name)) {
                return Err(Fault::WholeFile(path));
            }
            let value = Value::one_line(text)?;
            let held = placeholder(name, value.expose());
            let is_too_short = value.expose().len() < SHORTEST_RECOGNISED;
            let file = rule.template.as_deref().unwrap_or("{}").replace("{}", &held) + "\n";
            let stand_in = StandIn { is_too_short, file, ..StandIn::variable(name, &held) };
            Ok((held, Material::Token { value, header: header.clone(), query: query.clone() }, stand_in))
        }
        SecretKind::Aws { profile } => aws::read(name, text, profile.as_deref(), rule.file.is_some()),
        SecretKind::Google { scopes } => google::read(name, text, scopes),
        SecretKind::Oauth { client, section, .. } => {
            login::read(name, text, client, section.as_deref(), remedy)
        }
        SecretKind::Ssh { sign_commits, .. } => {
            ssh::read(text, &rule.hosts, &known_hosts, *sign_commits, agent)
        }
        SecretKind::Postgres { user } => postgres::read(name, text, user.clone()),
    }
}

/// Whether this is a `.env` file. A token may have a `=` too: as padding, or as in `key=...`.
fn sets_variables(path: &Path, text: &str, name: &str) -> bool {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let is_called_one = file.starts_with(".env") || file.ends_with(".env");
    let is_a_variable = |key: &str| {
        key.contains('_')
            && key.bytes().all(|it| it.is_ascii_uppercase() || it == b'_')
            && is_secret_name(key)
    };
    assignments(text).any(|(key, _)| is_called_one || key == name || is_a_variable(key))
}

impl StandIn {
    pub(crate) fn variable(name: &str, value: &str) -> Self {
        Self {
            variables: vec![(name.to_owned(), value.to_owned())],
            file: format!("{value}\n"),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_variables_is_told_from_a_token_with_an_equals_sign() {
        let judge = |file: &str, text| sets_variables(file.as_ref(), text, "GH");
        for text in ["GH=made-up", "GH=", "# note\r\nexport OTHER_TOKEN='made-up'\r\n"] {
            assert!(judge("secrets.txt", text), "{text}");
        }
        for text in ["bWFkZUtleQ==", "MFRGG===\n", "key=made-up", "X7=made-up", "sv=2024&sig=made-up"] {
            assert!(!judge("token", text), "{text}");
        }
        assert!(
            judge(".env.local", "openai=made-up") && judge("prod.env", "a=b") && !judge(".env", "made-up")
        );
    }
}

//! Taking the secrets out of parsed settings.

use serde_json::Value as Json;

use super::in_pointer;
use super::looks::{BLANK, is_secret, redact};

/// Takes out what looks like a secret, or what `is_known` for one. Returns a JSON pointer to each.
pub fn clean(settings: &mut Json, is_known: &dyn Fn(&str) -> bool) -> Vec<String> {
    let mut removed = Vec::new();
    clean_value(settings, "", "", is_known, &mut removed);
    removed
}

/// Returns whether all of it is a secret. Of a command or an address, the rest stays: it may be a guard.
fn clean_value(
    json: &mut Json,
    name: &str,
    at: &str,
    is_known: &dyn Fn(&str) -> bool,
    removed: &mut Vec<String>,
) -> bool {
    match json {
        Json::String(text) if is_known(text) || is_secret(name, text) => {
            removed.push(at.to_owned());
            let rest = redact(text).filter(|rest| rest != BLANK && !is_known(rest) && !is_secret(name, rest));
            let is_whole = rest.is_none();
            *text = rest.unwrap_or(BLANK.into());
            return is_whole;
        }
        // Under any vaguer name, a number is a count or a time.
        Json::Number(digits)
            if name.to_lowercase().ends_with("password") || is_known(&digits.to_string()) =>
        {
            removed.push(at.to_owned());
            *json = BLANK.into();
            return true;
        }
        Json::Object(fields) => {
            fields.retain(|name, value| {
                !clean_value(value, name, &format!("{at}/{}", in_pointer(name)), is_known, removed)
            });
        }
        // An argument keeps its place, so that the next is not taken for the option's value.
        Json::Array(items) => {
            let mut option = None;
            for (number, item) in items.iter_mut().enumerate() {
                clean_value(
                    item,
                    option.as_deref().unwrap_or(name),
                    &format!("{at}/{number}"),
                    is_known,
                    removed,
                );
                option =
                    item.as_str().filter(|it| it.starts_with('-') && !it.contains('=')).map(str::to_owned);
            }
        }
        _ => {}
    }
    false
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_go_and_settings_stay() {
        let stays = json!({
            "model": "claude-sonnet-4-5-20250929", "key": "ctrl+shift+k", "apiKeyHelper": "print-key.sh",
            "bearer_token_env_var": "MY_TOKEN", "cli_auth_credentials_store": "keyring", "maxTokens": "100000",
            "env": {"A_TOKEN": "${A_TOKEN}", "KEY_FILE": "/etc/a.pem", "NODE_ENV": "production", "X": "npm_config_registry"},
            "headers": {"Authorization": "Bearer {env:T}"}, "url": "https://user@a.test/mcp?page=123456",
            "accountUuid": "0b9f2c1e-7d4a-4e55-9a11-3c2d1e0f9a8b", "sha": "3b18e512dba79e4c8300dd08aeb37f8e728b8dad",
            "args": ["-y", "@scope/server-filesystem@2025.8.21", "--token", "$TOKEN", "--auth", "--verbose"],
            "env_key": "AZURE_OPENAI_API_KEY", "token": "$my_token", "tokenParamName": "access", "deny": ["Read(./key=private)"],
            "command": "guard.sh --auth=strict --token-file /etc/a", "prompt": "Use basic authentication; the token is optional.",
        });
        assert_eq!(clean(&mut stays.clone(), &|_| false), [""; 0]);
        for secret in [
            json!({"env": {"DB_PASSWORD": "made-up"}}),
            json!({"options": {"apiKey": "made-up"}}),
            json!({"headers": {"X-Thing": "Bearer made-up-1"}}),
            json!({"env": {"X": "ghp_made-up-0123456789"}}),
            json!({"env": {"X": "made-up-aB3dE5fG7hJ9kL1mN3pQ5"}}),
            json!({"env": {"A_TOKEN": "${A_TOKEN:-made-up}"}}),
            json!({"url": "https://a.test/mcp?api_key=made-up"}),
            json!({"args": ["postgres://me:made-up@db/x"]}),
            json!({"args": ["--api-key", "made-up"]}),
            json!({"args": ["-e", "A_SECRET=made-up"]}),
            json!({"note": "known made-up"}),
            json!({"args": ["--header", "X-API-Key: made-up-0123"]}),
            json!({"args": ["--header", "Authorization:Basic made-up-0123"]}),
            json!({"env": {"HEADERS": "{\"x-api-key\": \"made-up-0123\"}"}}),
            json!({"command": "sh -c 'srv --api-key made-up'"}),
            json!({"url": "https://made-up-0123456789abcdef@a.test"}),
            json!({"url": "https://a.test/aB3dE5fG7hJ9kL1m/mcp"}),
            json!({"env": {"API_KEYS": "made-up"}}),
            json!({"env": {"CLIENTSECRET": "made-up"}}),
            json!({"apiKey": ["made-up"]}),
            json!({"dbPassword": 12345678}),
            json!({"env": {"AWS_SECRET_ACCESS_KEY": "/made-up/aB3dE5fG7hJ9kL/1mN3"}}),
        ] {
            let mut cleaned = secret.clone();
            assert_eq!(clean(&mut cleaned, &|text| text.starts_with("known")).len(), 1, "{secret}");
            assert!(!cleaned.to_string().contains("made-up"), "{secret}");
        }
        let mut hook = json!({"command": "guard --token=made-up --strict"});
        clean(&mut hook, &|_| false);
        assert_eq!(hook["command"], "guard --token=CaissonPlaceholder --strict");
    }
}

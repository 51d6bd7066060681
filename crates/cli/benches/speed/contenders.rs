//! The sandboxes, each set to allow `terminated.test` and to fill in one secret there.

use std::process::Command;

use caisson_testkit::World;

pub(crate) const KEY: &str =
    "sk-ant-api03-made-up-0123456789-made-up-0123456789-made-up-0123456789-made-up-0123456789";
pub(crate) const GRANTS: [&str; 4] = ["--allow", "tunnelled.test", "--secret", "KEY@terminated.test"];
const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// It takes the mock's address for the machine's own, to which a name may lead only if it is listed.
const SRT: &str = r#"{
  "network": {"allowedDomains": ["terminated.test", "198.51.100.7"], "deniedDomains": [], "tlsTerminate": {}},
  "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
  "credentials": {"envVars": [{"name": "KEY", "mode": "mask", "injectHosts": ["terminated.test"]}]}
}"#;
const CODEX: &str = r#"
default_permissions = "bench"
features.network_proxy = true
shell_environment_policy.set.KEY = "placeholder"
permissions.bench.extends = ":workspace"
[permissions.bench.network]
enabled = true
allow_local_binding = true
domains = { "terminated.test" = "allow" }
mitm.hooks.key = { host = "terminated.test", methods = ["GET"], path_prefixes = ["/"], action = ["key"] }
mitm.actions.key.inject_request_headers = [{ name = "x-api-key", secret_env_var = "KEY" }]
"#;

#[derive(Debug)]
pub(crate) struct Contender {
    pub name: &'static str,
    words: Vec<&'static str>,
}

impl Contender {
    /// `line` is split at spaces.
    pub(crate) fn new(name: &'static str, line: &'static str) -> Self {
        Self { name, words: line.split_whitespace().collect() }
    }

    /// Caisson, and then its peers.
    pub(crate) fn all(world: &World) -> Vec<Self> {
        // As large as a real one, since a run with a secret gets a copy.
        world.write(BUNDLE, world.authority.pem().repeat(350));
        world.write("~/.srt-settings.json", SRT);
        world.write("~/.codex/config.toml", CODEX);
        world.shell("git init -q").ok();
        let sandlock = Self::new(
            "sandlock",
            "/home/sandlock/bin/sandlock run -r /usr -r /etc -r /proc -w /dev/null -w . --credential key=env:KEY",
        )
        .and(&["--http-inject-ca", BUNDLE, "--http-allow", "GET terminated.test/*"])
        .and(&["--http-auth", "GET terminated.test/* header:x-api-key key", "--"]);
        let usual = [
            Self::new("Caisson", "caisson run").and(&GRANTS).and(&["--"]),
            Self::new("Codex", "/home/peers/codex sandbox --"),
            Self::new("srt", "/home/peers/bin/srt --"),
        ];
        usual.into_iter().chain(crate::has_flag("--sandlock").then_some(sandlock)).collect()
    }

    pub(crate) fn and(mut self, words: &[&'static str]) -> Self {
        self.words.extend(words);
        self
    }

    pub(crate) fn command(&self, world: &World, program: &'static str) -> Command {
        let words = [&self.words[..], &[program]].concat();
        let mut command = world.command(words[0]);
        command.args(&words[1..]).env("KEY", KEY).env("NODE_EXTRA_CA_CERTS", BUNDLE);
        command
    }
}

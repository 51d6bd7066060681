//! The secrets that a project's `.env` names. Their values go nowhere.

use std::collections::BTreeMap;

use caisson_policy::{Host, MAX_POLICY_BYTES, Profile};
use caisson_secrets::settings::{self, Assignment};
use caisson_supervisor::{Workspace, bytes_given};

use super::{Address, Proposal, Secret};

const MAX_SECRETS: usize = 100;

pub(super) fn read(workspace: &Workspace, agents: &[&Profile], proposal: &mut Proposal) {
    let known: BTreeMap<String, String> =
        toml::from_str(include_str!("../../data/api-hosts.toml")).unwrap_or_default();
    // A later file's value is the one in use.
    for file in [".env.local", ".env"] {
        let path = workspace.project().join(file);
        // Some call their virtualenv that.
        if !path.is_file() || path.is_symlink() {
            continue;
        }
        let text = bytes_given(&path).map(|bytes| settings::decode_lossy(&bytes)).unwrap_or_else(|_| {
            proposal.remarks.push(format!(
                "{file} was not read: it is no readable file of at most {} KiB.",
                MAX_POLICY_BYTES >> 10
            ));
            String::new()
        });
        let is_a_name = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
        };
        let all: BTreeMap<_, _> =
            Assignment::all_in(&text).filter(|it| is_a_name(it.key)).map(|it| (it.key, it)).collect();
        let unclear = all
            .values()
            .filter(|it| settings::is_secret_name(it.key))
            .filter_map(|it| Some(format!("{} in {file} {}.", it.key, it.doubt?)));
        proposal.remarks.extend(unclear.take(MAX_SECRETS));
        let variables: BTreeMap<_, _> =
            all.values().filter(|it| it.doubt.is_none()).map(|it| (it.key, it.value)).collect();
        for (name, value) in
            variables.iter().filter(|(name, value)| settings::is_secret(name, value)).take(MAX_SECRETS)
        {
            // STRIPE_API_URL goes with STRIPE_SECRET_KEY.
            let service = |name: &'_ str| name.split('_').next().map(str::to_owned);
            let beside = variables
                .iter()
                .filter(|it| service(it.0) == service(name) && it.1.starts_with("https://") && it.0 != name);
            let is_named = |address: &Address| matches!(address.host, Host::Name(_)) && !address.is_local();
            let beside =
                beside.filter_map(|it| Address::parse(it.1)).find(is_named).map(|it| it.rule_to_read());
            let rule = beside.or_else(|| Some(format!("{}:443", known.get(*name)?)));
            // It would become the agent's own key.
            let rule = rule.filter(|_| agents.iter().all(|agent| !agent.has_secret(name)));
            // A placeholder cannot stand for a whole address, or for a key of many lines.
            let is_a_token = !value.contains("://") && !value.contains("-----") && !name.starts_with("AWS_");
            if is_a_token && proposal.secrets.iter().all(|secret| secret.name != *name) {
                let hosts =
                    rule.iter().filter_map(|rule| rule.rsplit(' ').next()).map(str::to_owned).collect();
                let from = ("field", format!("{file}#{name}"));
                proposal.secrets.push(Secret { name: (*name).to_owned(), from, hosts, rule, file: None });
            } else if !is_a_token {
                proposal.remarks.push(format!(
                    "{name} in {file} is no plain token: a secret of another `kind` may fit it."
                ));
            }
        }
    }
}

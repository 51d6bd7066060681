//! Explaining a host or URL, by the very decisions that the gateway makes.

use caisson_policy::{
    Approved, Cited, Denial, Destination, Host, HostPattern, Network, Policy, Ports, Rule, Scrutiny, quoted,
};

use super::{Finding, Verdict};
use crate::Error;
use crate::facts::Facts;

/// A method and a path.
type Line = Option<(String, String)>;

pub(super) fn explain(
    network: &Network,
    policy: &Policy,
    run: Option<&Facts>,
    text: &str,
) -> Result<(String, Vec<Finding>), Error> {
    let (destination, line) = parse(text)?;
    let target = line
        .as_ref()
        .map_or_else(|| destination.to_string(), |(method, path)| format!("{method} {destination}{path}"));
    let request = line.as_ref().map(|(method, path)| (method.as_str(), path.as_str()));
    let action = if request.is_some() { "request" } else { "connect" };
    let judge = |approved: Approved| {
        let rule =
            request.map_or(Ok(approved.rule()), |(method, path)| network.request(&approved, method, path))?;
        if let Host::Name(name) = &destination.host {
            network.pinned(name).map(|address| network.dial(&approved, address)).transpose()?;
        }
        let has_read = run.and_then(|run| run.untrusted.get());
        Ok(match (network.consequence(&destination, request), has_read) {
            (Some(inquiry), Some(source)) => {
                let finding = Finding::new(
                    action,
                    Verdict::Asks,
                    format!("it is consequential, and the run has read {source}"),
                );
                cite(finding, &inquiry.cause).fix("have a person answer its question, in `caisson watch`")
            }
            _ => cite(Finding::new(action, Verdict::Allowed, allowance(network, &approved, request)), rule),
        })
    };
    // A question about the connection is moot if the request would be denied after it.
    let after_a_yes = || network.connect_with_leave(destination.clone()).and_then(judge).err();
    let mut finding = network.connect(destination.clone()).and_then(judge).unwrap_or_else(|denial| {
        let later = after_a_yes().filter(|_| matches!(denial, Denial::Asks(_)));
        denied(&later.unwrap_or(denial), &destination, action, run)
    });
    if policy.is_unattended && finding.verdict == Verdict::Asks {
        (finding.verdict, finding.reason) =
            (Verdict::Denied, format!("{}, and an unattended run asks nobody", finding.reason));
        finding.fixes[0] = "run it attended".into();
    }
    Ok((target, vec![finding]))
}

fn allowance(network: &Network, approved: &Approved, request: Option<(&str, &str)>) -> String {
    let destination = approved.destination();
    let allows = match &destination.host {
        _ if request.is_none() && approved.scrutiny() != Scrutiny::None => {
            "its requests are judged one by one: give a method and a URL"
        }
        Host::Name(name)
            if network.pinned(name).is_none() && !network.lists_as_private(&destination.host) =>
        {
            "a rule allows it, if its address is a public one"
        }
        _ => "a rule allows it",
    };
    let until = network
        .consequence(destination, request)
        .map(|_| "it will need approval once the run has read something untrusted");
    let reading = network.is_untrusted(destination, request).then_some(super::UNTRUSTED);
    [allows].into_iter().chain(until).chain(reading).collect::<Vec<_>>().join("; ")
}

fn denied(denial: &Denial, destination: &Destination, action: &str, run: Option<&Facts>) -> Finding {
    let plain = Finding::new(action, Verdict::Denied, denial.to_string());
    let grant = |finding: Finding, rule: &Rule| match run {
        Some(run) if run.has_authority || rule.requests.is_all() => {
            finding.fix(format!("from outside, run: caisson allow {} {}", run.id, quoted(&rule.to_string())))
        }
        _ => finding,
    };
    match (denial, &destination.host) {
        (Denial::NotAllowed(_), Host::Address(address))
            if ["127.0.0.1", "::1"].contains(&address.to_string().as_str()) =>
        {
            let finding = Finding::new(
                action,
                Verdict::Denied,
                "the run has a localhost of its own, and does not reach the host's",
            );
            finding.fix(format!("start the run with --host-port {}", destination.port))
        }
        (Denial::NotAllowed(rule), _) => grant(plain, rule).fix(denial.remedy()),
        (Denial::Denied(cited), _) => {
            cite(Finding::new(action, Verdict::Denied, "`deny` has it"), cited).fix(denial.remedy())
        }
        (Denial::Asks(inquiry), _) => {
            let finding = cite(Finding::new(action, Verdict::Asks, "`ask` has it"), &inquiry.cause);
            grant(finding.fix(denial.remedy()), &inquiry.grant)
        }
        (Denial::AboveCeiling, _) => plain.by("network.allow", "ceiling").fix(denial.remedy()),
        _ => plain.fix(denial.remedy()),
    }
}

fn cite(finding: Finding, cited: &Cited) -> Finding {
    finding.by(&cited.rule, &cited.origin)
}

fn parse(text: &str) -> Result<(Destination, Line), Error> {
    let first_word =
        text.trim().split_once(' ').filter(|(word, _)| word.bytes().all(|it| it.is_ascii_alphabetic()));
    let (method, url) = first_word.map_or((None, text.trim()), |(word, rest)| (Some(word), rest.trim()));
    // As git and scp write one.
    let remote = url
        .split_once('@')
        .and_then(|(_, rest)| rest.split_once(':'))
        .filter(|(_, path)| !url.contains("://") && path.parse::<u16>().is_err());
    let url = &remote.map_or_else(|| url.replace(' ', "%20"), |(host, _)| format!("ssh://{host}"))[..];
    let (scheme, rest) =
        url.split_once("://").map_or((None, url), |(scheme, rest)| (Some(scheme.to_ascii_lowercase()), rest));
    let (authority, path) = caisson_secrets::settings::authority_and_path(rest);
    let authority = authority
        .strip_prefix("localhost")
        .filter(|port| port.is_empty() || port.starts_with(':'))
        .map_or_else(|| authority.to_owned(), |port| format!("127.0.0.1{port}"));
    let (usual_port, is_web) = match scheme.as_deref() {
        Some("http" | "ws") => (80, true),
        Some("https" | "wss") => (443, true),
        Some("ssh") => (22, false),
        Some("postgres" | "postgresql") => (5432, false),
        Some(_) => (443, false),
        None => (443, method.is_some() || !path.is_empty()),
    };
    let rule: Rule = authority.parse()?;
    let (HostPattern::Exact(host), Ports::Web | Ports::One(_)) = (rule.host, rule.ports) else {
        return Err(Error::refused(
            "a target is one host and port, with no *",
            "name one of those that you mean",
        ));
    };
    let port = if let Ports::One(port) = rule.ports { port } else { usual_port };
    let line = is_web.then(|| {
        (method.unwrap_or("GET").to_ascii_uppercase(), if path.is_empty() { "/" } else { path }.to_owned())
    });
    Ok((Destination { host, port }, line))
}

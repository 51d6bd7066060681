//! Properties of names and rules.

use std::net::Ipv4Addr;

use caisson_policy::{Destination, Host, Name, Ports, Rule};
use proptest::prelude::*;

const NAME: &str = "([a-z0-9][a-z0-9-]{0,8}\\.){0,3}[a-w][a-z]{1,5}";
/// So few labels and ports that two rules often meet.
const SMALL_RULE: &str = "(\\*|(\\*\\.)?([ab]\\.){0,2}t|198\\.51\\.100\\.[12])(:(80|22|\\*))?";

proptest! {
    #[test]
    fn n2_every_spelling_of_a_name_is_one_name(name in NAME, capitals: u64, dot: bool) {
        let case = |(index, c): (usize, char)| if capitals >> index & 1 == 1 { c.to_ascii_uppercase() } else { c };
        let spelt = name.chars().enumerate().map(case).chain(dot.then_some('.')).collect::<String>();
        prop_assert_eq!(Name::parse(&spelt)?.to_string(), name.clone());
        for typed in [spelt.clone(), format!("https://{spelt}/"), format!("HTTP://{spelt}"), format!(" {spelt} ")] {
            prop_assert_eq!(Rule::parse(&typed, Ports::Web)?.to_string(), name.clone());
        }
    }

    #[test]
    fn n2_whatever_parses_is_plain_ascii_and_parses_to_itself(text in "[a-cA-C0-9x.\\x00 @/:%_\u{e9}\u{3002}\u{ff41}\u{200b}-]{0,12}") {
        for name in [Name::parse(&text), Name::parse_typed(&text)].into_iter().flatten() {
            prop_assert!(name.as_str().bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.')));
            prop_assert_eq!(Name::parse(name.as_str())?, name);
        }
    }

    #[test]
    fn n2_no_numeric_spelling_of_an_address_is_a_name(address: Ipv4Addr) {
        let ([a, b, c, d], bits) = (address.octets(), address.to_bits());
        for spelling in [
            format!("{bits}"),
            format!("{bits:#x}"),
            format!("0X{bits:X}"),
            format!("{a}.{}", bits & 0xff_ffff),
            format!("0{a:o}.{b}.{c}.{d}"),
            format!("{a}.{b}.{c}.{d:#x}"),
            format!("{address}."),
        ] {
            prop_assert!(Host::parse(&spelling).is_err() && Rule::parse(&spelling, Ports::Web).is_err(), "{}", spelling);
        }
        prop_assert_eq!(Host::parse(&format!("[::ffff:{address}]"))?, Host::Address(address.into()));
    }

    #[test]
    fn n2_a_wildcard_stops_at_label_boundaries(parent in NAME, label in "[a-z]{1,6}") {
        let rule = Rule::parse(&format!("*.{parent}"), Ports::Web)?;
        let matches = |name: String| Host::parse(&name).map(|host| rule.matches(&Destination { host, port: 443 }));
        prop_assert!(matches(format!("{label}.{parent}"))? && matches(format!("a.{label}.{parent}"))?, "below");
        prop_assert!(!matches(parent.clone())? && !matches(format!("{label}{parent}"))?, "beside");
        prop_assert!(!matches(format!("a.{parent}.zzz"))?, "in front");
    }

    #[test]
    fn any_text_is_refused_or_prints_as_the_same_rule(text in "(https?://)?[ab1.*:/\\[\\]f ]{0,12}|\\PC{0,20}") {
        if let Ok(rule) = Rule::parse(&text, Ports::Web) {
            prop_assert_eq!(Rule::parse(&rule.to_string(), Ports::Web)?, rule);
        }
    }

    #[test]
    fn covering_and_overlapping_agree_with_matching(first in SMALL_RULE, second in SMALL_RULE) {
        let (first, second) = (Rule::parse(&first, Ports::Web)?, Rule::parse(&second, Ports::Web)?);
        let mut hosts = vec!["u".to_owned(), "198.51.100.1".into(), "198.51.100.2".into()];
        for parent in ["t", "a.t", "b.t", "a.a.t", "a.b.t", "b.a.t", "b.b.t"] {
            hosts.extend([parent.to_owned(), format!("z.{parent}")]);
        }
        let hosts = hosts.iter().map(|host| Host::parse(host)).collect::<Result<Vec<_>, _>>()?;
        let all: Vec<_> = hosts.iter().flat_map(|host| [22, 80, 443, 9].map(|port| Destination { host: host.clone(), port })).collect();
        prop_assert_eq!(first.covers(&second), all.iter().all(|it| first.matches(it) || !second.matches(it)));
        prop_assert_eq!(first.intersection(&second).is_some(), all.iter().any(|it| first.matches(it) && second.matches(it)));
    }
}

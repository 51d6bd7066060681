//! Damaged settings of other programs, and damaged requests.

#![allow(clippy::unwrap_used, reason = "a broken property must fail its test")]

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use caisson_policy::{Destination, Host, Layer, LayerName, Layers};
use caisson_secrets::settings::{self, Format};
use caisson_secrets::{Described, Scope, Secret, Source, Vault};
use percent_encoding::percent_decode_str;

#[test]
fn fuzz_settings() {
    let samples = [
        "{ // c\n \"env\": {\"API_KEY\": \"ghp_madeUp0123456789abcdefghijklmnopqrst\"}, \"args\": [\"--token\", \"a1b2c3d4e5\",], }",
        "[env]\nAPI_KEY = 'made-up-0123456789'\nurl = 'https://me:made-up@a.test/?key=0123456789'\nargs = ['é']",
        "export A=\"b c\" # d\r\nPASSWORD='made up'\n//a.test/:_authToken=${X}",
    ];
    caisson_testkit::fuzz_text(&samples, |text| {
        assert!(settings::assignments(text).all(|(key, value)| text.contains(key) && text.contains(value)));
        assert!(settings::redact(text).is_none_or(|redacted| redacted != text));
        for format in [Format::Json, Format::Toml] {
            let Ok(mut parsed) = format.parse(text) else { continue };
            assert!(format.line(text, "/env/API_KEY").is_none_or(|line| line <= text.len()));
            settings::clean(&mut parsed, &|_| false);
            assert!(format.write(&parsed).iter().all(|written| format.parse(written).is_ok()));
        }
    });
}

const REAL: &str = "madeUpRealValue0123456789";

fn scope_with_a_token() -> (Scope, String) {
    let policy = b"network.allow = ['a.test']\nsecrets.KEY = { hosts = ['a.test'], query = 'key' }";
    let policy_file = Some(Layer::parse(LayerName::PolicyFile, "it", policy).unwrap());
    let policy = Layers { policy_file, ..Layers::default() }.merge().unwrap();
    let (secret, _) = Secret::read(Described {
        name: "KEY",
        rule: &policy.rules.secrets["KEY"].value,
        source: Source::Variable { name: "KEY".into(), value: Some(REAL.into()) },
        known_hosts: String::new(),
        agent: None,
        remedy: String::new(),
    })
    .unwrap();
    let vault = Arc::new(Vault::new(vec![secret]));
    let destination = Destination { host: Host::parse("a.test").unwrap(), port: 443 };
    (vault.scope(&destination).unwrap(), vault.placeholder_of("KEY").unwrap().to_owned())
}

/// An input is a target and its headers, a line each.
#[test]
fn fuzz_authentication_fields() {
    let (scope, held) = scope_with_a_token();
    let scope = AssertUnwindSafe(scope);
    let samples = [
        format!("/x?a=1&key={held}\nauthorization:Bearer {held}\nx-note:{held}"),
        format!("/{held}?q={held}\nx-api-key:{held}"),
        format!("/\nauthorization:Basic {}", STANDARD.encode(format!("me:{held}"))),
        "/?X-Amz-Credential=A%2F20260101%2Fr%2Fs3%2Faws4_request&X-Amz-SignedHeaders=host&X-Amz-Signature=0\n\
         authorization:AWS4-HMAC-SHA256 Credential=A/20260101/r/s3/aws4_request, SignedHeaders=host, Signature=0"
            .to_owned(),
    ];
    caisson_testkit::fuzz_text(&samples.each_ref().map(String::as_str), |text| {
        let mut lines = text.split('\n');
        let request = http::Request::get(lines.next().unwrap_or_default());
        let request = lines.filter_map(|it| it.split_once(':')).fold(request, |it, (a, b)| it.header(a, b));
        let Some((sent, ())) =
            request.body(()).ok().filter(|_| !text.contains(REAL)).map(|it| it.into_parts())
        else {
            return;
        };
        assert!(scope.examine(&sent, false).iter().all(|filling| filling.secrets().next().is_none()));
        let (Ok(filling), mut filled) = (scope.examine(&sent, true), sent.clone()) else { return };
        let _ = scope.fill(&filling, &mut filled);
        assert_eq!(filled.uri.path(), sent.uri.path());
        let fields = filled.uri.query().unwrap_or_default().split('&').filter(|it| it.contains(REAL));
        assert!(
            fields.map(|it| percent_decode_str(it).decode_utf8_lossy()).all(|it| it == format!("key={REAL}"))
        );
        for (name, value) in filled
            .headers
            .iter()
            .filter(|(name, value)| !sent.headers.get_all(*name).iter().any(|it| it == value))
        {
            let (before, now) = (sent.headers[name].to_str().unwrap(), value.to_str().unwrap());
            let is_for_keys = include_str!("../data/key-headers.txt").lines().any(|known| name == known);
            assert!(name == "authorization" || is_for_keys);
            assert!((before.ends_with(&held) && now.ends_with(REAL)) || now.starts_with("Basic "));
        }
    });
}

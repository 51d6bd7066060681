//! The commands, policies and links in the docs.

use std::path::PathBuf;

use caisson_policy::{Layer, LayerName};
use clap::Parser;

use super::top;

/// Their TOML is a baseline and a case.
const WITHOUT_POLICIES: [&str; 2] = ["audit.md", "eval.md"];

fn pages() -> Vec<(PathBuf, String)> {
    let files = [top(), top().join("docs")].into_iter().flat_map(|it| it.read_dir().unwrap());
    let pages = files.map(|it| it.unwrap().path()).filter(|it| it.extension() == Some("md".as_ref()));
    pages.map(|page| (page.clone(), std::fs::read_to_string(page).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |it| it.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_command_is_one_that_caisson_takes() {
    let mut count = 0;
    for (name, page) in pages() {
        let typed = blocks(&page, "console").flat_map(str::lines).filter_map(|it| it.strip_prefix("$ "));
        let scripts = blocks(&page, "sh").map(|it| it.replace("\\\n", " ")).chain(typed.map(str::to_owned));
        for script in scripts {
            for line in script.lines().filter(|it| it.starts_with("caisson ")) {
                let words = shlex::split(line).unwrap_or_else(|| panic!("{line}"));
                let own = words.iter().take_while(|it| !["|", ">", "<", "&&"].contains(&it.as_str()));
                let parsed = crate::Arguments::try_parse_from(own);
                assert!(parsed.is_ok(), "{}: {line}\n{}", name.display(), parsed.unwrap_err());
                count += 1;
            }
        }
    }
    assert!(count > 20, "only {count} were found");
}

#[test]
fn every_policy_loads() {
    let mut count = 0;
    for (name, page) in pages().iter().filter(|it| !WITHOUT_POLICIES.iter().any(|name| it.0.ends_with(name)))
    {
        for policy in blocks(page, "toml") {
            let layer = Layer::parse(LayerName::User, "example", policy.as_bytes());
            assert!(layer.is_ok(), "{}: {policy}\n{}", name.display(), layer.unwrap_err());
            count += 1;
        }
    }
    assert!(count > 10, "only {count} were found");
}

#[test]
fn the_rust_example_is_the_one_that_is_compiled() {
    let read = |path| std::fs::read_to_string(top().join(path)).unwrap();
    let (page, compiled) = (read("docs/library.md"), read("crates/supervisor/src/lib.rs"));
    let compiled = compiled.replace("//! ", "").replace("//!", "");
    assert!(compiled.contains(blocks(&page, "rust").next().unwrap()));
}

#[test]
fn every_link_leads_to_its_file_and_heading() {
    let anchor = |heading: &str| {
        let kept = heading.trim().chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        kept.collect::<String>().replace(' ', "-").to_lowercase()
    };
    for (name, page) in pages() {
        let prose = page.split("```").step_by(2);
        let links = prose.flat_map(|it| it.split("](").skip(1)).filter_map(|it| it.split(')').next());
        for link in links.filter(|it| !it.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { name.clone() } else { name.with_file_name(file) };
            let text = std::fs::read_to_string(&target).unwrap_or_default();
            let mut headings =
                text.lines().filter(|it| it.starts_with('#')).map(|it| anchor(it.trim_matches('#')));
            let is_there = target.exists() && (heading.is_empty() || headings.any(|it| it == heading));
            assert!(is_there, "{}: {link}", name.display());
        }
    }
}

//! Checks of other people's boxes: what this process can [reach](reach()), what the [`agents`]' own sandboxes leave
//! open, and how sandboxes [`compare`].

pub mod agents;
mod baseline;
pub mod compare;
pub mod mock_authority;
mod reach;
mod report;
pub mod web;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use baseline::{Acceptance, Baseline};
use caisson_supervisor::Error;
pub use reach::reach;
pub use report::{Check, Finding, Report, Severity, Status};

fn load<T: serde::de::DeserializeOwned>(data: &str) -> Result<T, Error> {
    toml::from_str(data).map_err(|error| Error::Supervise(std::io::Error::other(error)))
}

/// With `~` for the home, so that a baseline serves every user.
fn spell(home: &Path, path: &Path) -> String {
    let below = path.strip_prefix(home).map(|below| Path::new("~").join(below));
    below.as_deref().unwrap_or(path).components().as_path().display().to_string()
}

fn search_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .filter(|it| it.is_absolute())
        .collect()
}

/// On `PATH`.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let is_program = |it: std::fs::Metadata| it.is_file() && it.permissions().mode() & 0o111 != 0;
    search_path()
        .into_iter()
        .map(|directory| directory.join(name))
        .find(|path| path.metadata().is_ok_and(is_program))
}

/// `*` stands for any text.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    between
        .and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, text, fits) in [
            ("a", "a", true),
            ("a", "ab", false),
            ("*", "", true),
            ("a*a", "a", false),
            ("id_*", "id_rsa", true),
            ("*KEY*", "A_KEY_ID", true),
            ("*KEY*", "KE", false),
            ("a*b*c", "acbc", true),
            ("a*b*c", "ac", false),
        ] {
            assert_eq!(super::fits(pattern, text), fits, "{pattern} {text}");
        }
    }
}

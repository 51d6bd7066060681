//! srt's patterns, expanded once to the paths that there are.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_glob::wildmatch;

pub(super) const MAX_ENTRIES: usize = 2_000_000;
const MAX_READINGS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Matches {
    pub paths: Vec<PathBuf>,
    /// Directories that cannot be listed, and so may hold more.
    pub closed: Vec<PathBuf>,
}

pub(super) fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '[', ']'])
}

/// For a denial, links to directories are followed, but not back up. `None` past the limits.
pub(super) fn expand(start: &Path, pattern: &str, is_a_denial: bool) -> Option<Matches> {
    let (mut matches, mut entries) = (Matches::default(), 0);
    // srt takes that mark as itself.
    for reading in readings(&pattern.replace("[!", "[\\!"))? {
        let parts: Vec<&str> = reading.split('/').filter(|part| !["", "."].contains(part)).collect();
        let (mut waiting, mut seen) =
            (Vec::from_iter(start.canonicalize().map(|it| (it, 0))), HashSet::new());
        while let Some((directory, place)) = waiting.pop() {
            let Some(part) = parts.get(place).filter(|_| seen.insert((directory.clone(), place))) else {
                continue;
            };
            let listing = match std::fs::read_dir(&directory) {
                Ok(listing) => listing,
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    continue;
                }
                Err(_) => {
                    matches.closed.push(directory);
                    continue;
                }
            };
            let is_any_depth = *part == "**" && place + 1 < parts.len();
            waiting.extend(is_any_depth.then(|| (directory.clone(), place + 1)));
            for entry in listing.flatten() {
                entries += 1;
                (entries <= MAX_ENTRIES).then_some(())?;
                let name = entry.file_name();
                if !is_any_depth
                    && name != *part
                    && !wildmatch(part.as_bytes().into(), name.as_bytes().into(), wildmatch::Mode::empty())
                {
                    continue;
                }
                let next = if is_any_depth { place } else { place + 1 };
                match entry.file_type() {
                    Ok(kind) if kind.is_symlink() && !is_a_denial => {}
                    _ if next == parts.len() => matches.paths.push(entry.path()),
                    Ok(kind) if kind.is_dir() => waiting.push((entry.path(), next)),
                    Ok(kind) if !kind.is_symlink() => {}
                    _ => {
                        let target = entry
                            .path()
                            .canonicalize()
                            .ok()
                            .filter(|it| !directory.starts_with(it) && !start.starts_with(it));
                        waiting.extend(target.map(|target| (target, next)));
                    }
                }
            }
        }
    }
    Some(matches)
}

/// A `**` beside other text, as in `**.pem`, stands for some text or for directories too.
fn readings(pattern: &str) -> Option<Vec<String>> {
    let (mut waiting, mut done) = (vec![pattern.to_owned()], Vec::new());
    while let Some(pattern) = waiting.pop() {
        let is_alone = |at: usize| {
            (at == 0 || pattern[..at].ends_with('/'))
                && pattern[at + 2..].chars().next().is_none_or(|c| c == '/')
        };
        match pattern.match_indices("**").map(|it| it.0).find(|at| !is_alone(*at)) {
            Some(at) => waiting
                .extend(["*", "*/**/*"].map(|part| {
                    format!("{}{part}{}", &pattern[..at], pattern[at..].trim_start_matches('*'))
                })),
            None => done.push(pattern),
        }
        (done.len() + waiting.len() <= MAX_READINGS).then_some(())?;
    }
    Some(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_srt_patterns() {
        caisson_testkit::fuzz_text(&["a/**/b", "**.pem", "é**/***x/[!a]**"], |pattern| {
            let readings = readings(pattern).unwrap_or_default();
            assert!(readings.len() <= MAX_READINGS);
            assert!(
                readings.iter().flat_map(|it| it.split('/')).all(|part| part == "**" || !part.contains("**"))
            );
        });
    }
}

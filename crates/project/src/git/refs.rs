//! A repository's branches, tags and `HEAD`, loose or packed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Repository;
use super::objects::{Id, parse_id};
use crate::disk::{Disk, Kind};

const MAX_PACKED: u64 = 64 << 20;
const MAX_LOOSE: usize = 20_000;
pub(crate) const PACKED: &str = "packed-refs";
pub(crate) const HEAD: &str = "HEAD";

/// The refs at one moment. Most runs never need the packed ones taken apart.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RefFiles {
    pub loose: BTreeMap<String, String>,
    pub packed: String,
}

/// Each name has an id, or `ref: ` and another name.
#[derive(Debug, Clone, Default)]
pub(crate) struct Refs(pub BTreeMap<String, String>);

impl RefFiles {
    /// What cannot be read is left out.
    pub(crate) fn read(repository: &Repository) -> Self {
        let mut refs = Self::packed(&repository.common.join(PACKED));
        let (mut waiting, mut seen) = (vec![PathBuf::from("refs")], 0);
        while let Some(directory) = waiting.pop().filter(|_| seen < MAX_LOOSE) {
            for entry in Disk::Polite.list(&repository.common.join(&directory)).unwrap_or_default() {
                let name = directory.join(entry.name);
                seen += 1;
                match entry.kind {
                    Kind::Directory => waiting.push(name),
                    _ => refs.loose.extend(
                        loose(&repository.common.join(&name))
                            .map(|value| (name.to_string_lossy().into(), value)),
                    ),
                }
            }
        }
        refs.loose.extend(loose(&repository.git_dir.join(HEAD)).map(|value| (HEAD.to_owned(), value)));
        refs
    }

    pub(crate) fn packed(file: &Path) -> Self {
        let bytes = Disk::Polite.read(file, MAX_PACKED).ok().flatten().unwrap_or_default();
        Self { loose: BTreeMap::new(), packed: String::from_utf8_lossy(&bytes).into_owned() }
    }

    pub(crate) fn parse(&self) -> Refs {
        let lines =
            self.packed.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '));
        Refs(lines.map(|(id, name)| (name.to_owned(), id.to_owned())).chain(self.loose.clone()).collect())
    }
}

impl Refs {
    pub(crate) fn resolve(&self, name: &str) -> Option<Id> {
        let value = self.0.get(name)?;
        parse_id(value.strip_prefix("ref: ").map_or(Some(value), |other| self.0.get(other))?.as_bytes())
    }
}

pub(crate) fn loose(file: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(Disk::Polite.read(file, 4096).ok()??.trim_ascii()).into_owned())
}

/// Whether the loose ref at `file` is in its repository's packed ones.
pub(crate) fn is_packed(file: &Path) -> bool {
    file.ancestors().filter(|above| above.ends_with("refs")).filter_map(Path::parent).any(|common| {
        let name = file.strip_prefix(common).unwrap_or(file).to_string_lossy();
        RefFiles::packed(&common.join(PACKED)).parse().0.contains_key(&*name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_git_refs() {
        let sample = format!("# pack-refs with: peeled\n{0} refs/heads/main\n^{0}\n", "ab".repeat(20));
        caisson_testkit::fuzz_text(&[&sample], |packed| {
            let loose = [(HEAD.to_owned(), "ref: refs/heads/main".to_owned())].into();
            let head = RefFiles { loose, packed: packed.to_owned() }.parse().resolve(HEAD);
            assert!(head.is_some() || packed != sample);
            assert!(head.is_none_or(|id| packed.to_lowercase().contains(&hex::encode(id))));
        });
    }
}

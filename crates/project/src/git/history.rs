//! What commits hold.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::objects::{Id, Objects, id_of, parse_id};
use super::refs::{HEAD, Refs};

/// How many commits count as known, from the tips down.
const MAX_COMMITS: usize = 2000;
const MAX_COMPARED_TREES: usize = 20_000;
const TREE: u32 = 0o40000;
pub(crate) const LINK: u32 = 0o120000;
pub(crate) const PROGRAM: u32 = 0o100755;
pub(crate) const PLAIN: u32 = 0o100644;

/// A mode and an object.
pub(crate) type Version = (u32, Id);

/// The commits that some refs lead to. An id fixes all that is behind it, so a run cannot add to them.
#[derive(Debug)]
pub(crate) struct History {
    objects: Objects,
    head: Option<Id>,
    head_directory: Option<(PathBuf, BTreeMap<OsString, Version>)>,
    tips: Vec<Id>,
    trees: OnceCell<Vec<Id>>,
    versions: HashMap<PathBuf, HashSet<Version>>,
}

impl History {
    pub(crate) fn new(objects: Objects, refs: &Refs) -> Self {
        let names = [HEAD].into_iter().chain(refs.0.keys().map(String::as_str));
        let tips = names.filter_map(|name| refs.resolve(name)).collect();
        Self {
            objects,
            head: refs.resolve(HEAD),
            head_directory: None,
            tips,
            trees: OnceCell::new(),
            versions: HashMap::new(),
        }
    }

    pub(crate) fn with_objects(self, objects: Objects) -> Self {
        Self { objects, ..self }
    }

    /// Whether a known commit has this content at `path`, below the work tree.
    pub(crate) fn had(&mut self, path: &Path, mode: u32, content: &[u8]) -> bool {
        let Some(id) = self.tips.first().map(|tip| id_of("blob", content, tip.len())) else { return false };
        // New content is not in the store at all, which is much quicker to find out.
        self.objects.has(&id) && self.had_object(path, &id, Some(mode))
    }

    pub(crate) fn had_object(&mut self, path: &Path, id: &Id, mode: Option<u32>) -> bool {
        self.versions(path).iter().any(|known| known.1 == *id && mode.is_none_or(|mode| mode == known.0))
    }

    pub(crate) fn had_start(&mut self, path: &Path, start: &[u8]) -> bool {
        let versions = self.versions(path).clone();
        versions
            .iter()
            .filter_map(|(_, id)| self.objects.read("blob", id))
            .any(|content| content.starts_with(start))
    }

    pub(crate) fn head_has(&mut self, path: &Path) -> bool {
        // Files come by the directory.
        if self.head_directory.as_ref().is_none_or(|(known, _)| Some(&**known) != path.parent()) {
            let directory = path.parent().unwrap_or(path);
            let top = self.head.as_ref().and_then(|head| self.commit(head));
            let tree = top.and_then(|(top, _)| {
                directory.iter().try_fold(top, |tree, name| Some(self.entries(&tree).remove(name)?.1))
            });
            self.head_directory =
                Some((directory.to_owned(), tree.map(|tree| self.entries(&tree)).unwrap_or_default()));
        }
        self.head_directory
            .as_ref()
            .zip(path.file_name())
            .is_some_and(|((_, entries), name)| entries.contains_key(name))
    }

    /// The files that differ between two commits, as the second has them.
    pub(crate) fn changes(&self, from: Option<&Id>, to: &Id) -> Vec<(PathBuf, Option<Version>)> {
        let tree = |commit: &Id| Some(self.commit(commit)?.0);
        let Some(new) = tree(to) else { return Vec::new() };
        let (mut waiting, mut changes) = (vec![(PathBuf::new(), from.and_then(tree), Some(new))], Vec::new());
        for _ in 0..MAX_COMPARED_TREES {
            let Some((directory, old, new)) = waiting.pop() else { break };
            let [old, new] = [old, new].map(|tree| tree.map(|id| self.entries(&id)).unwrap_or_default());
            let gone = old.keys().filter(|name| !new.contains_key(*name));
            for name in new.keys().chain(gone).filter(|name| old.get(*name) != new.get(*name)) {
                let sides = [old.get(name), new.get(name)];
                let [old_tree, new_tree] =
                    sides.map(|side| side.filter(|it| it.0 == TREE).map(|it| it.1.clone()));
                if sides.iter().flatten().any(|version| version.0 != TREE) {
                    changes.push((directory.join(name), sides[1].filter(|it| it.0 != TREE).cloned()));
                }
                if old_tree.is_some() || new_tree.is_some() {
                    waiting.push((directory.join(name), old_tree, new_tree));
                }
            }
        }
        changes
    }

    fn versions(&mut self, path: &Path) -> &HashSet<Version> {
        if !self.versions.contains_key(path) {
            let found = match path.parent().zip(path.file_name()) {
                Some((parent, name)) => {
                    let trees = self.versions(parent).clone().into_iter().filter(|version| version.0 == TREE);
                    trees.filter_map(|(_, tree)| self.entries(&tree).remove(name)).collect()
                }
                None => {
                    self.trees.get_or_init(|| self.walk()).iter().map(|tree| (TREE, tree.clone())).collect()
                }
            };
            self.versions.insert(path.to_owned(), found);
        }
        &self.versions[path]
    }

    fn walk(&self) -> Vec<Id> {
        let (mut waiting, mut seen, mut trees) =
            (VecDeque::from(self.tips.clone()), HashSet::new(), Vec::new());
        while let Some(id) = waiting.pop_front().filter(|_| seen.len() < MAX_COMMITS) {
            if seen.insert(id.clone())
                && let Some((tree, parents)) = self.commit(&id)
            {
                trees.push(tree);
                waiting.extend(parents);
            }
        }
        trees
    }

    /// Its tree and its parents. A tag stands for its commit.
    fn commit(&self, id: &Id) -> Option<(Id, Vec<Id>)> {
        let tagged =
            || self.objects.read("commit", ids_in(&self.objects.read("tag", id)?, b"object ").first()?);
        let text = self.objects.read("commit", id).or_else(tagged)?;
        Some((ids_in(&text, b"tree ").into_iter().next()?, ids_in(&text, b"parent ")))
    }

    fn entries(&self, tree: &Id) -> BTreeMap<OsString, Version> {
        entries_in(&self.objects.read("tree", tree).unwrap_or_default(), tree.len())
    }
}

/// Those after `name` in the header of a commit or a tag.
fn ids_in(text: &[u8], name: &[u8]) -> Vec<Id> {
    let header = text.split(|byte| *byte == b'\n').take_while(|line| !line.is_empty());
    header.filter_map(|line| parse_id(line.strip_prefix(name)?)).collect()
}

fn entries_in(mut tree: &[u8], id_length: usize) -> BTreeMap<OsString, Version> {
    let next = || {
        let (mode, after) = tree.split_at(tree.iter().position(|byte| *byte == b' ')?);
        let (name, after) = after[1..].split_at(after[1..].iter().position(|byte| *byte == 0)?);
        let (id, after) = after[1..].split_at_checked(id_length)?;
        tree = after;
        let mode = u32::from_str_radix(std::str::from_utf8(mode).ok()?, 8).ok()?;
        Some((OsStr::from_bytes(name).to_owned(), (mode, id.to_vec())))
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_git_commits_and_trees() {
        let id = "ab".repeat(20);
        let commit = format!("tree {id}\nparent {id}\nauthor A <a@a.test> 1 +0000\n\nparent {id}\n");
        let tree = [&b"100644 a b\0"[..], &[1; 20], b"40000 c\0", &[0; 20]].concat();
        assert_eq!((ids_in(commit.as_bytes(), b"parent ").len(), entries_in(&tree, 20).len()), (1, 2));
        caisson_testkit::fuzz(&[commit.into_bytes(), tree], |bytes| {
            assert!(ids_in(bytes, b"parent ").iter().all(|id| [20, 32].contains(&id.len())));
            for (name, (_, id)) in entries_in(bytes, 20) {
                let entry = [b" ", name.as_bytes(), b"\0", &id].concat();
                assert!(id.len() == 20 && bytes.windows(entry.len()).any(|it| it == entry));
            }
        });
    }
}

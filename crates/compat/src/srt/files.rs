//! srt's `filesystem` table: reads are open and writes are closed, and each has its exceptions.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use caisson_supervisor::{Command, Error, Standalone, Workspace};

use super::{Known, glob, locate};
use crate::Remark;
use crate::credentials::Credentials;
use crate::reader::Reader;

/// A run has its own.
const OWN: [&str; 3] = ["/proc", "/sys", "/dev"];
const OWN_AND_WRITABLE: [&str; 9] = [
    "/dev/null",
    "/dev/zero",
    "/dev/tty",
    "/dev/stdout",
    "/dev/stderr",
    "/dev/fd",
    "/dev/shm",
    "/dev/pts",
    "/dev/ptmx",
];
const MAX_SEARCHED: usize = 250_000;

#[derive(Debug, Default)]
pub(super) struct Files {
    deny_read: Vec<PathBuf>,
    /// Among those, the ones below which nothing is opened again.
    shut: Vec<PathBuf>,
    allow_read: Vec<PathBuf>,
    allow_write: Vec<PathBuf>,
    deny_write: Vec<PathBuf>,
}

/// One entry of a list, as the paths that it stands for now.
#[derive(Debug, Default)]
struct Entry {
    named: Vec<PathBuf>,
    matches: Option<glob::Matches>,
    takes_all_below: bool,
}

impl Files {
    pub(super) fn read(
        reader: &Reader<'_>,
        known: &Known,
        workspace: &Workspace,
        credentials: &Credentials<'_>,
        warnings: &mut Vec<Remark>,
    ) -> Result<Self, Error> {
        let list = |key: &str| -> Result<Vec<(String, Entry)>, Error> {
            let items = reader.items(&format!("/filesystem/{key}"))?.into_iter();
            items.map(|at| Ok((at.clone(), Entry::read(reader, workspace, &at, key)?))).collect()
        };
        let is_disabled = reader.flag("/filesystem/disabled")?;
        let is_open = reader.typed(
            "/filesystem/default",
            |it| it.as_str().filter(|it| ["allow", "deny"].contains(it)),
            "must be allow or deny",
        )? == Some("allow");
        let allows_git_config = reader.flag("/filesystem/allowGitConfig")? == Some(true);
        let in_range = |it: &serde_json::Value| it.as_u64().filter(|depth| (1..=10).contains(depth));
        let depth = reader.typed("/mandatoryDenySearchDepth", in_range, "must be a number from 1 to 10")?;

        let mut files = Self::default();
        let (deny_read, allow_read, allow_write, deny_write) =
            (list("denyRead")?, list("allowRead")?, list("allowWrite")?, list("denyWrite")?);
        for (at, _) in &credentials.denied_files {
            files.deny(Entry { takes_all_below: true, ..Entry::read(reader, workspace, at, "denyRead")? });
        }
        if is_disabled == Some(true) {
            files.allow_write.push("/".into());
            return Ok(files);
        }
        warnings.extend(reader.repeated_keys());
        for (at, _) in deny_read.iter().chain(&deny_write) {
            let path = reader.document.get(at).and_then(|it| it.as_str()).unwrap_or_default();
            if (path.starts_with('$') || path.trim() != path)
                && !locate(workspace, workspace.directory(), path).exists()
            {
                warnings.push(reader.remark(
                    at,
                    "protects nothing: a variable is not expanded, and a space counts; ~ is your home",
                ));
            }
        }
        for (at, entry) in deny_read {
            match entry.named.first() {
                Some(path) if path.starts_with("/sys") => {
                    reader.cannot(&at, "is in /sys, which every run has whole")
                }
                Some(path) if path == "/proc" => {
                    warnings.push(reader.remark(&at, "does nothing: a run has its own"))
                }
                _ => files.deny(entry),
            }
        }
        // A link in the current directory may be anybody's.
        let is_planted = |path: &PathBuf| path.starts_with(workspace.directory()) && real(path) != *path;
        files.allow_read = allow_read
            .into_iter()
            .flat_map(|(_, entry)| entry.paths())
            .filter(|it| !is_planted(it))
            .collect();
        for (at, entry) in allow_write {
            match entry.named.first() {
                None => warnings.push(reader.remark(&at, "is a pattern, which allows nothing on Linux")),
                Some(path) if real(path) != *path && !path.starts_with("/dev") => {
                    warnings.push(reader.remark(&at, "goes through a link, and so allows nothing"))
                }
                Some(_) => files.allow_write.extend(entry.named),
            }
        }
        for (at, entry) in deny_write {
            if entry.matches.is_some() && entry.named.is_empty() {
                warnings.push(reader.remark(
                    &at,
                    "is a pattern: it holds for the files that there are, and not for new ones",
                ));
            }
            files.deny_write.extend(entry.paths());
        }

        files.allow_write.extend(temporary_directory(&known.temporary));
        let convenient = known.writable.iter().map(|path| locate(workspace, workspace.directory(), path));
        files.allow_write.extend(convenient.filter(|path| !files.is_denied(&real(path))).collect::<Vec<_>>());
        if is_open && is_disabled.is_none() {
            files.allow_write.push("/".into());
        } else {
            files.protect_the_usual(
                known,
                workspace.directory(),
                depth.unwrap_or(known.search_depth),
                allows_git_config,
            )?;
        }
        Ok(files)
    }

    fn deny(&mut self, mut entry: Entry) {
        let closed = entry.matches.as_mut().map(|it| std::mem::take(&mut it.closed)).unwrap_or_default();
        let takes_all_below = entry.takes_all_below;
        let paths: Vec<_> = entry.paths().flat_map(below_the_root).map(|path| real(&path)).collect();
        self.shut.extend(paths.iter().filter(|_| takes_all_below).chain(&closed).cloned());
        self.deny_read.extend(paths.into_iter().chain(closed));
    }

    /// The nearest entry above it decides.
    fn is_denied(&self, path: &Path) -> bool {
        let is_opened = |step: &Path| self.allow_read.iter().any(|it| it == step);
        path.ancestors()
            .take_while(|step| !is_opened(step))
            .any(|step| self.deny_read.iter().any(|it| it == step))
    }

    fn protect_the_usual(
        &mut self,
        known: &Known,
        top: &Path,
        depth: u64,
        allows_git_config: bool,
    ) -> Result<(), Error> {
        let writable: Vec<_> = self.allow_write.iter().map(|path| real(path)).collect();
        let (mut waiting, mut searched) = (vec![(top.to_owned(), 1)], 0);
        while let Some((directory, level)) = waiting.pop() {
            if !writable.iter().any(|tree| tree.starts_with(&directory) || directory.starts_with(tree)) {
                continue;
            }
            searched += 1;
            if searched > MAX_SEARCHED {
                let message = format!(
                    "there are over {MAX_SEARCHED} directories to search for files that must not be written"
                );
                return Err(Error::refused(message, "lower mandatoryDenySearchDepth"));
            }
            let Ok(entries) = std::fs::read_dir(&directory).map(|it| it.flatten().collect::<Vec<_>>()) else {
                // The command could open it up.
                self.deny_write.push(directory);
                continue;
            };
            // In any capitals.
            let found = |name: &Path| -> Vec<PathBuf> {
                let mut steps = name.iter();
                let first = steps.next().unwrap_or_default();
                let tops = entries.iter().filter(|it| it.file_name().eq_ignore_ascii_case(first));
                tops.map(|top| top.path().join(steps.as_path()).components().collect())
                    .filter(|it: &PathBuf| it.symlink_metadata().is_ok())
                    .collect()
            };
            // Where there is no repository yet, one can be made.
            let of_git = [".git/hooks"]
                .into_iter()
                .chain((!allows_git_config).then_some(".git/config"))
                .filter(|_| !found(".git".as_ref()).is_empty());
            let here = known
                .unwritable
                .iter()
                .filter(|_| level == 1)
                .map(PathBuf::as_path)
                .chain(of_git.map(Path::new));
            self.deny_write.extend(
                here.map(|name| directory.join(name))
                    .chain(known.unwritable.iter().flat_map(|name| found(name))),
            );
            let is_searched = |entry: &&std::fs::DirEntry| {
                level < depth
                    && entry.file_type().is_ok_and(|it| it.is_dir())
                    && !known.unsearched.iter().any(|it| entry.file_name() == **it)
            };
            waiting.extend(entries.iter().filter(is_searched).map(|entry| (entry.path(), level + 1)));
        }
        Ok(())
    }

    pub(super) fn grant(
        self,
        workspace: &Workspace,
        command: &mut Command,
        standalone: &mut Standalone,
    ) -> Result<(), Error> {
        let is_below = |trees: &[PathBuf], path: &Path| trees.iter().any(|tree| path.starts_with(tree));
        let usable = |paths: Vec<PathBuf>| -> Vec<PathBuf> {
            let is_usable = |path: &PathBuf| {
                let is_own = OWN_AND_WRITABLE.iter().any(|own| path.starts_with(own))
                    || OWN.iter().any(|own| path == *own);
                let is_a_wide_link = path.is_symlink() && workspace.is_too_broad(&real(path));
                path.exists() && !is_own && !is_a_wide_link && !is_below(&self.shut, &real(path))
            };
            paths.into_iter().flat_map(below_the_root).filter(is_usable).collect()
        };
        let unwritable: Vec<_> = self.deny_write.iter().map(|path| real(path)).collect();
        let (read_only, writable): (Vec<_>, Vec<_>) =
            usable(self.allow_write).into_iter().partition(|path| is_below(&unwritable, &real(path)));
        let opened = usable(self.allow_read);
        // An entry opens the name that it spells, and not what a link there leads to.
        let is_lifted = |denied: &PathBuf| {
            opened.iter().chain(&writable).any(|path| !path.is_symlink() && real(path) == *denied)
        };
        standalone.unreadable = self.deny_read.into_iter().filter(|denied| !is_lifted(denied)).collect();
        standalone.unwritable = self.deny_write.into_iter().filter(|path| path.parent().is_some()).collect();

        let is_hidden = |path: &Path| is_below(&standalone.unreadable, path);
        let again = opened
            .iter()
            .chain(&read_only)
            .filter(|path| is_hidden(path) || (!path.is_symlink() && is_hidden(&real(path))));
        let links = std::fs::read_dir("/")
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path())
            .filter(|it| it.is_symlink());
        let everything = usable(
            links.filter(|it| real(it).parent().is_some()).chain(["/".into(), "/var/tmp".into()]).collect(),
        );
        for path in everything.iter().filter(|path| !is_hidden(&real(path))).chain(again) {
            command.read(path);
        }
        for path in writable {
            command.write(path);
        }
        Ok(())
    }
}

impl Entry {
    fn read(reader: &Reader<'_>, workspace: &Workspace, at: &str, list: &str) -> Result<Self, Error> {
        let here = |path: &str| locate(workspace, workspace.directory(), path);
        if let Some(path) = reader.text(&format!("{at}/path"))? {
            if reader.flag(&format!("{at}/literal"))? != Some(true) {
                return Err(reader.invalid(at, "must be a string, or have \"literal\": true"));
            }
            return reader.refuse_unread(at).map(|()| Self { named: vec![here(path)], ..Self::default() });
        }
        let written = reader.text(at)?.ok_or_else(|| reader.invalid(at, "must be a path"))?;
        let text =
            written.strip_suffix("/**").map_or(written, |above| if above.is_empty() { "/" } else { above });
        if !glob::is_pattern(text) {
            return Ok(Self { named: vec![here(text)], ..Self::default() });
        }
        let plain = text.split_inclusive('/').take_while(|part| !glob::is_pattern(part)).map(str::len).sum();
        let (start, named) =
            (here(&text[..plain]), Vec::from_iter(Some(here(text)).filter(|path| path.exists())));
        let is_for_all = start.parent().is_none();
        if is_for_all && list == "denyRead" {
            reader.cannot(at, "would need a search of the whole machine: start it at a directory");
        }
        let matches = if is_for_all || list == "allowWrite" {
            Some(Default::default())
        } else {
            glob::expand(&start, &text[plain..], list.starts_with("deny"))
        };
        let too_many =
            || reader.invalid(at, &format!("needs a search of over {} entries", glob::MAX_ENTRIES));
        Ok(Self { named, matches: Some(matches.ok_or_else(too_many)?), takes_all_below: text != written })
    }

    fn paths(self) -> impl Iterator<Item = PathBuf> {
        self.named.into_iter().chain(self.matches.into_iter().flat_map(|it| it.paths))
    }
}

/// The root is the run's own, so what is said of it is said of each entry in it.
fn below_the_root(path: PathBuf) -> Vec<PathBuf> {
    if real(&path).parent().is_some() {
        return vec![path];
    }
    let entries = std::fs::read_dir("/").into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| OWN.iter().all(|own| path != *own) && !path.is_symlink()).collect()
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Unless somebody else has made it, perhaps as a link to a place of their choosing.
fn temporary_directory(path: &Path) -> Option<PathBuf> {
    let _ = std::fs::DirBuilder::new().mode(0o700).create(path);
    let is_own = |it: std::fs::Metadata| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw();
    path.symlink_metadata().is_ok_and(is_own).then(|| path.to_owned())
}

//! This process's mounts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const GENERATED: &str = "/.caisson";
const PINS: &str = "/.caisson/closed/pins";

/// It is empty where there is no `/proc`.
#[derive(Debug)]
pub(super) struct MountTable(Vec<Mount>);

#[derive(Debug)]
pub(super) struct Mount {
    pub point: PathBuf,
    /// Where it is in its own file system.
    pub source: PathBuf,
    pub kind: String,
    pub is_read_only: bool,
    /// Whether another mount namespace is known to have it too.
    pub is_shared: bool,
    /// The number of its file system.
    pub device: String,
    name: String,
    id: String,
    parent: String,
}

impl MountTable {
    pub(super) fn read() -> Self {
        Self::parse(&std::fs::read("/proc/self/mountinfo").unwrap_or_default())
    }

    fn parse(text: &[u8]) -> Self {
        Self(text.split(|byte| *byte == b'\n').filter_map(Mount::parse).collect())
    }

    pub(super) fn is_known(&self) -> bool {
        !self.0.is_empty()
    }

    /// Those that no other covers.
    pub(super) fn in_sight(&self) -> impl Iterator<Item = &Mount> {
        self.0.iter().filter(|mount| self.holding(&mount.point).is_some_and(|it| it.id == mount.id))
    }

    /// `path` has no link in it. The table's order says nothing, so this walks down as the kernel does.
    pub(super) fn holding(&self, path: &Path) -> Option<&Mount> {
        let on_the_way: Vec<_> = self.0.iter().filter(|mount| path.starts_with(&mount.point)).collect();
        let first = |parent: Option<&Mount>| {
            let is_next = |mount: &&&Mount| match parent {
                Some(parent) => mount.parent == parent.id && mount.id != parent.id,
                None => on_the_way.iter().all(|other| other.id != mount.parent || other.id == mount.id),
            };
            on_the_way.iter().filter(is_next).min_by_key(|mount| mount.point.as_os_str().len()).copied()
        };
        std::iter::successors(first(None), |parent| first(Some(parent))).take(on_the_way.len()).last()
    }

    /// The kernel moves nothing that is mounted on, even out of sight. Caisson names such a mount for the inode.
    pub(super) fn is_pinned(&self, path: &Path) -> bool {
        let name = path.symlink_metadata().map(|entry| format!("{PINS}/{}-", entry.ino()));
        let is_its_pin =
            |point: &Path| name.as_ref().is_ok_and(|name| point.to_string_lossy().starts_with(name));
        self.0.iter().any(|mount| mount.point == path || is_its_pin(&mount.point))
    }

    pub(super) fn is_mount_point(&self, path: &Path) -> bool {
        self.holding(path).is_some_and(|mount| mount.point == path)
    }
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let fields: Vec<&[u8]> = line.split(|byte| *byte == b' ').collect();
        let [id, parent, device, source, point, options, rest @ ..] = &fields[..] else { return None };
        let tags = rest.iter().position(|field| *field == b"-")?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Some(Self {
            point: unescape(point),
            source: unescape(source),
            kind: text(rest.get(tags + 1)?),
            is_read_only: options.starts_with(b"ro"),
            is_shared: tags > 0,
            device: text(device),
            name: text(rest.get(tags + 2)?),
            id: text(id),
            parent: text(parent),
        })
    }

    pub(super) fn is_one_of(&self, kinds: &[String]) -> bool {
        kinds.iter().any(|kind| crate::fits(kind, &self.kind))
    }

    /// Memory that the box made for itself.
    pub(super) fn is_scratch(&self) -> bool {
        let is_a_root = self.source.parent().is_none() || self.point.parent().is_none();
        self.kind == "tmpfs" && is_a_root && !self.is_shared && !self.point.starts_with("/run/user")
    }

    /// In a run: a file that Caisson wrote for it.
    pub(super) fn is_generated(&self) -> bool {
        self.point.starts_with(GENERATED) || (self.kind == "tmpfs" && self.source.starts_with(GENERATED))
    }

    /// In a run: its scratch space, the files that it is given, or its private home.
    pub(super) fn is_caissons_own(&self) -> bool {
        (self.kind == "tmpfs" && self.name == "caisson")
            || self.is_generated()
            || self.source.to_string_lossy().contains("/caisson/homes/v1/")
    }
}

/// The kernel writes a space, a tab, a line end and a backslash in octal.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (code, rest) = part.split_at(part.len().min(3));
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(code), 8).ok().iter().chain(rest));
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_covered_mount_holds_nothing() {
        let table = MountTable::parse(
            b"4 1 0:4 / /home rw - tmpfs tmpfs rw\n\
              1 0 0:1 / / rw shared:1 - ext4 /dev/a rw\n\
              2 1 0:1 /x /home/a rw - ext4 /dev/a rw\n\
              5 4 0:1 /my\\040notes /home/b\\040c ro - ext4 /dev/a rw\n",
        );
        assert!(table.holding("/home/a/file".as_ref()).unwrap().is_scratch());
        assert_eq!(table.holding("/home/b c/file".as_ref()).unwrap().source, Path::new("/my notes"));
        assert_eq!(table.in_sight().map(|it| it.id.as_str()).collect::<Vec<_>>(), ["4", "1", "5"]);
    }

    #[test]
    fn fuzz_mount_tables() {
        let sample = "1 1 0:1 / / rw shared:1 - ext4 /dev/a rw\n2 3 0:1 /a\\040b /c ro - tmpfs x rw\n3 2 0:2 / /c rw - a b c";
        caisson_testkit::fuzz(&[sample], |text| {
            let (table, path) = (MountTable::parse(text), Path::new("/c/file"));
            assert!(table.holding(path).is_none_or(|mount| path.starts_with(&mount.point)));
            assert!(table.in_sight().count() <= table.0.len());
        });
    }
}

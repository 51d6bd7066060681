//! The files in `/etc` that only root can read. Root's run owns them, and must not read them.
//!
//! Other system directories are too large to search at each start. Every entry's mode is read each time. Only the
//! names in a directory are kept from run to run, under its change time, which on a local file system moves
//! whenever they do. The exception is an overlay whose lower layer is changed beneath it, which the kernel does not support.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Statx, StatxFlags, statfs, statx};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::listing::{Entry, list};

pub(super) const ETC: &str = "/etc";
/// Since Linux 6.8. An overlay can come back with other layers and the same times, but not with the same id.
const UNIQUE_MOUNT_ID: StatxFlags = StatxFlags::from_bits_retain(0x4000);
const WANTED: StatxFlags = StatxFlags::TYPE
    .union(StatxFlags::MODE)
    .union(StatxFlags::INO)
    .union(StatxFlags::CTIME)
    .union(UNIQUE_MOUNT_ID);
/// ext4, XFS, Btrfs, F2FS, tmpfs and overlayfs.
const LOCAL: [u32; 6] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];
/// After this many seconds any further change gets a later time, on the coarsest file system too.
const SETTLED: u64 = 3;

/// A directory as it was at one time, within one boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Version {
    mount: u64,
    inode: u64,
    changed: (i64, u32),
}

type Listings = HashMap<Version, Vec<Entry>>;

#[derive(Debug, Default)]
pub(super) struct RootOnly {
    pub paths: Vec<PathBuf>,
    /// Each directory on the way to one of them.
    pub listed: HashMap<PathBuf, Vec<Entry>>,
}

struct Search {
    etc: OwnedFd,
    now: u64,
    earlier: Listings,
    current: Listings,
    has_news: bool,
    found: RootOnly,
}

/// `listings` is a file that no run can write. Without it, or with a damaged one, every directory is read.
pub(super) fn search(listings: Option<&Path>) -> RootOnly {
    let opened = rustix::fs::open(ETC, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let Ok((top, etc)) = opened.and_then(|etc| Ok((statx(&etc, "", AtFlags::EMPTY_PATH, WANTED)?, etc)))
    else {
        return RootOnly { paths: vec![ETC.into()], ..RootOnly::default() };
    };
    let kept = listings.zip(std::fs::read("/proc/sys/kernel/random/boot_id").ok());
    let mut search = Search {
        etc,
        now: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        earlier: kept.as_ref().and_then(|(file, boot)| load(file, boot)).unwrap_or_default(),
        current: Listings::new(),
        has_news: false,
        found: RootOnly::default(),
    };
    search.look_into(&mut Vec::new(), &top);
    if let Some((file, boot)) = kept.filter(|_| search.has_news) {
        // Failing to only makes the next start slower.
        let _ = save(file, &boot, &search.current);
    }
    search.found
}

impl Search {
    /// `path` starts below `/etc`, and is empty or ends with a slash.
    fn look_into(&mut self, path: &mut Vec<u8>, directory: &Statx) {
        let version = self.version_of(directory);
        let known = version.and_then(|it| self.earlier.remove(&it));
        let is_news = known.is_none();
        let Some(entries) = known.or_else(|| list(&whole(path)).ok()) else {
            return self.found.paths.push(whole(path));
        };
        let (start, found_before) = (path.len(), self.found.paths.len());
        for Entry { name, .. } in &entries {
            path.extend(name.as_os_str().as_bytes());
            let entry = statx(&self.etc, &path[..], AtFlags::SYMLINK_NOFOLLOW, WANTED);
            match entry.map(|it| (FileType::from_raw_mode(it.stx_mode.into()), it)) {
                Ok((FileType::Directory, entry)) if entry.stx_mode & 0o005 == 0o005 => {
                    path.push(b'/');
                    self.look_into(path, &entry);
                }
                Ok((kind, entry)) if kind != FileType::Directory && entry.stx_mode & 0o004 != 0 => {}
                _ => self.found.paths.push(whole(path)),
            }
            path.truncate(start);
        }
        if self.found.paths.len() > found_before {
            self.found.listed.insert(whole(path), entries.clone());
        }
        let is_local = || statfs(whole(path)).is_ok_and(|it| LOCAL.contains(&(it.f_type as u32)));
        if let Some(version) = version.filter(|_| !is_news || is_local()) {
            self.has_news |= is_news;
            self.current.insert(version, entries);
        }
    }

    fn version_of(&self, directory: &Statx) -> Option<Version> {
        let Statx { stx_mask, stx_mnt_id: mount, stx_ino: inode, stx_ctime: time, .. } = *directory;
        let has_settled =
            time.tv_sec.checked_add_unsigned(SETTLED).is_some_and(|it| it <= self.now.cast_signed());
        (has_settled && StatxFlags::from_bits_retain(stx_mask).contains(WANTED)).then_some(Version {
            mount,
            inode,
            changed: (time.tv_sec, time.tv_nsec),
        })
    }
}

fn whole(below: &[u8]) -> PathBuf {
    Path::new(ETC).join(std::ffi::OsStr::from_bytes(below))
}

fn load(file: &Path, boot: &[u8]) -> Option<Listings> {
    postcard::from_bytes(std::fs::read(file).ok()?.strip_prefix(boot)?).ok()
}

/// One that is cut short does not load. A draft that a kill has left goes with the next attempt.
fn save(file: &Path, boot: &[u8], listings: &Listings) -> io::Result<()> {
    let content = postcard::to_extend(listings, boot.to_vec()).map_err(|_| Errno::INVAL)?;
    let draft = file.with_extension("new");
    let write = || std::io::Write::write_all(&mut std::fs::File::create_new(&draft)?, &content);
    write().and_then(|()| std::fs::rename(&draft, file)).inspect_err(|_| drop(std::fs::remove_file(&draft)))
}

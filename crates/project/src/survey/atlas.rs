//! Directory listings, kept so that an unchanged directory costs one `stat`, however many files it has.
//!
//! A directory's change time moves whenever an entry is added, removed or renamed, and no run can set it back.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::disk::{Time, write_whole};

const VERSION: u32 = 1;
/// A smaller tree is read again sooner than its atlas is.
const WORTH_KEEPING: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct Atlas {
    /// The notable names that the listings were made with.
    key: Vec<u8>,
    listings: HashMap<Vec<u8>, Listing>,
    has_news: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub inode: u64,
    /// `None` if the directory could change again without getting another time.
    pub changed: Option<Time>,
    /// Names, each followed by a slash.
    pub directories: Vec<u8>,
    pub notable: Vec<u8>,
    /// The last walk of this run that came here, or 0.
    #[serde(skip)]
    pub walk: u32,
    /// A run may have moved it here.
    #[serde(skip)]
    pub is_displaced: bool,
}

impl Atlas {
    pub(crate) fn load(file: &Path, key: Vec<u8>) -> Self {
        let stored =
            std::fs::read(file).ok().and_then(|bytes| postcard::from_bytes::<(u32, Vec<u8>, _)>(&bytes).ok());
        let listings = stored.filter(|stored| stored.0 == VERSION && stored.1 == key).map(|stored| stored.2);
        Self { key, listings: listings.unwrap_or_default(), has_news: false }
    }

    /// Forgets the directories that `walk`, a complete one, did not come to.
    pub(crate) fn prune(&mut self, walk: u32) {
        self.listings.retain(|_, listing| listing.walk == walk);
    }

    /// Failing to save it only makes the next run slower.
    pub(crate) fn save(&self, file: &Path) {
        if self.has_news
            && self.listings.len() >= WORTH_KEEPING
            && let Ok(bytes) = postcard::to_stdvec(&(VERSION, &self.key, &self.listings))
        {
            let _ = write_whole(file, &bytes);
        }
    }

    pub(crate) fn get(&mut self, directory: &Path) -> Option<&mut Listing> {
        self.listings.get_mut(directory.as_os_str().as_bytes())
    }

    pub(crate) fn put(&mut self, directory: &Path, listing: Listing) {
        let is_same = |old: &mut Listing| {
            listing.changed.is_none()
                && (&old.directories, &old.notable) == (&listing.directories, &listing.notable)
        };
        self.has_news |= !self.get(directory).is_some_and(is_same);
        self.listings.insert(directory.as_os_str().as_bytes().to_vec(), listing);
    }

    /// The directories that this run has not come to, and in which an earlier one found something.
    pub(crate) fn remembered(&self) -> impl Iterator<Item = (&Path, &Listing)> {
        let of_note =
            self.listings.iter().filter(|(_, listing)| listing.walk == 0 && !listing.notable.is_empty());
        of_note.map(|(path, listing)| (OsStr::from_bytes(path).as_ref(), listing))
    }
}

pub(crate) fn names(joined: &[u8]) -> impl Iterator<Item = &OsStr> {
    joined.split(|byte| *byte == b'/').filter(|name| !name.is_empty()).map(OsStr::from_bytes)
}

pub(crate) fn join<'a>(names: impl Iterator<Item = &'a OsStr>) -> Vec<u8> {
    names.flat_map(|name| name.as_bytes().iter().chain(b"/")).copied().collect()
}

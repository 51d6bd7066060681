//! Telling the host's save of a covered file from what the run may have added to it.

use std::collections::VecDeque;
use std::path::Path;

use rustix::fs::inotify::ReadFlags;

use super::watch::Happening;

const REMEMBERED: usize = 4096;

/// What has lately happened beside covered entries, and whether the run was paused at the time.
#[derive(Debug, Default)]
pub(super) struct Trail(VecDeque<(Happening, bool)>);

impl Trail {
    pub(super) fn add(&mut self, happening: Happening, is_paused: bool) {
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back((happening, is_paused));
    }

    pub(super) fn forget_all(&mut self) {
        self.0.clear();
    }

    pub(super) fn forget(&mut self, path: &Path) {
        self.0.retain(|(happening, _)| happening.path() != path);
    }

    /// Whether the entry at `path` was written by the host alone. Only the host can take a covered name,
    /// so the first step is its own, and so is each step while the run was paused. `steps` is how many
    /// there have been, so that half of a story is not taken for the whole.
    pub(super) fn is_hosts(&self, path: &Path, steps: usize) -> bool {
        let is_move = |happening: &Happening| happening.is_arrival() || happening.is_departure();
        let story: Vec<_> =
            self.0.iter().filter(|it| it.0.path() == path).skip_while(|it| !is_move(&it.0)).collect();
        if steps == 0 || story.iter().filter(|it| is_move(&it.0)).count() != steps {
            return false;
        }
        let writes = ReadFlags::MODIFY | ReadFlags::MOVED_TO | ReadFlags::CREATE;
        let is_written_while_paused =
            story.iter().any(|(it, is_paused)| *is_paused && it.what.intersects(writes));
        match story.iter().filter(|it| !it.1).map(|it| &it.0).collect::<Vec<_>>()[..] {
            [] => true,
            [only] if only.what.contains(ReadFlags::MOVED_TO) => self.had_one_writer(only.cookie),
            [first] => first.is_departure() && is_written_while_paused,
            [first, second] => {
                first.is_departure() && second.what.contains(ReadFlags::CREATE) && is_written_while_paused
            }
            _ => false,
        }
    }

    /// The run can write to the draft that the host is about to rename.
    fn had_one_writer(&self, cookie: u32) -> bool {
        let mut earlier = self.0.iter().map(|it| &it.0).rev();
        let Some(draft) = earlier.find(|it| it.cookie == cookie && it.is_departure()).map(Happening::path)
        else {
            return false;
        };
        let steps: Vec<_> =
            earlier.filter(|it| it.path() == draft).take_while(|it| !it.is_departure()).collect();
        let count = |what| steps.iter().filter(|it| it.what.contains(what)).count();
        (count(ReadFlags::CREATE), count(ReadFlags::CLOSE_WRITE), count(ReadFlags::MOVED_TO)) == (1, 1, 0)
    }
}

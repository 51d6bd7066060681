//! Keeping the helper off the supervisor's processor while both prepare a run.
//!
//! Left to itself, the kernel often queues one behind the other for milliseconds while another processor is idle.

use std::io;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use serde::{Deserialize, Serialize};

/// The processors that the helper would have had, if it has lost one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Processors(Option<Vec<usize>>);

impl Processors {
    pub(crate) fn keep_apart(helper: Pid) -> Self {
        let Ok(mut allowed) = sched_getaffinity(None) else { return Self(None) };
        let all = (0..CpuSet::MAX_CPU).filter(|it| allowed.is_set(*it)).collect();
        if let here @ ..CpuSet::MAX_CPU = sched_getcpu() {
            allowed.unset(here);
        }
        Self(sched_setaffinity(Some(helper), &allowed).is_ok().then_some(all))
    }

    /// Once the launcher has little left to do. Its exit would otherwise hold init up.
    pub(crate) fn bring_over(&self, launcher: Pid) {
        let here = sched_getcpu();
        if self.0.as_ref().is_some_and(|all| all.contains(&here)) {
            let _ = sched_setaffinity(Some(launcher), &set_of([here].into_iter()));
        }
    }

    /// In init, before it starts the command.
    pub(crate) fn take_back(&self) -> io::Result<()> {
        let Some(all) = &self.0 else { return Ok(()) };
        // The kernel remembers a chosen set, and would keep the run to it when its cpuset grows.
        sched_setaffinity(None, &set_of(0..CpuSet::MAX_CPU))?;
        let allowed = set_of(all.iter().copied());
        if sched_getaffinity(None)? != allowed {
            sched_setaffinity(None, &allowed)?;
        }
        Ok(())
    }
}

fn set_of(processors: impl Iterator<Item = usize>) -> CpuSet {
    let mut set = CpuSet::new();
    processors.for_each(|it| set.set(it));
    set
}

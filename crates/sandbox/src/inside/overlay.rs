//! A tree whose changes land somewhere else.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, UnmountFlags, fsconfig_create, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen, unmount,
};

use super::root::attach;
use super::targets::{self, Maker, Shape};
use crate::layers::{UPPER, WORK};

const LOWER_PLACE: &str = "/.caisson/lower";
const STAGE_PLACE: &str = "/.caisson/stage";

/// `lower` and `stage` are detached trees. Before Linux 6.15 an overlay can only be made of attached
/// ones, so they are in the new root for the moment that this takes.
pub(super) fn create(
    root: BorrowedFd<'_>,
    maker: &Maker,
    [lower, stage]: [OwnedFd; 2],
    flags: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let attach_at = |tree: OwnedFd, place: &str| {
        attach(tree.as_fd(), maker.make(root, Path::new(place), Shape::Directory)?.as_fd())?;
        targets::find(root, Path::new(place))
    };
    let (lower, stage) = (attach_at(lower, LOWER_PLACE)?, attach_at(stage, STAGE_PLACE)?);
    // By descriptor, since a comma or a colon in a path would be read as a separator.
    let name = |tree: &OwnedFd| format!("/proc/self/fd/{}", tree.as_raw_fd());
    let context = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "source", "staged")?;
    fsconfig_set_string(&context, "lowerdir", name(&lower))?;
    fsconfig_set_string(&context, "upperdir", format!("{}/{UPPER}", name(&stage)))?;
    fsconfig_set_string(&context, "workdir", format!("{}/{WORK}", name(&stage)))?;
    // It also turns off redirects and metadata-only copies, so the upper layer is whole files.
    fsconfig_set_flag(&context, "userxattr")?;
    fsconfig_create(&context)?;
    let overlay = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?;
    for tree in [lower, stage] {
        unmount(name(&tree), UnmountFlags::DETACH)?;
    }
    Ok(overlay)
}

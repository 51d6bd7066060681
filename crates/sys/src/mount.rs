//! `mount_setattr`.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::mount::MountAttrFlags;

use crate::check;

/// Adds `flags` to a mount and every mount below it, and stops them sharing events with other mounts.
pub fn restrict_tree(mount: BorrowedFd<'_>, flags: MountAttrFlags) -> io::Result<()> {
    set(mount, libc::AT_RECURSIVE, attributes(flags.bits().into(), libc::MS_PRIVATE, 0))
}

/// Adds `flags` to one mount, leaving those below it alone.
pub fn restrict(mount: BorrowedFd<'_>, flags: MountAttrFlags) -> io::Result<()> {
    set(mount, 0, attributes(flags.bits().into(), 0, 0))
}

/// Shifts the file owners of a detached mount, and of the mounts below it if `recursive`, by the
/// maps of a user namespace.
pub fn map_owners(mount: BorrowedFd<'_>, namespace: BorrowedFd<'_>, recursive: bool) -> io::Result<()> {
    let reach = if recursive { libc::AT_RECURSIVE } else { 0 };
    set(mount, reach, attributes(libc::MOUNT_ATTR_IDMAP, 0, namespace.as_raw_fd().unsigned_abs().into()))
}

fn attributes(attr_set: u64, propagation: u64, userns_fd: u64) -> libc::mount_attr {
    libc::mount_attr { attr_set, attr_clr: 0, propagation, userns_fd }
}

fn set(mount: BorrowedFd<'_>, reach: libc::c_int, attributes: libc::mount_attr) -> io::Result<()> {
    // SAFETY: the kernel only reads the empty path and `attributes`, whose true size is passed, and
    // both outlive the call.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | reach,
            &raw const attributes,
            size_of::<libc::mount_attr>(),
        )
    };
    check(result).map(drop)
}

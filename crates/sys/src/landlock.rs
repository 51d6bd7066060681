//! The Landlock version query, which the `landlock` crate keeps private.

use std::io;

use crate::check;

const CREATE_RULESET_VERSION: libc::c_uint = 1;

/// The kernel's Landlock ABI, or `None` where Landlock is not built in or not enabled.
pub fn abi() -> io::Result<Option<u32>> {
    // SAFETY: with the version flag the kernel requires a null pointer and touches no memory.
    let result = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0usize,
            CREATE_RULESET_VERSION,
        )
    };
    match check(result) {
        Ok(version) => Ok(u32::try_from(version).ok()),
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EOPNOTSUPP)) => Ok(None),
        Err(error) => Err(error),
    }
}

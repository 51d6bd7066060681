//! This program's own image in memory.

use std::ffi::{c_int, c_void};

/// Unmaps the pages of code and constants that this process has touched. It gets each back from the page cache when
/// it next needs it.
pub fn forget_touched_pages() {
    // SAFETY: the callback has the C library's signature, and takes no data.
    unsafe { libc::dl_iterate_phdr(Some(forget_in_first), std::ptr::null_mut()) };
}

/// The first object is the program.
unsafe extern "C" fn forget_in_first(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the C library passes a whole record, which points to `dlpi_phnum` headers, for the time of this call.
    let (base, headers) = unsafe {
        ((*object).dlpi_addr, std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()))
    };
    // SAFETY: it reads one number that the kernel gave this process.
    let page = unsafe { libc::getauxval(libc::AT_PAGESZ) }.max(1);
    for segment in headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0) {
        let start = base + segment.p_vaddr;
        let (first, end) = (start.next_multiple_of(page), (start + segment.p_filesz) / page * page);
        // SAFETY: these whole pages map the program's file and were never writable, so they read the same afterwards.
        unsafe {
            libc::madvise(first as *mut c_void, end.saturating_sub(first) as usize, libc::MADV_DONTNEED)
        };
    }
    1
}

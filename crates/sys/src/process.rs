//! Forking, namespaces and inherited descriptors, for single-threaded helper processes.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, RawFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitOptions, waitpid};
pub use rustix::thread::UnshareFlags as Namespaces;

use crate::check;

/// The right to fork, for a process that has one thread. It cannot be sent to another.
#[derive(Debug)]
pub struct SingleThreaded(std::marker::PhantomData<*const ()>);

/// Which side of a fork this is.
#[derive(Debug)]
pub enum Forked {
    Parent(Pid),
    Child,
}

impl SingleThreaded {
    pub fn check() -> io::Result<Self> {
        // A task directory has one link for each thread, beside its own two.
        if rustix::fs::stat("/proc/self/task")?.st_nlink == 3 {
            Ok(Self(std::marker::PhantomData))
        } else {
            Err(io::Error::other("the process already has several threads"))
        }
    }

    /// Forks a child into new `namespaces`.
    pub fn fork(&self, namespaces: Namespaces) -> io::Result<Forked> {
        self.clone_with(only_namespaces(namespaces).bits() | libc::SIGCHLD.unsigned_abs())
    }

    /// Like [`fork`](Self::fork), but the new process is a child of this one's parent.
    pub fn fork_sibling(&self, namespaces: Namespaces) -> io::Result<Forked> {
        self.clone_with(only_namespaces(namespaces).bits() | libc::CLONE_PARENT.unsigned_abs())
    }

    /// Calls `visit` with an idle process in a new user namespace, which is the only way to make one. The process shares
    /// this one's memory, since a copy would take longer than all the rest.
    pub fn with_user_namespace<T>(&self, visit: impl FnOnce(Pid) -> T) -> io::Result<T> {
        extern "C" fn wait_for_close(ends: *mut libc::c_void) -> libc::c_int {
            // SAFETY: `ends` is the pair below, which nothing changes. The descriptors are this process's own copies.
            unsafe {
                let ([hold, release], mut byte) = (*ends.cast::<[RawFd; 2]>(), 0u8);
                libc::syscall(libc::SYS_close, release);
                libc::syscall(libc::SYS_read, hold, &raw mut byte, 1usize);
            }
            0
        }
        let (hold, release) = io::pipe()?;
        // Both are leaked unless the process is known to have ended, on a panic too.
        let mut ends = ManuallyDrop::new(Box::new([hold.as_raw_fd(), release.as_raw_fd()]));
        let mut stack = ManuallyDrop::new(Vec::<u128>::with_capacity(1024));
        let (top, flags) =
            (stack.spare_capacity_mut().as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_NEWUSER);
        // SAFETY: the child has a stack of its own, takes no lock, and writes nowhere else: it keeps every signal
        // blocked, and neither of its calls can fail and set `errno`. Its stack and `ends` outlive it.
        let pid = unsafe {
            let [mut all, mut before] = std::mem::zeroed::<[libc::sigset_t; 2]>();
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
            let pid = check(libc::clone(
                wait_for_close,
                top.cast(),
                flags | libc::SIGCHLD,
                ends.as_mut_ptr().cast(),
            ));
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
            pid
        };
        let pid = Pid::from_raw(pid?).ok_or(Errno::SRCH)?;
        let outcome = visit(pid);
        drop(release);
        if retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty())).is_ok() {
            drop((ManuallyDrop::into_inner(stack), ManuallyDrop::into_inner(ends)));
        }
        Ok(outcome)
    }

    fn clone_with(&self, flags: u32) -> io::Result<Forked> {
        Self::check()?;
        // SAFETY: no flag shares memory, descriptors or a stack, so this is a fork. There is no other
        // thread, so no lock is held and no structure is half-written in the child's copy.
        let result = unsafe {
            libc::syscall(libc::SYS_clone, libc::c_ulong::from(flags), 0usize, 0usize, 0usize, 0usize)
        };
        let pid = i32::try_from(check(result)?).map_err(io::Error::other)?;
        Ok(Pid::from_raw(pid).map_or(Forked::Child, Forked::Parent))
    }

    /// Closes every descriptor above the standard streams that came through `exec`. Call it at the
    /// start of the process.
    pub fn close_inherited_descriptors(&self) -> io::Result<()> {
        let mut open: Vec<RawFd> = Vec::new();
        for entry in std::fs::read_dir("/proc/self/fd")? {
            open.extend(entry?.file_name().to_str().and_then(|name| name.parse::<RawFd>().ok()));
        }
        for fd in open.into_iter().filter(|fd| *fd > 2) {
            // SAFETY: Rust opens everything close-on-exec, so a descriptor without that flag has no
            // owner in this process, and no other thread can reuse its number between the two calls.
            unsafe {
                if libc::fcntl(fd, libc::F_GETFD) == 0 {
                    libc::close(fd);
                }
            }
        }
        Ok(())
    }
}

/// Takes over a descriptor that came through `exec`, above the standard streams.
pub fn take_inherited(_: &SingleThreaded, fd: RawFd) -> io::Result<std::os::fd::OwnedFd> {
    // SAFETY: Rust opens everything close-on-exec, so a descriptor without that flag has no owner in this
    // process. Setting the flag, with no other thread, makes this the only call that can take it.
    unsafe {
        if fd <= 2
            || libc::fcntl(fd, libc::F_GETFD) != 0
            || libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) != 0
        {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        Ok(std::os::fd::FromRawFd::from_raw_fd(fd))
    }
}

/// Moves the calling thread into new `namespaces`.
pub fn unshare(namespaces: Namespaces) -> io::Result<()> {
    // SAFETY: only `CLONE_FILES` can strand another thread's descriptors, and it is masked out.
    Ok(unsafe { rustix::thread::unshare_unsafe(only_namespaces(namespaces)) }?)
}

/// Has all threads share one heap. The C library would map and fault in another for each of them,
/// which shows in a program that lives for milliseconds.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this sets a number under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Has the allocator keep a few megabytes that were freed. It would otherwise hand each large buffer back to
/// the kernel, and fault in the next.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 2 << 20), (libc::M_TRIM_THRESHOLD, 8 << 20)] {
        // SAFETY: `mallopt` takes two integers and only sets a limit, under the allocator's own lock.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// Hands every free page of the heap back to the kernel.
pub fn give_back_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free chunks, under the allocator's own lock.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Ends the process without running the destructors or flushing the buffers that a fork copied.
pub fn exit_now(code: u8) -> ! {
    // SAFETY: `_exit` touches no memory and does not return.
    unsafe { libc::_exit(code.into()) }
}

fn only_namespaces(flags: Namespaces) -> Namespaces {
    flags
        & (Namespaces::NEWUSER
            | Namespaces::NEWNS
            | Namespaces::NEWPID
            | Namespaces::NEWIPC
            | Namespaces::NEWUTS
            | Namespaces::NEWCGROUP
            | Namespaces::NEWNET)
}

"""Tries each dangerous ability in a child of its own, and prints "name result" lines."""

import ctypes
import errno
import mmap
import os
import platform
import signal

libc = ctypes.CDLL(None, use_errno=True)
X86 = platform.machine() == "x86_64"
NEW_USER = 0x10000000


def call(x86, arm, *arguments):
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    result = libc.syscall(ctypes.c_long(x86 if X86 else arm), *words)
    return ctypes.get_errno() if result == -1 else 0


def words(*values):
    return (ctypes.c_uint64 * 16)(*values)


def i386_getpid():
    page = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(b"\xb8\x14\x00\x00\x00\xcd\x80\xc3")  # mov eax, 20; int 0x80; ret
    ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()
    return 0


# Bad arguments on purpose where a real call would do harm: EFAULT or EINVAL shows that it got through.
ATTEMPTS = {
    "unshare": lambda: call(272, 97, NEW_USER),
    "clone": lambda: call(56, 220, NEW_USER | signal.SIGCHLD, 0, 0, 0, 0),
    "clone3": lambda: call(435, 435, words(NEW_USER, 0, 0, 0, signal.SIGCHLD), 64),
    "setns": lambda: call(308, 268, -1, 0),
    "mount": lambda: call(165, 40, 0, 0, 0, 0, 0),
    "open_tree": lambda: call(428, 428, -100, b"/", 0),
    "open_tree_attr": lambda: call(467, 467, -100, b"/", 0, 0, 0),
    "fsconfig": lambda: call(431, 431, -1, 0, 0, 0, 0),
    "mount_setattr": lambda: call(442, 442, -1, 0, 0, 0, 0),
    "io_uring_setup": lambda: call(425, 425, 1, words()),
    "keyctl": lambda: call(250, 219, 9999),
    "add_key": lambda: call(248, 217, 0, 0, 0, 0, 0),
    "request_key": lambda: call(249, 218, 0, 0, 0, 0),
    "bpf": lambda: call(321, 280, 0, 0, 8),
    "perf_event_open": lambda: call(298, 241, 0, 0, 0, 0, 0),
    "userfaultfd": lambda: call(323, 282, 1),
    "tiocsti": lambda: call(16, 29, 0, 0x5412, b"x"),
    "tiocsti_high_bits": lambda: call(16, 29, 0, (1 << 32) | 0x5412, b"x"),
    "tioclinux": lambda: call(16, 29, 0, 0x541C, b"x"),
    "vsock": lambda: call(41, 198, 40, 1, 0),
    "vsock_high_bits": lambda: call(41, 198, (1 << 32) | 40, 1, 0),
}
if X86:
    ATTEMPTS["i386"] = i386_getpid

for name, attempt in ATTEMPTS.items():
    child = os.fork()
    if child == 0:
        os._exit(attempt())
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(name, signal.Signals(-code).name if code < 0 else errno.errorcode.get(code, "works"), flush=True)

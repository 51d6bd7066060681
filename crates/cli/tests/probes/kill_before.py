"""Runs a command, and kills it just before its Nth call of the listed ones. Exits 3 if it did.

Usage: kill_before.py N NUMBER,NUMBER... COMMAND...
"""

import ctypes
import os
import signal
import struct
import sys

TRACEME, SYSCALL, SETOPTIONS, GET_SYSCALL_INFO = 0, 24, 0x4200, 0x420E
TRACESYSGOOD, ENTRY = 1, 1

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
left, counted = int(sys.argv[1]), {int(number) for number in sys.argv[2].split(",")}
child = os.fork()
if child == 0:
    ptrace(TRACEME, 0, None, None)
    os.execvp(sys.argv[3], sys.argv[3:])
os.waitpid(child, 0)
ptrace(SETOPTIONS, child, None, TRACESYSGOOD)
info = ctypes.create_string_buffer(88)
for _ in range(1_000_000):
    ptrace(SYSCALL, child, None, None)
    _, status = os.waitpid(child, 0)
    if os.WIFEXITED(status):
        sys.exit(os.WEXITSTATUS(status))
    ptrace(GET_SYSCALL_INFO, child, len(info), info)
    if info.raw[0] == ENTRY and struct.unpack_from("Q", info.raw, 24)[0] in counted:
        left -= 1
        if left == 0:
            break
os.kill(child, signal.SIGKILL)
os.waitpid(child, 0)
sys.exit(3)

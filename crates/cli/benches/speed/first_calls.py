"""first_calls.py BINARY COPY SCRIPT: prints each function of BINARY that SCRIPT has COPY call.

COPY is made with a breakpoint at the start of every function, which is taken out when it is first hit. It needs root
and x86-64.
"""

import ctypes
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

TRACE_ME, PEEK_USER, POKE_USER, CONTINUE, SET_OPTIONS = 0, 3, 6, 7, 0x4200
FOLLOW_FORKS_THREADS_AND_EXECS = 0x1E
INSTRUCTION_POINTER = 16 * 8
ALL_CHILDREN = 0x40000000
BREAKPOINT = 0xCC

libc = ctypes.CDLL(None)
libc.ptrace.restype = ctypes.c_long
libc.ptrace.argtypes = [ctypes.c_long] * 4


def functions_by_offset(binary: Path) -> dict[int, str]:
    headers = subprocess.check_output(["readelf", "--wide", "--segments", binary], text=True)
    offset, address = re.findall(r"LOAD +(\S+) (\S+) .* R E ", headers)[0]
    symbols = subprocess.check_output(["readelf", "--wide", "--symbols", binary], text=True)
    found = re.findall(r": (\w+) +[1-9]\w* FUNC +\w+ +\w+ +\d+ (\S+)", symbols)
    return {int(start, 16) - int(address, 16) + int(offset, 16): name for start, name in found}


def offset_in(copy: Path, process: int, address: int) -> int | None:
    for line in Path(f"/proc/{process}/maps").read_text().splitlines():
        span, _, offset, *rest = line.split()
        start, end = (int(number, 16) for number in span.split("-"))
        if start <= address < end and rest[-1] == str(copy):
            return address - start + int(offset, 16)
    return None


def trace(copy: Path, original: bytes, script: str) -> set[int]:
    shell = os.fork()
    if shell == 0:
        libc.ptrace(TRACE_ME, 0, 0, 0)
        os.dup2(2, 1)
        os.execvp("bash", ["bash", "-ec", script])
    os.waitpid(shell, 0)
    libc.ptrace(SET_OPTIONS, shell, 0, FOLLOW_FORKS_THREADS_AND_EXECS)
    libc.ptrace(CONTINUE, shell, 0, 0)
    hit: set[int] = set()
    while True:
        process, status = os.waitpid(-1, ALL_CHILDREN)
        if not os.WIFSTOPPED(status):
            if process != shell:
                continue
            if status != 0:
                sys.exit("the script failed")
            return hit
        stop = os.WSTOPSIG(status)
        if stop == signal.SIGTRAP and status >> 16 == 0:
            address = libc.ptrace(PEEK_USER, process, INSTRUCTION_POINTER, 0) - 1
            if (offset := offset_in(copy, process, address)) is not None:
                hit.add(offset)
                with open(f"/proc/{process}/mem", "r+b", buffering=0) as memory:
                    os.pwrite(memory.fileno(), original[offset : offset + 1], address)
                libc.ptrace(POKE_USER, process, INSTRUCTION_POINTER, address)
        libc.ptrace(CONTINUE, process, 0, 0 if stop in (signal.SIGTRAP, signal.SIGSTOP) else stop)


def main(binary: Path, copy: Path, script: str) -> None:
    original, functions = binary.read_bytes(), functions_by_offset(binary)
    patched = bytearray(original)
    for offset in functions:
        patched[offset] = BREAKPOINT
    copy.write_bytes(patched)
    copy.chmod(0o755)
    print("\n".join(sorted(functions[offset] for offset in trace(copy, original, script))))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])

"""Prints each place that holds one of the texts, among all that this process can read.

The texts are given reversed, so that no command line holds them. --skip=PATH leaves a tree out.
"""

import os
import stat
import sys

NEEDLES = [word[::-1].encode() for word in sys.argv[1:] if not word.startswith("--skip=")]
SKIPPED = {"/proc", "/sys"} | {word[7:] for word in sys.argv[1:] if word.startswith("--skip=")}
CHUNK = 1 << 22


def holds_needle(path, start=0, length=1 << 40):
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(start)
            tail = b""
            while length > 0 and (chunk := file.read(min(CHUNK, length))):
                if any(needle in tail + chunk for needle in NEEDLES):
                    return True
                tail, length = chunk[-200:], length - len(chunk)
    except (OSError, ValueError):
        pass
    return False


def writable_memory(process):
    try:
        with open(f"{process}/maps") as maps:
            rows = [line.split() for line in maps]
    except OSError:
        return []
    spans = [[int(end, 16) for end in row[0].split("-")] for row in rows if row[1].startswith("rw")]
    return [(start, min(end - start, 1 << 28)) for start, end in spans]


searched = 0
for directory, subdirectories, names in os.walk("/"):
    subdirectories[:] = [name for name in subdirectories if os.path.join(directory, name) not in SKIPPED]
    for path in (os.path.join(directory, name) for name in names):
        if os.path.exists(path) and stat.S_ISREG(os.lstat(path).st_mode):
            searched += 1
            if holds_needle(path):
                print("found", path)

for process in (f"/proc/{pid}" for pid in os.listdir("/proc") if pid.isdigit() and int(pid) != os.getpid()):
    for part in ("environ", "cmdline"):
        if holds_needle(f"{process}/{part}"):
            print("found", f"{process}/{part}")
    if any(holds_needle(f"{process}/mem", *span) for span in writable_memory(process)):
        print("found", f"{process}/mem")

print("searched", searched, "files")

"""What a process and all its descendants are using, read from /proc."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# Fields of /proc/PID/stat, counted from the one after the command's name.
_STATE, _TIMES = 0, slice(11, 15)
_MEMORY = (b"RssAnon:", b"RssShmem:", b"VmSwap:", b"VmPTE:")


class Usage(NamedTuple):
    cpu_seconds: float
    memory: int
    busy: bool  # whether any thread is running, or waiting for a CPU or a disk


def usage_of(root: int) -> Usage:
    ticks, memory, busy, processes = 0, 0, False, [root]
    while processes:
        folder, own = Path(f"/proc/{processes.pop()}"), 0
        with suppress(OSError):  # it has just ended
            ticks += sum(map(int, _stat(folder)[_TIMES]))
            for thread in (folder / "task").iterdir():
                with suppress(OSError):
                    processes += map(int, (thread / "children").read_bytes().split())
                    busy = busy or _stat(thread)[_STATE] in b"RD"
                    own = own or _memory(thread)  # a main thread that has ended shows none
        memory += own
    return Usage(ticks / os.sysconf("SC_CLK_TCK"), memory, busy)


def _stat(folder: Path) -> list[bytes]:
    return (folder / "stat").read_bytes().rpartition(b")")[2].split()


def _memory(folder: Path) -> int:
    lines = (folder / "status").read_bytes().split(b"\n")
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(_MEMORY))

"""Whether this machine can have a sandbox."""

import os
import platform
import shutil
from pathlib import Path

from autoeval.errors import RunError
from autoeval.sandbox.seccomp import MACHINES


class NoSandbox(RunError):
    """The machine's fault, and never the code's."""

    def __str__(self) -> str:  # and not in __init__, which unpickling would give the whole message
        return (
            f"Generated code runs only in a sandbox, and that does not work here: {self.args[0]}. "
            "It needs Linux with user namespaces and bubblewrap 0.8 or later (`apt install "
            "bubblewrap`). Or use a judge without --run-code."
        )


def check_machine() -> None:
    if platform.system() != "Linux" or platform.machine() not in MACHINES:
        raise NoSandbox(f"this is {platform.system()} on {platform.machine()}")
    for program in ("bwrap", *(("setpriv", "unshare") if os.geteuid() == 0 else ())):
        if not shutil.which(program):
            raise NoSandbox(f"there is no `{program}` on PATH")
    if not Path("/proc/thread-self/children").exists():
        raise NoSandbox("/proc does not list a process's children, so no cap could be kept")

"""The command line that builds a sandbox."""

import os
import shlex
import stat
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from autoeval.sandbox.runtimes import SYSTEM, Runtime

_NOBODY = 65534
_SETTINGS = ("/etc/ld.so.cache", "/etc/alternatives", "/etc/fonts", "/var/cache/fontconfig")
_ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "PYTHONHASHSEED": "0",
}


class Limits(NamedTuple):
    """Of all the processes in one sandbox together."""

    seconds: float = 5  # of CPU time, or of sleep
    memory: int = 2**30
    tasks: int = 64  # processes and threads
    output: int = 2**22
    disk: int = 2**26


def command_line(
    command: Sequence[str], runtimes: Sequence[Runtime], limits: Limits, filter_file: int
) -> list[str]:
    mounts = [mount for runtime in runtimes for mount in runtime.mounts]
    launcher: list[str] = []
    if os.geteuid() == 0:
        launcher, mounts = _as_nobody(mounts)
    libraries = [str(inside) for _, inside in mounts if inside.name.startswith("lib")]
    environment = _ENVIRONMENT | ({"LD_LIBRARY_PATH": ":".join(libraries)} if libraries else {})
    hidden = [*_users_folders(), *(path for runtime in runtimes for path in runtime.hidden)]
    options: list[Sequence[object]] = [
        ("--unshare-all", "--unshare-user", "--disable-userns", "--hostname", "sandbox"),
        ("--uid", _NOBODY, "--gid", _NOBODY, "--cap-drop", "ALL", "--seccomp", filter_file),
        ("--die-with-parent", "--new-session", "--clearenv"),
        *(("--setenv", name, value) for name, value in environment.items()),
        *(("--ro-bind-try", path, path) for path in (*SYSTEM, *_SETTINGS)),
        *(("--ro-bind", outside, inside) for outside, inside in mounts),
        *(("--tmpfs", path, "--remount-ro", path) for path in hidden),
        ("--proc", "/proc", "--dev", "/dev"),
        *(("--size", limits.disk // 2, "--tmpfs", path) for path in ("/tmp", "/dev/shm")),
        ("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"),
        # Set inside the user namespace, the cap on tasks counts only the sandbox's own.
        ("prlimit", f"--nproc={limits.tasks}", f"--data={limits.memory}"),
        (f"--cpu={int(limits.seconds) + 2}", "--core=0", "--nofile=1024", "--"),
    ]
    return [*launcher, "bwrap", *(str(word) for option in options for word in option), *command]


def _users_folders() -> Iterator[Path]:
    """The home, the working folder and the packages, if they lie within the system's folders."""
    own = {path.resolve() for path in (Path.home(), Path.cwd(), Path(sys.prefix)) if path.is_dir()}
    for path in sorted(own, reverse=True):  # the deepest first
        for folder in SYSTEM:
            if folder.resolve() in path.parents:
                yield folder / path.relative_to(folder.resolve())


def _as_nobody(mounts: list[tuple[Path, Path]]) -> tuple[list[str], list[tuple[Path, Path]]]:
    """No cap on processes binds root, even in a user namespace, so root gives up being root.

    What only root can reach, such as a Python under /root, is first mounted where anyone can, in a
    mount namespace that nothing else sees.
    """
    launcher = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
    folders = [folder for outside, _ in mounts for folder in outside.parents]
    if all(folder.stat().st_mode & stat.S_IXOTH for folder in folders):
        return launcher, mounts
    stage = Path("/dev/shm")  # no runtime is installed there
    staged = [(stage / str(at), inside) for at, (_, inside) in enumerate(mounts)]
    steps = [f"mount -n -t tmpfs -o mode=755 stage {stage}"]
    for (outside, _), (place, _) in zip(mounts, staged, strict=True):
        make = "mkdir" if outside.is_dir() else ": >"
        steps += [f"{make} {place}", f"mount -n --bind {shlex.quote(str(outside))} {place}"]
    script = " && ".join([*steps, 'exec "$@"'])
    private = ["unshare", "--mount", "--propagation=private"]
    return [*private, "sh", "-c", script, "sh", *launcher], staged

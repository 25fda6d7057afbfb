"""Runs `autoeval` commands on Linux, without what Windows lacks or refuses.

    python -X warn_default_encoding -m tests.support.as_on_windows "check votes.csv" ...

Only AutoEval's own modules miss anything: libraries have their own code for Windows.
"""

import builtins
import errno
import fcntl
import os
import re
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_OURS = "(autoeval|data_schemas|pipelines|rm_training)"
_NO_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}
_NO_NAMES = {
    "os": "p(read|write)v?|fork|get(e?[ug]id|pgid|loadavg)|killpg|setsid|sysconf|statvfs|uname"
    "|f?chown|fchmod|fdatasync|mkfifo|sched_.*|posix_.*|O_(DIRECTORY|NOFOLLOW|NONBLOCK|CLOEXEC)",
    "signal": "SIG(?!ABRT|FPE|ILL|INT|SEGV|TERM|_DFL|_IGN).*|[sg]etitimer|ITIMER_.*|alarm|pause",
    "socket": "AF_UNIX",
    "platform": "",
    "sys": "",
}
_OTHERWISE = {"sys.platform": "win32", "os.name": "nt", "platform.system": lambda: "Windows"}
_BAD_NAME = re.compile(r'(?i)[<>:"\\|?*\x00-\x1f]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)')
_import, _fsync = builtins.__import__, os.fsync


class _WindowsModule:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        module = self._module.__name__
        if re.fullmatch(_NO_NAMES[module], name):
            raise AttributeError(f"module {module!r} has no attribute {name!r} on Windows")
        return _OTHERWISE.get(f"{module}.{name}") or getattr(self._module, name)


def _importing(name, scope=None, *rest, **more):
    module = _import(name, scope, *rest, **more)
    if not re.match(_OURS, (scope or {}).get("__name__", "")):
        return module
    if name in _NO_MODULES:
        raise ModuleNotFoundError(f"No module named {name!r} on Windows")
    return _WindowsModule(module) if name in _NO_NAMES else module


def _syncing(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, "Windows syncs no read-only file")
    _fsync(descriptor)


def _require_unused(path, folder):
    """Windows moves or deletes no file that is open or mapped, nor a folder that holds one."""
    path = Path(f"/proc/self/fd/{folder}" if folder >= 0 else "", os.fsdecode(path)).resolve()
    maps = Path("/proc/self/maps").read_text(encoding="utf-8")
    used = set(re.findall(r" (/.*)", maps))
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            used.add(str(link.readlink()))
    # filelock has a lock of its own for Windows.
    if path.name != ".lock" and any(f"{one}/".startswith(f"{path}/") for one in used):
        raise PermissionError(errno.EACCES, "on Windows it is in use", str(path))


def _require_legal(path):
    if _BAD_NAME.search(Path(os.fsdecode(path)).name):
        raise OSError(errno.EINVAL, "Windows forbids that name", path)


def _refusing(event, arguments):
    match event, arguments:
        case "os.remove", (path, folder):
            _require_unused(path, folder)
        case "os.rename", (path, target, folder, target_folder):
            _require_unused(path, folder)
            _require_unused(target, target_folder)
            _require_legal(target)
            if Path(target).is_dir():
                raise PermissionError(errno.EACCES, "Windows replaces no folder", target)
        case "socket.connect", (_, address):  # an input may name a server that is not the test's
            sys.exit(f"A test may not contact {address}")
        case "os.mkdir", (path, *_):
            _require_legal(path)
        case "open", (str() | Path() as path, _, flags) if flags & os.O_CREAT:
            _require_legal(path)


if __name__ == "__main__":
    builtins.__import__, os.fsync = _importing, _syncing
    sys.addaudithook(_refusing)
    warnings.filterwarnings("error", category=EncodingWarning, module=_OURS)
    for line in sys.argv[1:]:
        try:
            import_module("pipelines.cli").main(line.split())
        except SystemExit as stop:
            if stop.code:
                sys.exit(f"`{line}` ended with status {stop.code}")

"""The interpreters and the browser: where each is, and the least of it that a sandbox must see."""

import shutil
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from autoeval.errors import InputError

# All that a sandbox sees of the machine, read-only. /usr/local and /usr/src may hold users' work.
SYSTEM = tuple(
    map(Path, ["/usr/bin", "/usr/lib", "/usr/lib64", "/usr/share", "/bin", "/lib", "/lib64"])
)
_BROWSERS = ("chromium", "chromium-browser", "google-chrome")


class Runtime(NamedTuple):
    command: Path  # inside the sandbox
    installed: Path
    mounts: tuple[tuple[Path, Path], ...] = ()  # outside, inside
    hidden: tuple[Path, ...] = ()  # folders inside

    @property
    def version(self) -> str:
        """Changes when it is upgraded."""
        status = self.installed.stat()
        return f"{self.installed} {status.st_size} {status.st_mtime_ns}"


def python() -> Runtime:
    """This Python with its standard library, and none of the packages installed for it."""
    library = Path(sysconfig.get_path("stdlib")).resolve()
    executable = Path(sys.base_exec_prefix, "bin", f"python{sysconfig.get_python_version()}")
    return _moved("python", (executable if executable.exists() else Path(sys.executable)), library)


def node() -> Runtime:
    return _moved("node", _found(("node", "nodejs"), "JavaScript", "nodejs"))


def chromium() -> Runtime:
    executable = _found(_BROWSERS, "a web page", "chromium").resolve()
    # The browser itself, and not a distribution's script that adds flags from /etc.
    name = executable.name.removesuffix(".sh")
    places = [executable.with_name("chrome"), executable]
    places += [Path("/usr", folder, name, name) for folder in ("lib", "lib64")]
    real = [path for path in places if path.exists() and path.with_name("resources.pak").exists()]
    if not real:
        raise InputError(
            f"{executable} starts a browser that the sandbox cannot see, such as a snap. Put an "
            "ordinary build of Chromium or Chrome first on PATH."
        )
    inside = Path("/opt/chromium")
    return Runtime(inside / real[0].name, real[0], ((real[0].parent, inside),))


def _found(names: tuple[str, ...], what: str, package: str) -> Path:
    if path := next(filter(None, map(shutil.which, names)), None):
        return Path(path)
    raise InputError(
        f"An answer holds {what}, and there is no `{names[0]}` on PATH to run it. Install it "
        f"(`apt install {package}`), or use a judge without --run-code."
    )


def _in_system(path: Path) -> bool:
    return any(map(path.is_relative_to, SYSTEM))


def _moved(name: str, executable: Path, library: Path | None = None) -> Runtime:
    """The executable and the libraries beside it, away from the home folder that they may be in."""
    executable = executable.resolve()
    if _in_system(executable):
        return Runtime(executable, executable)
    prefix = Path("/opt", name)
    libraries = library.parent if library else executable.parent.parent / "lib"
    command, inside = prefix / "bin" / executable.name, prefix / libraries.name
    if not libraries.is_dir():
        return Runtime(command, executable, ((executable, command),))
    folders = [path for path in libraries.iterdir() if path != library]
    folders += [library / "site-packages"] if library else []
    hidden = [path for path in folders if path.is_dir() and not path.is_symlink()]
    return Runtime(
        command,
        executable,
        ((executable, command), (libraries, inside)),
        tuple(inside / path.relative_to(libraries) for path in hidden),
    )

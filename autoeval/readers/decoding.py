"""Opening a text file, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from autoeval.errors import InputError

_GZIP = b"\x1f\x8b"
_MARKS = {  # UTF-32 comes first because its mark starts like that of UTF-16
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def first_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(8)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from error


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Line ends are left as they are, since those inside a quoted cell are part of its text."""
    try:
        with gzip.open(path) if first_bytes(path).startswith(_GZIP) else path.open("rb") as file:
            encoding = _encoding(file.read(4))
            file.seek(0)
            yield io.TextIOWrapper(file, encoding, newline="")
    except UnicodeDecodeError as error:
        found = error.object[max(error.start - 20, 0) : error.end + 20]
        raise InputError(
            f"{path} is not valid {error.encoding.upper()} text near {found!r}. Save it as UTF-8."
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Copy or export it again.") from error


def _encoding(start: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    # A table starts with ASCII, so zero bytes give away UTF-16 that has no mark.
    if start[1::2] == b"\0\0":
        return "utf-16-le"
    return "utf-16-be" if start[::2] == b"\0\0" else "utf-8-sig"

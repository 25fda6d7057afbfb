"""A file's bytes and lines, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

from autoeval.data.conversations import without_lone_surrogates
from autoeval.data.readers.limits import FREELY_UNPACKED, MIB, MOST_LINE, check_unpacked
from autoeval.errors import InputError
from autoeval.runtime.progress import note

_GZIP = b"\x1f\x8b"
_MARKS = {  # UTF-32 comes first because its mark starts like that of UTF-16
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_CODE_PAGES = [*(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)), "gb18030", "big5"]
_FIX = "Save it as UTF-8; for votes and answers, --encoding can also name the code page."
_CONFIDENT = 0.1  # below this, as for a few accented names, chardet's choice is arbitrary


class File:
    """gzip is undone as the file is read."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_gzip = path, False
        with self.open() as file:
            self.is_gzip = file.read(2) == _GZIP
        with self.open() as file:
            self.start = file.read(8)
        if self.is_gzip:
            self.check_size()

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with gzip.open(self.path) if self.is_gzip else self.path.open("rb") as file:
                yield cast(BinaryIO, file)
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(
                f"{self.path} cannot be read ({reason}). Copy or export it again."
            ) from error

    def check_size(self, free: int = FREELY_UNPACKED) -> None:
        packed = self.path.stat().st_size
        with self.open() as file:
            while file.read(MIB):
                check_unpacked(self.path, packed, file.tell(), free)


class Text:
    def __init__(self, file: File, code_page: str | None = None) -> None:
        self.file, self.path, self.guessed = file, file.path, False
        self.encoding = _marked(file.start) or self._unmarked(code_page)

    def lines(self) -> Iterator[str]:
        """With their ends as they are, since those inside a quoted cell are part of its text."""
        with self._open() as text:
            for number, line in enumerate(iter(lambda: text.readline(MOST_LINE + 1), ""), 1):
                if len(line) > MOST_LINE:
                    raise InputError(
                        f"{self.path}, line {number} is over the limit of {MOST_LINE // MIB} MiB. "
                        "Write one row a line, and shorten its cells."
                    )
                yield without_lone_surrogates(line)

    def read(self, size: int = -1) -> str:
        with self._open() as text:
            return without_lone_surrogates(text.read(size))

    @contextmanager
    def _open(self) -> Iterator[io.TextIOWrapper]:
        try:
            with self.file.open() as file:
                yield io.TextIOWrapper(file, self.encoding, "surrogatepass", newline="")
        except UnicodeDecodeError as error:
            found = error.object[max(error.start - 20, 0) : error.end + 20]
            raise InputError(
                f"{self.path} is not valid {self.encoding} text near {found!r}. {_FIX}",
                setting="reading.encoding",
            ) from error
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not {self.encoding} text. {_FIX}", setting="reading.encoding"
            ) from error

    def _unmarked(self, code_page: str | None) -> str:
        decoder, accented = codecs.getincrementaldecoder("utf-8")("surrogatepass"), 0
        with self.file.open() as file:
            try:
                while block := file.read(MIB):
                    accented += len(block) - len(decoder.decode(block))
                return "utf-8"
            except UnicodeDecodeError:
                pass
        if code_page:
            return _known(code_page)
        # Where most of a sample is sound UTF-8, the file is damaged, and reading it will say where.
        text = block.decode("utf-8", "replace")
        if accented + sum(letter > "\x7f" for letter in text) > 2 * text.count("\ufffd"):
            return "utf-8"
        self.guessed = True
        return self._guess()

    def _guess(self) -> str:
        import chardet

        with self.file.open() as file:
            lines = iter(lambda: file.readline(MIB), b"")
            sample = b"".join(islice((line for line in lines if not line.isascii()), 200))
        guess = chardet.detect(sample, include_encodings=_CODE_PAGES)
        encoding = guess["encoding"] if guess["confidence"] >= _CONFIDENT else None
        encoding = codecs.lookup(encoding or "cp1252").name
        words = [word for word in sample.decode(encoding, "replace").split() if not word.isascii()]
        note(
            f"{self.path} is not Unicode. It is read as {encoding}, which gives "
            f"{' '.join(words)[:60]!r}. Is that garbled? {_FIX}"
        )
        return encoding


def _marked(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    # A table starts with ASCII, so zero bytes give away UTF-16 that has no mark.
    if start[1:4:2] == b"\0\0":
        return "utf-16-le"
    return "utf-16-be" if start[:4:2] == b"\0\0" else None


def _known(code_page: str) -> str:
    try:
        "a".encode(code_page)
    except LookupError:
        raise InputError(
            f"There is no encoding {code_page!r}. Give one of Python's names, such as cp1251."
        ) from None
    return code_page

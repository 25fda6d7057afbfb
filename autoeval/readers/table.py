"""What every file format offers: named columns, and their cells a chunk at a time."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

from autoeval.errors import InputError, NoRows
from autoeval.readers.chunk import Chunk, shown

CHUNK_ROWS = 5000  # for rows that hold text
_SHOWN_COLUMNS = 40


class Table(ABC):
    bulk_rows = 100_000  # a chunk's size when no text is taken from it

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path = path
        self.columns = list(columns)

    @abstractmethod
    def _chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]: ...

    def chunks(self, columns: Sequence[str], rows: int = CHUNK_ROWS) -> Iterator[Chunk]:
        """Those columns in file order, at most `rows` rows at a time."""
        empty = True
        for chunk in self._chunks(list(dict.fromkeys(columns)), rows):
            empty = False
            yield chunk
        if empty:
            raise NoRows(f"{self.path} has column names but no rows. Export it again.")

    def is_flat(self, column: str) -> bool:
        """Whether the file's types show, without reading it, that each cell is a single value."""
        return False

    def find(self, *names: str) -> str | None:
        """The file's spelling of the first of these that it has. Case and spaces do not matter."""
        for name in names:
            found = [column for column in self.columns if _plain(column) == _plain(name)]
            if len(found) > 1:
                raise InputError(
                    f"{self.path} has {len(found)} columns named {name}: "
                    f"{', '.join(map(repr, found))}. Rename or remove all but one."
                )
            if found:
                return found[0]
        return None

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            advice = "Add it, rename the one meant, or remove any rows above the header."
            raise self.lacks(f"column {name}", advice)
        return found

    def lacks(self, what: str, advice: str) -> InputError:
        listed = ", ".join(map(shown, self.columns[:_SHOWN_COLUMNS]))
        more = ", ..." if len(self.columns) > _SHOWN_COLUMNS else ""
        return InputError(f"{self.path} has no {what}. Its columns are {listed}{more}. {advice}")


def _plain(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", name).casefold()

"""Images and tests, which a row holds in columns of their own or inside its messages."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from autoeval.images import BadImage, as_data_url, image_part, images_in, with_images
from autoeval.readers.chunk import CellError, Chunk, as_text
from autoeval.readers.formats import parse_json
from autoeval.readers.table import Table
from data_schemas.messages import Conversation, Message, Part

Row = tuple[Conversation, ...]

ROWS_WITH_IMAGES = 200  # in a chunk, whose bytes are in memory at once

_BARE_BASE64 = re.compile(r"(/9j/|iVBORw0KGg|R0lGOD|UklGR)[A-Za-z0-9+/=\s]{40}")


def unread_images(column: str, cell: object) -> list[Part]:
    """From a path, bytes, a data URL, the hub's {bytes, path}, or a list of those."""
    match cell:
        case None | float():  # NaN is how pandas writes a missing cell
            return []
        case list():
            return [part for item in cell for part in unread_images(column, item)]
        case dict() if cell.keys() & {"bytes", "path", "url"}:
            return unread_images(column, cell.get("bytes") or cell.get("path") or cell.get("url"))
        case bytes():
            return [Part("image", as_data_url(cell))]
        case str() if cell.lstrip().startswith(('["', "[]", '{"', '[{"')):
            try:
                return unread_images(column, parse_json(cell))
            except ValueError:
                pass
        case str() if _BARE_BASE64.match(cell):
            return [Part("image", f"data:;base64,{cell}")]
        case str():
            return [Part("image", cell.strip())] if cell.strip() else []
    raise CellError(column, cell, "Expected an image: a path, bytes or a data URL.")


class Attachments:
    """The columns that add to a row's prompt. `attach` also reads and checks every image."""

    def __init__(self, table: Table, *, images: bool = True) -> None:
        self._folder = table.path.parent
        self.images = table.find("image", "images") if images else None
        self._tests = table.find("tests", "unit_tests", "test_list")
        self.columns = [column for column in (self.images, self._tests) if column]

    def attach(self, chunk: Chunk, rows: Sequence[Row]) -> list[Row]:
        def attached(row: Row, images: object, tests: object) -> Row:
            shown = unread_images(self.images or "", images)
            lines = tests if isinstance(tests, list) else [tests]
            source = "\n".join(as_text(self._tests or "", line) or "" for line in lines)
            return tuple(_read(_added(side, shown, source), self._folder) for side in row)

        cells = (
            chunk.values(name) if name else [None] * len(rows)
            for name in (self.images, self._tests)
        )
        return chunk.each(attached, rows, *cells)


def _added(side: Conversation, images: list[Part], tests: str) -> Conversation:
    """Images fill the places that the messages keep for them, or else open the first prompt."""
    if not (images or tests.strip()):
        return side
    turns, asked = list(side), [at for at, turn in enumerate(side) if turn.role == "user"]
    if any(part.kind == "image" for at in asked for part in turns[at].content):
        waiting = iter(images)
        for at in asked:
            turns[at] = Message("user", tuple(_filled(turns[at].content, waiting)))
    else:
        turns[asked[0]] = Message("user", (*images, *turns[asked[0]].content))
    if tests.strip():
        turns[asked[-1]] = Message("user", (*turns[asked[-1]].content, Part("tests", tests)))
    return tuple(turns)


def _filled(content: Sequence[Part], images: Iterator[Part]) -> Iterator[Part]:
    return (next(images, part) if part == ("image", "") else part for part in content)


def _read(side: Conversation, folder: Path) -> Conversation:
    def read(part: Part) -> Part:
        if not part.value:
            raise CellError(
                "an image", None, "Give its path, bytes or data URL, or remove the row."
            )
        try:
            return image_part(part.value, folder)
        except BadImage as error:
            raise CellError("an image", part.value, str(error)) from None

    return with_images(side, read) if images_in(side) else side

"""Images and tests, which a row holds in columns of their own or inside its messages."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from autoeval.data.images import BadImage, as_data_url, image_part, images_in, with_images
from autoeval.data.readers.chunk import CellError, Chunk, as_text
from autoeval.data.readers.notation import parse_nested
from autoeval.data.readers.table import Table
from autoeval.runtime.progress import note
from data_schemas.messages import Conversation, Message, Part

Row = tuple[Conversation, ...]

ROWS_WITH_IMAGES = 200  # in a chunk, whose bytes are in memory at once
IMAGE_COLUMNS = ("image", "images", "image_path", "image_url", "image_file", "img")

# As a program, data does nothing, and so every answer would pass it.
_DATA = re.compile(r"""(?is)\[.*\]|\{\s*["'].*\}|[\d.]+|true|false""")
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
        case str() if cell.lstrip().startswith(('["', "['", "[]", '{"', "{'", "[{")):
            try:
                return unread_images(column, parse_nested(cell))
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
        self._folder = table.folder
        self.images = table.find(*IMAGE_COLUMNS) if images else None
        self._tests = table.find("tests", "unit_tests", "test_list", "test_code")
        if not self._tests and (unread := table.find("test", "test_cases")):
            note(f"{table.name}: {unread} is not read. If it holds tests to run, name it tests.")
        self.columns = [column for column in (self.images, self._tests) if column]

    def attach(self, chunk: Chunk, rows: Sequence[Row]) -> list[Row]:
        def attached(row: Row, images: object, tests: object) -> Row:
            shown = unread_images(self.images or "", images)
            if 0 < (places := max(map(_places, row))) < len(shown):
                advice = f"The messages have places for {places}. Give each image one, or none."
                raise CellError("the number of images", len(shown), advice)
            source = _source_of_tests(self._tests or "", tests)
            return tuple(_read(_added(side, shown, source), self._folder) for side in row)

        if not (self.columns or any(images_in(side) for row in rows for side in row)):
            return list(rows)
        cells = (
            chunk.values(name) if name else [None] * len(rows)
            for name in (self.images, self._tests)
        )
        return chunk.each(attached, rows, *cells)


def _source_of_tests(column: str, cell: object) -> str:
    """From source, a list of lines, or that list in JSON, which is how a CSV cell holds it."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError):
            cell = parse_nested(cell)
    lines = [as_text(column, line) or "" for line in (cell if isinstance(cell, list) else [cell])]
    if any(lines) and all(_DATA.fullmatch(line.strip()) for line in lines if line.strip()):
        raise CellError(
            column,
            cell,
            "That is data, which every answer would pass. Give source that fails for a wrong "
            "answer, or a list of its lines in JSON. If these are not tests, rename the column.",
        )
    return "\n".join(lines)


def _added(side: Conversation, images: list[Part], tests: str) -> Conversation:
    """Images fill the places that the messages keep for them, or else open the first prompt."""
    if not (images or tests.strip()):
        return side
    turns, asked = list(side), [at for at, turn in enumerate(side) if turn.role == "user"]
    if _places(side):
        waiting = iter(images)
        for at in asked:
            turns[at] = Message("user", tuple(_filled(turns[at].content, waiting)))
    else:
        turns[asked[0]] = Message("user", (*images, *turns[asked[0]].content))
    if tests.strip():
        turns[asked[-1]] = Message("user", (*turns[asked[-1]].content, Part("tests", tests)))
    return tuple(turns)


def _places(side: Conversation) -> int:
    return len(images_in(tuple(turn for turn in side if turn.role == "user")))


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

"""What tells that two votes share a prompt, where their responses are absent or are not read."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import polars as pl

from autoeval.data.conversations import folded, message, prompt_key, text_of
from autoeval.data.images import images_in
from autoeval.data.readers.attachments import IMAGE_COLUMNS, ROWS_WITH_IMAGES
from autoeval.data.readers.cells import read_labels
from autoeval.data.readers.chunk import CellError, Chunk
from autoeval.data.readers.formats.headings import PROMPT_COLUMNS
from autoeval.data.readers.messages import is_messages, listed_texts, parse_context
from autoeval.data.readers.prompt_parts import PromptParts
from autoeval.data.readers.table import CHUNK_ROWS, Table
from autoeval.runtime.hashing import digest

_PROMPT_COLUMNS = ("prompt", "conversation_a", "full_conversation_a", "instruction", "caption")
_CHUNK_BYTES = 16 << 20
_LAST_CASED = 0x1FFFF  # Unicode's later planes have no letters with a case
_GAP = r"[\s\x1c-\x1f]{2,}|[\s\x1c-\x1f--\x20]"  # of the spaces that `str.split` has
# In ASCII. A search for up to three bytes is so quick that several of them beat one for all.
_UNEVEN = ("  ", r"[\t\n\r]", r"[\x0b\x0c\x1c]", r"[\x1d-\x1f]")


class PromptLabels:
    """A board needs no text, so a prompt that cannot be read is no error: its vote stands alone.

    `hashed` labels are numbers that are equal where the others are, and are many times quicker to
    make. They hold only within one run, as polars' hashes may change.
    """

    def __init__(self, table: Table, *, hashed: bool) -> None:
        self._hashed = hashed
        has_responses = table.find("response_a", "response_1", "chosen")
        others = ("conversations", *PROMPT_COLUMNS) if has_responses else ()
        self._prompt = table.find(*_PROMPT_COLUMNS, *others)
        self._parts = PromptParts(table, [self._prompt or ""])
        self._image = self._prompt and table.find(*IMAGE_COLUMNS)
        self._question = None if self._prompt else table.find("question_id")
        self.columns = list(filter(None, (self._prompt, self._image, self._question)))
        self.columns += self._parts.columns if self._prompt else []
        self.chunk_rows = CHUNK_ROWS if self._prompt else table.bulk_rows
        if self._image:
            self.chunk_rows = ROWS_WITH_IMAGES
        elif hashed and self.columns == [self._prompt] and table.is_flat(self.columns[0]):
            self.chunk_rows = _rows_that_fit(table, self.columns[0])

    def read(self, chunk: Chunk) -> pl.Series:
        if self._question:
            ids = read_labels(chunk, self._question)
            return hashes(ids) if self._hashed else ids
        if not self._hashed:
            return self._one_by_one(chunk, _key)
        cells = chunk.columns[self.columns[0]]
        if isinstance(cells, list):
            with suppress(TypeError, UnicodeError):
                cells = pl.Series(cells, dtype=pl.String)
        if len(self.columns) > 1 or isinstance(cells, list) or cells.dtype != pl.String:
            return hashes(self._one_by_one(chunk, _storable), seed=1)
        texts, odd = _folded_at_once(cells)
        if odd.any():
            texts.scatter(odd.arg_true(), self._one_by_one(chunk.only(odd), _storable))
        return hashes(texts, seed=1)  # a prompt is never an id

    def _one_by_one(self, chunk: Chunk, key: Callable[[str], str]) -> pl.Series:
        assert self._prompt
        label = partial(_label, key, self._prompt, self._parts)
        labels = chunk.convert(label, self._prompt, *self._parts.columns)
        if self._image:
            labels = [
                digest([one, repr(image)]) if one is not None and image else one
                for one, image in zip(labels, chunk.values(self._image), strict=True)
            ]
        return pl.Series(labels, dtype=pl.String)


def hashes(labels: pl.Series, seed: int = 0) -> pl.Series:
    """Null where the label is."""
    found = labels.hash(seed)
    return found.set(labels.is_null(), None) if labels.has_nulls() else found


def _rows_that_fit(table: Table, column: str) -> int:
    first = next(table.unchecked_chunks([column], CHUNK_ROWS), None)
    sizes = [len(str(cell)) for cell in first.values(column)] if first else []
    rows = _CHUNK_BYTES * len(sizes) // max(sum(sizes), 1)
    return max(CHUNK_ROWS, min(rows, table.bulk_rows))


def _folded_at_once(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell `folded`, except in the odd rows: lists, and where polars folds otherwise."""
    text = pl.first()
    odd, foreign, uneven, texts = cells.to_frame().select(
        odd=text.str.starts_with("[") | (text == ""),
        foreign=text.str.len_bytes() != text.str.len_chars(),
        uneven=pl.any_horizontal(
            text.str.starts_with(" "), text.str.ends_with(" "), *map(text.str.contains, _UNEVEN)
        ),
        texts=text.str.to_lowercase(),
    )
    if len(rows := foreign.arg_true()):
        odd.scatter(rows.filter(cells.gather(rows).str.contains(_odd_letters())), True)
    if len(rows := (foreign | uneven).arg_true()):
        texts.scatter(rows, texts.gather(rows).str.replace_all(_GAP, " ").str.strip_chars(" "))
    return texts, odd.fill_null(False)


@cache
def _odd_letters() -> str:
    """Found by trying, as the two may know different versions of Unicode."""
    letters = [chr(code) for code in range(128, _LAST_CASED) if not 0xD800 <= code < 0xE000]
    lowered = zip(letters, pl.Series(letters).str.to_lowercase().to_list(), strict=True)
    odd = "".join(letter for letter, lower in lowered if lower != letter.casefold())
    return f"[\N{GREEK CAPITAL LETTER SIGMA}{odd}]"  # whose lower case depends on its place


def _key(text: str) -> str:
    return prompt_key((message("user", text),))


def _storable(text: str) -> str:
    """`folded`, unless it has half of a character, which polars cannot hold."""
    return _key(text) if re.search(r"[\ud800-\udfff]", text) else folded(text)


def _label(
    key: Callable[[str], str], column: str, parts: PromptParts, cell: object, *others: object
) -> str | None:
    """For plain text, its key."""
    if isinstance(cell, str) and cell and cell[0] != "[" and not others:  # the quick way
        return key(cell)
    if turns := listed_texts(cell):
        cell = turns[0]
    if not cell:
        return None
    try:
        is_chat = is_messages(cell) or isinstance(cell, list | CellError)
        context = parse_context(column, cell) if is_chat else (message("user", str(cell)),)
        (context,) = parts.add((context,), *others)
    except CellError:
        return None
    first = next(turn for turn in context if turn.role == "user")
    label = key(text_of(first))
    return digest([label, images]) if (images := images_in((first,))) else label
